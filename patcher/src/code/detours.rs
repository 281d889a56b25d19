//! Sends the calls of functions that have no sleds through stubs, as their [`Detour`]s say.
//!
//! A detour comes from the command, and is trusted as a debugger would be. It is checked against the live code
//! before each write. While other threads run, only a jump that replaces one instruction is written, by one store
//! or by [swapping pages](super::page_swap). So no thread is ever stopped, and none can stand inside the jump.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use luge_format::probe::{Detour, JUMP_BYTES, is_atomic};
use luge_format::skipped::Obstacle;
use luge_format::sled::Link;
use luge_sys::barrier::{self, Barrier};

use super::hook::{Action, Hook};
use super::memory_file::MemoryFile;
use super::page_swap::{SegmentCopy, SegmentFile};
use super::stub_memory;
use super::text::{TextSegment, Writable};
use crate::arch::code_pages::ALLOWS_ANY_LIVE_CHANGE;
use crate::arch::detour::{self, Jump};
use crate::error::Error;
use crate::loader::Object;

/// A site keeps its stub for good, and only the link changes.
#[derive(Clone, Copy)]
struct Stub {
    link: &'static Link,
    /// What the site holds while it is on.
    jump: Jump,
    /// What the padding is to hold, until it does.
    due_in_padding: Option<Jump>,
}

struct Site {
    detour: Detour,
    /// The patcher's indices for the function: one for each way in which it has been described.
    functions: Vec<u32>,
    stub: Option<Stub>,
    /// Which of `functions` the link is for.
    owner: Option<u32>,
    has_jump: bool,
}

/// The detours in one text segment.
struct Segment {
    text: TextSegment,
    /// For swapping pages, on a processor that needs that.
    file: Option<SegmentFile>,
    bias: u64,
    /// All of the object's addresses, which moved instructions must still reach.
    span: Range<u64>,
    /// By the link address of the entry.
    sites: BTreeMap<u64, Site>,
}

/// All detours that have been asked for.
#[derive(Default)]
pub(crate) struct Detours(Vec<Segment>);

/// What decides how code is changed.
#[derive(Clone, Copy)]
struct Access {
    /// Whether to write through `/proc/self/mem`.
    uses_file: bool,
    is_only_thread: bool,
}

/// A way to change the code of one segment.
enum Writer {
    Memory(#[expect(dead_code, reason = "it is held")] Writable),
    File(MemoryFile),
    Copy(SegmentCopy),
}

impl Writer {
    fn new(text: &TextSegment, file: Option<&SegmentFile>, access: Access) -> Result<Self, Error> {
        Ok(if access.uses_file {
            Self::File(MemoryFile::open()?)
        } else if access.is_only_thread || ALLOWS_ANY_LIVE_CHANGE {
            Self::Memory(Writable::new(text)?)
        } else {
            Self::Copy(SegmentCopy::new(text, file)?)
        })
    }

    /// Makes the writes take effect, if they have not yet.
    fn finish(self) -> Result<(), Error> {
        match self {
            // SAFETY: each write was one that every thread may run whenever it appears.
            Self::Copy(copy) => unsafe { copy.swap_in() },
            _ => Ok(()),
        }
    }

    /// # Safety
    /// The bytes lie in the writer's segment, and every thread may run them whenever they appear.
    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Memory(_) => detour::store(address, bytes),
                Self::File(file) => file.write(address, bytes)?,
                Self::Copy(copy) => copy.write(address, bytes),
            }
        }
        Ok(())
    }
}

impl Site {
    /// What the jump replaces.
    fn replaced(&self) -> &[u8] {
        let Detour { entry, site, original, .. } = &self.detour;
        &original[(site - entry) as usize..][..self.detour.jump_bytes]
    }

    /// Whether the function's code is as this module has left it.
    fn is_intact(&self, text: &TextSegment, bias: u64) -> bool {
        let Detour { entry, site, original, padding, .. } = &self.detour;
        let holds = |address: u64, bytes: &[u8]| text.holds(address.wrapping_add(bias), bytes);
        match self.stub {
            Some(stub) if self.has_jump => holds(*site, stub.jump.bytes()),
            Some(Stub { due_in_padding: None, .. }) => holds(*entry, original),
            _ => holds(*entry, original) && padding.is_none_or(|(at, bytes)| holds(at, &bytes)),
        }
    }

    /// Whether other threads may run while the jump is taken away. The kernel may write a byte at a time.
    fn can_be_restored(&self, uses_file: bool) -> bool {
        !uses_file && is_atomic(self.detour.site, self.detour.jump_bytes)
    }
}

