//! Puts names into the frames of a graph.
//!
//! inferno lays the frames out, and sees only a number for each name. It would find meanings of its own
//! in some names, and it cuts a label that does not fit at a place that tells nothing.

use std::fmt::Write;

use rustc_hash::FxHashMap;
use serde_json::json;

use crate::binary::Definition;
use crate::short_name;

/// inferno's defaults, for a viewer that runs no script: the width of all frames together, that of a
/// character, and the space before a label, in pixels.
const FRAMES_WIDTH: f64 = 1180.0;
const CHARACTER_WIDTH: f64 = 7.25;
const LABEL_PADDING: f64 = 3.0;
/// What ends a label that has been cut. `labels.js` has the same.
const CUT: &str = "..";

/// The name that inferno gives the frame under all others, and the number that it has here.
const ROOT_NAME: &str = "all";
const ROOT: usize = 0;

/// The distinct names of a graph.
pub struct Frames {
    /// By number.
    pub names: Vec<String>,
    numbers: FxHashMap<String, usize>,
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// What inferno calls the frames of the name with this number.
pub fn placeholder(number: usize) -> String {
    format!("f{number}")
}

/// What follows the figures in the tooltip of a function.
pub fn remarks(definition: &Definition) -> String {
    let mut remarks = String::from(crate::text::polls(definition.counts_polls));
    if let Some(source) = definition.source() {
        _ = write!(remarks, " at {}", luge_format::printable(&source.to_string()));
    }
    remarks
}

/// The parts of what inferno writes for one frame, which is
/// `<g><title>NAME (FIGURES)</title><rect … width="12.5%" …/><text …>LABEL</text></g>`.
struct Drawn<'a> {
    number: usize,
    figures: &'a str,
    /// The rectangle, and the start tag of the text.
    shapes: &'a str,
    width_percent: f64,
    /// What follows the frame.
    rest: &'a str,
}

impl<'a> Drawn<'a> {
    /// `svg` starts after `<g><title>`.
    fn parse(svg: &'a str) -> Option<Self> {
        let (tooltip, svg) = svg.split_once("</title>")?;
        let (name, figures) = tooltip.split_once(' ')?;
        let (before_end, rest) = svg.split_once("</text></g>")?;
        let shapes = &before_end[..=before_end.rfind('>')?];
        let width_percent = shapes.split_once(" width=\"")?.1.split_once('%')?.0.parse().ok()?;
        let number = if name == ROOT_NAME { ROOT } else { name.strip_prefix('f')?.parse().ok()? };
        Some(Self { number, figures, shapes, width_percent, rest })
    }

    fn room_in_characters(&self) -> usize {
        ((self.width_percent / 100.0 * FRAMES_WIDTH - LABEL_PADDING) / CHARACTER_WIDTH) as usize
    }
}

impl Frames {
    pub fn new() -> Self {
        Self { names: vec![ROOT_NAME.into()], numbers: FxHashMap::default() }
    }

    /// The number of `name`, which is added if it is new.
    pub fn number(&mut self, name: &str) -> usize {
        if let Some(&number) = self.numbers.get(name) {
            return number;
        }
        self.numbers.insert(name.into(), self.names.len());
        self.names.push(name.into());
        self.names.len() - 1
    }

    /// Gives each frame of inferno's `svg` its tooltip and its label, and adds the scripts that fit the labels
    /// again and scroll in a browser. `remarks` follow the figures in the tooltips, by name.
    pub fn label(&self, svg: &str, remarks: &FxHashMap<String, String>) -> String {
        let labels: Vec<_> = self.names.iter().map(|name| short_name::forms(name)).collect();
        let mut pieces = svg.split("<g><title>");
        let mut labelled = String::from(pieces.next().unwrap_or_default());
        for frame in pieces.filter_map(Drawn::parse) {
            let Drawn { number, figures, shapes, rest, .. } = frame;
            let name = &self.names[number];
            let remarks = remarks.get(name).filter(|_| number != ROOT).map_or("", String::as_str);
            let tooltip = escape(&format!("{name} {figures}{remarks}"));
            let label = escape(&short_name::fit(&labels[number], frame.room_in_characters(), CUT));
            _ = write!(labelled, "<g data-name=\"{number}\"><title>{tooltip}</title>");
            _ = write!(labelled, "{shapes}{label}</text></g>{rest}");
        }
        let code = concat!(include_str!("labels.js"), include_str!("scroll.js"));
        let script = format!("var labels = {};\n{code}", json!(labels));
        let end = labelled.rfind("</svg>").unwrap_or(labelled.len());
        labelled.insert_str(end, &format!("<script>{}</script>", escape(&script)));
        labelled
    }
}
