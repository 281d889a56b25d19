//! A file that takes the place of the memory which matters after a kill.
//!
//! Nothing is copied to it. Its pages are mapped over the ring, the catalog, the channels and each
//! thread's block and open calls, so the kernel has all that was stored, however the process dies.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use luge_format::block::{Header, Kind, Source};
use luge_format::{Sink, Ticks};
use memmap2::MmapRaw;

use super::{Place, truncation};
use crate::engine::black_box;
use crate::engine::os::memory::{Home, PAGE_BYTES, Spare};
use crate::engine::os::signals;
use crate::engine::thread::FILED_BYTES;
use crate::{Error, ErrorKind};

/// There is room for a thread for each so many bytes of the buffer, within these limits.
const BUFFER_BYTES_FOR_A_THREAD: usize = 64 << 10;
const THREADS: (usize, usize) = (32, truncation::MAX_ROOMS);
/// Btrfs, ZFS and bcachefs, which need new space to rewrite a page, whatever has been reserved.
const COPYING_FILE_SYSTEMS: [u32; 3] = [0x9123_683e, 0x2fc1_2fc1, 0xca45_1a4e];

pub struct RingFile {
    /// It holds the file's lock, as do the other mappings of it. No descriptor stays open.
    memory: MmapRaw,
    label: Vec<u8>,
    has_channels: AtomicBool,
    threads_offset: usize,
    is_taken: Box<[AtomicBool]>,
}

fn reserve(file: &File, bytes: usize) -> io::Result<MmapRaw> {
    // SAFETY: zeros are a valid `statfs`, the pointer is to a local, and the descriptor is open.
    let system = unsafe {
        let mut status: libc::statfs = std::mem::zeroed();
        libc::fstatfs(file.as_raw_fd(), &raw mut status);
        status.f_type as u32
    };
    if COPYING_FILE_SYSTEMS.contains(&system) {
        return Err(io::Error::other(
            "its file system copies on write, and so cannot reserve space",
        ));
    }
    let _ = file.try_lock_shared();
    signals::without_raising(|| {
        // SAFETY: the descriptor is open.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, bytes as _) } {
            0 => MmapRaw::map_raw(file),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    })
}

impl RingFile {
    /// Makes one, and puts its pages in place of the `ring` and both copies of the `catalog`.
    ///
    /// # Safety
    /// Those are not yet in use.
    pub unsafe fn create(
        place: &Place,
        ring: &MmapRaw,
        catalog: &[MmapRaw; 2],
    ) -> Result<Self, Error> {
        let threads = (ring.len() / BUFFER_BYTES_FOR_A_THREAD).clamp(THREADS.0, THREADS.1);
        let [first, second] = black_box::service().map_or([0; 2], |it| it.bytes());
        // What everything else needs lies apart, and away from both ends.
        let sizes = [
            PAGE_BYTES,
            ring.len(),
            catalog[0].len(),
            first,
            threads * FILED_BYTES,
            catalog[1].len(),
            second,
        ];
        let part = |at: usize| sizes[..at].iter().sum::<usize>()..sizes[..=at].iter().sum();
        // The last page is for the sentinel that tells of a truncation.
        let bytes = part(6).end + PAGE_BYTES;
        let create = |file, signature: &[u8]| {
            let is_taken = (0..threads).map(|_| AtomicBool::new(false)).collect();
            let (mut label, source) =
                (Vec::new(), Source { pid: std::process::id(), ..Source::default() });
            Header::new(Kind::RingFile, source, 0, Ticks(0))
                .write(&mut label, |out| out.put_number(bytes as u64));
            let this = Self {
                label,
                has_channels: true.into(),
                memory: reserve(&file, bytes)?,
                threads_offset: part(4).start,
                is_taken,
            };
            truncation::begin(&file, [&this.memory, ring, &catalog[0], &catalog[1]])?;
            let start = [this.label(), signature].concat();
            // SAFETY: these blocks are shorter than the first page, which nothing else uses.
            unsafe {
                this.memory.as_mut_ptr().copy_from_nonoverlapping(start.as_ptr(), start.len())
            };
            for (at, memory) in [(1, ring), (2, &catalog[0]), (5, &catalog[1])] {
                // SAFETY: the caller's promise. Each is whole pages, and zeros like its new ones.
                if !unsafe { this.home(part(at)).adopt(memory.as_ptr(), memory.len(), |_| ()) } {
                    return Err(io::Error::last_os_error());
                }
            }
            if black_box::service()
                .is_some_and(|it| !it.move_to([3, 6].map(|at| this.home(part(at)))))
            {
                return Err(io::Error::other("the channels cannot be moved there"));
            }
            Ok(this)
        };
        place.create(create).map_err(|cause| {
            let remedy = "Choose a folder with room on ext4, XFS or tmpfs, such as `/dev/shm`, or a smaller buffer";
            Error::new(ErrorKind::Io, format!("cannot make a ring file of {} MiB: {cause}. {remedy}", bytes.div_ceil(1 << 20)))
        })
    }

    /// The block that it starts with.
    pub fn label(&self) -> &[u8] {
        &self.label
    }

    /// Later messages go to the process's own memory again. The last owner may drop it much later.
    pub fn close(&self) {
        if self.has_channels.swap(false, Relaxed) {
            truncation::guard_thread();
            black_box::service()
                .map(|it| it.move_to(it.bytes().map(Spare::new).map(Home::Process)));
            truncation::end();
        }
    }

    /// Keeps a forked child's threads out of it.
    ///
    /// # Safety
    /// This is the child's only thread.
    pub unsafe fn close_in_child(&self) {
        // SAFETY: the caller's promise.
        unsafe { truncation::end_in_child() };
        self.has_channels.store(false, Relaxed);
        self.is_taken.iter().for_each(|it| it.store(true, Relaxed));
    }

    fn home(&self, part: Range<usize>) -> Home<'_> {
        Home::File(&self.memory, part)
    }

    /// Room for one thread, if there is any left, with its number.
    pub fn take_room(&self) -> Option<(usize, Home<'_>)> {
        let is_free = |it: &AtomicBool| !it.load(Relaxed) && !it.swap(true, Acquire);
        let number = self.is_taken.iter().position(is_free).filter(|_| !truncation::is_lost())?;
        let start = self.threads_offset + number * FILED_BYTES;
        Some((number, self.home(start..start + FILED_BYTES)))
    }

    pub fn free_room(&self, number: usize) {
        truncation::leave_room(number);
        self.is_taken.get(number).inspect(|it| it.store(false, Release));
    }
}

impl Drop for RingFile {
    fn drop(&mut self) {
        self.close();
    }
}
