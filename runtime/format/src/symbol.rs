//! From a mangled symbol to the name that users read, the same under both of Rust's manglings.

/// The function that declares the marker static whose mangled name is `symbol`.
pub fn function_name(symbol: &str) -> String {
    let path = format!("{:#}", rustc_demangle::demangle(symbol));
    tidy(path.strip_suffix("::LUGE").unwrap_or(&path), false)
}

/// The name of the compiled function `symbol`. All instances of a generic Rust function have the
/// same. `of_cpp` demangles C++.
pub fn compiled_name(symbol: &str, of_cpp: &dyn Fn(&str) -> Option<String>) -> String {
    // Rust's older mangling is a part of C++'s, and always ends in a hash.
    let of_rust = rustc_demangle::try_demangle(symbol).ok();
    if let Some(path) = of_rust.filter(|_| symbol.starts_with("_R") || symbol.contains("17h")) {
        return tidy(
            &without_generics(&format!("{path:#}").replace("{{closure}}", "{closure}")),
            true,
        );
    }
    // The optimiser's copies of a function have suffixes, such as `.llvm.123`.
    let bare = symbol.split('.').next().filter(|it| !it.is_empty()).unwrap_or(symbol);
    bare.starts_with("_Z").then(|| of_cpp(bare)).flatten().unwrap_or_else(|| bare.into())
}

/// A Rust path with no generic arguments.
pub fn without_generics(path: &str) -> String {
    let (mut out, mut rest) = (String::new(), path);
    while let Some(at) = rest.find('<') {
        out += &rest[..at];
        let follows_name =
            out.ends_with(|it: char| it.is_alphanumeric() || matches!(it, '_' | ':'));
        match split_bracket(&rest[at..]).filter(|it| follows_name && !it.0.starts_with("impl ")) {
            Some((_, after)) => {
                out.truncate(out.trim_end_matches(':').len());
                rest = after;
            }
            None => {
                out.push('<');
                rest = &rest[at + 1..];
            }
        }
    }
    out + rest
}

/// The type, the trait and the rest of `<Type as Trait>::method`.
pub fn split_trait_method(name: &str) -> Option<[&str; 3]> {
    let (qualifier, rest) = split_bracket(name)?;
    split_outside_brackets(qualifier, " as ").map(|(owner, of)| [owner, of, rest])
}

/// What globs match besides the name. For `<Type as Trait>::method` that is `Type::method`, and for
/// C++ the name without its result and parameters.
pub fn plain_path(name: &str) -> Option<String> {
    let Some((qualifier, rest)) = split_bracket(name) else { return without_signature(name) };
    let owner = split_outside_brackets(qualifier, " as ").map_or(qualifier, |(owner, _)| owner);
    let owner = owner.trim_start_matches('&').trim_start_matches("mut ").trim_start_matches("dyn ");
    Some(format!("{}{rest}", owner.split('<').next()?))
}

fn without_signature(name: &str) -> Option<String> {
    let mut depth = 0;
    let opens_list = |&(_, byte): &(usize, u8)| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    };
    let list = &name[..=name.rfind(')')?];
    let path = &name[..list.bytes().enumerate().rev().find(opens_list)?.0];
    // Only a template's name spells its result.
    let spaces = depths(path).filter(|&(at, depth)| depth == 0 && path.as_bytes()[at] == b' ');
    let start = spaces.last().filter(|_| path.ends_with('>') && !path.contains("operator"));
    Some(without_generics(&path[start.map_or(0, |(at, _)| at + 1)..]))
}

fn tidy(path: &str, keeps_closures: bool) -> String {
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

/// Each byte offset of `text`, with how many angle brackets are open after it.
fn depths(text: &str) -> impl Iterator<Item = (usize, usize)> {
    let mut depth = 0usize;
    let mut previous = 0;
    text.bytes().enumerate().map(move |(at, byte)| {
        match (std::mem::replace(&mut previous, byte), byte) {
            (_, b'<') => depth += 1,
            (b'-' | b'.', b'>') => {}
            (_, b'>') => depth = depth.saturating_sub(1),
            _ => {}
        }
        (at, depth)
    })
}

/// Splits `<inside>rest`.
fn split_bracket(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix('<')?;
    let (end, _) = depths(text).find(|&(_, depth)| depth == 0)?;
    Some((&text[1..end], &text[end + 1..]))
}

fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Option<(&'a str, &'a str)> {
    let separates = |at: usize| text.as_bytes()[at..].starts_with(separator.as_bytes());
    let (at, _) = depths(text).find(|&(at, depth)| depth == 0 && separates(at))?;
    Some((&text[..at], &text[at + separator.len()..]))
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

    #[test]
    fn a_cpp_name_has_a_path_without_its_signature() {
        for (name, path) in [
            ("geo::Shape::area(int (*)(char)) const", "geo::Shape::area"),
            ("unsigned long geo::sum<unsigned long>(unsigned long)", "geo::sum"),
            (
                "(anonymous namespace)::V<int>::operator()(int)",
                "(anonymous namespace)::V::operator()",
            ),
            ("operator new(unsigned long)", "operator new"),
        ] {
            assert_eq!(plain_path(name).unwrap(), path);
        }
    }

    #[test]
    fn a_trait_method_has_a_plain_path() {
        assert_eq!(plain_path("<&mut a::Db<u8> as b::T<c::X>>::m").unwrap(), "a::Db::m");
        assert_eq!(plain_path("a::Db::m"), None);
    }
}
