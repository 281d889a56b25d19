//! Points `wake` and `wake_by_ref` in a waker's table of functions at thunks, and back. Its `clone` may get a
//! thunk too.
//!
//! The table keeps its address, so `will_wake` says what it did. Neither redirecting nor restoring allocates.

use std::mem::transmute;
use std::ops::Range;
use std::task::{RawWaker, RawWakerVTable};

use luge_sys::buffer::MappedList;

use super::word::Word;
use crate::known_wakers::{KnownFunctions, Part};
use crate::loader::{Layout, Object};

const TABLE_BYTES: u64 = size_of::<RawWakerVTable>() as u64;
/// Copies of a table are looked for this far on either side. They belong to one crate, whose data lies together.
const SEARCHED_BYTES: u64 = 512 << 10;

/// The code that takes the place of wakers' functions.
#[derive(Clone, Copy)]
pub struct WakeThunks(fn(usize) -> Option<usize>);

impl WakeThunks {
    /// # Safety
    /// Given the address of a waker's `wake` or `wake_by_ref`, `find` gives that of code which does all that the
    /// function does, and which is never unmapped.
    pub unsafe fn new(find: fn(usize) -> Option<usize>) -> Self {
        Self(find)
    }
}

/// A waker's `clone`.
type CloneFunction = unsafe fn(*const ()) -> RawWaker;

/// The code that takes the place of wakers' `clone`.
#[derive(Clone, Copy)]
pub struct CloneThunks(fn(usize) -> Option<CloneFunction>);

impl CloneThunks {
    /// # Safety
    /// Given the address of a waker's `clone`, `find` gives a function which does all that that one does, and which
    /// is never unmapped.
    pub unsafe fn new(find: fn(usize) -> Option<CloneFunction>) -> Self {
        Self(find)
    }
}

/// The offsets of `wake`, `wake_by_ref`, `drop` and `clone` in a table, which the language leaves open.
fn function_offsets() -> [u64; 4] {
    type Release = unsafe fn(*const ());
    // SAFETY: a function pointer need only not be null, as long as it is not called. A table is four of them.
    let words: [usize; 4] = unsafe {
        let [wake, wake_by_ref, drop] = [1, 2, 3].map(|it| transmute::<usize, Release>(it));
        let clone = transmute::<usize, CloneFunction>(4);
        transmute(RawWakerVTable::new(clone, wake, wake_by_ref, drop))
    };
    [1, 2, 3, 4].map(|mark| 8 * words.iter().position(|&it| it == mark).unwrap_or(0) as u64)
}

/// An object whose tables may be changed, as it is never unmapped.
pub(crate) struct WakerObject {
    layout: Layout<'static>,
    known: KnownFunctions,
    /// The tables whose `clone`, `wake` and `wake_by_ref` are all known.
    known_tables: Vec<u64>,
}

impl WakerObject {
    /// Reads the symbols of `object`, and searches its relocated data for the tables of known wakers.
    pub fn read(object: &Object) -> Self {
        let (layout, known) = (object.layout(), KnownFunctions::of(object));
        let [wake, wake_by_ref, _, clone] = function_offsets();
        let parts = [(clone, Part::Clone), (wake, Part::Wake), (wake_by_ref, Part::WakeByRef)];
        let mut known_tables = Vec::new();
        for (relocated, _) in layout.segments(libc::PT_GNU_RELRO) {
            let Some((mapped, _)) = layout.segment_at(relocated.start) else { continue };
            let last = relocated.end.min(mapped.end).saturating_sub(TABLE_BYTES);
            for table in (relocated.start.next_multiple_of(8)..=last).step_by(8) {
                // SAFETY: the word is aligned, and lies in a readable segment.
                let read = |offset| unsafe { ((table + offset) as *const u64).read_volatile() };
                if parts.iter().all(|&(offset, part)| known.has(read(offset), part)) {
                    known_tables.push(table);
                }
            }
        }
        Self { layout, known, known_tables }
    }
}

#[derive(Clone, Copy)]
struct Redirected {
    word: Word,
    original: u64,
    thunk: u64,
}

/// The tables that have been redirected.
#[derive(Default)]
pub(crate) struct WakerTables {
    pub objects: Vec<WakerObject>,
    /// Whether tables are changed whose functions are not among the [known ones](crate::known_wakers).
    pub takes_all: bool,
    redirected: MappedList<Redirected>,
}

/// The read-only data around the table at `address`, in which its copies may lie. `None` if it is writable.
fn surroundings(object: Layout<'static>, address: u64) -> Option<Range<u64>> {
    let relocated = object.segments(libc::PT_GNU_RELRO).map(|(range, _)| range);
    let holder = object.segment_at(address);
    let constant = holder.clone().filter(|(_, flags)| flags & libc::PF_W == 0).map(|it| it.0);
    let (range, (mapped, _)) =
        (relocated.chain(constant).find(|it| it.contains(&address))?, holder?);
    let start = range.start.max(mapped.start).max(address.saturating_sub(SEARCHED_BYTES));
    Some(start.next_multiple_of(8)..range.end.min(mapped.end).min(address + SEARCHED_BYTES))
}

