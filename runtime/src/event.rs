//! What the program's own handlers are given.

pub(crate) type Handle = Box<dyn Fn(&Event) + Send + Sync>;

/// An entry or exit, as a [`Handler`](crate::Handler) sees it.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub(crate) name: &'a str,
    pub(crate) id: u32,
    pub(crate) is_exit: bool,
    pub(crate) is_poll: bool,
}

impl<'a> Event<'a> {
    /// The function's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// A small number that identifies the function for as long as the process runs.
    pub fn function_id(&self) -> u32 {
        self.id
    }

    /// Whether the call ends here, by returning or unwinding. Otherwise it begins.
    pub fn is_exit(&self) -> bool {
        self.is_exit
    }

    /// Whether the call is one poll of an async function's future.
    pub fn is_poll(&self) -> bool {
        self.is_poll
    }
}
