//! Pointing the slots of the global offset table at stubs, and back.
//!
//! A slot changes by one atomic store. One that the loader has yet to bind is harder: it would write
//! over our stub at the first call, and only it knows which function is meant. So its relocation is
//! pointed at the stub's [`Link`] meanwhile, and the loader binds that.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use hashbrown::HashTable;
use luge_format::skipped::Obstacle;
use luge_format::sled::Link;
use region::Protection;

use crate::arch::stub::{self, DIVERSION_BYTES};
use crate::memory_file::MemoryFile;
use crate::object::Layout;
use crate::{Error, Hook, Skipped, near};

/// An aligned word of an object that is never unmapped.
#[derive(Clone, Copy)]
struct Word {
    address: u64,
    protection: Protection,
}

impl Word {
    fn at(layout: Layout<'static>, address: u64) -> Option<Self> {
        let (_, flags) = layout.segment_at(address).filter(|_| address.is_multiple_of(8))?;
        // The loader protects only whole pages, and rounds both ends down.
        let page = |address: u64| address / region::page::size() as u64;
        let mut relro = layout.segments(libc::PT_GNU_RELRO);
        let is_relro = relro.any(|(it, _)| (page(it.start)..page(it.end)).contains(&page(address)));
        let mut protection = Protection::READ;
        protection.set(Protection::WRITE, flags & libc::PF_W != 0 && !is_relro);
        protection.set(Protection::EXECUTE, flags & libc::PF_X != 0);
        Some(Self { address, protection })
    }

    fn get(self) -> u64 {
        // SAFETY: it is aligned and readable, and others change it only by whole stores.
        unsafe { (self.address as *const u64).read_volatile() }
    }

    /// Stores `new` if it holds `old`, and returns whether it did.
    fn replace(self, old: u64, new: u64) -> Result<bool, Error> {
        let (start, is_writable) =
            (self.address as *const u8, self.protection.contains(Protection::WRITE));
        // SAFETY: it is aligned, and is made writable for the store. Its page then gets back the
        // protection that the loader gave it.
        unsafe {
            if !is_writable {
                region::protect(start, 8, self.protection | Protection::WRITE)?;
            }
            let word = AtomicU64::from_ptr(self.address as *mut u64);
            let is_replaced = word.compare_exchange(old, new, SeqCst, SeqCst).is_ok();
            if !is_writable {
                let _ = region::protect(start, 8, self.protection);
            }
            Ok(is_replaced)
        }
    }
}

#[derive(Clone, Copy)]
struct Stub {
    /// Its target; or if the loader may bind it, the address of its one slot.
    key: u64,
    address: u64,
    link: &'static Link,
}

pub(crate) struct Slot {
    word: Word,
    /// The offset in its relocation, if that may be yet to be applied.
    relocation: Option<Word>,
    bias: u64,
    /// Its object's code, where a slot leads until it is bound.
    code: Range<u64>,
    /// The function in each description that it has been asked for.
    functions: Vec<u32>,
    /// The one that it is diverted for.
    diverted: Option<(u32, Stub)>,
}

impl Slot {
    pub fn new(layout: Layout<'static>, address: u64, relocation: Option<u64>) -> Option<Self> {
        let word = Word::at(layout, address)?;
        let is_lazy = word.protection.contains(Protection::WRITE);
        Some(Self {
            word,
            relocation: relocation.filter(|_| is_lazy).and_then(|it| Word::at(layout, it)),
            bias: layout.bias,
            code: layout.code_span()?,
            functions: Vec::new(),
            diverted: None,
        })
    }

    /// What tells its stub from others. Bound slots share one, so that pointers to it are equal.
    fn key(&self) -> u64 {
        let target = self.word.get();
        if self.relocation.is_some() && self.code.contains(&target) {
            self.word.address
        } else {
            target
        }
    }

    /// Has the loader bind the word at `to`, in place of that at `from`.
    fn move_binding(&self, from: u64, to: u64) -> Result<(), Error> {
        let [from, to] = [from, to].map(|address| address.wrapping_sub(self.bias));
        self.relocation.map_or(Ok(()), |offset| offset.replace(from, to).map(drop))
    }

    fn divert(&mut self, function: u32, stub: Stub) -> Result<(), Error> {
        let is_lazy = stub.key == self.word.address;
        if is_lazy {
            self.move_binding(self.word.address, stub.link.target.as_ptr() as u64)?;
        }
        self.diverted = Some((function, stub));
        // Another thread's first call may bind it meanwhile, which happens once.
        for _ in 0..2 {
            let target = if is_lazy { self.word.get() } else { stub.key };
            stub.link.target.store(target, SeqCst);
            if self.word.replace(target, stub.address)? {
                break;
            }
        }
        Ok(())
    }

