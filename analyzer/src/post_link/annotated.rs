//! Leaves to the attribute the functions that it has a say in, in a program that has the compiler's
//! sleds too. It is done once, after linking, while there are still symbols to go by.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use luge_format::binary::Binary;
use luge_format::function::Function;
use luge_format::sites::{Role, Site};
use luge_format::symbol::{function_name, split_trait_method, without_generics};
use object::ReadCache;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::binary::sled_table::{self, attribute_sleds};
use crate::binary::symbols::demangle;

/// The static that `never` leaves in a function.
const NEVER: &str = "LUGE_NEVER";

/// `name` without the closures that it ends in.
fn outside_closures(name: &str) -> &str {
    let first = name.match_indices("::{").find(|&(at, _)| !name[at..].contains('>'));
    first.map_or(name, |(at, _)| &name[..at])
}

/// Whether `compiled` is, or is an instance of, the function that a static's path calls `declared`.
fn is_instance(compiled: &str, declared: &str) -> bool {
    let Some([_, of, method]) = split_trait_method(compiled) else { return compiled == declared };
    let is_blanket = |[owner, declared_of, declared_method]: [&str; 3]| {
        let has_parameter =
            owner.split(|it: char| !it.is_alphanumeric() && it != '_').any(|it| it == "_");
        has_parameter && (declared_of, declared_method) == (of, method)
    };
    let is_provided = declared.strip_prefix(of) == Some(method);
    compiled == declared || is_provided || split_trait_method(declared).is_some_and(is_blanket)
}

fn last_segment(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

struct Annotations<'a> {
    /// In order of address.
    sleds: Vec<(Site, Function<'a>)>,
    /// The functions whose closures are left out too, by their last segments: `never`, and those
    /// whose bodies the attribute has moved into one.
    with_closures: FxHashMap<String, Vec<String>>,
}

fn declared_name(symbol: &[u8]) -> String {
    without_generics(&function_name(&String::from_utf8_lossy(symbol)))
}

impl Annotations<'_> {
    fn leaves_out(&self, symbol: &str, code: &Range<u64>) -> bool {
        let name = demangle(symbol);
        let from = |address| self.sleds.partition_point(|(site, _)| site.address < address);
        let inside = &self.sleds[from(code.start)..from(code.end)];
        let with_role = |roles: [Role; 2]| {
            let sleds = inside.iter().filter(move |(site, _)| roles.contains(&site.role));
            sleds.map(|(_, function)| function.symbol)
        };
        let is_entered = |symbol| with_role([Role::Enter, Role::PollEnter]).any(|it| it == symbol);
        // An exit sled must not pass inside a call that began after its entry, as in its guard's drop.
        let is_glue = !with_role([Role::Exit, Role::PollExit]).all(is_entered)
            || format!("{:#}", rustc_demangle::demangle(symbol)).contains("drop_in_place::<luge::");
        let outer = outside_closures(&name);
        let mut holders = self.with_closures.get(last_segment(outer)).into_iter().flatten();
        is_glue
            || name.trim_start_matches('<').starts_with("luge::")
            || inside.iter().any(|it| is_instance(&name, &declared_name(it.1.symbol)))
            || holders.any(|holder| is_instance(outer, holder))
    }
}

/// Leaves the attribute's functions out of the XRay table of the file at `path`, if it has one.
pub fn leave_to_attribute(path: &Path) -> io::Result<()> {
    let (Some(compiled), Some(mut binary)) =
        (sled_table::sleds(path), Binary::new(File::open(path)?))
    else {
        return Ok(());
    };
    let file = ReadCache::new(File::open(path)?);
    let mut sleds = attribute_sleds(&file).map_err(io::Error::other)?;
    sleds.sort_by_key(|it| it.0.address);
    let has_moved_body = |it: &&Function| it.is_async || !it.value_names()[1].is_empty();
    let moved = sleds.iter().map(|(_, function)| function).filter(has_moved_body);
    let mut with_closures = FxHashSet::from_iter(moved.map(|it| declared_name(it.symbol)));
    binary.symbols(&mut |symbol| {
        if memchr::memmem::find(symbol.name, NEVER.as_bytes()).is_some() {
            with_closures.extend(
                declared_name(symbol.name).strip_suffix(&format!("::{NEVER}")).map(String::from),
            );
        }
    });
    if sleds.is_empty() && with_closures.is_empty() {
        return Ok(());
    }
    let mut annotations = Annotations { sleds, with_closures: FxHashMap::default() };
    for name in with_closures {
        annotations.with_closures.entry(last_segment(&name).into()).or_default().push(name);
    }

    let (starts, mut left_out) =
        (FxHashSet::from_iter(compiled.iter().map(|it| it.function)), FxHashSet::default());
    binary.symbols(&mut |symbol| {
        if symbol.is_function
            && starts.contains(&symbol.range.start)
            && annotations.leaves_out(&String::from_utf8_lossy(symbol.name), &symbol.range)
        {
            left_out.insert(symbol.range.start);
        }
    });
    sled_table::leave_out(path, &compiled, |function| left_out.contains(&function))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_is_known_by_the_path_of_a_static_inside_it() {
        for (compiled, declared, is_it) in [
            ("a::Db::get", "a::Db::get", true),
            ("a::Db::new", "a::Net::new", false),
            ("<a::Db as a::T>::m", "a::T::m", true),
            ("<&a::Db as a::T>::m", "<&_ as a::T>::m", true),
            ("<a::Db as a::T>::m", "<a::My_Net as a::T>::m", false),
            ("<a::Db as a::T>::m", "<_ as a::U>::m", false),
        ] {
            assert_eq!(is_instance(compiled, declared), is_it, "{compiled} {declared}");
        }
        assert_eq!(
            outside_closures("<a::f::{closure#0} as T>::m::{closure#1}::{closure#0}"),
            "<a::f::{closure#0} as T>::m"
        );
    }
}
