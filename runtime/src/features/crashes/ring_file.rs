//! A file that takes the place of the memory which matters after a kill.
//!
//! Nothing is copied to the file. Its pages are mapped over the ring, the catalog, the channels and each
//! thread's block and open calls, so the kernel has all that was stored, however the process dies.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use luge_format::block::{Header, Kind, Source};
use luge_format::process::Status;
use luge_format::{Anchor, Sink, Ticks};
use luge_recorder::callbacks::{Room, THREAD_FILE, ThreadFile};
use luge_recorder::shared::Quiescent;
use luge_recorder::thread::ROOM_BYTES;
use luge_sys::descriptor::{self, FileSystem};
use luge_sys::memory::{Backing, Mapping};
use luge_sys::{PAGE_BYTES, signals};

use super::faults;
use super::truncation::{self, MAX_ROOMS};
use crate::error::{Error, ErrorKind};
use crate::output::files::Place;
use crate::recording::feature::SharedSession;
use crate::recording::{catalog, message_store, ring_file};

/// The file has one room for every this many bytes of the buffer, from [`LEAST_ROOMS`] to [`MAX_ROOMS`].
const BUFFER_BYTES_FOR_A_ROOM: usize = 64 << 10;
const LEAST_ROOMS: usize = 32;
/// Btrfs, ZFS and bcachefs, which need new space to rewrite a page, whatever has been reserved.
const COPYING_FILE_SYSTEMS: [u32; 3] = [0x9123_683e, 0x2fc1_2fc1, 0xca45_1a4e];

/// The rooms of the ring file that is open.
struct Rooms {
    first_address: AtomicUsize,
    /// The number of rooms; zero while threads must not take one.
    count: AtomicUsize,
    is_taken: [AtomicBool; MAX_ROOMS],
}

static ROOMS: Rooms = Rooms {
    first_address: AtomicUsize::new(0),
    count: AtomicUsize::new(0),
    is_taken: [const { AtomicBool::new(false) }; MAX_ROOMS],
};

impl ThreadFile for Rooms {
    fn take_room(&self, pages: [Range<usize>; 2]) -> Option<Room> {
        if !truncation::is_watching() || truncation::is_lost() {
            return None;
        }
        let take = |is_taken: &AtomicBool| !is_taken.load(Relaxed) && !is_taken.swap(true, Acquire);
        let number = self.is_taken.iter().take(self.count.load(Acquire)).position(take)?;
        truncation::enter_room(number, pages);
        let start = self.first_address.load(Relaxed) + number * ROOM_BYTES;
        // SAFETY: a room is given out once until it is freed. The file is unmapped only once no thread
        // is in its session.
        Some(Room { number, pages: unsafe { Backing::of_file(start..start + ROOM_BYTES) } })
    }

    fn leave_room(&self, number: usize) {
        truncation::leave_room(number);
    }

    fn free_room(&self, number: usize) {
        truncation::leave_room(number);
        self.is_taken.get(number).inspect(|is_taken| is_taken.store(false, Release));
    }

    fn is_open(&self) -> bool {
        truncation::is_watching()
    }

    fn is_lost(&self) -> bool {
        truncation::is_lost()
    }

    fn check(&self) -> bool {
        truncation::check()
    }

    fn report_damage(&self) {
        truncation::report_damage();
    }
}

/// Where each part lies in the file. The copies of the catalog and of the messages' journal, which every
/// other part needs, lie apart from each other and away from both ends.
struct Layout {
    ring: Range<usize>,
    catalogs: [Range<usize>; 2],
    messages: [Range<usize>; 2],
    rooms: Range<usize>,
    /// The file's size. The first page is for the label, and the last for the sentinel that tells of a
    /// truncation.
    bytes: usize,
}

impl Layout {
    fn for_session(session: &SharedSession) -> Self {
        let (ring_bytes, catalog_bytes) =
            (session.ring.addresses().len(), session.copies.0[0].bytes());
        let rooms = (ring_bytes / BUFFER_BYTES_FOR_A_ROOM).clamp(LEAST_ROOMS, MAX_ROOMS);
        let message_bytes = message_store::get().map_or([0; 2], |store| store.bytes());
        let mut end = PAGE_BYTES;
        let mut next = |bytes: usize| {
            end += bytes;
            end - bytes..end
        };
        let (ring, first_catalog) = (next(ring_bytes), next(catalog_bytes));
        let (first_messages, rooms) = (next(message_bytes[0]), next(rooms * ROOM_BYTES));
        let catalogs = [first_catalog, next(catalog_bytes)];
        let messages = [first_messages, next(message_bytes[1])];
        Self { ring, catalogs, messages, rooms, bytes: next(PAGE_BYTES).end }
    }
}

pub struct RingFile {
    /// The mapping of the whole file. It holds the file's lock, as do the other mappings of the file. No
    /// descriptor stays open.
    memory: Mapping,
    /// Keeps mapped the ring and the catalog, which lie in the file.
    session: SharedSession,
    /// The block that the file starts with.
    label: Vec<u8>,
}

