//! Names a function by its symbol alone, the same under both of Rust's manglings.

use super::CppDemangler;
use super::brackets::{split_bracket, split_outside_brackets, without_generics};
use super::forms::{bare_name, with_note};
use super::hash::{self, ByHash};
use super::outline::{Context, ELISION, MAX_FUNCTION_BYTES};
use super::shorten::short_name;
use super::v0::Tree;

/// The function that declares the marker static whose mangled name is `symbol`.
pub fn function_name(symbol: &str) -> String {
    let path = format!("{:#}", rustc_demangle::demangle(symbol));
    tidy(path.strip_suffix("::LUGE").unwrap_or(&path), false)
}

/// Whether `symbol` is in Rust's older mangling, which is a part of C++'s, and always ends in a hash.
pub(super) fn is_legacy_rust(symbol: &str) -> bool {
    symbol.starts_with("_ZN")
        && symbol.contains("17h")
        && rustc_demangle::try_demangle(symbol).is_ok()
}

/// The demangled path of a Rust `symbol`, with the legacy mangling's oddities spelt as in v0.
fn rust_path(symbol: &str) -> Option<String> {
    let path = rustc_demangle::try_demangle(symbol).ok()?;
    Some(format!("{path:#}").replace("{{closure}}", "{closure}").replace(".>", "->"))
}

/// The name of a legacy `symbol` with the arguments that it spells, if those take at most `room` bytes.
pub(super) fn legacy_name(symbol: &str, room: usize) -> Option<String> {
    let name = tidy(&rust_path(symbol)?, true);
    (name.len() <= without_generics(&name).len() + room).then_some(name)
}

/// The [bare name](super::bare_name) of the compiled function `symbol`, which other functions may have too.
pub fn compiled_name(symbol: &str, of_cpp: CppDemangler) -> String {
    if symbol.starts_with("_R") {
        return v0_name(symbol);
    }
    if let Some(path) = is_legacy_rust(symbol).then(|| rust_path(symbol)).flatten() {
        return tidy(&without_generics(&path), true);
    }
    let stem = stem(symbol);
    stem.starts_with("_Z").then(|| of_cpp(stem)).flatten().unwrap_or_else(|| stem.into())
}

/// The bare name of a `symbol` that starts as those of the v0 mangling do. The demangler never gets one,
/// since a few bytes can make it write a megabyte, or recurse too deeply for a small stack.
fn v0_name(symbol: &str) -> String {
    if let Some(tree) = Tree::parse(symbol) {
        let context = Context { bodies: &ByHash::new(), ambiguous: &ByHash::new() };
        return bare_name(&short_name(&tree, context, 0));
    }
    let stem = stem(symbol);
    if stem.len() <= MAX_FUNCTION_BYTES {
        return stem.into();
    }
    // The note tells apart symbols that differ only in what is cut off.
    let mut start = String::from_iter(stem.chars().take(MAX_FUNCTION_BYTES));
    start += ELISION;
    with_note(&start, &format!("{:016x}", hash::of_text(stem)))
}

/// `symbol` without the suffixes that a compiler adds, such as `.llvm.123`. The map of an exported XRay log
/// has finished names for symbols, and their dots stay.
pub(super) fn stem(symbol: &str) -> &str {
    match symbol.split_once('.') {
        Some((stem, _)) if !stem.is_empty() && !symbol.contains([' ', '<', '+']) => stem,
        _ => symbol,
    }
}

pub(super) fn tidy(path: &str, keeps_closures: bool) -> String {
    // The legacy mangling has no `-`.
    let path = &*path.replace(".>", "->");
    let mut name = String::with_capacity(path.len());
    let mut rest = Some(path);
    while let Some(unread) = rest {
        let (segment, after) = split_outside_brackets(unread, "::").unzip();
        let segment = segment.unwrap_or(unread);
        rest = after;
        if let Some((inside, "")) = split_bracket(segment) {
            // Where an impl block stands is no part of its methods' names.
            name = owner(inside);
        } else if keeps_closures || !segment.starts_with('{') {
            name += if name.is_empty() { "" } else { "::" };
            match segment.find('<') {
                Some(at) => name.extend([&segment[..at], &tidy_types(&segment[at..])]),
                None => name += segment,
            }
        }
    }
    name
}

/// Spells `impl Trait for Type`, `Type as Trait`, `impl Type` or `Type` the one way.
fn owner(inside: &str) -> String {
    let inside = inside.strip_prefix("impl ").unwrap_or(inside);
    let legacy = split_outside_brackets(inside, " for ").map(|(of, owner)| (owner, of));
    if let Some((owner, of)) = split_outside_brackets(inside, " as ").or(legacy) {
        return format!("<{} as {}>", tidy_types(owner), tidy_types(of));
    }
    let owner = tidy_types(inside);
    if owner.starts_with("dyn ") { format!("<{owner}>") } else { owner }
}

