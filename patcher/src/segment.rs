//! The sites in one segment of code, and the stubs made for them.
//!
//! The first patching of a large program is mostly page faults, so a site is small and nothing
//! here makes a list of them.

use luge_format::sites::Role;
use luge_format::skipped::Obstacle;

use crate::arch::back_edge::BackEdge;
use crate::arch::sled::{self, Sled};
use crate::arch::stub::{self, Area};
use crate::memory_file::MemoryFile;
use crate::text::{Place, Text};
use crate::{Error, Hook, near};

pub(crate) struct Site {
    place: Place,
    pub function: u32,
    pub role: Role,
    state: State,
    /// What it holds while on: a jump to its gate's target or its stub. A nop until there is one.
    jump: Sled,
    /// What the stub calls, as a place in [`Segment::trampolines`], and with what.
    trampoline: u32,
    argument: u32,
    plan: Plan,
}

const _: () = assert!(size_of::<Site>() <= 32);

/// A trampoline, its argument, and the jump to a stub that calls it so.
type Stub = (u32, u32, Sled);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Off,
    /// It holds [`Site::jump`].
    On,
    /// It holds an earlier jump of ours, or the `test` of a change that failed halfway.
    Other,
    /// Something else has overwritten it.
    Foreign,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Plan {
    Keep,
    Off,
    On,
}

impl Site {
    pub fn new(place: Place, function: u32, role: Role, gate_target: Option<u64>) -> Self {
        let jump = gate_target.and_then(|to| sled::jump(place.address(), to)).unwrap_or(sled::NOP);
        Self {
            place,
            function,
            role,
            state: State::Off,
            jump,
            trampoline: 0,
            argument: 0,
            plan: Plan::Keep,
        }
    }

    /// Checks that the sled is as it was left, or idle. `is_debugged` says whether a debugger is attached.
    #[inline]
    pub fn inspect(&mut self, is_debugged: &impl Fn() -> bool) -> Result<(), Obstacle> {
        self.plan = Plan::Keep;
        let found = match self.state {
            State::On if self.place.holds(&self.jump) => Ok(()),
            State::Off if self.place.holds(&sled::NOP) => Ok(()),
            _ => self.decode(),
        };
        if self.has_uprobe(is_debugged) { Err(Obstacle::Uprobe) } else { found }
    }

    /// A debugger runs the instruction under its breakpoint from memory, where it is patched. The kernel
    /// runs that under a uprobe's from the file, so the sled does nothing.
    #[inline]
    fn has_uprobe(&self, is_debugged: &impl Fn() -> bool) -> bool {
        self.place.has_breakpoint() && !is_debugged()
    }

    /// What has come to keep the sled from working since it was inspected. It changes nothing.
    pub fn new_obstacle(&self, is_debugged: &impl Fn() -> bool) -> Option<Obstacle> {
        if self.has_uprobe(is_debugged) {
            return Some(Obstacle::Uprobe);
        }
        // A uprobe that is removed leaves the file's first byte, which switches an exit of XRay's off.
        let is_intact =
            self.state != State::On || self.place.has_breakpoint() || self.place.holds(&self.jump);
        (!is_intact).then_some(Obstacle::Overwritten)
    }

    #[cold]
    fn decode(&mut self) -> Result<(), Obstacle> {
        let was = std::mem::replace(&mut self.state, State::Foreign);
        let found = self.place.read().map_err(|_| Obstacle::Overwritten)?;
        // A stub could not be made for the jump that was to replace this one of ours, or a debugger
        // has put ours back.
        if sled::is_jump(&found) && (was == State::Other || sled::is(&found, &self.jump)) {
            self.state = State::Other;
            return Ok(());
        }
        if !sled::is_idle(&found) {
            return Err(Obstacle::Overwritten);
        }
        self.state = if sled::is(&found, &sled::NOP) { State::Off } else { State::Other };
        Ok(())
    }

