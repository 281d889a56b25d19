//! The shorter forms of a finished name, for globs, merged rows and narrow frames.
//!
//! A name may end in a *note*, as in `init (a.c)`, which tells apart functions that were written
//! separately. After that it may have a *tag*, as in `f<..> #3fa2c1`, which tells apart instances of one.

use super::brackets::{depths, split_bracket, split_outside_brackets, without_generics};

/// `name` with `note` at its end, in the same parentheses as any note that it has.
pub fn with_note(name: &str, note: &str) -> String {
    let (noted, tag) = split_tag(name);
    let note = note.replace(['(', ')'], "_");
    match split_suffix(noted) {
        (path, "") => format!("{path} ({note}){tag}"),
        _ => format!("{}, {note}){tag}", &noted[..noted.len() - 1]),
    }
}

/// `name` without the note that tells apart crates of one name, and with any others.
pub fn without_crate_note(name: &str) -> String {
    let (noted, tag) = split_tag(name);
    let (path, notes) = split_suffix(noted);
    let mut name = String::from(path);
    for note in notes.trim_start_matches(" (").trim_end_matches(')').split_terminator(", ") {
        if !note.starts_with("crate ") {
            name = with_note(&name, note);
        }
    }
    name + tag
}

/// `name` with `tag` at its end, in place of any tag that it has.
pub fn with_tag(name: &str, tag: u64) -> String {
    format!("{} #{tag:06x}", split_tag(name).0)
}

fn split_tag(name: &str) -> (&str, &str) {
    let before_digits = name.trim_end_matches(|it: char| it.is_ascii_hexdigit());
    name.split_at(before_digits.strip_suffix(" #").unwrap_or(name).len())
}

/// Splits `name` before its note and its tag.
pub fn split_suffix(name: &str) -> (&str, &str) {
    let (noted, _) = split_tag(name);
    let before_note = || {
        let inside = noted.strip_suffix(')')?;
        inside[..=inside.rfind(['(', ')'])?].strip_suffix(" (")
    };
    name.split_at(before_note().unwrap_or(noted).len())
}

/// Where the parameters of a C++ function start in its `name`, which has no suffix. No other name has any.
fn parameters_at(name: &str) -> Option<usize> {
    let end = name.rfind(')')?;
    let is_qualifier = |it: char| it.is_ascii_lowercase() || matches!(it, ' ' | '&');
    if !name[end + 1..].chars().all(is_qualifier) {
        return None;
    }
    let mut depth = 0;
    for (at, byte) in name[..=end].bytes().enumerate().rev() {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        if depth == 0 {
            return Some(at);
        }
    }
    None
}

/// `name` without its suffix and, in Rust, its generic arguments. All instances of a function have the same.
pub fn bare_name(name: &str) -> String {
    let (name, _) = split_suffix(name);
    if parameters_at(name).is_some() { name.into() } else { without_generics(name) }
}

/// The name of the row that adds up all instances of the compiled function `name`.
///
/// Functions that were written separately stay apart, as far as their names show it: a note is kept, and
/// so are the arguments of a trait that is implemented for a type which has none, as in `From<Json>`.
pub fn merged_name(name: &str) -> String {
    let (path, note) = split_suffix(split_tag(name).0);
    match split_trait_method(path) {
        Some([owner, of, rest]) if !owner.contains(['<', '{']) => {
            format!("<{owner} as {of}>{}{note}", without_generics(rest))
        }
        _ => bare_name(path) + note,
    }
}

/// The type, the trait and the rest of `<Type as Trait>::method`.
pub fn split_trait_method(name: &str) -> Option<[&str; 3]> {
    let (qualifier, rest) = split_bracket(name)?;
    split_outside_brackets(qualifier, " as ").map(|(owner, of)| [owner, of, rest])
}

/// The path alone of a `name` that has more. For `<Type as Trait>::method` that is `Type::method`, and for
/// C++ the name without its result and parameters. It has no generic arguments and no suffix.
pub fn plain_path(name: &str) -> Option<String> {
    let bare = bare_name(name);
    if let Some((qualifier, rest)) = split_bracket(&bare) {
        let owner = split_outside_brackets(qualifier, " as ").map_or(qualifier, |(owner, _)| owner);
        let owner =
            owner.trim_start_matches('&').trim_start_matches("mut ").trim_start_matches("dyn ");
        return Some(format!("{}{rest}", owner.split('<').next()?));
    }
    match parameters_at(&bare) {
        Some(at) => Some(without_generics(without_result(&bare[..at]))),
        None => (bare != name).then_some(bare),
    }
}

/// The `path` of a C++ function, which stands before its parameters, without the type of its result.
fn without_result(path: &str) -> &str {
    // Only a template's name spells its result.
    let spaces = depths(path).filter(|&(at, depth)| depth == 0 && path.as_bytes()[at] == b' ');
    let start = spaces.last().filter(|_| path.ends_with('>') && !path.contains("operator"));
    &path[start.map_or(0, |(at, _)| at + 1)..]
}

