//! What a site does while it is on.

use crate::arch::form::Form;
use crate::stub_target::{Convention, Target};

/// What a site does while it is on. A site stays off if it is given a hook of the wrong kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hook(pub(super) Action);

/// What a stub leads to, for each form that a sled may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Targets {
    usual: Target,
    at_return: Target,
    with_live_flags: Target,
}

impl Targets {
    #[inline]
    pub fn of(self, form: Form) -> Target {
        if form.is_return() {
            self.at_return
        } else if form.has_live_flags() {
            self.with_live_flags
        } else {
            self.usual
        }
    }
}

type Trampoline = unsafe extern "C" fn();

fn target(trampoline: Trampoline, convention: Convention) -> Target {
    Target { address: trampoline as usize as u64, convention }
}

/// A `trampoline` is the address of the code that the site's stub leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Call { targets: Targets, argument: u32 },
    OpenGate,
    Interpose { trampoline: u64, argument: usize },
}

impl Hook {
    /// Makes a [gate](luge_format::sites::Role::Gate) jump to the cold code that it guards.
    pub const OPEN_GATE: Self = Self(Action::OpenGate);

    /// Makes a sled call `trampoline` with `argument`.
    ///
    /// # Safety
    /// `trampoline` is never unmapped, follows the calling convention in this crate's `arch::stub`, and
    /// accepts `argument`, which is below 2^31. The hook is given only to sleds whose live registers the
    /// trampoline preserves.
    pub unsafe fn call(trampoline: unsafe extern "C" fn(), argument: u32) -> Self {
        let usual = target(trampoline, Convention::Anywhere);
        Self(Action::Call {
            targets: Targets { usual, at_return: usual, with_live_flags: usual },
            argument,
        })
    }

    /// Makes one of the compiler's entry sleds call `trampoline` by the convention for a function's edge.
    ///
    /// # Safety
    /// As for [`Hook::call`]. The hook is given only to such sleds.
    pub unsafe fn call_at_entry(trampoline: Trampoline, argument: u32) -> Self {
        let usual = target(trampoline, Convention::AtEdge);
        Self(Action::Call {
            targets: Targets { usual, at_return: usual, with_live_flags: usual },
            argument,
        })
    }

    /// Has the sled of a `ret` jump to `trampoline` instead, by the convention for a function's edge. A tail call's
    /// sled does not, since the call's target may lie in the red zone.
    ///
    /// # Safety
    /// As for [`Hook::call`].
    pub unsafe fn returning_with(mut self, trampoline: Trampoline) -> Self {
        if let Action::Call { targets, .. } = &mut self.0 {
            targets.at_return = target(trampoline, Convention::AtEdge);
        }
        self
    }

    /// Has the sled before a conditional tail call, where the flags are live, call `trampoline` instead.
    ///
    /// # Safety
    /// As for [`Hook::call`].
    pub unsafe fn keeping_flags_with(mut self, trampoline: Trampoline) -> Self {
        if let Action::Call { targets, .. } = &mut self.0 {
            targets.with_live_flags = target(trampoline, Convention::Anywhere);
        }
        self
    }

    /// Sends the calls of an imported or probed function to `trampoline`, with a
    /// [`Link`](luge_format::sled::Link) that holds `argument` and the function's address.
    ///
    /// # Safety
    /// `trampoline` is never unmapped, follows the calling convention for imports in this crate's
    /// `arch::stub`, and accepts `argument`. The hook is given only to functions whose calls the trampoline
    /// can pass on, and all such hooks have one trampoline.
    pub unsafe fn interpose(trampoline: unsafe extern "C" fn(), argument: usize) -> Self {
        Self(Action::Interpose { trampoline: trampoline as usize as u64, argument })
    }
}
