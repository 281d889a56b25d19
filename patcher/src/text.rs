//! Reads and writes of live code.
#![allow(unsafe_code)]

use std::ops::Range;

use luge_format::xray;
use region::Protection;

use luge_sys::barrier::Barrier;

use crate::Error;
use crate::arch::form::{Form, Store, XRAY_BYTES};
use crate::arch::sled::{self, Sled, Step};
use crate::memory_file::MemoryFile;
use crate::segment::{Segment, Site};

/// A segment of code that is never unmapped.
#[derive(Debug)]
pub(crate) struct Text {
    range: Range<u64>,
    protection: Protection,
}

/// A site's address and form, checked to lie inside a [`Text`].
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(2))]
pub(crate) struct Place(u64, Form);

impl Text {
    /// The segments of code in `object`.
    pub fn of(object: &crate::Object) -> impl Iterator<Item = Self> {
        object.code().map(|(range, flags)| {
            let writable = flags & libc::PF_W != 0;
            let protection =
                if writable { Protection::READ_WRITE_EXECUTE } else { Protection::READ_EXECUTE };
            Self { range, protection }
        })
    }

    pub fn range(&self) -> &Range<u64> {
        &self.range
    }

    fn has(&self, address: u64, len: usize) -> bool {
        address >= self.range.start && address.saturating_add(len as u64) <= self.range.end
    }

    /// For a sled of the attribute's.
    pub fn place(&self, address: u64) -> Option<Place> {
        self.has(address, sled::BYTES).then_some(Place(address, Form::Nop))
    }

    pub fn place_of_xray(&self, sled: &xray::Sled) -> Option<Place> {
        let next = self.has(sled.address, XRAY_BYTES + 2).then(|| {
            // SAFETY: those bytes are in readable code that is never unmapped.
            unsafe { ((sled.address + XRAY_BYTES as u64) as *const [u8; 2]).read_volatile() }
        });
        self.has(sled.address, XRAY_BYTES).then_some(Place(sled.address, Form::of(sled.kind, next)))
    }
}

impl Place {
    pub fn address(self) -> u64 {
        self.0
    }

    pub fn form(self) -> Form {
        self.1
    }

    #[inline]
    pub fn has_breakpoint(self) -> bool {
        // SAFETY: a `Place` lies in readable code that is never unmapped.
        unsafe { (self.0 as *const u8).read_volatile() == sled::BREAKPOINT }
    }

    #[inline]
    pub fn holds(self, expected: &Sled) -> bool {
        self.read().is_ok_and(|found| sled::is(&found, expected))
    }

    /// The sled that it is or stands for, or else its bytes.
    #[inline]
    pub fn read(self) -> Result<Sled, [u8; XRAY_BYTES]> {
        // SAFETY: a `Place` lies, for the length of its form, in readable code that is never unmapped.
        unsafe {
            if self.1 == Form::Nop {
                return Ok((self.0 as *const Sled).read_unaligned());
            }
            let found = (self.0 as *const [u8; XRAY_BYTES]).read_unaligned();
            self.1.as_sled(self.0, found).ok_or(found)
        }
    }