impl Segment {
    /// Takes away the jumps of the sites that have no owner. One that must stay passes calls straight on.
    fn restore_unowned(&mut self, access: Access) -> Result<(), Error> {
        let Self { text, file, bias, sites, .. } = self;
        let Access { uses_file, is_only_thread } = access;
        let mut writer = None;
        for site in sites.values_mut().filter(|site| site.has_jump && site.owner.is_none()) {
            if (is_only_thread || site.can_be_restored(uses_file)) && site.is_intact(text, *bias) {
                let writer = match &mut writer {
                    Some(writer) => writer,
                    none => none.insert(Writer::new(text, file.as_ref(), access)?),
                };
                // SAFETY: the site holds our jump, which is one instruction. It changes at once, or no other
                // thread runs. A thread that is in the stub goes on behind the site.
                unsafe { writer.write(site.detour.site.wrapping_add(*bias), site.replaced()) }?;
                site.has_jump = false;
            }
        }
        writer.map_or(Ok(()), |writer| self.finish(writer))
    }

    /// Makes the writes take effect. If that fails, each site is noted as it still is.
    fn finish(&mut self, writer: Writer) -> Result<(), Error> {
        writer.finish().inspect_err(|_| {
            for site in self.sites.values_mut() {
                let address = site.detour.site.wrapping_add(self.bias);
                site.has_jump =
                    site.stub.is_some_and(|it| self.text.holds(address, it.jump.bytes()));
            }
        })
    }

    /// Makes a stub that leads to `trampoline` for each owned site in that `part` of the object that has none.
    fn make_stubs(
        &mut self,
        part: &Range<u64>,
        trampoline: u64,
        uses_file: bool,
    ) -> Result<(), Error> {
        let bias = self.bias;
        let is_due = |site: &&mut Site| {
            site.owner.is_some()
                && site.stub.is_none()
                && part.contains(&site.detour.site.wrapping_add(bias))
        };
        let mut lacking = Vec::from_iter(self.sites.values_mut().filter(is_due));
        if lacking.is_empty() {
            return Ok(());
        }
        let len = lacking.iter().map(|site| detour::stub_bytes(&site.detour)).sum();
        let (file, mut stubs) = (uses_file.then(MemoryFile::open).transpose()?, Vec::new());
        stub_memory::emit(part, len, file.as_ref(), &mut |mut address, mut bytes| {
            let links = Vec::from_iter(lacking.iter().map(|_| Link::default())).leak();
            for (site, link) in lacking.iter().zip(&*links) {
                let (code, rest) = bytes.split_at_mut(detour::stub_bytes(&site.detour));
                let made = detour::assemble(&site.detour, bias, address, code, link, trampoline);
                stubs.push(made.map(|(jump, due_in_padding)| Stub { link, jump, due_in_padding }));
                (address, bytes) = (address + code.len() as u64, rest);
            }
        })?;
        lacking.iter_mut().zip(stubs).for_each(|(site, stub)| site.stub = stub);
        Ok(())
    }

    /// Writes the jumps that the owned sites lack.
    fn arm(&mut self, access: Access) -> Result<(), Error> {
        let bias = self.bias;
        let mut due =
            Vec::from_iter(self.sites.values_mut().filter(|it| it.owner.is_some() && !it.has_jump));
        if due.is_empty() {
            return Ok(());
        }
        let barrier = Barrier::find_patiently()?;
        let writer = Writer::new(&self.text, self.file.as_ref(), access)?;
        for site in &mut due {
            if let Some((stub, (padding, _))) = site.stub.as_mut().zip(site.detour.padding)
                && let Some(jump) = stub.due_in_padding
            {
                // SAFETY: nothing leads into the padding yet.
                unsafe { writer.write(padding.wrapping_add(bias), jump.bytes()) }?;
                stub.due_in_padding = None;
            }
        }
        barrier.pass()?;
        for site in due {
            let Some(stub) = site.stub else { continue };
            // SAFETY: the site was found intact, and every thread has seen its stub. It has an owner only if the
            // change is atomic and replaces one instruction, or there is no other thread.
            unsafe { writer.write(site.detour.site.wrapping_add(bias), stub.jump.bytes()) }?;
            site.has_jump = true;
        }
        self.finish(writer)?;
        Ok(barrier.pass()?)
    }
}