/// Writes each generic parameter as `_`, and drops lifetimes and lists of parameters alone.
fn tidy_types(types: &str) -> String {
    const BUILT_IN: [&str; 27] = [
        "bool", "char", "str", "u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32",
        "i64", "i128", "isize", "f16", "f32", "f64", "f128", "dyn", "mut", "const", "fn", "as",
        "true", "false", "unsafe",
    ];
    let in_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | ':' | '\'');
    let mut out = String::with_capacity(types.len());
    let mut rest = types;
    while let Some(first) = rest.chars().next() {
        let len = rest.find(|c| !in_word(c)).unwrap_or(rest.len()).max(first.len_utf8());
        let (token, after) = rest.split_at(len);
        rest = after;
        match first {
            '\'' => rest = rest.trim_start_matches([',', ' ']),
            ',' => {
                out += ", ";
                rest = rest.trim_start();
            }
            '>' if !out.ends_with('-') => {
                let before = out.trim_end_matches(['_', ',', ' ']);
                match before.strip_suffix('<') {
                    Some(bare) => out.truncate(bare.len()),
                    None => out.push('>'),
                }
            }
            // Every named type has its crate before it, so a lone word is a parameter.
            _ if first.is_alphabetic()
                && !token.contains(':')
                && !BUILT_IN.contains(&token)
                && !out.ends_with('{') =>
            {
                out.push('_');
            }
            _ => out += token,
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_manglings_read_the_same() {
        for (legacy, v0, name) in [
            ("a::f::{{closure}}::LUGE", "a::f::{closure#0}::LUGE", "a::f"),
            ("a::Db::get::LUGE", "<a::Db>::get::LUGE", "a::Db::get"),
            ("a::m::<impl a::Db>::get::LUGE", "<a::Db>::get::LUGE", "a::Db::get"),
            ("a::Gen<K,V>::f::LUGE", "<a::Gen<'_, _, _>>::f::LUGE", "a::Gen::f"),
            ("a::Gen<u8,V>::f::LUGE", "<a::Gen<u8, _>>::f::LUGE", "a::Gen<u8, _>::f"),
            ("a::<impl a::T for [u8; 4]>::f", "<[u8; 4] as a::T>::f", "<[u8; 4] as a::T>::f"),
            ("<&mut X as a::T<X>>::f", "<&mut _ as a::T<_>>::f", "<&mut _ as a::T>::f"),
            ("<fn() .> u8 as a::T>::f", "<fn() -> u8 as a::T>::f", "<fn() -> u8 as a::T>::f"),
            ("a::<impl dyn a::T>::f", "<dyn a::T>::f", "<dyn a::T>::f"),
            ("a::größe::LUGE::LUGE", "a::größe::LUGE::LUGE", "a::größe::LUGE"),
        ] {
            assert_eq!([legacy, v0].map(function_name), [name, name]);
        }
    }

    #[test]
    fn demangles_and_drops_the_hash() {
        assert_eq!(function_name("_ZN3dep2Db3get4LUGE17h0123456789abcdefE"), "dep::Db::get");
    }

    #[test]
    fn a_compiled_name_keeps_closures_and_drops_generic_arguments() {
        for (path, name) in [
            ("core::ptr::drop_in_place::<a::V<fn() -> u8>>", "core::ptr::drop_in_place"),
            ("<a::Map<u8, a::V<u8>>>::get::<str>::{closure#0}", "a::Map::get::{closure#0}"),
            ("<&a::V<u8> as b::T<u8>>::m", "<&a::V as b::T>::m"),
            ("<a::f<u8>::{closure#1} as b::T<()>>::m", "<a::f::{closure#1} as b::T>::m"),
            ("a::m::<impl b::T for a::V<X>>::m", "<a::V as b::T>::m"),
        ] {
            assert_eq!(tidy(&without_generics(path), true), name);
        }
        let name = |symbol| compiled_name(symbol, &|it| Some(format!("C++ {it}")));
        assert_eq!(name("_RNvCs6xxl1lAjzDf_1a4leaf.llvm.12"), "a::leaf");
        assert_eq!(name("_ZN1a4leaf17h0123456789abcdefE"), "a::leaf");
        assert_eq!(name("_ZN1a4leafEv.specialized.1"), "C++ _ZN1a4leafEv");
        assert_eq!(name("inflate.llvm.7"), "inflate");
    }
}
