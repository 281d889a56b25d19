//! Marks the compiler's sleds in async code, once after linking.
//!
//! An `async fn` is compiled to two functions. The *constructor* has the function's name, and only makes
//! the future. The *body* runs at each poll, and its symbol calls it a closure. Only the debug information
//! tells it from a true closure. So the body is marked in the sled table, where the runtime finds it, and
//! the constructor is left out, so that the body can take its name.

use std::fs::File;
use std::io;
use std::path::Path;

use luge_format::binary::Binary;
use luge_format::symbol::{own_name, without_generics};
use luge_format::xray::{self, Body};
use memchr::memmem;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::binary::debug_info::{DebugInfo, Subprogram, Units};
use crate::binary::sled_table::{self, ByteEdit};

/// What the debug information says of a function that has sleds, or is the body of an `async fn`.
struct Described<'a> {
    /// `None` if the function has no sleds, as a body that was inlined.
    start: Option<u64>,
    body: Body,
    /// The function's name with no path and no generic arguments.
    identifier: &'a [u8],
    symbol: &'a [u8],
}

fn is_closure(symbol: &[u8]) -> bool {
    // The second is how the legacy mangling ends a closure's path.
    symbol.starts_with(b"_RNC") || memmem::find(symbol, b"closure$u7d$$u7d$17h").is_some()
}

fn has_closure_at(path: &Path, starts: &[u64]) -> io::Result<bool> {
    let Some(mut binary) = Binary::new(File::open(path)?) else { return Ok(false) };
    let mut is_found = false;
    binary.symbols(&mut |symbol| {
        is_found = is_found
            || (starts.binary_search(&symbol.range.start).is_ok() && is_closure(symbol.name));
    });
    Ok(is_found)
}

fn describe<'a>(subprogram: &Subprogram<'a>, start: Option<u64>) -> Option<Described<'a>> {
    let identifier = subprogram.name()?.split(|&byte| byte == b'<').next()?;
    let body = match identifier.split(|&byte| byte == b'#').next()? {
        b"{async_fn" => Body::AsyncFn,
        // An async closure has a second, synthetic body for when it is called by value.
        b"{async_block" | b"{async_closure" | b"{synthetic" => Body::AsyncBlock,
        _ => Body::Plain,
    };
    if start.is_none() && body != Body::AsyncFn {
        return None;
    }
    Some(Described {
        start,
        body,
        identifier,
        symbol: subprogram.linkage_name().unwrap_or_default(),
    })
}

/// The path in `symbol`, spelt so that a closure's starts with that of the function that holds it.
fn path_of(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    let demangled = rustc_demangle::demangle(&symbol);
    // The long form tells two versions of a crate apart, but in the legacy mangling it ends in a hash.
    if symbol.starts_with("_R") { format!("{demangled}") } else { format!("{demangled:#}") }
}

/// The last segment of a function's `path`, without its generic arguments.
fn identifier_of(path: &str) -> String {
    own_name(&without_generics(path)).into()
}

/// Where the constructors that have sleds start. One whose body was inlined is among them, since its
/// few nanoseconds would pass for the time of the function.
fn constructors(functions: &[Described]) -> FxHashSet<u64> {
    let bodies = functions.iter().filter(|it| it.body == Body::AsyncFn);
    let body_symbols: FxHashSet<_> = bodies.map(|it| it.symbol).collect();
    let holder = |symbol| Some(path_of(symbol).rsplit_once("::{")?.0.to_owned());
    let paths: FxHashSet<String> = body_symbols.into_par_iter().filter_map(holder).collect();
    // Demangling every symbol would take longer than all the rest.
    let identifiers: FxHashSet<_> = paths.iter().map(|it| identifier_of(it).into_bytes()).collect();
    let is_constructor = |function: &&Described| {
        identifiers.contains(function.identifier) && paths.contains(&path_of(function.symbol))
    };
    functions.par_iter().filter(is_constructor).filter_map(|it| it.start).collect()
}

/// Marks the bodies of async functions, blocks and closures in the XRay table of the file at `path`, and
/// leaves out the constructors. It does nothing to a file with no such table, or no debug information.
///
/// # Errors
/// If the file cannot be read or written.
pub fn mark(path: &Path) -> io::Result<()> {
    let sleds = sled_table::sleds(path).unwrap_or_default();
    let mut starts: Vec<_> = sleds.iter().map(|sled| sled.function).collect();
    starts.sort_unstable();
    starts.dedup();
    if starts.is_empty() || !has_closure_at(path, &starts)? {
        return Ok(());
    }
    let Some(debug_info) = DebugInfo::of_file(path).filter(|it| it.has_text("{async_")) else {
        return Ok(());
    };
    let units = Units::of(&debug_info);
    let functions = units.pick_subprograms(&starts, describe);
    let constructors = constructors(&functions);
    let bodies = functions.iter().filter(|it| it.body != Body::Plain);
    let bodies: FxHashMap<_, _> = bodies.filter_map(|it| Some((it.start?, it.body))).collect();

    let mut edits = Vec::new();
    for sled in &sleds {
        if let Some(&body) = bodies.get(&sled.function) {
            edits.push(ByteEdit {
                entry: sled.index,
                offset: xray::BODY_OFFSET,
                value: body as u8,
            });
        } else if constructors.contains(&sled.function) {
            edits.push(ByteEdit { entry: sled.index, offset: xray::LEFT_OUT_OFFSET, value: 1 });
        }
    }
    sled_table::write_edits(path, &edits)
}