    /// Its present stub takes the place of the `displaced` one, which it gets back if that fits.
    #[inline]
    fn point_at<'a>(
        &mut self,
        trampoline: u32,
        argument: u32,
        displaced: impl FnOnce() -> &'a mut Stub,
    ) {
        if (self.trampoline, self.argument) != (trampoline, argument) {
            let mut jump = sled::NOP;
            if self.jump != sled::NOP {
                let old =
                    std::mem::replace(displaced(), (self.trampoline, self.argument, self.jump));
                jump = if (old.0, old.1) == (trampoline, argument) { old.2 } else { jump };
            }
            (self.trampoline, self.argument, self.jump) = (trampoline, argument, jump);
            self.state = if self.state == State::On { State::Other } else { self.state };
        }
    }

    fn lacks_stub(&self) -> bool {
        self.plan == Plan::On && self.jump == sled::NOP && self.role != Role::Gate
    }

    /// What is to become of the sled, unless it is that already.
    #[inline]
    pub fn change(&self) -> Option<(Place, &Sled)> {
        match self.plan {
            Plan::Keep => None,
            Plan::Off => Some((self.place, &sled::NOP)),
            Plan::On => Some((self.place, &self.jump)),
        }
    }

    /// Whether it is to be switched on.
    pub fn is_planned_on(&self) -> bool {
        self.plan == Plan::On
    }

    /// Its place, if that holds our jump.
    pub fn armed_place(&self) -> Option<Place> {
        (self.state == State::On && self.place.holds(&self.jump)).then_some(self.place)
    }

    /// The code has taken the first step towards being off, and will take no more for now.
    pub fn note_disarmed(&mut self) {
        self.state = State::Other;
    }

    /// The code holds what was planned.
    pub fn commit(&mut self) {
        match self.plan {
            Plan::Keep => {}
            Plan::Off => self.state = State::Off,
            Plan::On => self.state = State::On,
        }
    }
}

pub(crate) struct Segment {
    pub text: Text,
    pub sites: Vec<Site>,
    /// The jumps that must be changed before their functions are first traced; see [`loops`](crate::loops).
    pub back_edges: Vec<(u32, BackEdge)>,
    trampolines: Vec<u64>,
    /// For each site, the stub that it had before its last. Stubs are never freed, so a site that
    /// goes back and forth must not get new ones. Empty until any site has had two.
    displaced: Vec<Stub>,
}

impl Segment {
    pub fn new(text: Text, most_sites: usize) -> Self {
        Self {
            text,
            sites: Vec::with_capacity(most_sites),
            back_edges: Vec::new(),
            trampolines: Vec::new(),
            displaced: Vec::new(),
        }
    }

    /// Plans each inspected site for its `hook`, and makes the stubs that are lacking. A stub is
    /// kept for the next time that the same hook is wanted.
    pub fn plan(
        &mut self,
        hook: impl Fn(&Site) -> Option<Hook>,
        uses_file: bool,
    ) -> Result<(), Error> {
        let mut lacking = 0;
        let (sites, displaced) = (self.sites.len(), &mut self.displaced);
        for (place, site) in
            self.sites.iter_mut().enumerate().filter(|it| it.1.state != State::Foreign)
        {
            let is_wanted = match (hook(site), site.role == Role::Gate) {
                (Some(Hook::Open), true) => true,
                (Some(Hook::Call(trampoline, argument)), false) => {
                    let known = self.trampolines.iter().position(|&it| it == trampoline.0);
                    let index = known.unwrap_or_else(|| {
                        self.trampolines.push(trampoline.0);
                        self.trampolines.len() - 1
                    });
                    site.point_at(index as u32, argument, || {
                        displaced.resize(sites, (0, 0, sled::NOP));
                        &mut displaced[place]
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
            lacking += usize::from(site.lacks_stub());
        }
        if lacking == 0 {
            return Ok(());
        }
        let len = stub::area_bytes(lacking, self.trampolines.len());
        let file = uses_file.then(MemoryFile::open).transpose()?;
        let base = near::emit(self.text.range(), len, file.as_ref(), &mut |base, bytes| {
            let mut area = Area::new(base, bytes, lacking, &self.trampolines);
            for (index, site) in self.sites.iter().filter(|site| site.lacks_stub()).enumerate() {
                let Site { place, trampoline, argument, .. } = *site;
                area.assemble(index, place.address(), place.form(), trampoline as usize, argument);
            }
        })?;
        for (index, site) in self.sites.iter_mut().filter(|site| site.lacks_stub()).enumerate() {
            let jump = sled::jump(site.place.address(), stub::address(base, index));
            site.jump = jump.unwrap_or(sled::NOP);
        }
        Ok(())
    }
}
