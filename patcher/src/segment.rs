//! The sites in one segment of code, and the stubs made for them.

use luge_format::sites::Role;

use crate::arch::sled::{self, Inspector, Sled};
use crate::arch::stub::{self, Stub};
use crate::text::{Batch, Change, Place, Text};
use crate::{Error, Hook, near};

pub(crate) struct Site {
    place: Place,
    pub function: u32,
    pub role: Role,
    /// What the sled held when it was last read or written.
    sled: Sled,
    /// Whether something else has overwritten it.
    is_foreign: bool,
    /// The jump to the stub made for a hook, kept for the next time that hook is wanted.
    stub: Option<(Hook, Sled)>,
}

impl Site {
    pub fn new(place: Place, function: u32, role: Role) -> Self {
        Self { place, function, role, sled: sled::NOP, is_foreign: false, stub: None }
    }

    /// Checks that the sled is as it was left, or idle. The error says what it holds instead.
    pub fn inspect(&mut self, inspector: &mut Inspector) -> Result<(), String> {
        let (address, found) = (self.place.address(), self.place.read());
        self.is_foreign = false;
        if self.sled != sled::NOP && sled::is(found, self.sled) {
            return Ok(());
        }
        if let Err(cause) = inspector.expect_idle(address, found) {
            self.is_foreign = true;
            return Err(format!("its sled at {address:#x} cannot be patched, as {cause}"));
        }
        self.sled = found;
        Ok(())
    }

    /// The sled for `hook`; `None` until a stub has been made for it.
    fn sled_for(&self, hook: Option<Hook>) -> Option<Sled> {
        match (hook, self.role) {
            (Some(Hook::Open), Role::Gate { target }) => sled::jump(self.place.address(), target),
            (Some(Hook::Open) | None, _) => Some(sled::NOP),
            (Some(call), _) => self.stub.filter(|&(made, _)| made == call).map(|(_, sled)| sled),
        }
    }
}

pub(crate) struct Segment {
    pub text: Text,
    pub sites: Vec<Site>,
}

impl Segment {
    /// Makes a stub for each site that lacks one for its `hook`.
    pub fn make_stubs(&mut self, hook: impl Fn(&Site) -> Option<Hook>) -> Result<(), Error> {
        let (mut needy, mut stubs, mut trampolines) = (Vec::new(), Vec::new(), Vec::new());
        for site in &mut self.sites {
            if let Some(call @ Hook::Call(trampoline, argument)) = hook(site)
                && site.sled_for(Some(call)).is_none()
            {
                if !trampolines.contains(&trampoline.0) {
                    trampolines.push(trampoline.0);
                }
                stubs.push(Stub { site: site.place.address(), trampoline: trampoline.0, argument });
                needy.push((site, call));
            }
        }
        if stubs.is_empty() {
            return Ok(());
        }
        let len = stub::area_bytes(stubs.len(), trampolines.len());
        let area = near::emit(self.text.range(), len, |base, area| {
            stub::assemble(base, area, &stubs, &trampolines);
        })?;
        for (index, (site, call)) in needy.into_iter().enumerate() {
            let jump = sled::jump(site.place.address(), stub::address(area, index));
            site.stub = jump.map(|jump| (call, jump));
        }
        Ok(())
    }

    /// The sleds that are not yet as `hook` wants them.
    pub fn changes(&mut self, hook: impl Fn(&Site) -> Option<Hook>) -> Batch<'_> {
        let mut changes = Vec::with_capacity(self.sites.len());
        for site in self.sites.iter_mut().filter(|site| !site.is_foreign) {
            let new = site.sled_for(hook(site)).unwrap_or(sled::NOP);
            if !sled::is(site.sled, new) {
                changes.push(Change { place: site.place, new, current: &mut site.sled });
            }
        }
        Batch { text: &self.text, changes }
    }
}
