//! Points the slots of a global offset table (GOT) at stubs, and back.
//!
//! A slot changes by one atomic store. A slot that the loader has yet to bind is harder: the loader would
//! overwrite it at the first call, and only the loader knows which function is meant. So the slot's
//! relocation is pointed at the stub's [`Link`] meanwhile, and the loader binds the link instead.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use hashbrown::HashTable;
use luge_format::skipped::Obstacle;
use luge_format::sled::Link;

use super::hook::{Action, Hook};
use super::memory_file::MemoryFile;
use super::stub_memory;
use super::word::Word;
use crate::arch::code_pages::ALLOWS_ANY_LIVE_CHANGE;
use crate::arch::stub::{self, IMPORT_STUB_BYTES};
use crate::error::Error;
use crate::loader::{GotRelocation, Object};

#[derive(Clone, Copy)]
struct ImportStub {
    /// See [`GotSlot::stub_key`].
    key: u64,
    address: u64,
    link: &'static Link,
}

/// A slot that holds the address of an imported function.
pub(crate) struct GotSlot {
    word: Word,
    /// The `r_offset` field of the slot's relocation, if the loader may not have applied it yet.
    relocation_offset: Option<Word>,
    bias: u64,
    /// The code of the slot's object, into which the slot points until it is bound.
    code: Range<u64>,
    /// The patcher's indices for the function: one for each signature that it has been described with.
    functions: Vec<u32>,
    /// Which of `functions` the slot is interposed for, and the stub that it points to.
    interposed: Option<(u32, ImportStub)>,
}

impl GotSlot {
    /// The symbol, name and slot of each import of `object` to which `name_if_wanted` gives a name.
    pub fn select(
        object: &Object,
        name_if_wanted: impl Fn(&str) -> Option<String>,
    ) -> impl Iterator<Item = (String, String, Self)> {
        let layout = object.layout();
        layout.got_relocations().filter_map(move |relocation| {
            let GotRelocation { symbol, slot_address, lazy_offset_address } = relocation;
            let (name, word) = (name_if_wanted(&symbol)?, Word::at(layout, slot_address)?);
            let is_lazy = word.is_writable();
            let offset_address = lazy_offset_address.filter(|_| is_lazy);
            let slot = Self {
                word,
                relocation_offset: offset_address.and_then(|it| Word::at(layout, it)),
                bias: layout.bias(),
                code: layout.code_span()?,
                functions: Vec::new(),
                interposed: None,
            };
            Some((symbol, name, slot))
        })
    }

    /// Says which stub the slot needs. Bound slots use the function's address, and so share a stub, which
    /// keeps pointers to the function equal. An unbound slot uses its own address.
    fn stub_key(&self) -> u64 {
        let target = self.word.get();
        if self.relocation_offset.is_some() && self.code.contains(&target) {
            self.word.address
        } else {
            target
        }
    }

    /// Makes the loader bind the word at `to` instead of the word at `from`.
    ///
    /// # Safety
    /// `to` is the address of this slot, or of the target in its stub's link.
    unsafe fn move_binding(&self, from: u64, to: u64) -> Result<(), Error> {
        let Some(offset) = self.relocation_offset else { return Ok(()) };
        let [from, to] = [from, to].map(|address| address.wrapping_sub(self.bias));
        // SAFETY: the loader may write the function's address to either word, and both last for good.
        unsafe { offset.replace(from, to) }.map(drop)
    }

    /// # Safety
    /// `stub` was made for this slot's [key](Self::stub_key).
    unsafe fn interpose(&mut self, function: u32, stub: ImportStub) -> Result<(), Error> {
        let is_lazy = stub.key == self.word.address;
        if is_lazy {
            // SAFETY: the word is the target in the stub's link.
            unsafe { self.move_binding(self.word.address, stub.link.target.as_ptr() as u64) }?;
        }
        self.interposed = Some((function, stub));
        // Another thread's first call may bind the slot meanwhile. That happens once, so two tries suffice.
        for _ in 0..2 {
            let target = if is_lazy { self.word.get() } else { stub.key };
            stub.link.target.store(target, SeqCst);
            // SAFETY: the stub's trampoline passes each call on to `target`, which the slot held.
            if unsafe { self.word.replace(target, stub.address) }? {
                break;
            }
        }
        Ok(())
    }

    /// Undoes [`Self::interpose`]. If something else has overwritten the slot since, its value stays.
    fn restore(&mut self) -> Result<(), Error> {
        let Some((_, ImportStub { key, address, link })) = self.interposed else { return Ok(()) };
        // SAFETY: the link has what the slot held before, or what the loader has bound since.
        unsafe { self.word.replace(address, link.target.load(SeqCst)) }?;
        if key == self.word.address {
            // SAFETY: `key` is the address of this slot.
            unsafe { self.move_binding(link.target.as_ptr() as u64, key) }?;
        }
        self.interposed = None;
        Ok(())
    }
}

/// The GOT slots of all imports that have been asked for.
#[derive(Default)]
pub(crate) struct GotSlots {
    /// Sorted by address.
    all: Vec<GotSlot>,
    /// Stubs are never freed, so they are kept here for reuse.
    stubs: HashTable<ImportStub>,
}