    /// # Safety
    /// Without a `file` it is writable. It holds a sled, and every thread has seen the step before.
    #[inline]
    unsafe fn take(self, step: Step, new: &Sled, file: Option<&MemoryFile>) -> Result<(), Error> {
        // SAFETY: the caller's promise. Each store falls within the site.
        unsafe {
            match (self.1, file) {
                (Form::Nop, None) => step.take(self.0 as *mut u8, new),
                (Form::Nop, Some(file)) => {
                    file.write(self.0 + step.bytes().start as u64, &step.result(new)[step.bytes()])?
                }
                (form, _) => {
                    for store in form.stores(step, self.0, new).into_iter().flatten() {
                        self.store(store, file)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Place::take`], whose store it is.
    unsafe fn store(self, store: Store, file: Option<&MemoryFile>) -> Result<(), Error> {
        let at = |offset: usize| self.0 + offset as u64;
        // SAFETY: the caller's promise.
        unsafe {
            match (store, file) {
                (Store::Byte(offset, byte), Some(file)) => file.write(at(offset), &[byte])?,
                (Store::Operand(offset, bytes), Some(file)) => file.write(at(offset), &bytes)?,
                (Store::Byte(offset, byte), None) => (at(offset) as *mut u8).write_volatile(byte),
                (Store::Operand(offset, bytes), None) if at(offset).is_multiple_of(4) => {
                    (at(offset) as *mut u32).write_volatile(u32::from_le_bytes(bytes))
                }
                (Store::Operand(offset, bytes), None) => (at(offset) as *mut [u8; 4]).write(bytes),
            }
        }
        Ok(())
    }
}

/// Keeps some code writable, and still executable, until it is dropped.
struct Writable {
    start: *const u8,
    len: usize,
    restore: Protection,
}

impl Writable {
    fn new(text: &Text) -> Result<Self, Error> {
        // The whole segment, so that its mapping is not split in three.
        let Text { range, protection } = text;
        let (start, len) = (range.start as *const u8, (range.end - range.start) as usize);
        let guard = Self { start, len, restore: *protection };
        // SAFETY: this only adds a permission to mapped memory.
        unsafe { region::protect(start, len, Protection::READ_WRITE_EXECUTE) }?;
        Ok(guard)
    }
}

impl Drop for Writable {
    fn drop(&mut self) {
        // SAFETY: this is the protection that the loader gave the segment. It splits no mapping
        // and grants nothing new, so the kernel has no ground to refuse.
        let _ = unsafe { region::protect(self.start, self.len, self.restore) };
    }
}

/// Takes each site that is on and `is_unwanted` one step, after which it does nothing. That is a store
/// of one byte between two whole instructions, so it needs no barrier. It does not allocate.
pub(crate) fn disarm(
    segment: &mut Segment,
    uses_file: bool,
    is_unwanted: &dyn Fn(&Site) -> bool,
) -> Result<(), Error> {
    let place_to_disarm = |site: &Site| site.armed_place().filter(|_| is_unwanted(site));
    if segment.sites.iter().all(|site| place_to_disarm(site).is_none()) {
        return Ok(());
    }
    let file = uses_file.then(MemoryFile::open).transpose()?;
    let _writable = file.is_none().then(|| Writable::new(&segment.text)).transpose()?;
    for site in &mut segment.sites {
        if let Some(place) = place_to_disarm(site) {
            // SAFETY: without a file, the place is in code that is writable now. It holds our jump.
            unsafe { place.take(Step::Disarm, &sled::NOP, file.as_ref()) }?;
            site.note_disarmed();
        }
    }
    Ok(())
}

/// Aims the back edges of each function that `is_wanted` past its entry sled, for good. The barriers that
/// arm its sleds show every thread that change too.
pub(crate) fn retarget(
    segment: &mut Segment,
    uses_file: bool,
    is_wanted: &dyn Fn(u32) -> bool,
) -> Result<(), Error> {
    if !segment.back_edges.iter().any(|&(function, _)| is_wanted(function)) {
        return Ok(());
    }
    let file = uses_file.then(MemoryFile::open).transpose()?;
    let _writable = file.is_none().then(|| Writable::new(&segment.text)).transpose()?;
    for (_, edge) in segment.back_edges.iter().filter(|&&(function, _)| is_wanted(function)) {
        // SAFETY: the edge is in this segment, which is writable now unless there is a file. A function
        // with a change that another thread could see half of is not wanted.
        unsafe { edge.retarget(file.as_ref()) }?;
    }
    segment.back_edges.retain(|&(function, _)| !is_wanted(function));
    Ok(())
}

/// Makes the planned changes, taking all their sleds through each step together.
///
/// If it fails, each sled is as it was, as it was to be, or a harmless `test`.
pub(crate) fn rewrite(segments: &mut [Segment], uses_file: bool) -> Result<(), Error> {
    let has_changes = |it: &&mut Segment| it.sites.iter().any(|site| site.change().is_some());
    let mut segments: Vec<_> = segments.iter_mut().filter(has_changes).collect();
    if segments.is_empty() {
        return Ok(());
    }
    let arms_any = segments.iter().flat_map(|it| &it.sites).any(Site::is_planned_on);
    let found = if arms_any { Barrier::find_patiently() } else { Barrier::find() };
    let barrier = match found.and_then(|barrier| barrier.pass().map(|()| barrier)) {
        Ok(barrier) => barrier,
        Err(error) if arms_any => return Err(error.into()),
        Err(_) => {
            let is_unwanted = |site: &Site| site.change().is_some();
            return segments.into_iter().try_for_each(|it| disarm(it, uses_file, &is_unwanted));
        }
    };
    let file = uses_file.then(MemoryFile::open).transpose()?;
    let texts = segments.iter().map(|it| &it.text).filter(|_| file.is_none());
    let _writable = texts.map(Writable::new).collect::<Result<Vec<_>, _>>()?;
    for step in sled::STEPS {
        for segment in &mut segments {
            for site in &mut segment.sites {
                let Some((place, new)) = site.change() else { continue };
                // SAFETY: without a file, the place is in code that is writable now. The patcher
                // found a sled there, and every thread has seen the step before this one.
                unsafe { place.take(step, new, file.as_ref()) }?;
                if step == Step::Arm {
                    site.commit();
                }
            }
        }
        barrier.pass()?;
    }
    Ok(())
}
