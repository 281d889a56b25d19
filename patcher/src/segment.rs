//! The sites in one segment of code, and the stubs made for them.
//!
//! The first patching of a large program is mostly page faults, so a site is small and nothing
//! here makes a list of them.

use luge_format::sites::Role;

use crate::arch::sled::{self, Inspector, Sled};
use crate::arch::stub::{self, Area};
use crate::text::{Change, Place, Text};
use crate::{Error, Hook, near};

pub(crate) struct Site {
    place: Place,
    pub function: u32,
    pub role: Role,
    /// What the sled held when it was last read or written.
    sled: Sled,
    /// What it holds while on: a jump to its gate's target or its stub. A nop until there is one.
    jump: Sled,
    /// What the stub calls, as a place in [`Segment::trampolines`], and with what.
    trampoline: u8,
    argument: u32,
    plan: Plan,
}

const _: () = assert!(size_of::<Site>() == 32);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Plan {
    Off,
    On,
    /// Something else has overwritten the sled.
    LeaveAlone,
}

impl Site {
    pub fn new(place: Place, function: u32, role: Role, gate_target: Option<u64>) -> Self {
        let jump = gate_target.and_then(|to| sled::jump(place.address(), to)).unwrap_or(sled::NOP);
        Self {
            place,
            function,
            role,
            sled: sled::NOP,
            jump,
            trampoline: 0,
            argument: 0,
            plan: Plan::Off,
        }
    }

    /// Checks that the sled is as it was left, or idle. The error says what it holds instead.
    #[inline]
    pub fn inspect(&mut self, inspector: &mut Inspector) -> Result<(), String> {
        let (address, found) = (self.place.address(), self.place.read());
        self.plan = Plan::Off;
        if self.sled != sled::NOP && sled::is(found, self.sled) {
            return Ok(());
        }
        if let Err(cause) = inspector.expect_idle(address, found) {
            self.plan = Plan::LeaveAlone;
            return Err(format!("its sled at {address:#x} cannot be patched, as {cause}"));
        }
        self.sled = found;
        Ok(())
    }

    fn lacks_stub(&self) -> bool {
        self.plan == Plan::On && self.jump == sled::NOP && self.role != Role::Gate
    }

    /// What is to become of the sled, unless it is that already.
    #[inline]
    pub fn change(&mut self) -> Option<Change<'_>> {
        let new = if self.plan == Plan::On { self.jump } else { sled::NOP };
        let is_due = self.plan != Plan::LeaveAlone && !sled::is(self.sled, new);
        is_due.then_some(Change { place: self.place, new, current: &mut self.sled })
    }
}

pub(crate) struct Segment {
    pub text: Text,
    pub sites: Vec<Site>,
    trampolines: Vec<u64>,
}

impl Segment {
    pub fn new(text: Text, most_sites: usize) -> Self {
        Self { text, sites: Vec::with_capacity(most_sites), trampolines: Vec::new() }
    }

    /// Plans each inspected site for its `hook`, and makes the stubs that are lacking. A stub is
    /// kept for the next time that the same hook is wanted.
    pub fn plan(&mut self, hook: impl Fn(&Site) -> Option<Hook>) -> Result<(), Error> {
        let mut lacking = 0;
        for site in self.sites.iter_mut().filter(|site| site.plan != Plan::LeaveAlone) {
            match (hook(site), site.role == Role::Gate) {
                (Some(Hook::Open), true) => site.plan = Plan::On,
                (Some(Hook::Call(trampoline, argument)), false) => {
                    let known = self.trampolines.iter().position(|&it| it == trampoline.0);
                    let index = known.unwrap_or_else(|| {
                        self.trampolines.push(trampoline.0);
                        self.trampolines.len() - 1
                    });
                    let Ok(index) = u8::try_from(index) else { continue };
                    if (site.trampoline, site.argument) != (index, argument) {
                        (site.trampoline, site.argument, site.jump) = (index, argument, sled::NOP);
                    }
                    site.plan = Plan::On;
                    lacking += usize::from(site.lacks_stub());
                }
                _ => {}
            }
        }
        if lacking == 0 {
            return Ok(());
        }
        let len = stub::area_bytes(lacking, self.trampolines.len());
        let base = near::emit(self.text.range(), len, |base, bytes| {
            let mut area = Area::new(base, bytes, lacking, &self.trampolines);
            for (index, site) in self.sites.iter().filter(|site| site.lacks_stub()).enumerate() {
                area.assemble(index, site.place.address(), site.trampoline.into(), site.argument);
            }
        })?;
        for (index, site) in self.sites.iter_mut().filter(|site| site.lacks_stub()).enumerate() {
            let jump = sled::jump(site.place.address(), stub::address(base, index));
            site.jump = jump.unwrap_or(sled::NOP);
        }
        Ok(())
    }
}