impl WakerTables {
    /// Redirects every known table, and its `clone` too. This serves futures whose polls do not show their wakers.
    pub fn redirect_known(&mut self, wakes: WakeThunks, CloneThunks(find_clone): CloneThunks) {
        let [wake, wake_by_ref, _, clone] = function_offsets();
        for index in 0..self.objects.len() {
            for place in 0..self.objects[index].known_tables.len() {
                let WakerObject { layout, ref known_tables, .. } = self.objects[index];
                let table = known_tables[place];
                let mut redirect = |offset, find_thunk: &dyn Fn(usize) -> Option<usize>| {
                    let word = Word::at(layout, table + offset).filter(|it| !it.is_writable())?;
                    let original = word.get();
                    if self.redirected.iter().any(|it| it.thunk == original) {
                        return Some(());
                    }
                    let thunk = find_thunk(original as usize)? as u64;
                    // SAFETY: the promises of `WakeThunks::new` and `CloneThunks::new`.
                    unsafe { self.redirect_slot(Redirected { word, original, thunk }) }
                };
                // A clone is taken as a sign that the wakes of its waker are recorded.
                if redirect(wake, &wakes.0).and_then(|()| redirect(wake_by_ref, &wakes.0)).is_some()
                {
                    redirect(clone, &|original| find_clone(original).map(|it| it as usize));
                }
            }
        }
    }

    /// Redirects the table at `address`. Returns `None` if that is no table of a known object, or cannot be
    /// changed.
    ///
    /// The compiler may give each codegen unit a copy of a constant, and so a waker's clone may have another
    /// table than the waker. The copies are redirected too.
    pub fn redirect(&mut self, address: u64, WakeThunks(find_thunk): WakeThunks) -> Option<()> {
        let &WakerObject { layout: object, ref known, .. } =
            self.objects.iter().find(|it| it.layout.segment_at(address).is_some())?;
        let offsets = function_offsets();
        let [wake, wake_by_ref, drop, _] =
            offsets.map(|offset| Word::at(object, address + offset).map(Word::get));
        let functions = [wake?, wake_by_ref?, drop?];
        let thunk_of = |function: u64| find_thunk(function as usize).map(|it| it as u64);
        let is_code =
            |function| object.segment_at(function).is_some_and(|it| it.1 & libc::PF_X != 0);
        let is_redirected = |function| self.redirected.iter().any(|it| it.thunk == function);
        if functions[..2].iter().all(|&it| is_redirected(it)) {
            return Some(());
        }
        // A waker that does nothing shares its code with functions of any other kind that do nothing.
        if !functions.into_iter().all(is_code) || functions[0] == functions[2] {
            return None;
        }
        let is_known =
            known.has(functions[0], Part::Wake) || known.has(functions[1], Part::WakeByRef);
        if !self.takes_all && !is_known {
            return None;
        }
        let thunks = [thunk_of(functions[0])?, thunk_of(functions[1])?];
        let Range { start, end } = surroundings(object, address)?;
        for copy in (start..=end.saturating_sub(TABLE_BYTES)).step_by(8) {
            // SAFETY: the word is aligned, and lies in a readable segment.
            let read = |offset| unsafe { ((copy + offset) as *const u64).read_volatile() };
            if (0..3).all(|index| read(offsets[index]) == functions[index]) {
                for index in 0..2 {
                    let word = Word::at(object, copy + offsets[index])?;
                    let slot =
                        Redirected { word, original: functions[index], thunk: thunks[index] };
                    // SAFETY: the promise of `WakeThunks::new`.
                    unsafe { self.redirect_slot(slot) }?;
                }
            }
        }
        Some(())
    }

    /// # Safety
    /// The slot's thunk does all that its original does.
    unsafe fn redirect_slot(&mut self, slot: Redirected) -> Option<()> {
        // A slot that could not be listed could not be restored.
        let listed = self.redirected.len();
        self.redirected.push(slot);
        self.redirected.get(listed)?;
        // SAFETY: the caller's promise.
        unsafe { slot.word.replace(slot.original, slot.thunk) }.ok().map(drop)
    }

    /// Undoes every [`Self::redirect`]. A thunk that cannot be taken out goes on calling its function.
    pub fn restore(&mut self) {
        for &Redirected { word, original, thunk } in self.redirected.iter() {
            // SAFETY: this puts back what the slot held.
            let _ = unsafe { word.replace(thunk, original) };
        }
        self.redirected.clear();
    }
}
