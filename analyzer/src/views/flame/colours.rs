//! A hue for each module.

use std::hash::BuildHasher;

use inferno::flamegraph::color::{Color, PaletteMap};
use luge_format::symbol::{merged_name, plain_path};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::frames::placeholder;
use crate::short_name::split_at_own_name;

/// Hues that are easy to tell apart, and light enough for black text.
const HUES: [[u8; 3]; 10] = [
    [246, 160, 92],
    [126, 184, 232],
    [140, 204, 140],
    [240, 140, 140],
    [188, 164, 226],
    [240, 206, 100],
    [112, 204, 196],
    [236, 160, 204],
    [200, 172, 140],
    [186, 200, 110],
];

/// The module of the function called `name`. That of a method is its type's, and that of a closure is
/// its function's. Generic arguments have no say.
fn module(name: &str) -> String {
    let name = merged_name(name);
    // A type that was declared inside a trait's method has no plain path. It goes with that method's type.
    let path = plain_path(&name).filter(|it| !it.starts_with("::"));
    let path = path.unwrap_or_else(|| name.trim_start_matches('<').into());
    let segments = split_at_own_name(&path).0.split_terminator("::");
    Vec::from_iter(segments.take_while(|it| !it.starts_with(char::is_uppercase))).join("::")
}

/// The colours of the placeholders of `names`, the first of which is the root's. Modules take the hues in
/// order of first appearance. Their functions differ slightly in shade.
pub fn by_module(names: &[String]) -> PaletteMap {
    let (mut colours, mut modules) = (PaletteMap::default(), FxHashMap::default());
    colours.insert("", Color { r: 214, g: 214, b: 214 });
    for (number, name) in names.iter().enumerate().skip(1) {
        let next = modules.len();
        let hue = HUES[*modules.entry(module(name)).or_insert(next) % HUES.len()];
        let shade = (FxBuildHasher.hash_one(name) % 25) as i8 - 10;
        let [r, g, b] = hue.map(|channel| channel.saturating_add_signed(shade));
        colours.insert(placeholder(number), Color { r, g, b });
    }
    colours
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
