//! The provider of the sites that LLVM XRay's pass leaves, in Rust, C and C++.
//!
//! Nothing in memory leads to their table or names their functions, so each object's file is read.

use std::ffi::CString;
use std::hash::BuildHasher;
use std::sync::Mutex;

use luge_format::binary::NamedFunction;
use luge_format::function::{self, Function, Origin};
use luge_format::sites::Image;
use luge_format::skipped::Obstacle;
use luge_format::symbol::Named;
use luge_format::xray::{self, Body, Instrumented, Sled};
use rustc_hash::FxBuildHasher;

use crate::arch::back_edge::BackEdge;
use crate::memory::Memory;
use crate::object::{Layout, loads, walk};
use crate::object_file::{self, Identity, ObjectFile};
use crate::{Object, loops};

/// Whether an object's memory holds what looks like an entry of the table. This is for an object whose
/// file is out of reach, which is worth a warning only if it has sleds.
fn has_table_in_memory(layout: Layout) -> bool {
    let code = layout.code_span().unwrap_or_default();
    layout.segments(libc::PT_LOAD).any(|(segment, _)| {
        let bytes = layout.bytes_at(segment.start).unwrap_or_default();
        bytes.windows(xray::ENTRY_BYTES).zip(segment).any(|(entry, address)| {
            xray::sleds(entry, address).any(|sled| {
                code.contains(&sled.address) && (code.start..=sled.address).contains(&sled.function)
            })
        })
    })
}

/// The paths of the objects that have a table.
pub(crate) fn paths() -> Vec<CString> {
    /// The last answer, and the [`loads`] that it was for. Nobody waits for it, lest a `fork` left it held.
    static KNOWN: Mutex<(u64, Vec<CString>)> = Mutex::new((u64::MAX, Vec::new()));
    let loads = loads();
    if let Some(known) = KNOWN.try_lock().ok().filter(|known| known.0 == loads) {
        return known.1.clone();
    }
    let mut all = Vec::new();
    walk(&mut |path, layout| all.push((path.to_owned(), Identity::of(layout))));
    let (mut paths, mut without_file) = (Vec::new(), Vec::new());
    // The kernel's own library has a name, and no file.
    for (path, identity) in all.into_iter().filter(|it| !it.0.as_bytes().starts_with(b"linux-vdso"))
    {
        match ObjectFile::find(&path, &identity) {
            Some(mut file) => paths.extend(file.binary.xray_table().map(|_| path)),
            None => without_file.push(path),
        }
    }
    if !without_file.is_empty() {
        walk(&mut |path, layout| {
            if without_file.iter().any(|it| **it == *path) && has_table_in_memory(layout) {
                paths.push(path.into());
            }
        });
    }
    if let Ok(mut known) = KNOWN.try_lock() {
        *known = (loads, paths.clone());
    }
    paths
}

/// A function of one object, which may turn out to be a copy of a known one.
pub(crate) struct Found {
    pub name: String,
    /// What it has in common with its copies in other objects.
    pub identity: u64,
    /// Its description, but for its name.
    pub function: Function<'static>,
}

/// One object's sleds, and their functions.
pub(crate) struct Table {
    /// Each with the place of its function.
    pub sleds: Vec<(Sled, usize)>,
    pub functions: Vec<Found>,
    /// What must change before each function is traced, or why it cannot be. Most have no entry.
    pub loops: Vec<(usize, Result<Vec<BackEdge>, Obstacle>)>,
}

pub(crate) fn leak(text: String) -> &'static [u8] {
    Box::leak(text.into_boxed_str()).as_bytes()
}

const NO_FILE: &str = "been deleted or replaced since it was loaded, or has a file that cannot be read; \
                       restart the program, or grant it `CAP_CHECKPOINT_RESTORE`";

/// The error says what is wrong with the object.
pub(crate) fn read(object: &Object) -> Result<Table, &'static str> {
    let (bias, build_id) = (object.layout.bias, object.layout.build_id());
    let ObjectFile { path, mut binary, raw } =
        ObjectFile::find(&object.path, &Identity::of(object.layout)).ok_or(NO_FILE)?;
    let addresses = binary.xray_table().ok_or(NO_FILE)?;
    let address = bias.wrapping_add(addresses.start);
    let table = object
        .bytes_at(address)
        .and_then(|bytes| bytes.get(..(addresses.end - addresses.start) as usize))
        .ok_or("sleds from before LLVM 11; rebuild it")?;
    if binary.contents(xray::SECTION) != Some(table) {
        return Err(NO_FILE);
    }
    let functions = xray::functions(table, addresses.start);
    let path = path.canonicalize().unwrap_or(path);
    let symbols = binary
        .with_symbols(&path, &object_file::open)
        .name_functions(&functions, &|symbol| object.demangler.demangle(symbol));
    let mut sleds: Vec<_> = xray::sleds(table, address).collect();
    sleds.sort_by_key(|sled| sled.function);

    let (memory, mut loops) = (Memory::of(object), Vec::new());
    let byte_in_file = |address| object_file::byte_at(&raw, object.layout, address);
    let by_function = sleds.chunk_by(|sled, next| sled.function == next.function);
    for (place, sleds) in by_function.clone().enumerate() {
        let start = sleds[0].function;
        let end = match &symbols[place] {
            Some(symbol) if symbol.size > 0 => Some(start + symbol.size),
            _ => memory.function_end(start),
        };
        let code = loops::Code { memory: &memory, byte_in_file: &byte_in_file, start, end, sleds };
        match code.back_edges() {
            Ok(edges) if edges.is_empty() => {}
            found => loops.push((place, found)),
        }
    }
    let with_places = by_function
        .enumerate()
        .flat_map(|(place, sleds)| sleds.iter().map(move |&sled| (sled, place)));

    let file = function::ObjectFile::new(&path, build_id);
    let detail = leak(file.detail());
    // A function that other files cannot have is still the same in two copies of its own file.
    let build_identity = FxBuildHasher.hash_one(xray::identity(build_id, &file.path));
    let found = |(Instrumented { start, body }, symbol): (_, Option<NamedFunction>)| {
        let by_address = || Named {
            name: xray::address_symbol(build_id, file.file_name(), start),
            identity: None,
        };
        let Named { name, identity } = symbol.map_or_else(by_address, |it| it.named);
        let function = Function {
            detail,
            address: start,
            counts_polls: body != Body::Plain,
            origin: Origin::Compiler,
            ..Function::default()
        };
        Found { name, identity: identity.unwrap_or(build_identity), function }
    };
    let functions = functions.into_iter().zip(symbols).map(found).collect();
    Ok(Table { sleds: with_places.collect(), functions, loops })
}
