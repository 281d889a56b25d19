//! Finds the file that a loaded object came from, though its path may now lead to another or to none.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use luge_format::binary::Binary;

use crate::object::Layout;

/// What the kernel adds to the name of a mapped file that has been unlinked.
const DELETED: &[u8] = b" (deleted)";

/// The very file that an object was loaded from.
pub(crate) struct ObjectFile {
    /// Where it is or was, for its name and for the debug files beside it.
    pub path: PathBuf,
    pub binary: Binary,
    pub raw: File,
}

/// One line of `/proc/self/maps`.
struct Mapping {
    /// Its first and last address, as `/proc/self/map_files` spells them.
    addresses: String,
    path: PathBuf,
}

pub(crate) fn open(path: &Path) -> Option<File> {
    // Whatever lies there now, it must not block.
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()
}

fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// The mapping of a file that holds `address`.
fn mapping_at(address: u64) -> Option<Mapping> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let (start, end) =
            str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        range.contains(&address).then(|| Mapping {
            addresses: format!("{:x}-{:x}", range.start, range.end),
            path: path_of(path.strip_suffix(DELETED).unwrap_or(path)),
        })
    })
}

/// The path by which the program was started.
fn started_as() -> Option<PathBuf> {
    // SAFETY: the auxiliary vector has no such entry, or one that leads to a C string that stays.
    unsafe {
        let path = libc::getauxval(libc::AT_EXECFN) as *const libc::c_char;
        (!path.is_null()).then(|| path_of(CStr::from_ptr(path).to_bytes()))
    }
}

impl ObjectFile {
    /// That of the object which the loader knows as `loaded_as`; `None` if it is out of reach.
    pub fn find(loaded_as: &CStr, identity: &Identity) -> Option<Self> {
        let at_path = |path: PathBuf| Self::open_if_same(&path, identity);
        let usual = match loaded_as.to_bytes() {
            // The second is for a process that has no `/proc`, or was started by running the loader.
            [] => at_path("/proc/self/exe".into()).or_else(|| at_path(started_as()?)),
            path @ [b'/', ..] => at_path(path_of(path)),
            // The working directory may have changed since.
            _ => None,
        };
        usual.or_else(|| {
            let Mapping { addresses, path } = mapping_at(identity.code_address)?;
            // The kernel follows a rename. It opens a deleted file only for `CAP_CHECKPOINT_RESTORE`.
            let link = format!("/proc/self/map_files/{addresses}");
            let file = at_path(path.clone()).or_else(|| at_path(link.into()))?;
            Some(Self { path, ..file })
        })
    }

    fn open_if_same(path: &Path, identity: &Identity) -> Option<Self> {
        let raw = open(path)?;
        let mut binary = Binary::new(raw.try_clone().ok()?)?;
        let is_same = binary.build_id() == identity.build_id
            && binary.loaded_segments() == identity.loaded_segments;
        is_same.then(|| Self { path: path.into(), binary, raw })
    }
}

/// What tells an object's file from another that has taken its place. It outlives the object.
pub(crate) struct Identity {
    build_id: Vec<u8>,
    /// For a file that has no build id: the link addresses of its segments.
    loaded_segments: Vec<std::ops::Range<u64>>,
    pub code_address: u64,
}

impl Identity {
    pub fn of(layout: Layout) -> Self {
        let loaded = layout.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        Self {
            build_id: layout.build_id().into(),
            loaded_segments: loaded.map(|it| it.p_vaddr..it.p_vaddr + it.p_memsz).collect(),
            code_address: layout.code_span().unwrap_or_default().start,
        }
    }
}

/// The byte that an object's `file` has for the `address` at which it is loaded.
pub(crate) fn byte_at(file: &File, layout: Layout, address: u64) -> Option<u8> {
    let link_address = address.wrapping_sub(layout.bias);
    let segment = layout.headers.iter().find(|header| {
        header.p_type == libc::PT_LOAD
            && link_address.wrapping_sub(header.p_vaddr) < header.p_filesz
    })?;
    let mut byte = [0];
    file.read_exact_at(&mut byte, segment.p_offset + link_address - segment.p_vaddr).ok()?;
    Some(byte[0])
}
