//! Objects that are *pinned*: the loader will never unmap them, so their sites stay valid.

use std::ffi::{CStr, CString};

use luge_sys::arch::own_mark;

use super::demangler::Demangler;
use super::layout::{Layout, for_each_object};

/// A program or library that has sites, and will never be unloaded.
#[derive(Clone, Debug)]
pub struct Object {
    path: CString,
    layout: Layout<'static>,
    is_permanent: bool,
    /// Present if the object has a table of XRay sleds, whose functions may be C++.
    xray_demangler: Option<Demangler>,
}

/// Pins the objects that are `wanted`, and lists them. Takes the loader's lock.
pub(crate) fn pin_objects(wanted: &dyn Fn(&CStr, Layout) -> bool) -> Vec<Object> {
    // `dlopen` may not be called from within `dl_iterate_phdr`. So the objects are listed, then pinned,
    // and then listed again, in case one was unloaded in between.
    let (mut listed, mut dependencies) = (Vec::new(), Dependencies::default());
    for_each_object(&mut |path, layout| {
        let is_permanent = dependencies.is_permanent(path, layout);
        if wanted(path, layout) && (path.is_empty() || !layout.is_loading()) {
            listed.push((path.to_owned(), is_permanent));
        }
    });
    listed.retain(|(path, is_permanent)| {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: `path` is a C string. `RTLD_NOLOAD` loads nothing. Inside another `dlopen`, this call
        // runs the library's pending constructors early. `is_loading` prevents that for a library that uses
        // the attribute.
        *is_permanent
            || !own_mark::without_mark(|| unsafe { libc::dlopen(path.as_ptr(), flags) }).is_null()
    });

    let mut objects = Vec::new();
    for_each_object(&mut |path, layout| {
        if let Some(&(_, is_permanent)) =
            listed.iter().find(|it| *it.0 == *path && wanted(path, layout))
        {
            // SAFETY: the object is permanent or was pinned above, so it is never unmapped.
            let layout = unsafe { std::mem::transmute::<Layout<'_>, Layout<'static>>(layout) };
            objects.push(Object { path: path.into(), layout, is_permanent, xray_demangler: None });
        }
    });
    objects
}

/// Where the loader would bind the program's import of `symbol`. Takes the loader's lock.
pub(crate) fn definition_of(symbol: &str) -> Option<u64> {
    let symbol = CString::new(symbol).ok()?;
    // SAFETY: the pointer is to a C string. Any error is cleared, lest the program's own `dlerror` report it.
    let (found, _) = unsafe {
        // A search from luge's own library would begin elsewhere under `RTLD_DEEPBIND`.
        let program = libc::dlopen(std::ptr::null(), libc::RTLD_LAZY);
        (libc::dlsym(program, symbol.as_ptr()), libc::dlerror())
    };
    (!found.is_null()).then_some(found as u64)
}

/// The libraries that the program needs, directly or indirectly.
#[derive(Default)]
struct Dependencies(Vec<Dependency>);

struct Dependency {
    name: String,
    /// Whether the loader's list has shown a library of this name yet.
    is_found: bool,
}

impl Dependencies {
    /// Whether the next object in the loader's list was loaded with the program. Such objects come first,
    /// each after one that needs it. They cannot be unloaded, and may be waiting for their constructors.
    fn is_permanent(&mut self, path: &CStr, layout: Layout) -> bool {
        let path = path.to_string_lossy();
        let file_name = path.rsplit('/').next().unwrap_or_default();
        let dependency = self.0.iter_mut().find(|it| it.name == path || it.name == file_name);
        let is_permanent = path.is_empty()
            || dependency.is_some_and(|it| !std::mem::replace(&mut it.is_found, true));
        for name in layout.needed_libraries().filter(|_| is_permanent) {
            if self.0.iter().all(|it| it.name != name) {
                self.0.push(Dependency { name, is_found: false });
            }
        }
        is_permanent
    }
}

impl Object {
    /// What error messages call the object.
    pub fn name(&self) -> String {
        if self.path.is_empty() { "the program".into() } else { self.path.to_string_lossy().into() }
    }

    /// The path that the loader knows the object by, which is empty for the program.
    pub(crate) fn path(&self) -> &CStr {
        &self.path
    }

    pub(crate) fn layout(&self) -> Layout<'static> {
        self.layout
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self.layout.headers(), other.layout.headers())
    }

    /// Notes that the object has XRay sleds. The demangler is looked up now because that takes the
    /// loader's lock, which must not be waited for while the sleds are read.
    pub(crate) fn mark_as_xray(&mut self) {
        // An object whose file has gone may have sleds, unless it is the copy of the runtime that `--attach` made.
        if self
            .path
            .to_bytes()
            .rsplit(|&byte| byte == b'/')
            .next()
            .is_some_and(|name| name.starts_with(b"libluge-"))
        {
            return;
        }
        let library = if self.is_permanent { c"" } else { &self.path };
        self.xray_demangler = Some(Demangler::of_library(library));
    }

    /// The demangler for the object's XRay functions, or `None` if it has no XRay sleds.
    pub(crate) fn xray_demangler(&self) -> Option<Demangler> {
        self.xray_demangler
    }
}
