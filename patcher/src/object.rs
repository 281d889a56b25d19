//! The program and libraries that are loaded now, as the dynamic loader lists them.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::{Elf64_Phdr, dl_phdr_info};
use luge_format::sites::{self, Image, Note};

/// A program or library that has sleds, and will never be unloaded.
#[derive(Clone, Debug)]
pub struct Object {
    path: CString,
    layout: Layout<'static>,
}

#[derive(Clone, Copy, Debug)]
struct Layout<'a> {
    bias: u64,
    headers: &'a [Elf64_Phdr],
}

impl<'a> Layout<'a> {
    fn segments(self, kind: u32) -> impl Iterator<Item = (Range<u64>, u32)> + 'a {
        self.headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
            let start = self.bias.wrapping_add(header.p_vaddr);
            (start..start + header.p_memsz, header.p_flags)
        })
    }

    fn segment_at(self, address: u64) -> Option<(Range<u64>, u32)> {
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

/// Calls `visit` for each loaded object. None can unload meanwhile.
fn walk(mut visit: &mut dyn FnMut(&CStr, Layout)) {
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
            visit(name, Layout { bias: info.dlpi_addr, headers });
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
        for (notes, _) in layout.note_segments().filter(|_| layout.is_program(name)) {
            found.extend(sites::build_id(notes).unwrap_or_default());
        }
    });
    found
}

/// Keeps the object that holds `address` loaded for good. Takes the loader's lock.
pub fn pin_object_at(address: usize) {
    pinned(|layout| layout.segment_at(address as u64).is_some());
}

/// Pins the objects that are `wanted`, and lists them.
fn pinned(wanted: impl Fn(Layout) -> bool) -> Vec<Object> {
    // `dlopen` may not be called during a walk, so: list, pin, then see which are still there.
    let mut libraries = Vec::new();
    walk(&mut |name, layout| {
        if !layout.is_program(name) && wanted(layout) && !layout.is_loading() {
            libraries.push(name.to_owned());
        }
    });
    libraries.retain(|path| {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: `path` is a C string. `RTLD_NOLOAD` loads nothing. It would run constructors
        // out of turn, but libraries that wait for theirs were left out above.
        !unsafe { libc::dlopen(path.as_ptr(), flags) }.is_null()
    });

    let mut objects = Vec::new();
    walk(&mut |name, layout| {
        let stays = layout.is_program(name) || libraries.iter().any(|it| **it == *name);
        if stays && wanted(layout) {
            // SAFETY: the object is the program or was pinned above, so it is never unmapped.
            let layout = unsafe { std::mem::transmute::<Layout<'_>, Layout<'static>>(layout) };
            objects.push(Object { path: name.to_owned(), layout });
        }
    });
    objects
}

impl Object {
    /// Every object that has sleds and is loaded. Takes the loader's lock, so hold no lock that a
    /// library's constructor could want.
    pub fn with_sleds() -> Vec<Self> {
        pinned(|layout| layout.notes().any(|note| note.kind < sites::CLAIM_NOTE))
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
