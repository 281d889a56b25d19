//! Flame graphs.

use std::hash::BuildHasher;
use std::io::Write;

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options};
use luge_format::symbol::plain_path;
use rustc_hash::FxBuildHasher;

use crate::export::folded;
use crate::{CallTree, Error, text};

/// A stack with a smaller share than one in this many is not drawn, and its caller keeps its time.
const FINEST_SHARE: u64 = 20_000;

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

/// Writes an SVG that can be zoomed and searched in a browser. Each module has its own colour.
///
/// # Errors
/// If the tree is empty, or `out` fails.
pub fn write_flame_graph(tree: &CallTree, title: &str, mut out: impl Write) -> Result<(), Error> {
    let total_ns = tree.total_ns();
    if total_ns == 0 {
        return Err(Error::NoCalls);
    }
    let mut colours = colours(tree);
    let mut options = Options::default();
    options.title = luge_format::printable(title);
    options.subtitle = Some(subtitle(tree));
    options.count_name = "ns".into();
    options.font_type = "monospace".into();
    options.frame_height = 20;
    options.min_width = 0.0;
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 252, g: 252, b: 250 }));
    options.palette_map = Some(&mut colours);

    let lines: Vec<_> = folded::lines(tree, |ns| ns >= total_ns / FINEST_SHARE).collect();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut out)?;
    Ok(out.flush()?)
}

fn subtitle(tree: &CallTree) -> String {
    let (traced, took) = (text::duration(tree.total_ns()), text::duration(tree.health.duration_ns));
    let health = &tree.health;
    let is_whole = health.complete && health.lost_events == 0 && health.damaged_blocks == 0;
    let caveat = if is_whole { "" } else { " Part of the trace is missing." };
    let shed = match health.shed.len() {
        0 => String::new(),
        count => format!(" Hot functions shed by the budget: {count}."),
    };
    format!("{traced} in traced calls on all threads, during {took}. Click to zoom.{caveat}{shed}")
}

/// Modules take the hues in order of first appearance. Their functions differ slightly in shade.
fn colours(tree: &CallTree) -> PaletteMap {
    let (mut colours, mut modules) = (PaletteMap::default(), rustc_hash::FxHashMap::default());
    colours.insert("", Color { r: 214, g: 214, b: 214 });
    for row in &tree.rows {
        let path = plain_path(&row.name).unwrap_or_else(|| row.name.clone());
        let owner = path.rsplit_once("::").map_or("", |(owner, _)| owner);
        let module: Vec<_> =
            owner.split("::").take_while(|it| !it.starts_with(char::is_uppercase)).collect();
        let next = modules.len();
        let hue = HUES[*modules.entry(module.join("::")).or_insert(next) % HUES.len()];
        let shade = (FxBuildHasher.hash_one(&row.name) % 25) as i8 - 10;
        let [r, g, b] = hue.map(|channel| channel.saturating_add_signed(shade));
        colours.insert(folded::frame(&row.name), Color { r, g, b });
    }
    colours
}
