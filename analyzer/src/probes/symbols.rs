//! The functions that a file has symbols for.

use std::collections::BTreeMap;
use std::path::Path;

use luge_format::binary::{Binary, Symbol};
use luge_format::filter::Glob;
use luge_format::symbol::{Compiled, name_all};

use super::object_code::ObjectCode;
use crate::binary::symbols::{demangle_cpp, open_regular};

pub struct FunctionSymbol {
    /// The name that reports show.
    pub name: String,
    /// The function's symbols, the best known first.
    pub symbols: Vec<String>,
    /// See [`luge_format::symbol::Named::identity`].
    pub identity: u64,
    pub address: u64,
    pub size: u64,
}

impl FunctionSymbol {
    /// The name under which `glob` takes the function, if it does. That may be one of its aliases.
    pub fn name_for(&self, glob: &Glob) -> Option<&String> {
        if glob.matches(&self.name) {
            return Some(&self.name);
        }
        let is_plain = |symbol: &&String| !symbol.starts_with("_Z") && !symbol.starts_with("_R");
        self.symbols.iter().filter(is_plain).find(|symbol| glob.matches_text(symbol))
    }
}

/// A symbol without its version.
fn text<'a>(symbol: &Symbol<'a>) -> &'a str {
    str::from_utf8(symbol.name).unwrap_or_default().split('@').next().unwrap_or_default()
}

/// The functions of the file at `path`, in order of address. Those that can have no copy get the identity of its `build`.
pub fn functions(path: &Path, code: &ObjectCode, build: u64) -> Vec<FunctionSymbol> {
    let Some(binary) = open_regular(path).and_then(Binary::new) else { return Vec::new() };
    let mut binary =
        binary.with_symbols(&path.canonicalize().unwrap_or(path.into()), &open_regular);
    let mut by_address = BTreeMap::<u64, Vec<Symbol>>::new();
    binary.symbols(&mut |symbol| {
        // A compiler moves the rare paths of `f` to `f.cold`, which is no function.
        let name = text(&symbol);
        let is_whole = symbol.is_function && !name.is_empty() && !name.contains(".cold");
        // An old version of `memcpy` has a symbol, and would be taken for the one that programs call.
        if is_whole && !code.chosen_at_run_time.contains(name) {
            by_address.entry(symbol.range.start).or_default().push(symbol);
        }
    });
    for aliases in by_address.values_mut() {
        // Users know `free`, and not `__libc_free` or its old version `cfree@GLIBC_2.2.5`.
        aliases.sort_by_key(|it| {
            let is_old = it.name.iter().filter(|&&byte| byte == b'@').count() == 1;
            (
                is_old,
                text(it).bytes().take_while(|&byte| byte == b'_').count(),
                text(it).len(),
                text(it),
            )
        });
    }
    let compiled = Vec::from_iter(by_address.values().map(|aliases| {
        let Symbol { source_file, is_weak, .. } = aliases[0];
        Compiled { symbol: text(&aliases[0]), source_file, is_weak, ..Compiled::default() }
    }));
    let mut functions = Vec::new();
    for ((&address, aliases), named) in by_address.iter().zip(name_all(&compiled, &demangle_cpp)) {
        functions.push(FunctionSymbol {
            name: named.name,
            symbols: aliases.iter().map(|it| text(it).into()).collect(),
            identity: named.identity.unwrap_or(build),
            address,
            size: aliases.iter().map(|it| it.range.end - it.range.start).max().unwrap_or(0),
        });
    }
    functions
}
