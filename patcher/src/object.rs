//! The program and libraries that are loaded now, as the dynamic loader lists them.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::{Elf64_Phdr, dl_phdr_info};
use luge_format::process::Loaded;
use luge_format::sites::{self, Image, Note};
use luge_sys::arch::own_mark;

use crate::compiled;

/// `__cxa_demangle`.
type Demangle =
    unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;

/// A program or library that has sites, and will never be unloaded.
#[derive(Clone, Debug)]
pub struct Object {
    /// Empty for the program.
    pub(crate) path: CString,
    pub(crate) layout: Layout<'static>,
    is_permanent: bool,
    /// Whether its file has a table of XRay's.
    pub(crate) has_xray: bool,
    pub(crate) demangler: Demangler,
}

/// The demangler of the process's own C++ library, if it has one. Ours would add 150 KB to every
/// program.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demangler(Option<Demangle>);

impl Demangler {
    /// The one that the library at `path`, or the program, would call. Takes the loader's lock.
    pub fn of(path: &CStr) -> Self {
        // SAFETY: the pointers are to C strings. `RTLD_NOLOAD` loads nothing, and the object is
        // pinned, with the libraries that it needs. The symbol is that function.
        unsafe {
            let path = if path.is_empty() { std::ptr::null() } else { path.as_ptr() };
            let handle = libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let found = libc::dlsym(handle, c"__cxa_demangle".as_ptr());
            // The program is not to find our failure there.
            libc::dlerror();
            Self(std::mem::transmute::<*mut c_void, Option<Demangle>>(found))
        }
    }

    /// The name of the C++ `symbol`.
    pub fn demangle(self, symbol: &str) -> Option<String> {
        let (symbol, mut status, none) = (CString::new(symbol).ok()?, 0, std::ptr::null_mut());
        // SAFETY: with no buffer it returns null, or a C string from `malloc`.
        unsafe {
            let text = self.0?(symbol.as_ptr(), none, none.cast(), &raw mut status);
            let name = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into());
            libc::free(text.cast());
            name
        }
    }

    /// The name that users see for an import of `symbol`.
    pub fn name(self, symbol: &str) -> String {
        luge_format::symbol::compiled_name(symbol, &|symbol| self.demangle(symbol))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout<'a> {
    pub bias: u64,
    pub headers: &'a [Elf64_Phdr],
    /// How many objects the process has ever loaded.
    loads: u64,
}

impl<'a> Layout<'a> {
    pub fn segments(self, kind: u32) -> impl Iterator<Item = (Range<u64>, u32)> + 'a {
        self.headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
            let start = self.bias.wrapping_add(header.p_vaddr);
            (start..start + header.p_memsz, header.p_flags)
        })
    }

    pub fn segment_at(self, address: u64) -> Option<(Range<u64>, u32)> {
        self.segments(libc::PT_LOAD).find(|(range, _)| range.contains(&address))
    }

    /// The bytes and address of each segment of notes.
    fn note_segments(self) -> impl Iterator<Item = (&'a [u8], u64)> {
        self.segments(libc::PT_NOTE).filter_map(move |(range, _)| {
            let bytes = self.bytes_at(range.start)?.get(..(range.end - range.start) as usize)?;
            Some((bytes, range.start))
        })
    }

    fn notes(self) -> impl Iterator<Item = Note<'a>> {
        self.note_segments().flat_map(|(bytes, address)| sites::notes(bytes, address))
    }

    /// From the start of its first segment of code to the end of its last.
    pub fn code_span(self) -> Option<Range<u64>> {
        let code = self.segments(libc::PT_LOAD).filter(|it| it.1 & libc::PF_X != 0).map(|it| it.0);
        code.reduce(|first, last| first.start..last.end)
    }

    pub fn build_id(self) -> &'a [u8] {
        self.note_segments().find_map(|(notes, _)| sites::build_id(notes)).unwrap_or_default()
    }

    fn is_program(self, name: &CStr) -> bool {
        // SAFETY: it only reads the auxiliary vector.
        name.is_empty() || self.headers.as_ptr() as u64 == unsafe { libc::getauxval(libc::AT_PHDR) }
    }

    /// Whether its constructors are known not to have begun. It announces itself when they do.
    fn is_loading(self) -> bool {
        let claims = self.notes().filter(|note| note.kind == sites::CLAIM_NOTE);
        // SAFETY: such a note leads to an aligned word in this object, which is mapped for `'a`.
        let read = |at| unsafe { &*(at as *const AtomicUsize) }.load(SeqCst);
        claims.filter_map(|note| note.pointer(0)).map(read).max() == Some(0)
    }
}

impl<'a> Image<'a> for Layout<'a> {
    fn bytes_at(&self, address: u64) -> Option<&'a [u8]> {
        let (range, flags) = self.segment_at(address)?;
        // SAFETY: the loader mapped this segment readable, and it stays for `'a`. It is not
        // writable. Where it also holds code, callers cut the slice down to a note, table or
        // string at once, so no reference that is kept covers a sled.
        (flags & (libc::PF_R | libc::PF_W) == libc::PF_R).then(|| unsafe {
            slice::from_raw_parts(address as *const u8, (range.end - address) as usize)
        })
    }
}

/// Calls `visit` for each loaded object, with its path; the program's is empty. None can unload
/// meanwhile.
pub(crate) fn walk(mut visit: &mut dyn FnMut(&CStr, Layout)) {
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, with its name and program headers, and
        // the pointer that `walk` gave it.
        unsafe {
            let visit = &mut *visit.cast::<&mut dyn FnMut(&CStr, Layout)>();
            let info = &*info;
            if info.dlpi_phdr.is_null() {
                return 0;
            }
            let name = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let layout = Layout { bias: info.dlpi_addr, headers, loads: info.dlpi_adds };
            visit(if layout.is_program(name) { c"" } else { name }, layout);
            0
        }
    }
    // SAFETY: `each` expects exactly this pointer, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

