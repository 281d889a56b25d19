//! Flame graphs.

mod chart;
mod colours;
mod weight;

use std::collections::BTreeMap;
use std::io::Write;

use inferno::flamegraph::color::{BackgroundColor, Color, StrokeColor};
use inferno::flamegraph::{self, Direction, Options};

pub use self::weight::Weight;
use crate::export::folded;
use crate::{CallTree, Error, Health, Trace, text};

/// A stack with a smaller share than one in this many is not drawn, and its caller keeps its time.
const FINEST_SHARE: u64 = 20_000;
/// While inferno draws, these stand for a `;` and for the ends of a name, in which it would find
/// meanings of its own. No name holds them, as they are control characters.
const SEMICOLON: char = '\u{91}';
const EDGE: char = '\u{92}';

/// An SVG that can be zoomed and searched in a browser.
#[must_use]
pub struct FlameGraph {
    /// From left to right, each stack's frames, its time in any earlier trace, and its time.
    stacks: Vec<(String, Option<u64>, u64)>,
    title: String,
    subtitle: String,
    direction: Direction,
    unit: &'static str,
    warnings: Vec<String>,
}

fn frame(name: &str) -> String {
    let name = luge_format::printable(name).replace(';', &SEMICOLON.to_string());
    let is_plain = |it: char| it.is_alphabetic() || matches!(it, '_' | '<' | '>' | ')');
    let edge = |is_plain| if is_plain { String::new() } else { EDGE.into() };
    format!("{}{name}{}", edge(name.starts_with(is_plain)), edge(name.ends_with(is_plain)))
}

fn stacks(tree: &CallTree) -> impl Iterator<Item = (String, u64)> {
    let least_ns = tree.total_ns() / FINEST_SHARE;
    folded::stacks(tree, frame, move |ns| ns >= least_ns)
}

/// Keeps a frame's stacks together, which the order of their whole text would not.
fn by_frames(stack: &str) -> String {
    stack.replace(';', "\0")
}

fn caveats(health: &Health) -> String {
    let missing = if health.is_whole() && health.missing_blocks == 0 {
        ""
    } else {
        " Part of the trace is missing."
    };
    let guessed = if health.has_guesses { " Some calls' ends are guessed." } else { "" };
    match health.shed.len() {
        0 => [missing, guessed].concat(),
        count => format!("{missing}{guessed} Hot functions shed by the budget: {count}."),
    }
}

impl FlameGraph {
    fn new(
        stacks: Vec<(String, Option<u64>, u64)>,
        subtitle: String,
        tree_is_reversed: bool,
    ) -> Self {
        let direction = if tree_is_reversed { Direction::Inverted } else { Direction::Straight };
        Self {
            stacks,
            title: "Flame graph".into(),
            subtitle,
            direction,
            unit: "ns",
            warnings: Vec::new(),
        }
    }

    /// That of `tree`, with a colour for each module. A tree of callers hangs from the top.
    pub fn of(tree: &CallTree) -> Self {
        let mut stacks: Vec<_> = stacks(tree).map(|(stack, ns)| (stack, None, ns)).collect();
        stacks.sort_by_cached_key(|it| by_frames(&it.0));
        let (traced, took) =
            (text::duration(tree.total_ns()), text::duration(tree.health.duration_ns));
        let subtitle = format!(
            "{traced} in traced calls, during {took}. Click to zoom.{}",
            caveats(&tree.health)
        );
        Self::new(stacks, subtitle, tree.is_reversed)
    }

    /// That of `after`, in red where a stack's own time grew since `before`, and in blue where it fell.
    pub fn of_change(before: &CallTree, after: &CallTree) -> Self {
        let mut merged = BTreeMap::new();
        // Both are cut alike, so that a stack does not seem to change by crossing the limit.
        let least_ns = before.total_ns().min(after.total_ns()) / FINEST_SHARE;
        for (side, tree) in [before, after].into_iter().enumerate() {
            for (stack, ns) in folded::stacks(tree, frame, |ns| ns >= least_ns) {
                merged.entry(by_frames(&stack)).or_insert((stack, [0; 2])).1[side] += ns;
            }
        }
        let gone_ns = merged
            .values()
            .filter(|(_, ns)| ns[1] == 0)
            .map(|(_, ns)| ns[0])
            .fold(0, u64::saturating_add);
        let [from, to, gone] = [before.total_ns(), after.total_ns(), gone_ns].map(text::duration);
        let gone =
            if gone_ns == 0 { String::new() } else { format!(" Stacks of {gone} are gone.") };
        let caveats =
            [caveats(&before.health), caveats(&after.health)].into_iter().max_by_key(String::len);
        let subtitle = format!(
            "From {from} to {to}. Red grew and blue fell.{gone}{}",
            caveats.unwrap_or_default()
        );
        let stacks =
            merged.into_values().map(|(stack, [before, after])| (stack, Some(before), after));
        Self::new(stacks.collect(), subtitle, after.is_reversed)
    }