/// A slot that is about to be pointed at a stub.
struct Request {
    /// An index into [`GotSlots::all`].
    slot: usize,
    function: u32,
    stub_key: u64,
    trampoline: u64,
    argument: usize,
}

fn hash(key: u64) -> u64 {
    std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, key)
}

impl GotSlots {
    /// Notes that `slot` is a site of `function`. Returns whether that was not known before.
    pub fn add(&mut self, slot: GotSlot, function: u32) -> bool {
        let found = self.all.binary_search_by_key(&slot.word.address, |it| it.word.address);
        let at = found.inspect_err(|&at| self.all.insert(at, slot)).unwrap_or_else(|at| at);
        let is_new = !self.all[at].functions.contains(&function);
        self.all[at].functions.extend(is_new.then_some(function));
        is_new
    }

    /// Each function's index, once for every slot that the function has.
    pub fn functions(&self) -> impl Iterator<Item = u32> {
        self.all.iter().flat_map(|slot| slot.functions.iter().copied())
    }

    fn find_stub(&self, key: u64, argument: usize) -> Option<ImportStub> {
        self.stubs
            .find(hash(key), |it| it.key == key && it.link.argument.load(SeqCst) == argument)
            .copied()
    }

    /// Restores the slots of the functions that are not `wanted`. This does not allocate.
    pub fn restore_unless(&mut self, wanted: &dyn Fn(u32) -> bool) -> Result<(), Error> {
        for slot in &mut self.all {
            if slot.interposed.is_some_and(|(function, _)| !wanted(function)) {
                slot.restore()?;
            }
        }
        Ok(())
    }

    /// Interposes each slot whose function has a `hook`, and restores the others. `skip` is told of each
    /// function that cannot be interposed, perhaps more than once.
    pub fn apply(
        &mut self,
        hook: &dyn Fn(u32) -> Option<Hook>,
        uses_file: bool,
        skip: &mut dyn FnMut(u32, Obstacle),
    ) -> Result<(), Error> {
        let mut requests = Vec::new();
        for (index, slot) in self.all.iter_mut().enumerate() {
            if let Some((function, stub)) = slot.interposed {
                if hook(function).is_none() {
                    slot.restore()?;
                } else if slot.word.get() != stub.address {
                    skip(function, Obstacle::Redirected);
                }
            }
            let mut owner = slot.interposed.map(|(function, _)| function);
            for &function in &slot.functions {
                let Some(Hook(Action::Interpose { trampoline, argument })) = hook(function) else {
                    continue;
                };
                if *owner.get_or_insert(function) != function {
                    skip(function, Obstacle::OtherDescription);
                } else if slot.interposed.is_none() && slot.word.get() != 0 {
                    // The slot of a weak symbol that nothing defines is zero, and must stay so.
                    let stub_key = slot.stub_key();
                    requests.push(Request {
                        slot: index,
                        function,
                        stub_key,
                        trampoline,
                        argument,
                    });
                }
            }
        }
        self.make_lacking_stubs(&requests, uses_file)?;
        for Request { slot, function, stub_key, argument, .. } in requests {
            if let Some(stub) = self.find_stub(stub_key, argument) {
                // SAFETY: the stub was found by this slot's key.
                unsafe { self.all[slot].interpose(function, stub) }?;
            }
        }
        Ok(())
    }

    fn make_lacking_stubs(&mut self, requests: &[Request], uses_file: bool) -> Result<(), Error> {
        let lacking: Vec<(&Request, &'static Link)> = requests
            .iter()
            .filter(|it| self.find_stub(it.stub_key, it.argument).is_none())
            .map(|request| {
                // A thread that sees the slot change may still read this target, so it must be callable.
                let target = self.all[request.slot].word.get().into();
                let link = Link { target, argument: request.argument.into() };
                (request, &*Box::leak(Box::new(link)))
            })
            .collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let file = uses_file.then(MemoryFile::open).transpose()?;
        // These stubs may lie anywhere, but processors predict near jumps best.
        let (near, len) =
            (self.all[requests[0].slot].code.start, lacking.len() * IMPORT_STUB_BYTES);
        let base = stub_memory::emit(&(near..near), len, file.as_ref(), &mut |_, bytes| {
            for (code, &(request, link)) in bytes.as_chunks_mut().0.iter_mut().zip(&lacking) {
                *code = stub::import_stub(std::ptr::from_ref(link) as u64, request.trampoline);
            }
        })?;
        if !ALLOWS_ANY_LIVE_CHANGE {
            // A jump to the new code does not order its fetch.
            let _ = luge_sys::barrier::sync();
        }
        for ((request, link), address) in
            lacking.into_iter().zip((base..).step_by(IMPORT_STUB_BYTES))
        {
            let key = request.stub_key;
            if self.find_stub(key, request.argument).is_none() {
                let stub = ImportStub { key, address, link };
                self.stubs.insert_unique(hash(key), stub, |it| hash(it.key));
            }
        }
        Ok(())
    }
}