/// The program's GNU build id; empty if it has none.
pub fn build_id() -> Vec<u8> {
    let mut found = Vec::new();
    walk(&mut |name, layout| {
        found.extend(if name.is_empty() { layout.build_id() } else { &[] });
    });
    found
}

/// Every object that is loaded now.
pub fn loaded() -> Vec<Loaded> {
    let (program, mut all) = (std::env::current_exe().unwrap_or_default(), Vec::new());
    walk(&mut |path, layout| {
        let path = if path.is_empty() { program.to_string_lossy() } else { path.to_string_lossy() };
        let (build_id, code) = (layout.build_id().into(), layout.code_span().unwrap_or_default());
        all.push(Loaded { path: path.into(), build_id, bias: layout.bias, code });
    });
    all
}

/// How many objects the process has ever loaded. It does not wait for a library's constructor.
pub fn loads() -> u64 {
    let mut loads = 0;
    walk(&mut |_, layout| loads = layout.loads);
    loads
}

/// Whether `address` lies in the program's own file, and not in a shared library.
pub fn is_in_program(address: usize) -> bool {
    let mut found = false;
    walk(&mut |name, layout| {
        found |= name.is_empty() && layout.segment_at(address as u64).is_some();
    });
    found
}

/// Keeps the object that holds `address` loaded for good. Takes the loader's lock.
pub fn pin_object_at(address: usize) {
    pinned(&|_, layout| layout.segment_at(address as u64).is_some());
}

/// Pins the objects that are `wanted`, and lists them.
pub(crate) fn pinned(wanted: &dyn Fn(&CStr, Layout) -> bool) -> Vec<Object> {
    // `dlopen` may not be called during a walk, so: list, pin, then see which are still there.
    let (mut listed, mut needs) = (Vec::new(), Needs::default());
    walk(&mut |path, layout| {
        let is_permanent = needs.is_permanent(path, layout);
        if wanted(path, layout) && (path.is_empty() || !layout.is_loading()) {
            listed.push((path.to_owned(), is_permanent));
        }
    });
    listed.retain(|(path, is_permanent)| {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: `path` is a C string. `RTLD_NOLOAD` loads nothing. From within a `dlopen`, it runs
        // early any constructors that are yet to run, unless the library has sleds of the attribute's.
        *is_permanent
            || !own_mark::without_mark(|| unsafe { libc::dlopen(path.as_ptr(), flags) }).is_null()
    });

    let mut objects = Vec::new();
    walk(&mut |path, layout| {
        if let Some(&(_, is_permanent)) =
            listed.iter().find(|it| *it.0 == *path && wanted(path, layout))
        {
            // SAFETY: the object is permanent or was pinned above, so it is never unmapped.
            let layout = unsafe { std::mem::transmute::<Layout<'_>, Layout<'static>>(layout) };
            let demangler = Demangler::default();
            objects.push(Object {
                path: path.into(),
                layout,
                is_permanent,
                has_xray: false,
                demangler,
            });
        }
    });
    objects
}

/// The names of the libraries that the program needs, however indirectly, and whether each has been met.
#[derive(Default)]
struct Needs(Vec<(String, bool)>);

impl Needs {
    /// Whether the next object in the loader's list was loaded with the program. Those come first, each
    /// after one that needs it. They cannot be unloaded, and may be waiting for their constructors.
    fn is_permanent(&mut self, path: &CStr, layout: Layout) -> bool {
        let path = path.to_string_lossy();
        let need =
            self.0.iter_mut().find(|it| it.0 == path || path.rsplit('/').next() == Some(&it.0));
        let is_permanent =
            path.is_empty() || need.is_some_and(|it| !std::mem::replace(&mut it.1, true));
        for name in layout.needed().filter(|_| is_permanent) {
            if self.0.iter().all(|it| it.0 != name) {
                self.0.push((name, false));
            }
        }
        is_permanent
    }
}

impl Object {
    /// Every object that has sleds and is loaded. Takes the loader's lock, so hold no lock that a
    /// library's constructor could want.
    pub fn with_sleds() -> Vec<Self> {
        let with_xray = compiled::paths();
        let has_xray = |path: &CStr| with_xray.iter().any(|it| **it == *path);
        let mut objects = pinned(&|path, layout| {
            has_xray(path) || layout.notes().any(|note| note.kind < sites::CLAIM_NOTE)
        });
        for object in objects.iter_mut().filter(|it| has_xray(&it.path)) {
            (object.has_xray, object.demangler) =
                (true, Demangler::of(if object.is_permanent { c"" } else { &object.path }));
        }
        objects
    }

    /// Its file, for messages.
    pub fn name(&self) -> String {
        if self.path.is_empty() { "the program".into() } else { self.path.to_string_lossy().into() }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.layout.headers, other.layout.headers)
    }

    pub(crate) fn notes(&self) -> impl Iterator<Item = Note<'static>> {
        self.layout.notes()
    }

    /// The addresses and `PF_` flags of each segment of code.
    pub(crate) fn code(&self) -> impl Iterator<Item = (Range<u64>, u32)> {
        let readable_code = libc::PF_R | libc::PF_X;
        let segments = self.layout.segments(libc::PT_LOAD);
        segments.filter(move |(_, flags)| flags & readable_code == readable_code)
    }
}

impl Image<'static> for Object {
    fn bytes_at(&self, address: u64) -> Option<&'static [u8]> {
        self.layout.bytes_at(address)
    }
}