    /// That of `stacks`, each with its own weight.
    pub(crate) fn of_stacks(
        stacks: BTreeMap<&[String], u64>,
        unit: &'static str,
        subtitle: String,
    ) -> Self {
        let line = |frames: &[String]| Vec::from_iter(frames.iter().map(|it| frame(it))).join(";");
        let stacks = stacks
            .into_iter()
            .filter(|it| it.1 > 0)
            .map(|(frames, weight)| (line(frames), None, weight));
        Self { unit, ..Self::new(stacks.collect(), subtitle, false) }
    }

    /// The stacks of the calls that have `weights`, each as wide as their sum. An import stands on
    /// the function that called it, whether or not that was traced.
    ///
    /// # Errors
    /// If the trace has no such value, or its files can no longer be read.
    pub fn weighted(trace: &Trace, weights: &[Weight]) -> Result<Self, Error> {
        let weight::Weighed { stacks, warning } = weight::stacks(trace, weights)?;
        let sum = text::count(stacks.values().copied().fold(0, u64::saturating_add));
        let of = Vec::from_iter(weights.iter().map(Weight::to_string)).join(" + ");
        let partial = if warning.is_some() { " Some calls are not weighed." } else { "" };
        let subtitle = luge_format::printable(&format!(
            "{of}: {sum} in all.{partial}{}",
            caveats(trace.health())
        ));
        let stacks = stacks.iter().map(|(stack, &weight)| (stack.as_slice(), weight)).collect();
        Ok(Self {
            warnings: Vec::from_iter(warning),
            ..Self::of_stacks(stacks, "in all", subtitle)
        })
    }

    /// What its reader should know, beyond the [trace's](Trace::warnings).
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The threads side by side, each with its calls from left to right in order of time.
    ///
    /// # Errors
    /// If the trace's files can no longer be read.
    pub fn in_time_order(trace: &Trace) -> Result<Self, Error> {
        let (stacks, is_exact) = chart::stacks(trace)?;
        let merged = if is_exact {
            ""
        } else {
            " Neighbouring calls are merged; a shorter window shows each."
        };
        let subtitle = format!("Each thread in order of time.{merged}{}", caveats(trace.health()));
        Ok(Self::new(
            stacks.into_iter().map(|(stack, ns)| (stack, None, ns)).collect(),
            subtitle,
            false,
        ))
    }

    /// Gives it this heading.
    pub fn title(self, title: &str) -> Self {
        Self { title: luge_format::printable(title), ..self }
    }

    /// Writes the SVG.
    ///
    /// # Errors
    /// If it has no time to draw, or `out` fails.
    pub fn write(&self, mut out: impl Write) -> Result<(), Error> {
        let sum = |of: fn(&(String, Option<u64>, u64)) -> u64| {
            self.stacks.iter().map(of).fold(0, u64::saturating_add)
        };
        if sum(|it| it.2) == 0 {
            return Err(Error::NoCalls);
        } else if sum(|it| it.2).max(sum(|it| it.1.unwrap_or(0))) > i64::MAX as u64 / 1000 {
            return Err(Error::Invalid(
                "the trace holds over 100 days of calls, or as great a weight; draw a part of it"
                    .into(),
            ));
        }
        let mut colours = colours::by_module(self.stacks.iter().flat_map(|it| it.0.split(';')));
        let mut options = Options::default();
        (options.title, options.subtitle) = (self.title.clone(), Some(self.subtitle.clone()));
        (options.count_name, options.font_type) = (self.unit.into(), "monospace".into());
        (options.frame_height, options.min_width, options.direction) = (20, 0.0, self.direction);
        options.bgcolors = Some(BackgroundColor::Flat(Color { r: 252, g: 252, b: 250 }));
        options.palette_map = Some(&mut colours);
        if self.stacks.iter().any(|it| it.1.is_some()) {
            // What has not changed is white.
            options.stroke_color = StrokeColor::Color(Color { r: 200, g: 200, b: 200 });
        }
        // It then keeps our order, but for reversing it.
        options.flame_chart = true;

        let line = |(stack, before, ns): &(String, Option<u64>, u64)| match before {
            Some(before) => format!("{stack} {before} {ns}"),
            None => format!("{stack} {ns}"),
        };
        let (lines, mut svg): (Vec<_>, _) =
            (self.stacks.iter().rev().map(line).collect(), Vec::new());
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
        let svg = String::from_utf8_lossy(&svg).replace(SEMICOLON, ";").replace(EDGE, "");
        Ok(out.write_all(svg.as_bytes()).and_then(|()| out.flush())?)
    }
}