/// What globs match besides `name` itself.
pub fn other_forms(name: &str) -> Vec<String> {
    let mut forms: Vec<String> = Vec::new();
    if !name.contains(['<', '(', '#']) {
        return forms;
    }
    let (bare, plain) = (bare_name(name), plain_path(name).unwrap_or_default());
    // Symbols, and so other tools, call an async block a closure.
    let [bare_closure, plain_closure] = [&bare, &plain].map(|form| {
        if form.contains("{async_block#") {
            form.replace("{async_block#", "{closure#")
        } else {
            String::new()
        }
    });
    let without_suffix = split_suffix(name).0.into();
    for form in [without_suffix, merged_name(name), bare, plain, bare_closure, plain_closure] {
        if !form.is_empty() && form != name && !forms.contains(&form) {
            forms.push(form);
        }
    }
    forms
}

/// The end of `name`, from the function's own name on. A closure goes by the function that holds it.
pub fn own_name(name: &str) -> &str {
    let (whole, _) = split_suffix(name);
    let parameters = parameters_at(whole);
    let path = &whole[..parameters.unwrap_or(whole.len())];
    let mut start = path.len() - parameters.map_or(path, |_| without_result(path)).len();
    let mut parentheses = 0;
    for (at, depth) in depths(path) {
        let rest = &path.as_bytes()[at..];
        parentheses += i32::from(rest[0] == b'(') - i32::from(rest[0] == b')');
        if at < start || depth > 0 || parentheses > 0 || !rest.starts_with(b"::") {
            continue;
        }
        let is_closure = matches!(rest.get(2), Some(b'{' | b'$' | b'\''));
        // What follows a C++ lambda is only its `operator()`, and a conversion names a type.
        let is_conversion = path[start..].starts_with("operator ");
        if parameters.is_some() && (is_closure || is_conversion) {
            break;
        } else if !is_closure {
            start = at + 2;
        }
    }
    &name[start..]
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ("init(int) (a.cc)", "init"),
        ] {
            assert_eq!(plain_path(name).unwrap(), path);
        }
    }

    #[test]
    fn a_trait_method_has_a_plain_path() {
        assert_eq!(plain_path("<&mut a::Db<u8> as b::T<c::X>>::m").unwrap(), "a::Db::m");
        assert_eq!(plain_path("a::f<(u8, ..)> #00beef").unwrap(), "a::f");
        assert_eq!(plain_path("a::Db::m"), None);
    }

    #[test]
    fn merging_adds_up_instances_but_not_what_was_written_separately() {
        for (name, merged) in [
            ("core::ptr::drop_in_place<Map<.., fn(u8) -> u8>> #3fa2c1", "core::ptr::drop_in_place"),
            ("<a::V<u8> as b::T<u8, ..>>::m<X>::{closure#0}", "<a::V as b::T>::m::{closure#0}"),
            ("<a::Doc as b::From<Json>>::from<u8>", "<a::Doc as b::From<Json>>::from"),
            ("<a::f::{closure#0} as b::Fn<(u8,)>>::call", "<a::f::{closure#0} as b::Fn>::call"),
            ("a::f<u8> (#2) #3fa2c1", "a::f (#2)"),
            ("init (a.c)", "init (a.c)"),
            ("int geo::twice<int>(int)", "int geo::twice<int>(int)"),
        ] {
            assert_eq!(merged_name(name), merged);
        }
    }

    #[test]
    fn notes_share_their_parentheses_and_stand_before_the_tag() {
        let name = with_note(&with_tag(&with_note("f(int)", "a (1).c"), 0xbeef), "lib.so");
        assert_eq!(name, "f(int) (a _1_.c, lib.so) #00beef");
        assert_eq!(split_suffix(&name).0, "f(int)");
    }

    #[test]
    fn the_note_of_a_crate_goes_without_the_others() {
        for (name, without) in [
            ("a::f (crate 5be01a)", "a::f"),
            ("a::f<..> (#2, crate 5be01a, lib.so) #00beef", "a::f<..> (#2, lib.so) #00beef"),
            ("f(int)", "f(int)"),
        ] {
            assert_eq!(without_crate_note(name), without);
        }
    }

    #[test]
    fn the_own_name_follows_the_path() {
        for (name, own) in [
            ("<a::V<b::X> as b::T>::from_iter<a::f::{closure#0}>", "from_iter<a::f::{closure#0}>"),
            ("app::handle::{closure#0}::{closure#1}", "handle::{closure#0}::{closure#1}"),
            ("app::f::{closure#0}::inner (#2)", "inner (#2)"),
            ("init (a.c)", "init (a.c)"),
            ("geo::Shape::area(std::string) const", "area(std::string) const"),
            ("std::size_t sum<a::B>(a::B)", "sum<a::B>(a::B)"),
            ("(anonymous namespace)::V::operator<<(a::B)", "operator<<(a::B)"),
            ("a::B::operator c::D() const", "operator c::D() const"),
            ("a::f(b::C)::$_0::operator()() const", "f(b::C)::$_0::operator()() const"),
        ] {
            assert_eq!(own_name(name), own);
        }
    }
}
