//! What the patcher and the recorder agree on about a sled.

/// Ids are below this.
pub const MAX_IDS: usize = 1 << 18;

/// How a function comes to be traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origin {
    /// The function has the attribute.
    #[default]
    Attribute,
    /// The compiler gave the function XRay's sleds, or it is probed and records no values.
    Compiler,
    /// The function is called through the global offset table, or it is probed and records values.
    Import,
}

/// What passing a sled means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A call begins. Every register is live.
    Enter,
    /// A call ends. Every register is live.
    Exit,
    /// Switched on, it jumps to the code that evaluates values.
    Gate,
    /// Arguments are ready. This and the roles below follow the C calling convention.
    Arguments,
    /// Results are ready.
    Results,
    /// A poll begins.
    PollEnter,
    /// A poll ends.
    PollExit,
    /// A future is dropped unfinished.
    Cancel,
    /// The body of a wrapped future is about to be suspended at the `.await` with this number.
    Await,
}

/// The id that stands for all wakes, in plans and in the budget. No function has it.
pub const WAKES_ID: u32 = 0;

/// What the stub of an import or a probe pushes before it jumps to its trampoline. It is never freed.
#[derive(Default)]
#[repr(C)]
pub struct Link {
    /// Where the import's slot would lead, or the probed function's moved instructions.
    pub target: core::sync::atomic::AtomicU64,
    /// What the trampoline's owner has given the patcher for this import.
    pub argument: core::sync::atomic::AtomicUsize,
}
