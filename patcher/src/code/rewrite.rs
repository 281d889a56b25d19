//! Changes the sleds and back edges of whole segments while other threads run through them.
//!
//! Each function writes through `/proc/self/mem` if `uses_file`, and otherwise makes the code writable.

use std::cell::OnceCell;

use luge_sys::barrier::{self, Barrier};

use super::memory_file::MemoryFile;
use super::segment::{Segment, Site};
use super::text::Writable;
use crate::arch::back_edge::BackEdge;
use crate::arch::site_code::SiteCode;
use crate::arch::sled::{self, Sled, Step};
use crate::error::Error;

/// Finds out whether the process has other threads. It asks the kernel at most once, so make a new one for
/// each batch of changes.
#[derive(Default)]
pub(crate) struct ThreadCheck(OnceCell<bool>);

impl ThreadCheck {
    /// Whether no other thread could see half of the change to `edge`.
    pub fn allows(&self, edge: BackEdge, uses_file: bool) -> bool {
        edge.is_atomic(uses_file) || *self.0.get_or_init(barrier::is_only_thread)
    }
}

/// # Safety
/// As for [`SiteCode::store_step`], except that with a `file` the site need not be writable.
#[inline]
unsafe fn take_step(
    code: SiteCode,
    step: Step,
    new: &Sled,
    file: Option<&MemoryFile>,
) -> Result<(), Error> {
    // SAFETY: the caller's promise. The file receives the same stores that memory would.
    unsafe {
        match file {
            Some(file) => code.list_step(step, new, |address, bytes| file.write(address, bytes))?,
            None => code.store_step(step, new),
        }
    }
    Ok(())
}

/// Switches off each site that `is_unwanted`, by taking only the first step. That step stores one byte and
/// leaves a whole instruction, so it needs no barrier. This function does not allocate.
pub(crate) fn disarm(
    segment: &mut Segment,
    uses_file: bool,
    is_unwanted: &dyn Fn(&Site) -> bool,
) -> Result<(), Error> {
    let code_to_disarm = |site: &Site| site.armed_code().filter(|_| is_unwanted(site));
    if segment.sites.iter().all(|site| code_to_disarm(site).is_none()) {
        return Ok(());
    }
    let file = uses_file.then(MemoryFile::open).transpose()?;
    let _writable = file.is_none().then(|| Writable::new(&segment.text)).transpose()?;
    for site in &mut segment.sites {
        if let Some(code) = code_to_disarm(site) {
            // SAFETY: without a file, the segment is writable now. The site was just found to hold our jump.
            unsafe { take_step(code, Step::Disarm, &sled::NOP, file.as_ref()) }?;
            site.note_disarmed();
        }
    }
    Ok(())
}

/// Aims the back edges of each function that `is_wanted` past its entry sled, for good. An edge that
/// `threads` does not allow is left as it is. The barriers that arm the sleds also publish these changes.
pub(crate) fn retarget(
    segment: &mut Segment,
    uses_file: bool,
    threads: &ThreadCheck,
    is_wanted: &dyn Fn(u32) -> bool,
) -> Result<(), Error> {
    let is_due = |&(function, edge): &(u32, BackEdge)| {
        is_wanted(function) && threads.allows(edge, uses_file)
    };
    if !segment.back_edges.iter().any(is_due) {
        return Ok(());
    }
    let file = uses_file.then(MemoryFile::open).transpose()?;
    let _writable = file.is_none().then(|| Writable::new(&segment.text)).transpose()?;
    for (_, edge) in segment.back_edges.iter().filter(|it| is_due(it)) {
        // SAFETY: the edge is in this segment, which is writable now unless there is a file. `is_due`
        // has checked that no other thread can see half of the change.
        unsafe {
            match &file {
                Some(file) => file.write(edge.address(), edge.new_bytes())?,
                None => edge.store(),
            }
        }
    }
    segment.back_edges.retain(|it| !is_due(it));
    Ok(())
}

/// Makes the planned changes, taking all their sleds through each step together.
///
/// After an error, each sled is unchanged, fully changed, or a harmless `test`.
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
                let Some((code, new)) = site.change() else { continue };
                // SAFETY: without a file, the segment is writable now. A site has a change only if `inspect`
                // found a sled there, and every thread has seen the step before this one.
                unsafe { take_step(code, step, new, file.as_ref()) }?;
                if step == Step::Arm {
                    site.commit();
                }
            }
        }
        barrier.pass()?;
    }
    Ok(())
}
