//! Demangling of C++ symbols.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

/// The signature of `__cxa_demangle`.
type Demangle =
    unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;

/// The demangler of the process's own C++ library, if it has one. A demangler inside luge would
/// add 150 KB to every program.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demangler(Option<Demangle>);

impl Demangler {
    /// The demangler that the program would call. Takes the loader's lock.
    pub fn of_program() -> Self {
        Self::of_library(c"")
    }

    /// The demangler that the library at `path` would call. Takes the loader's lock.
    pub(super) fn of_library(path: &CStr) -> Self {
        // SAFETY: the pointers are to C strings. `RTLD_NOLOAD` loads nothing, and the handle is never
        // closed, so the function stays loaded. The C++ ABI gives the symbol this signature.
        unsafe {
            let path = if path.is_empty() { std::ptr::null() } else { path.as_ptr() };
            let handle = libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let found = libc::dlsym(handle, c"__cxa_demangle".as_ptr());
            // Clear any error, so that the program's own call of `dlerror` does not report it.
            libc::dlerror();
            Self(std::mem::transmute::<*mut c_void, Option<Demangle>>(found))
        }
    }

    /// The demangled name, or `None` if `symbol` is not a C++ symbol or there is no demangler.
    pub fn demangle(self, symbol: &str) -> Option<String> {
        let (symbol, mut status, none) = (CString::new(symbol).ok()?, 0, std::ptr::null_mut());
        // SAFETY: given no buffer, the function returns null or a C string from `malloc`.
        unsafe {
            let text = self.0?(symbol.as_ptr(), none, none.cast(), &raw mut status);
            let name = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into());
            libc::free(text.cast());
            name
        }
    }

    /// The name that users see for an import of `symbol`.
    pub fn import_name(self, symbol: &str) -> String {
        luge_format::symbol::compiled_name(symbol, &|symbol| self.demangle(symbol))
    }
}
