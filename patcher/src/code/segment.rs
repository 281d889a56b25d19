//! The sites in one segment of code, and the stubs made for them.
//!
//! The first patching of a large program is mostly page faults, so a site is small and nothing
//! here makes a list of them.

use std::ops::Range;

use luge_format::sites::Role;
use luge_format::skipped::Obstacle;

use super::hook::{Action, Hook};
use super::memory_file::MemoryFile;
use super::stub_memory;
use super::text::TextSegment;
use crate::arch::back_edge::BackEdge;
use crate::arch::site_code::SiteCode;
use crate::arch::sled::{self, Sled};
use crate::arch::stub::{self, Area};
use crate::error::Error;
use crate::stub_target::Target;

/// One sled, with what it holds now and what it is to hold.
pub(crate) struct Site {
    code: SiteCode,
    pub function: u32,
    pub role: Role,
    state: State,
    /// What the sled holds while on: a jump to its gate's target or its stub. A nop until it has a stub.
    jump: Sled,
    /// The code that the stub calls, as an index into [`Segment::trampolines`].
    trampoline: u32,
    argument: u32,
    plan: Plan,
}

const _: () = assert!(size_of::<Site>() <= 32);

/// A stub that a site no longer uses. The fields are the site's own, from when it did.
#[derive(Clone, Copy)]
struct SpareStub {
    trampoline: u32,
    argument: u32,
    jump: Sled,
}

impl SpareStub {
    const NONE: Self = Self { trampoline: 0, argument: 0, jump: sled::NOP };
}

/// What a sled is known to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The sled has not been inspected yet, so it must not be written.
    Unknown,
    Off,
    /// The sled holds [`Site::jump`].
    On,
    /// The sled holds an earlier jump of ours, or the `test` that an unfinished change leaves.
    Stale,
    /// Something else has overwritten the sled, so it must not be written.
    Foreign,
}

/// What the next rewrite does to a sled.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Plan {
    Keep,
    Off,
    On,
}

impl Site {
    /// # Safety
    /// An object's table lists `code` as a sled that has this `role` and `gate_target`.
    pub(super) unsafe fn new(
        code: SiteCode,
        function: u32,
        role: Role,
        gate_target: Option<u64>,
    ) -> Self {
        let jump = gate_target.and_then(|to| sled::jump(code.address(), to)).unwrap_or(sled::NOP);
        Self {
            code,
            function,
            role,
            state: State::Unknown,
            jump,
            trampoline: 0,
            argument: 0,
            plan: Plan::Keep,
        }
    }

    /// Checks that the sled is as it was left, or does nothing. `is_debugged` says whether a debugger is
    /// attached.
    #[inline]
    fn inspect(&mut self, is_debugged: &impl Fn() -> bool) -> Result<(), Obstacle> {
        self.plan = Plan::Keep;
        let found = match self.state {
            State::On if self.code.holds(&self.jump) => Ok(()),
            State::Unknown | State::Off if self.code.holds(&sled::NOP) => {
                self.state = State::Off;
                Ok(())
            }
            _ => self.reread_state(),
        };
        if self.has_uprobe(is_debugged) { Err(Obstacle::Uprobe) } else { found }
    }

    /// A debugger's breakpoint is harmless, because the debugger runs the instruction from memory, where it
    /// is patched. For a uprobe, the kernel runs the instruction from the file, so the sled does nothing.
    #[inline]
    fn has_uprobe(&self, is_debugged: &impl Fn() -> bool) -> bool {
        self.code.has_breakpoint() && !is_debugged()
    }

    /// Anything that has stopped the sled from working since it was inspected.
    pub fn new_obstacle(&self, is_debugged: &impl Fn() -> bool) -> Option<Obstacle> {
        if self.has_uprobe(is_debugged) {
            return Some(Obstacle::Uprobe);
        }
        // Removing a uprobe restores the first byte from the file, which switches an XRay exit sled off.
        let is_intact =
            self.state != State::On || self.code.has_breakpoint() || self.code.holds(&self.jump);
        (!is_intact).then_some(Obstacle::Overwritten)
    }

    /// Works out the state of a sled that does not hold what was expected.
    #[cold]
    fn reread_state(&mut self) -> Result<(), Obstacle> {
        let was = std::mem::replace(&mut self.state, State::Foreign);
        let found = self.code.read().ok_or(Obstacle::Overwritten)?;
        // The jump is ours if no stub could be made for its replacement, or if a debugger has put it back.
        if sled::is_jump(&found) && (was == State::Stale || sled::matches(&found, &self.jump)) {
            self.state = State::Stale;
            return Ok(());
        }
        if !sled::is_idle(&found) {
            return Err(Obstacle::Overwritten);
        }
        self.state = if sled::matches(&found, &sled::NOP) { State::Off } else { State::Stale };
        Ok(())
    }

