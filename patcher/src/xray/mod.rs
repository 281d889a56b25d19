//! Reads the table of the sleds that LLVM's XRay pass leaves, in Rust, C and C++.
//!
//! Nothing in memory points to the table or names its functions, so each object's file is read.

mod loops;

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
use crate::functions::{XrayFunction, leak};
use crate::loader::{Demangler, Layout, Object, ObjectMemory, for_each_object};
use crate::object_file::{self, Fingerprint, ObjectFile};
use crate::process::loads;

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

/// The paths of the objects that have XRay sleds.
pub(crate) fn paths() -> Vec<CString> {
    /// The value of [`loads`] at the last call, and that call's result. The lock is only ever tried, because
    /// a `fork` may have left it held.
    static KNOWN: Mutex<(u64, Vec<CString>)> = Mutex::new((u64::MAX, Vec::new()));
    let loads = loads();
    if let Some(known) = KNOWN.try_lock().ok().filter(|known| known.0 == loads) {
        return known.1.clone();
    }
    let mut all = Vec::new();
    for_each_object(&mut |path, layout| all.push((path.to_owned(), Fingerprint::of(layout))));
    let (mut paths, mut without_file) = (Vec::new(), Vec::new());
    // The vDSO has a name but no file.
    for (path, fingerprint) in
        all.into_iter().filter(|it| !it.0.as_bytes().starts_with(b"linux-vdso"))
    {
        match ObjectFile::find(&path, &fingerprint) {
            Some(mut file) => paths.extend(file.binary.xray_table().map(|_| path)),
            None => without_file.push(path),
        }
    }
    if !without_file.is_empty() {
        for_each_object(&mut |path, layout| {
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

/// A function's back edges, or the reason why they cannot all be found and changed.
pub(crate) type BackEdges = Result<Vec<BackEdge>, Obstacle>;

/// The XRay sleds of one object. Only [`read`] makes a table, so its addresses can be patched.
pub(crate) struct Table {
    sleds: Vec<(Sled, usize)>,
    loops: Vec<(usize, BackEdges)>,
}

impl Table {
    /// Each sled, with the index of its function in the list that came with the table.
    pub fn sleds(&self) -> &[(Sled, usize)] {
        &self.sleds
    }

    /// The index and back edges of each function that may loop through its entry sled; see [`loops`].
    pub fn loops(&self) -> &[(usize, BackEdges)] {
        &self.loops
    }
}

const NO_FILE: &str = "been deleted or replaced since it was loaded, or has a file that cannot be read; \
                       restart the program, or grant it `CAP_CHECKPOINT_RESTORE`";

/// Reads an object's sleds and functions. An error completes the sentence "The object has …".
pub(crate) fn read(
    object: &Object,
    demangler: Demangler,
) -> Result<(Table, Vec<XrayFunction>), &'static str> {
    let (bias, build_id) = (object.layout().bias(), object.layout().build_id());
    let ObjectFile { path, mut binary, raw } = ObjectFile::of(object).ok_or(NO_FILE)?;
    let addresses = binary.xray_table().ok_or(NO_FILE)?;
    let address = bias.wrapping_add(addresses.start);
    let table = object
        .layout()
        .bytes_at(address)
        .and_then(|bytes| bytes.get(..(addresses.end - addresses.start) as usize))
        .ok_or("sleds from before LLVM 11; rebuild it")?;
    if binary.contents(xray::SECTION) != Some(table) {
        return Err(NO_FILE);
    }
    let functions = xray::functions(table, addresses.start);
    let symbols = binary
        .with_symbols(&path, &object_file::open)
        .name_functions(&functions, &|symbol| demangler.demangle(symbol));
    let mut sleds: Vec<_> = xray::sleds(table, address).collect();
    sleds.sort_by_key(|sled| sled.function);

    let (memory, mut loops) = (ObjectMemory::of(object), Vec::new());
    let byte_in_file = |address| object_file::byte_at(&raw, object.layout(), address);
    let by_function = sleds.chunk_by(|sled, next| sled.function == next.function);
    for (index, sleds) in by_function.clone().enumerate() {
        let start = sleds[0].function;
        let end = match &symbols[index] {
            Some(symbol) if symbol.size > 0 => Some(start + symbol.size),
            _ => memory.function_end(start),
        };
        let code =
            loops::FunctionCode { memory: &memory, byte_in_file: &byte_in_file, start, end, sleds };
        match code.back_edges() {
            Ok(edges) if edges.is_empty() => {}
            found => loops.push((index, found)),
        }
    }
    let with_indices = by_function
        .enumerate()
        .flat_map(|(index, sleds)| sleds.iter().map(move |&sled| (sled, index)));

    let file = function::ObjectFile::new(&path, build_id);
    let detail = leak(file.detail());
    // A function with a local symbol is still the same function in two loaded copies of its file.
    let build_identity = FxBuildHasher.hash_one(xray::identity(build_id, &file.path));
    let describe = |(Instrumented { start, body }, symbol): (_, Option<NamedFunction>)| {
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
        XrayFunction { name, identity: identity.unwrap_or(build_identity), function }
    };
    let functions = functions.into_iter().zip(symbols).map(describe).collect();
    Ok((Table { sleds: with_indices.collect(), loops }, functions))
}
