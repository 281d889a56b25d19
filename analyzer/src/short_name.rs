//! Names for where there is little room. A function's own name is the last thing to go.

use luge_format::symbol::{
    merged_name, own_name, plain_path, split_trait_method, without_generics,
};

/// The byte offsets at which the segments of `path` start, but for the first. A `::` inside
/// brackets belongs to an argument.
fn segment_starts(path: &str) -> Vec<usize> {
    let (mut starts, mut depth) = (Vec::new(), 0usize);
    for (at, character) in path.char_indices() {
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' if path[..at].ends_with('-') => {}
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            ':' if depth == 0 && path[..at].ends_with(':') => starts.push(at + 1),
            _ => {}
        }
    }
    starts
}

/// Splits `name` into what leads up to the function's own name, and the rest.
pub(crate) fn split_at_own_name(name: &str) -> (&str, &str) {
    name.split_at(name.len() - own_name(name).len())
}

/// The module of the function called `name`. That of a method is its type's, and that of a closure is
/// its function's. Generic arguments have no say.
pub(crate) fn module(name: &str) -> String {
    let name = merged_name(name);
    // A type that was declared inside a trait's method has no plain path. It goes with that method's type.
    let path = plain_path(&name).filter(|it| !it.starts_with("::"));
    let path = path.unwrap_or_else(|| name.trim_start_matches('<').into());
    let segments = split_at_own_name(&path).0.split_terminator("::");
    Vec::from_iter(segments.take_while(|it| !it.starts_with(char::is_uppercase))).join("::")
}

/// Ever shorter forms of `name`, from the full name to the function's own name with its arguments.
/// First the trait goes, then the path from its start, then the arguments of the type, then the type.
pub(crate) fn forms(name: &str) -> Vec<String> {
    let (qualifier, own) = split_at_own_name(name);
    let path = match split_trait_method(qualifier) {
        Some([owner, _, rest]) => format!("{owner}{rest}"),
        None => qualifier.into(),
    };
    let mut prefixes = vec![path.clone()];
    let starts = segment_starts(&path);
    prefixes.extend(starts.iter().filter(|&&at| at < path.len()).map(|&at| path[at..].into()));
    prefixes.extend(prefixes.last().map(|innermost| without_generics(innermost)));
    prefixes.push(String::new());

    let mut forms = vec![String::from(name)];
    for prefix in prefixes {
        if forms.last().is_some_and(|last| prefix.len() + own.len() < last.len()) {
            forms.push(prefix + own);
        }
    }
    forms
}

/// The first of the `forms` of a name that fits `room` characters, or else the start of the last and
/// the mark of a `cut`. It is empty if not even one character fits.
pub(crate) fn fit(forms: &[String], room: usize, cut: &str) -> String {
    if let Some(form) = forms.iter().find(|form| form.chars().count() <= room) {
        return form.clone();
    }
    match (forms.last(), room.saturating_sub(cut.chars().count())) {
        (Some(shortest), kept @ 1..) => shortest.chars().take(kept).chain(cut.chars()).collect(),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn qualifiers_go_before_any_of_the_own_name() {
        assert_eq!(
            forms("<app::db::Table<Key> as std::io::Write>::write<a::B>"),
            [
                "<app::db::Table<Key> as std::io::Write>::write<a::B>",
                "app::db::Table<Key>::write<a::B>",
                "db::Table<Key>::write<a::B>",
                "Table<Key>::write<a::B>",
                "Table::write<a::B>",
                "write<a::B>",
            ]
        );
        assert_eq!(forms("app::run::{closure#0}").last().unwrap(), "run::{closure#0}");
        assert_eq!(
            forms("geo::Shape::area(geo::Unit) const").last().unwrap(),
            "area(geo::Unit) const"
        );
        assert_eq!(forms("main"), ["main"]);
    }

    #[test]
    fn arguments_closures_and_traits_do_not_change_a_module() {
        for name in [
            "app::db::get",
            "app::db::get<other::run::{closure#0}>",
            "app::db::get<u8>::{closure#1}",
            "app::db::Table<other::Key>::get",
            "<app::db::Table<Key> as core::convert::From<Json>>::from",
            "<<app::db::Table as core::fmt::Display>::fmt::Writer as std::io::Write>::write",
            "int app::db::get<other::Key>(other::Key)",
        ] {
            assert_eq!(module(name), "app::db", "{name}");
        }
    }

    #[test]
    fn the_end_is_cut_last() {
        let forms = forms("core::ptr::drop_in_place<Größe>");
        let shown = [31, 30, 20, 19, 3, 2].map(|room| fit(&forms, room, ".."));
        let expected = [
            "core::ptr::drop_in_place<Größe>",
            "ptr::drop_in_place<Größe>",
            "drop_in_place<Größe>",
            "drop_in_place<Grö..",
            "d..",
            "",
        ];
        assert_eq!(shown, expected);
    }
}