/// Extends the empty `file` to `bytes` bytes, with `start` as its first bytes, and maps it.
fn reserve(mut file: &File, bytes: usize, start: &[u8]) -> io::Result<Mapping> {
    if COPYING_FILE_SYSTEMS.contains(&FileSystem::of(file).magic) {
        let cause = "its file system copies on write, and so cannot reserve space";
        return Err(io::Error::other(cause));
    }
    let _ = file.try_lock_shared();
    signals::without_raising(|| {
        file.write_all(start)?;
        descriptor::allocate(file, bytes)
    })?;
    Ok(Mapping::of_file(file.as_raw_fd(), bytes)?)
}

impl RingFile {
    /// Makes the file, and puts its pages in place of the ring and the catalog's copies, which are still empty.
    pub fn create(place: &Place, session: &SharedSession) -> Result<Self, Error> {
        let layout = Layout::for_session(session);
        let created =
            place.create(|file, signature: &[u8]| Self::fill(&file, signature, &layout, session));
        let this = created.map_err(|cause| {
            let size = layout.bytes.div_ceil(1 << 20);
            let remedy = "Choose a folder with room on ext4, XFS or tmpfs, such as `/dev/shm`, or a smaller buffer";
            Error::new(ErrorKind::Io, format!("cannot make a ring file of {size} MiB: {cause}. {remedy}"))
        })?;
        catalog::set_trailer(this.label.clone());
        ROOMS.is_taken.iter().for_each(|is_taken| is_taken.store(false, Relaxed));
        ROOMS.first_address.store(this.addresses_of(&layout.rooms).start, Relaxed);
        ROOMS.count.store(layout.rooms.len() / ROOM_BYTES, Release);
        Ok(this)
    }

    fn fill(
        file: &File,
        signature: &[u8],
        layout: &Layout,
        session: &SharedSession,
    ) -> io::Result<Self> {
        static FILE: &dyn ThreadFile = &ROOMS;
        let (mut label, source) =
            (Vec::new(), Source { pid: std::process::id(), ..Source::default() });
        Header::new(Kind::RingFile, source, 0, Ticks(0))
            .write(&mut label, |out| out.put_number(layout.bytes as u64));
        let memory = reserve(file, layout.bytes, &[&label, signature].concat())?;
        let this = Self { memory, session: session.clone(), label };

        let _ = THREAD_FILE.set(&FILE);
        faults::take_bus_errors();
        let (ring, catalogs) =
            (session.ring.addresses(), session.copies.0.each_ref().map(Mapping::addresses));
        let [first, second] = catalogs;
        // SAFETY: `this` keeps all four mapped until it has called `truncation::end`.
        unsafe {
            truncation::begin(
                file,
                [this.memory.addresses(), ring.clone(), first.clone(), second.clone()],
            )?;
        }
        for (addresses, part) in
            [(ring, &layout.ring), (first, &layout.catalogs[0]), (second, &layout.catalogs[1])]
        {
            // SAFETY: each range is whole pages that nothing uses yet, and is zeros like its part of the
            // file.
            if !unsafe { Backing::of_file(this.addresses_of(part)).replace(addresses, |_| ()) } {
                return Err(io::Error::last_os_error());
            }
        }
        // SAFETY: those parts of the file are for the channels alone, which use them up at once.
        let backing = |part| unsafe { Backing::of_file(this.addresses_of(part)) };
        let backings = layout.messages.each_ref().map(backing);
        if message_store::get().is_some_and(|store| !store.move_to(backings)) {
            return Err(io::Error::other("the channels cannot be moved there"));
        }
        Ok(this)
    }

    fn addresses_of(&self, part: &Range<usize>) -> Range<usize> {
        let start = self.memory.addresses().start;
        start + part.start..start + part.end
    }

    /// Marks the file as complete at `end`, and leaves it alone from now on. If the session is not
    /// `quiescent`, a thread may yet resume inside the file, which then stays as it is.
    pub fn finish(self, end: Anchor, quiescent: Option<&Quiescent>) {
        ROOMS.count.store(0, Relaxed);
        if quiescent.is_none() {
            return std::mem::forget(self);
        }
        let (mut trailer, status) =
            (self.label.clone(), Status { anchor: end, complete: true, ..Status::default() });
        Header::new(Kind::Status, self.session.source(), 0, Ticks(0))
            .write(&mut trailer, |out| status.encode(out));
        catalog::set_trailer(trailer);
        catalog::publish(&self.session);
    }
}

impl Drop for RingFile {
    /// Later messages go to the process's own memory again. A forked child has left the file already.
    fn drop(&mut self) {
        ROOMS.count.store(0, Relaxed);
        if truncation::is_watching() {
            ring_file::guard_thread();
            message_store::get().map(|store| store.move_to(store.bytes().map(Backing::private)));
            truncation::end();
        }
        faults::release_bus_errors();
    }
}
