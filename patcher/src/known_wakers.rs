//! Finds the wakers that are known to work as before once their tables are redirected.
//!
//! Some executors recognise their own wakers by `waker.vtable() == &TABLE`. That compares the functions, and the
//! compiler may put their addresses into the code. A redirected table would fail that test.

use crate::loader::Object;
use crate::object_file::{self, ObjectFile};

/// The mangled paths of the modules whose wakers make no such comparison, and keep their tables private.
const MODULES: [&str; 6] = [
    "5tokio7runtime",
    "5tokio4util4wake",
    "10async_task",
    "12futures_task",
    "12futures_util6stream",
    "5alloc4task",
];

/// What follows the prefix of a `symbol`, in either of Rust's manglings: the path of its first crate.
fn first_path(symbol: &str) -> Option<&str> {
    let in_v0 = || Some(symbol.strip_prefix("_R")?.split_once("Cs")?.1.split_once('_')?.1);
    symbol.strip_prefix("_ZN").or_else(in_v0)
}

/// Which of a waker's functions one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Clone,
    Wake,
    WakeByRef,
}

/// The mangled names that those modules give their wakers' functions.
const NAMES: [(&str, Part); 8] = [
    ("11clone_waker", Part::Clone),
    ("13clone_arc_raw", Part::Clone),
    ("4park5clone", Part::Clone),
    ("11wake_by_ref", Part::WakeByRef),
    ("19wake_by_ref_arc_raw", Part::WakeByRef),
    ("11wake_by_val", Part::Wake),
    ("12wake_arc_raw", Part::Wake),
    ("4wake", Part::Wake),
];

fn part_of(symbol: &[u8]) -> Option<Part> {
    let path = first_path(str::from_utf8(symbol).ok()?)?;
    let module = MODULES.iter().find(|&module| path.starts_with(module))?;
    let rest = &path[module.len()..];
    NAMES.iter().find(|(name, _)| rest.contains(name)).map(|&(_, part)| part)
}

/// The functions of those wakers in one object.
#[derive(Default)]
pub(crate) struct KnownFunctions(Vec<(u64, Part)>);

impl KnownFunctions {
    /// Reads the symbols of `object`. A stripped one has no known function.
    pub fn of(object: &Object) -> Self {
        let mut functions = Vec::new();
        if let Some(ObjectFile { path, binary, .. }) = ObjectFile::of(object) {
            binary.with_symbols(&path, &object_file::open).symbols(&mut |symbol| {
                if symbol.is_function
                    && let Some(part) = part_of(symbol.name)
                {
                    functions.push((object.layout().bias().wrapping_add(symbol.range.start), part));
                }
            });
        }
        functions.sort_unstable();
        Self(functions)
    }

    /// Whether the function at `address` is that `part` of a known waker.
    pub fn has(&self, address: u64, part: Part) -> bool {
        self.0.binary_search(&(address, part)).is_ok()
    }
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
            ("_ZN5tokio4util4wake12drop_arc_raw17h62fc42ed26339676E", false),
            ("_ZN5tokio7runtime4task5waker11wake_by_ref17h62fc42ed26339676E", false),
            ("_ZN3app8executor4wake17h62fc42ed26339676E", false),
            ("_ZN5tokio7runtime7Builder5build17h62fc42ed26339676E", false),
        ] {
            assert_eq!(part_of(symbol.as_bytes()) == Some(Part::Wake), expected, "{symbol}");
        }
    }
}
