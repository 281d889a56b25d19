//! Where an object's segments lie, as its program headers say.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::{Elf64_Phdr, dl_phdr_info};
use luge_format::sites::{self, Image, Note};

use super::auxv;

/// An object that stays mapped for `'a`. Only [`for_each_object`] makes one, so the headers are true.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout<'a> {
    bias: u64,
    headers: &'a [Elf64_Phdr],
    loads: u64,
}

impl<'a> Layout<'a> {
    /// The difference between the object's live addresses and its link addresses.
    pub fn bias(self) -> u64 {
        self.bias
    }

    pub fn headers(self) -> &'a [Elf64_Phdr] {
        self.headers
    }

    /// How many objects the process had ever loaded when this layout was read.
    pub fn loads(self) -> u64 {
        self.loads
    }

    /// The live addresses and `PF_` flags of each segment whose `PT_` type is `kind`.
    pub fn segments(self, kind: u32) -> impl Iterator<Item = (Range<u64>, u32)> + 'a {
        self.headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
            let start = self.bias.wrapping_add(header.p_vaddr);
            (start..start + header.p_memsz, header.p_flags)
        })
    }

    /// The addresses and flags of the loaded segment that holds `address`.
    pub fn segment_at(self, address: u64) -> Option<(Range<u64>, u32)> {
        self.segments(libc::PT_LOAD).find(|(range, _)| range.contains(&address))
    }

    /// Copies `LEN` bytes from `address`, if they all lie in one readable segment.
    pub(super) fn read<const LEN: usize>(self, address: u64) -> Option<[u8; LEN]> {
        let (range, flags) = self.segment_at(address)?;
        let is_inside = flags & libc::PF_R != 0 && range.end - address >= LEN as u64;
        // SAFETY: the bytes were just found to lie in a segment that is mapped and readable.
        is_inside.then(|| unsafe { (address as *const [u8; LEN]).read() })
    }

    /// The bytes and address of each segment of notes.
    fn note_segments(self) -> impl Iterator<Item = (&'a [u8], u64)> {
        self.segments(libc::PT_NOTE).filter_map(move |(range, _)| {
            let bytes = self.bytes_at(range.start)?.get(..(range.end - range.start) as usize)?;
            Some((bytes, range.start))
        })
    }

    /// The object's notes that belong to luge.
    pub fn notes(self) -> impl Iterator<Item = Note<'a>> {
        self.note_segments().flat_map(|(bytes, address)| sites::notes(bytes, address))
    }

    /// The addresses from the start of the first executable segment to the end of the last.
    pub fn code_span(self) -> Option<Range<u64>> {
        let code = self.segments(libc::PT_LOAD).filter(|it| it.1 & libc::PF_X != 0).map(|it| it.0);
        code.reduce(|first, last| first.start..last.end)
    }

    /// The addresses from the start of the first loaded segment to the end of the last.
    pub fn span(self) -> Option<Range<u64>> {
        self.segments(libc::PT_LOAD).map(|it| it.0).reduce(|first, last| first.start..last.end)
    }

    pub fn build_id(self) -> &'a [u8] {
        self.note_segments().find_map(|(notes, _)| sites::build_id(notes)).unwrap_or_default()
    }

    fn is_program(self, name: &CStr) -> bool {
        name.is_empty() || self.headers.as_ptr() as u64 == auxv::program_headers()
    }

    /// Whether the object's constructors are known not to have begun. Such an object can be passed over,
    /// because its constructor will announce it.
    pub(super) fn is_loading(self) -> bool {
        let claims = self.notes().filter(|note| note.kind == sites::CLAIM_NOTE);
        // SAFETY: such a note leads to an aligned word in this object, which is mapped for `'a`.
        let read = |at| unsafe { &*(at as *const AtomicUsize) }.load(SeqCst);
        claims.filter_map(|note| note.pointer(0)).map(read).max() == Some(0)
    }
}

impl<'a> Image<'a> for Layout<'a> {
    fn bytes_at(&self, address: u64) -> Option<&'a [u8]> {
        let (range, flags) = self.segment_at(address)?;
        // SAFETY: the loader mapped this segment readable, and it stays for `'a`. The segment is
        // not writable. Where it also holds code, the readers in `luge_format` at once cut the slice down
        // to a note, table or string, so no reference that is kept covers a sled.
        (flags & (libc::PF_R | libc::PF_W) == libc::PF_R).then(|| unsafe {
            slice::from_raw_parts(address as *const u8, (range.end - address) as usize)
        })
    }
}

/// Calls `visit` for each loaded object, with its path, which is empty for the program. The loader
/// unloads nothing meanwhile.
pub(crate) fn for_each_object(mut visit: &mut dyn FnMut(&CStr, Layout)) {
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, with its name and program headers, and
        // the pointer that `for_each_object` gave it.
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
