//! Finds the file that a loaded object came from, though its path may now lead to another file or to none.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use luge_format::binary::Binary;

use crate::loader::{Layout, Object, auxv};

/// What the kernel adds to the name of a mapped file that has been unlinked.
const DELETED: &[u8] = b" (deleted)";

/// The file that an object was loaded from.
pub(crate) struct ObjectFile {
    /// Where the file is or was. Debug files are looked for beside this path.
    pub path: PathBuf,
    pub binary: Binary,
    /// The same file, for reading single bytes of code.
    pub raw: File,
}

/// One line of `/proc/self/maps`.
struct Mapping {
    /// The range of addresses, as `/proc/self/map_files` spells them.
    addresses: String,
    path: PathBuf,
}

pub(crate) fn open(path: &Path) -> Option<File> {
    // The path may now name a FIFO or a terminal, and opening either must have no effect.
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

impl ObjectFile {
    /// Opens the file of `object`. Its path has no links, so that debug files are found beside it.
    pub fn of(object: &Object) -> Option<Self> {
        let file = Self::find(object.path(), &Fingerprint::of(object.layout()))?;
        Some(Self { path: file.path.canonicalize().unwrap_or(file.path), ..file })
    }

    /// Opens the file of the object that the loader knows as `loaded_as`, if the file can be reached.
    pub fn find(loaded_as: &CStr, fingerprint: &Fingerprint) -> Option<Self> {
        let at_path = |path: PathBuf| Self::open_if_same(&path, fingerprint);
        let usual = match loaded_as.to_bytes() {
            // The second path is for a process that has no `/proc`, or was started by running the loader.
            [] => at_path("/proc/self/exe".into())
                .or_else(|| at_path(path_of(auxv::executed_path()?.to_bytes()))),
            path @ [b'/', ..] => at_path(path_of(path)),
            // A relative path is of no use, as the working directory may have changed.
            _ => None,
        };
        usual.or_else(|| {
            let Mapping { addresses, path } = mapping_at(fingerprint.code_address)?;
            // The kernel follows a rename. It opens a deleted file only for `CAP_CHECKPOINT_RESTORE`.
            let link = format!("/proc/self/map_files/{addresses}");
            let file = at_path(path.clone()).or_else(|| at_path(link.into()))?;
            Some(Self { path, ..file })
        })
    }

    fn open_if_same(path: &Path, fingerprint: &Fingerprint) -> Option<Self> {
        let raw = open(path)?;
        let mut binary = Binary::new(raw.try_clone().ok()?)?;
        let is_same = binary.build_id() == fingerprint.build_id
            && binary.loaded_segments() == fingerprint.loaded_segments;
        is_same.then(|| Self { path: path.into(), binary, raw })
    }
}

/// Tells an object's file from another that has replaced it. A fingerprint may outlive its object.
pub(crate) struct Fingerprint {
    build_id: Vec<u8>,
    /// The link addresses of the segments, which tell files apart that have no build id.
    loaded_segments: Vec<std::ops::Range<u64>>,
    pub code_address: u64,
}

impl Fingerprint {
    pub fn of(layout: Layout) -> Self {
        let loaded = layout.headers().iter().filter(|header| header.p_type == libc::PT_LOAD);
        Self {
            build_id: layout.build_id().into(),
            loaded_segments: loaded.map(|it| it.p_vaddr..it.p_vaddr + it.p_memsz).collect(),
            code_address: layout.code_span().unwrap_or_default().start,
        }
    }
}

/// The byte that an object's `file` has for the `address` at which it is loaded.
pub(crate) fn byte_at(file: &File, layout: Layout, address: u64) -> Option<u8> {
    let link_address = address.wrapping_sub(layout.bias());
    let segment = layout.headers().iter().find(|header| {
        header.p_type == libc::PT_LOAD
            && link_address.wrapping_sub(header.p_vaddr) < header.p_filesz
    })?;
    let mut byte = [0];
    file.read_exact_at(&mut byte, segment.p_offset + link_address - segment.p_vaddr).ok()?;
    Some(byte[0])
}
