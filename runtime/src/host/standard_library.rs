//! What the runtime needs of the program's own standard library.
//!
//! The runtime that `luge build` links has a second standard library, whose panics and allocator are not the
//! program's. So that command also compiles this file as a part of the program, and the file must use nothing
//! else of luge's.

use std::hint::black_box;
use std::io::Write;
use std::panic::PanicHookInfo;
use std::sync::OnceLock;

/// The most of a panic's message that is kept.
pub const PANIC_TEXT_BYTES: usize = 1024;

/// A callback that receives a panic's message, and the message's length in bytes.
pub type PanicListener = extern "C" fn(&[u8; PANIC_TEXT_BYTES], usize);

/// The functions of one copy of the standard library.
#[repr(C)]
pub struct StandardLibrary {
    /// Whether this thread is unwinding.
    pub is_panicking: extern "C" fn() -> bool,
    /// Adds a listener in front of the panic hook. This thread must not be panicking.
    pub listen_to_panics: extern "C" fn(PanicListener),
    /// Makes the global allocator allocate, zero, grow and free a little. Returns whether it gave memory.
    pub use_allocator: extern "C" fn() -> bool,
}

/// The copy that this file was compiled with.
pub static THIS_COPY: StandardLibrary =
    StandardLibrary { is_panicking, listen_to_panics, use_allocator };

extern "C" fn is_panicking() -> bool {
    std::thread::panicking()
}

/// Installs the panic hook. Call this only once. The hook captures nothing, as the program's allocator may
/// not be ready yet.
extern "C" fn listen_to_panics(listener: PanicListener) {
    type Hook = Box<dyn Fn(&PanicHookInfo<'_>) + Send + Sync>;
    static HOOKS: OnceLock<(PanicListener, Hook)> = OnceLock::new();
    HOOKS.get_or_init(|| (listener, std::panic::take_hook()));
    std::panic::set_hook(Box::new(|info| {
        let Some((listener, before)) = HOOKS.get() else { return };
        let mut text = [0; PANIC_TEXT_BYTES];
        let mut room = &mut text[..];
        let _ = write!(room, "{info}");
        let len = PANIC_TEXT_BYTES - room.len();
        listener(&text, len);
        before(info);
    }));
}

extern "C" fn use_allocator() -> bool {
    // An allocator that `main` has yet to give its memory refuses, which must not abort the program.
    let mut bytes = Vec::<u8>::new();
    if bytes.try_reserve_exact(16).is_err() || black_box(&mut bytes).try_reserve_exact(32).is_err()
    {
        return false;
    }
    drop(black_box(bytes));
    black_box(vec![0u8; 16]);
    true
}
