//! The provider of the sites that LLVM XRay's pass leaves, in Rust, C and C++.
//!
//! Nothing in memory leads to their table or names their functions, so each object's file is read.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use luge_format::binary::Binary;
use luge_format::function::{Function, Origin};
use luge_format::sites::Image;
use luge_format::xray::{self, Sled};

use crate::Object;
use crate::object::{loads, walk};

fn open(path: &Path) -> Option<File> {
    // Whatever lies there now, it must not block.
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()
}

/// The kernel's name for the file that is mapped at `address`.
fn mapped_at(address: u64) -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let (start, end) =
            str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        range.contains(&address).then(|| OsStr::from_bytes(path).into())
    })
}

/// The files that have a table, and may be the object which was loaded from `path` to `address`.
fn files(path: &CStr, address: u64) -> impl Iterator<Item = (PathBuf, Binary)> {
    let own = |path: &CStr| PathBuf::from(OsStr::from_bytes(path.to_bytes()));
    let paths = match path.to_bytes() {
        // SAFETY: the auxiliary vector has no such entry, or one that leads to a C string that stays.
        [] => unsafe {
            // For a process that has no `/proc`, or was started by running the loader.
            let started_as = libc::getauxval(libc::AT_EXECFN) as *const libc::c_char;
            [
                Some("/proc/self/exe".into()),
                (!started_as.is_null()).then(|| own(CStr::from_ptr(started_as))),
            ]
        },
        [b'/', ..] => [Some(own(path)), None],
        // The working directory may have changed since.
        _ => [mapped_at(address), None],
    };
    paths.into_iter().flatten().filter_map(|path| {
        let mut binary = Binary::new(open(&path)?)?;
        binary.xray_table().map(|_| (path, binary))
    })
}

/// The paths of the objects whose files have a table.
pub(crate) fn paths() -> Vec<CString> {
    /// The last answer, and the [`loads`] that it was for. Nobody waits for it, lest a `fork` left it held.
    static KNOWN: Mutex<(u64, Vec<CString>)> = Mutex::new((u64::MAX, Vec::new()));
    let loads = loads();
    if let Some(known) = KNOWN.try_lock().ok().filter(|known| known.0 == loads) {
        return known.1.clone();
    }
    let mut all = Vec::new();
    walk(&mut |path, layout| {
        all.push((path.to_owned(), layout.code_span().unwrap_or_default().start))
    });
    // The kernel's own library has a name, and no file.
    all.retain(|(path, address)| {
        !path.as_bytes().starts_with(b"linux-vdso") && files(path, *address).next().is_some()
    });
    let paths: Vec<_> = all.into_iter().map(|it| it.0).collect();
    if let Ok(mut known) = KNOWN.try_lock() {
        *known = (loads, paths.clone());
    }
    paths
}

/// One object's sleds, and their functions.
pub(crate) struct Table {
    /// Each with the place of its function.
    pub sleds: Vec<(Sled, usize)>,
    pub functions: Vec<Function<'static>>,
}

pub(crate) fn leak(text: String) -> &'static [u8] {
    Box::leak(text.into_boxed_str()).as_bytes()
}

/// The error says what is wrong with the object.
pub(crate) fn read(object: &Object) -> Result<Table, &'static str> {
    let (bias, build_id) = (object.layout.bias, object.layout.build_id());
    let loaded = files(&object.path, object.layout.code_span().unwrap_or_default().start).find_map(
        |(path, mut binary)| {
            let table = binary.xray_table()?;
            let address = bias.wrapping_add(table.start);
            let in_memory = object.bytes_at(address)?.get(..(table.end - table.start) as usize)?;
            let is_it =
                binary.build_id() == build_id && binary.contents(xray::SECTION)? == in_memory;
            is_it.then_some((path, binary, in_memory, address))
        },
    );
    let (path, binary, table, address) = loaded.ok_or(
        "been replaced since it was loaded, or has sleds from before LLVM 11; restart or rebuild it",
    )?;
    let mut starts: Vec<_> = xray::sleds(table, address).map(|sled| sled.function).collect();
    starts.sort_unstable();
    starts.dedup();

    let path = path.canonicalize().unwrap_or(path);
    let mut names = vec![String::new(); starts.len()];
    binary.with_symbols(&path, &open).name_functions(
        &|start| starts.binary_search(&bias.wrapping_add(start)).ok(),
        &mut |place, symbol| names[place] = object.demangler.name(symbol),
    );
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let detail = leak(file.replace(char::from(Function::FIELD_END), " "));
    let function = |(name, &start): (String, &u64)| {
        let (symbol, detail) = match (name.is_empty(), start.wrapping_sub(bias)) {
            (false, _) => (leak(name), detail),
            (true, start) => (
                leak(xray::address_symbol(build_id, &file, start)),
                leak(format!("{file}\x1f{}", xray::address_name(&file, start))),
            ),
        };
        Function { symbol, detail, origin: Origin::Compiler, ..Function::default() }
    };
    let with_place = |sled: Sled| (sled, starts.partition_point(|&start| start < sled.function));
    Ok(Table {
        sleds: xray::sleds(table, address).map(with_place).collect(),
        functions: names.into_iter().zip(&starts).map(function).collect(),
    })
}
