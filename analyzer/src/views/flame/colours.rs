//! A hue for each module.

use std::hash::BuildHasher;

use inferno::flamegraph::color::{Color, PaletteMap};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::frames::placeholder;
use crate::short_name::module;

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
