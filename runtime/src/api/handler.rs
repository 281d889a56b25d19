use super::runtime;
use crate::error::Error;
use crate::event::Event;

/// Code of the program's own that runs at each entry to and exit from some functions. Dropping the `Handler`
/// removes the code, and waits up to two seconds for the threads that are running it. If a thread is still
/// running it then, the closure is leaked.
///
/// A process may have eight handlers, with or without a recording. No budget applies to them. The example is
/// in the manual's page on recording.
#[derive(Debug)]
#[must_use = "dropping a handler removes it; call `detach` to leave it on"]
pub struct Handler {
    _installation: runtime::Installation,
}

impl Handler {
    /// Installs `handle` for the functions that match `glob`, among those loaded now.
    ///
    /// `handle` runs on the thread of the call. It is not called for the functions that it calls itself, nor
    /// ever again once it has panicked. For a call that is open now, it may see only the exit. A recording
    /// that is on misses a few calls of the matching functions, and marks those functions as partial.
    ///
    /// # Safety
    /// Like a signal handler, `handle` interrupts code that the compiler did not prepare for it. It
    /// must not use thread-local data that the traced function or its inlined callees may be using:
    /// not the allocator, if that is traced, nor `println!`, if the function prints.
    ///
    /// `handle` will also deadlock on a lock that the function holds, and may deadlock if it starts, saves or
    /// stops a recording.
    ///
    /// # Errors
    /// See [`ErrorKind`](crate::ErrorKind).
    #[allow(unsafe_code)]
    pub unsafe fn install(
        glob: &str,
        handle: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        runtime::install_handler(glob, Box::new(handle)).map(|it| Self { _installation: it })
    }

    /// Leaves the handler installed until the process exits.
    pub fn detach(self) {
        let _never_dropped = std::mem::ManuallyDrop::new(self);
    }
}