    /// A slot that something else has overwritten since is left to that.
    fn restore(&mut self) -> Result<(), Error> {
        let Some((_, Stub { key, address, link })) = self.diverted else { return Ok(()) };
        self.word.replace(address, link.target.load(SeqCst))?;
        if key == self.word.address {
            self.move_binding(link.target.as_ptr() as u64, key)?;
        }
        self.diverted = None;
        Ok(())
    }
}

/// The slots that have been asked for.
#[derive(Default)]
pub(crate) struct Slots {
    /// In order of address.
    all: Vec<Slot>,
    /// They are never freed, so they are used again.
    stubs: HashTable<Stub>,
}

fn hash(key: u64) -> u64 {
    std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, key)
}

impl Slots {
    /// Returns whether the slot, or that function of it, is new.
    pub fn add(&mut self, slot: Slot, function: u32) -> bool {
        let found = self.all.binary_search_by_key(&slot.word.address, |it| it.word.address);
        let at = found.inspect_err(|&at| self.all.insert(at, slot)).unwrap_or_else(|at| at);
        let is_new = !self.all[at].functions.contains(&function);
        self.all[at].functions.extend(is_new.then_some(function));
        is_new
    }

    /// A function for each slot that it has.
    pub fn functions(&self) -> impl Iterator<Item = u32> {
        self.all.iter().flat_map(|slot| slot.functions.iter().copied())
    }

    fn find(&self, key: u64, argument: usize) -> Option<Stub> {
        self.stubs.find(hash(key), |it| it.key == key && it.link.argument == argument).copied()
    }

    /// Restores the slots of the functions that are not `wanted`. It does not allocate.
    pub fn restore_unless(&mut self, wanted: &dyn Fn(u32) -> bool) -> Result<(), Error> {
        for slot in &mut self.all {
            if slot.diverted.is_some_and(|(function, _)| !wanted(function)) {
                slot.restore()?;
            }
        }
        Ok(())
    }

    /// Diverts each slot for a function that has a `hook`, and restores the others.
    pub fn apply(
        &mut self,
        hook: &dyn Fn(u32) -> Option<Hook>,
        uses_file: bool,
        skipped: &mut Vec<Skipped>,
    ) -> Result<(), Error> {
        let mut skip = |function: u32, obstacle| {
            if skipped.iter().all(|it| it.function != function as usize) {
                skipped.push(Skipped { function: function as usize, obstacle });
            }
        };
        let mut wanted = Vec::new();
        for (place, slot) in self.all.iter_mut().enumerate() {
            if let Some((function, stub)) = slot.diverted {
                if hook(function).is_none() {
                    slot.restore()?;
                } else if slot.word.get() != stub.address {
                    skip(function, Obstacle::Redirected);
                }
            }
            let mut taken = slot.diverted.map(|it| it.0);
            for &function in &slot.functions {
                let Some(Hook::Divert(trampoline, argument)) = hook(function) else { continue };
                if *taken.get_or_insert(function) != function {
                    skip(function, Obstacle::OtherDescription);
                } else if slot.diverted.is_none() && slot.word.get() != 0 {
                    // A weak symbol that nothing defines is zero, and must stay so.
                    wanted.push((place, function, slot.key(), trampoline.0, argument));
                }
            }
        }

        let lacking = wanted.iter().filter(|it| self.find(it.2, it.4).is_none());
        let lacking: Vec<_> = lacking
            .map(|&(_, _, key, trampoline, argument)| {
                (key, trampoline, &*Box::leak(Box::new(Link { target: key.into(), argument })))
            })
            .collect();
        if let (Some(first), false) = (wanted.first(), lacking.is_empty()) {
            let (file, len) =
                (uses_file.then(MemoryFile::open).transpose()?, lacking.len() * DIVERSION_BYTES);
            let base = near::emit(&self.all[first.0].code, len, file.as_ref(), &mut |_, bytes| {
                for (code, &(_, trampoline, link)) in
                    bytes.as_chunks_mut().0.iter_mut().zip(&lacking)
                {
                    *code = stub::diversion(std::ptr::from_ref(link) as u64, trampoline);
                }
            })?;
            for (&(key, _, link), address) in lacking.iter().zip((base..).step_by(DIVERSION_BYTES))
            {
                if self.find(key, link.argument).is_none() {
                    self.stubs
                        .insert_unique(hash(key), Stub { key, address, link }, |it| hash(it.key));
                }
            }
        }
        for (place, function, key, _, argument) in wanted {
            if let Some(stub) = self.find(key, argument) {
                self.all[place].divert(function, stub)?;
            }
        }
        Ok(())
    }
}
