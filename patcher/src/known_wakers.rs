//! Finds the wakers that are known to work as before once their tables are redirected.
//!
//! Some executors recognise their own wakers by `waker.vtable() == &TABLE`. That compares the functions, and the
//! compiler may put their addresses into the code. A redirected table would fail that test.

use crate::loader::Object;
use crate::xray::object_file::{self, Fingerprint, ObjectFile};

/// The mangled paths of the modules whose wakers make no such comparison, and keep their tables private.
const MODULES: [&str; 5] = [
    "5tokio7runtime",
    "10async_task3raw",
    "12futures_task",
    "12futures_util6stream",
    "5alloc4task",
];

/// What follows the prefix of a `symbol`, in either of Rust's manglings: the path of its first crate.
fn first_path(symbol: &str) -> Option<&str> {
    let in_v0 = || Some(symbol.strip_prefix("_R")?.split_once("Cs")?.1.split_once('_')?.1);
    symbol.strip_prefix("_ZN").or_else(in_v0)
}

fn is_known(symbol: &[u8]) -> bool {
    let path = str::from_utf8(symbol).ok().and_then(first_path);
    path.is_some_and(|path| MODULES.iter().any(|it| path.starts_with(it)) && path.contains("wake"))
}

/// The addresses of the functions of those wakers in `object`, in order. A stripped object has none.
pub(crate) fn functions(object: &Object) -> Vec<u64> {
    let mut addresses = Vec::new();
    if let Some(file) = ObjectFile::find(object.path(), &Fingerprint::of(object.layout())) {
        let path = file.path.canonicalize().unwrap_or(file.path);
        file.binary.with_symbols(&path, &object_file::open).symbols(&mut |symbol| {
            if symbol.is_function && is_known(symbol.name) {
                addresses.push(object.layout().bias().wrapping_add(symbol.range.start));
            }
        });
    }
    addresses.sort_unstable();
    addresses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waker_is_known_by_its_own_crate_and_not_by_its_type_arguments() {
        for (symbol, expected) in [
            ("_ZN5tokio7runtime4task5waker11wake_by_val17h62fc42ed26339676E", true),
            ("_RNvNtNtNtCs1a_5tokio7runtime4task5waker11wake_by_val", true),
            ("_RINvNvNtCs2b_5alloc4task9raw_waker4wakeNtCs3c_3app4TaskEBF_", true),
            ("_RNvMs0_NtCs4d_10async_task3rawINtB5_7RawTaskuuuE4wakeCs3c_3app", true),
            ("_RINvCs3c_3app4wakeNtNtCs1a_5tokio7runtime6HandleEB2_", false),
            ("_ZN3app8executor4wake17h62fc42ed26339676E", false),
            ("_ZN5tokio7runtime7Builder5build17h62fc42ed26339676E", false),
        ] {
            assert_eq!(is_known(symbol.as_bytes()), expected, "{symbol}");
        }
    }
}
