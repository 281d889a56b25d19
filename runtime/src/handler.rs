use crate::Error;
use crate::engine::handlers;

pub(crate) type Handle = Box<dyn Fn(&Event) + Send + Sync>;

/// Code of the program's own that runs at each entry to and exit from some functions. Dropping it
/// removes it.
///
/// A process may have eight, with or without a recording. No budget applies to them. The example
/// is in the manual's page on recording.
#[derive(Debug)]
#[must_use = "dropping a handler removes it; call `detach` to leave it on"]
pub struct Handler {
    slot: usize,
}

/// An entry or exit, as a [`Handler`] sees it.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub(crate) name: &'a str,
    pub(crate) id: u32,
    pub(crate) is_exit: bool,
    pub(crate) is_poll: bool,
}

impl Handler {
    /// Has `handle` called for the functions that match `glob`, among those loaded now.
    ///
    /// It runs on the thread of the call. It is not called for what it calls itself, nor ever again
    /// once it has panicked. Of a call that is open now, it may see only the exit. A recording that
    /// is on misses a few calls of those functions, and marks them as partial.
    ///
    /// # Safety
    /// Like a signal handler, `handle` interrupts code that the compiler did not prepare for it. It
    /// must not use thread-local data that the traced function or its inlined callees may be using:
    /// not the allocator, if that is traced, nor `println!`, if the function prints.
    ///
    /// It will also deadlock on a lock that the function holds, and may if it starts, saves or
    /// stops a recording.
    ///
    /// # Errors
    /// See [`ErrorKind`](crate::ErrorKind).
    #[allow(unsafe_code)]
    pub unsafe fn install(
        glob: &str,
        handle: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        handlers::install(glob, Box::new(handle)).map(|slot| Self { slot })
    }

    /// Leaves it on until the process exits.
    pub fn detach(self) {
        std::mem::forget(self);
    }
}

/// Waits up to two seconds for the threads that are inside it. If any still is, it is leaked.
impl Drop for Handler {
    fn drop(&mut self) {
        handlers::remove(self.slot);
    }
}

impl<'a> Event<'a> {
    /// The function's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// A small number that is this function's for as long as the process runs.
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
