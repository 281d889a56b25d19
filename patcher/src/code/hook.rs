//! What a site does while it is on.

/// What a site does while it is on. A site stays off if it is given a hook of the wrong kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hook(pub(super) Action);

/// A `trampoline` is the address of the code that the site's stub leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Call { trampoline: u64, argument: u32 },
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
        Self(Action::Call { trampoline: trampoline as usize as u64, argument })
    }

    /// Sends the calls of an imported function to `trampoline`, with a
    /// [`Link`](luge_format::sled::Link) that holds `argument` and the function's address.
    ///
    /// # Safety
    /// `trampoline` is never unmapped, follows the calling convention for imports in this crate's
    /// `arch::stub`, and accepts `argument`. The hook is given only to imports whose calls the trampoline
    /// can pass on.
    pub unsafe fn interpose(trampoline: unsafe extern "C" fn(), argument: usize) -> Self {
        Self(Action::Interpose { trampoline: trampoline as usize as u64, argument })
    }
}