impl Detours {
    /// Notes that `detour` in `object` is a site of `function`. Returns whether that was not known before, or
    /// `None` if the detour does not lie in the object's code.
    pub fn add(&mut self, object: &Object, detour: &Detour, function: u32) -> Option<bool> {
        let bias = object.layout().bias();
        let live = |address: u64| address.wrapping_add(bias);
        let known = self.0.iter().position(|it| it.text.range().contains(&live(detour.entry)));
        if known.is_none() {
            let text =
                TextSegment::all_of(object).find(|it| it.range().contains(&live(detour.entry)))?;
            let span = object.layout().span()?;
            let file = (!ALLOWS_ANY_LIVE_CHANGE).then(|| SegmentFile::of(object, &text)).flatten();
            self.0.push(Segment { text, file, bias, span, sites: BTreeMap::new() });
        }
        let index = known.unwrap_or(self.0.len() - 1);
        let Segment { text, sites, .. } = &mut self.0[index];
        let jump_end =
            detour.site.checked_sub(detour.entry)?.checked_add(detour.jump_bytes as u64)?;
        let is_sound = jump_end <= detour.original.len() as u64
            && text.contains(live(detour.entry), detour.original.len())
            && detour.padding.is_none_or(|(at, _)| text.contains(live(at), JUMP_BYTES));
        let new = || Site {
            detour: detour.clone(),
            functions: Vec::new(),
            stub: None,
            owner: None,
            has_jump: false,
        };
        let site = is_sound.then(|| sites.entry(detour.entry).or_insert_with(new))?;
        let is_new = !site.functions.contains(&function);
        site.functions.extend(is_new.then_some(function));
        Some(is_new)
    }

    /// Tells `found` of each traced function whose jump something else has changed.
    pub fn find_overwritten(&self, found: &mut dyn FnMut(u32)) {
        for Segment { text, bias, sites, .. } in &self.0 {
            let damaged =
                sites.values().filter(|site| site.has_jump && !site.is_intact(text, *bias));
            damaged.filter_map(|site| site.owner).for_each(&mut *found);
        }
    }

    /// Switches off the sites of the functions that are not `wanted`. This neither allocates nor waits.
    pub fn restore_unless(
        &mut self,
        wanted: &dyn Fn(u32) -> bool,
        uses_file: bool,
    ) -> Result<(), Error> {
        for segment in &mut self.0 {
            for site in segment.sites.values_mut() {
                site.owner = site.owner.filter(|&function| wanted(function));
            }
            segment.restore_unowned(Access { uses_file, is_only_thread: false })?;
        }
        Ok(())
    }

    /// Switches on each site whose function has a `hook`, and the others off. `skip` is told of each function
    /// that cannot be traced, perhaps more than once.
    pub fn apply(
        &mut self,
        hook: &dyn Fn(u32) -> Option<Hook>,
        uses_file: bool,
        skip: &mut dyn FnMut(u32, Obstacle),
    ) -> Result<(), Error> {
        let interposition = |function: u32| match hook(function) {
            Some(Hook(Action::Interpose { trampoline, argument })) => Some((trampoline, argument)),
            _ => None,
        };
        let is_only_thread = !self.0.is_empty() && barrier::is_only_thread();
        let access = Access { uses_file, is_only_thread };
        for segment in &mut self.0 {
            let mut any_trampoline = None;
            for site in segment.sites.values_mut() {
                site.owner = site.owner.filter(|&function| interposition(function).is_some());
                for &function in &site.functions {
                    let Some((trampoline, _)) = interposition(function) else { continue };
                    let may_write = is_only_thread || (site.detour.is_live() && !uses_file);
                    if site.owner.is_some_and(|owner| owner != function) {
                        skip(function, Obstacle::OtherDescription);
                    } else if !site.is_intact(&segment.text, segment.bias) {
                        site.owner = None;
                        skip(function, Obstacle::OtherCode);
                    } else if !site.has_jump && !may_write {
                        site.owner = None;
                        skip(function, Obstacle::OtherThreads);
                    } else {
                        (site.owner, any_trampoline) = (Some(function), Some(trampoline));
                    }
                }
            }
            segment.restore_unowned(access)?;
            // All imports and probes have one trampoline.
            let Some(trampoline) = any_trampoline else { continue };
            let span = segment.span.clone();
            stub_memory::for_each_island(&span, &mut |part| {
                segment.make_stubs(part, trampoline, uses_file)
            })?;
            for site in segment.sites.values() {
                match (site.stub, site.owner.and_then(interposition), site.owner) {
                    (Some(stub), Some((_, argument)), _) => {
                        stub.link.argument.store(argument, SeqCst)
                    }
                    (None, _, Some(function)) => skip(function, Obstacle::OutOfReach),
                    _ => {}
                }
            }
            segment.arm(access)?;
        }
        Ok(())
    }
}
