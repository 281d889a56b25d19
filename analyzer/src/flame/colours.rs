//! A hue for each module.

use std::hash::BuildHasher;

use inferno::flamegraph::color::{Color, PaletteMap};
use luge_format::symbol::plain_path;
use rustc_hash::{FxBuildHasher, FxHashMap};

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

/// Modules take the hues in order of first appearance. Their functions differ slightly in shade.
pub fn by_module<'a>(frames: impl Iterator<Item = &'a str>) -> PaletteMap {
    let (mut colours, mut modules) = (PaletteMap::default(), FxHashMap::default());
    colours.insert("", Color { r: 214, g: 214, b: 214 });
    for frame in frames {
        if colours.get(frame).is_some() {
            continue;
        }
        let path = plain_path(frame).unwrap_or_else(|| frame.into());
        let owner = path.rsplit_once("::").map_or("", |(owner, _)| owner);
        let module: Vec<_> =
            owner.split("::").take_while(|it| !it.starts_with(char::is_uppercase)).collect();
        let next = modules.len();
        let hue = HUES[*modules.entry(module.join("::")).or_insert(next) % HUES.len()];
        let shade = (FxBuildHasher.hash_one(frame) % 25) as i8 - 10;
        let [r, g, b] = hue.map(|channel| channel.saturating_add_signed(shade));
        colours.insert(frame, Color { r, g, b });
    }
    colours
}