    /// Makes the site's stub one that calls `trampoline` with `argument`. The present stub becomes the
    /// `spare`, and the earlier spare is reused if it makes that call.
    #[inline]
    fn point_at<'a>(
        &mut self,
        trampoline: u32,
        argument: u32,
        spare: impl FnOnce() -> &'a mut SpareStub,
    ) {
        if (self.trampoline, self.argument) == (trampoline, argument) {
            return;
        }
        let present =
            SpareStub { trampoline: self.trampoline, argument: self.argument, jump: self.jump };
        (self.trampoline, self.argument, self.jump) = (trampoline, argument, sled::NOP);
        if present.jump != sled::NOP {
            let earlier = std::mem::replace(spare(), present);
            if (earlier.trampoline, earlier.argument) == (trampoline, argument) {
                self.jump = earlier.jump;
            }
        }
        if self.state == State::On {
            self.state = State::Stale;
        }
    }

    /// Whether the sled is to be switched on, and has nowhere to jump to.
    pub fn lacks_stub(&self) -> bool {
        self.plan == Plan::On && self.jump == sled::NOP && self.role != Role::Gate
    }

    /// The sled and what it is to hold, if a change is planned.
    #[inline]
    pub(super) fn change(&self) -> Option<(SiteCode, &Sled)> {
        match self.plan {
            Plan::Keep => None,
            Plan::Off => Some((self.code, &sled::NOP)),
            Plan::On => Some((self.code, &self.jump)),
        }
    }

    /// Whether the sled is to be switched on.
    pub(super) fn is_planned_on(&self) -> bool {
        self.plan == Plan::On
    }

    /// The sled, if it holds our jump.
    pub(super) fn armed_code(&self) -> Option<SiteCode> {
        (self.state == State::On && self.code.holds(&self.jump)).then_some(self.code)
    }

    /// Notes that the sled has taken only the first step towards being off.
    pub(super) fn note_disarmed(&mut self) {
        self.state = State::Stale;
    }

    /// Notes that the sled now holds what was planned.
    pub(super) fn commit(&mut self) {
        match self.plan {
            Plan::Keep => {}
            Plan::Off => self.state = State::Off,
            Plan::On => self.state = State::On,
        }
    }
}

/// The sites of one text segment.
pub(crate) struct Segment {
    pub(super) text: TextSegment,
    pub(super) sites: Vec<Site>,
    /// The jumps that must be changed before their function is first traced, each with that function.
    pub(super) back_edges: Vec<(u32, BackEdge)>,
    /// What this segment's stubs call.
    trampolines: Vec<Target>,
    /// For each site, the stub that it had before its present one. Stubs are never freed, so a site that
    /// alternates between two hooks must not get new ones. Empty until any site has had two.
    spare_stubs: Vec<SpareStub>,
}

impl Segment {
    pub(super) fn new(text: TextSegment, most_sites: usize) -> Self {
        Self {
            text,
            sites: Vec::with_capacity(most_sites),
            back_edges: Vec::new(),
            trampolines: Vec::new(),
            spare_stubs: Vec::new(),
        }
    }

    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    pub fn back_edges(&self) -> &[(u32, BackEdge)] {
        &self.back_edges
    }

    /// Compares each site's code with what it should hold, and reports the sites that cannot be used.
    pub fn inspect(
        &mut self,
        is_debugged: &impl Fn() -> bool,
        mut report: impl FnMut(&Site, Obstacle),
    ) {
        for site in &mut self.sites {
            if let Err(obstacle) = site.inspect(is_debugged) {
                report(site, obstacle);
            }
        }
    }

    /// Plans the change that gives each inspected site its `hook`, and makes the stubs that are lacking. A
    /// stub is kept for the next time that the same hook is wanted. A site that is out of every stub's reach still
    /// [lacks one](Site::lacks_stub) afterwards.
    pub fn plan(
        &mut self,
        hook: impl Fn(&Site) -> Option<Hook>,
        uses_file: bool,
    ) -> Result<(), Error> {
        let mut is_any_lacking = false;
        let (site_count, spare_stubs) = (self.sites.len(), &mut self.spare_stubs);
        for (index, site) in self.sites.iter_mut().enumerate() {
            if matches!(site.state, State::Unknown | State::Foreign) {
                continue;
            }
            let is_wanted = match (hook(site), site.role == Role::Gate) {
                (Some(Hook(Action::OpenGate)), true) => true,
                (Some(Hook(Action::Call { targets, argument })), false) => {
                    let trampoline = targets.of(site.code.form());
                    let known = self.trampolines.iter().position(|&it| it == trampoline);
                    let trampoline = known.unwrap_or_else(|| {
                        self.trampolines.push(trampoline);
                        self.trampolines.len() - 1
                    });
                    site.point_at(trampoline as u32, argument, || {
                        spare_stubs.resize(site_count, SpareStub::NONE);
                        &mut spare_stubs[index]
                    });
                    true
                }
                _ => false,
            };
            site.plan = match (is_wanted, site.state) {
                (true, State::On) | (false, State::Off) => Plan::Keep,
                (true, _) => Plan::On,
                (false, _) => Plan::Off,
            };
            is_any_lacking |= site.lacks_stub();
        }
        if !is_any_lacking {
            return Ok(());
        }
        let file = uses_file.then(MemoryFile::open).transpose()?;
        let code = self.text.range().clone();
        stub_memory::for_each_island(&code, &mut |part| self.make_stubs(part, file.as_ref()))
    }

    /// Makes the stubs that the sites in that `part` of the code lack.
    fn make_stubs(&mut self, part: &Range<u64>, file: Option<&MemoryFile>) -> Result<(), Error> {
        let is_due = |site: &Site| site.lacks_stub() && part.contains(&site.code.address());
        let count = self.sites.iter().filter(|site| is_due(site)).count();
        if count == 0 {
            return Ok(());
        }
        let len = stub::area_bytes(count, self.trampolines.len());
        let base = stub_memory::emit(part, len, file, &mut |base, bytes| {
            let mut area = Area::new(base, bytes, count, &self.trampolines);
            for (index, site) in self.sites.iter().filter(|site| is_due(site)).enumerate() {
                let Site { code, trampoline, argument, .. } = *site;
                area.assemble(index, code.address(), code.form(), trampoline as usize, argument);
            }
        })?;
        for (index, site) in self.sites.iter_mut().filter(|site| is_due(site)).enumerate() {
            let jump = sled::jump(site.code.address(), stub::address(base, index));
            site.jump = jump.unwrap_or(sled::NOP);
        }
        Ok(())
    }
}
