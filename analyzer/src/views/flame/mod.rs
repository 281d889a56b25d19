//! Flame graphs.

mod chart;
mod colours;
mod frames;
mod shares;
mod weight;

use std::collections::BTreeMap;
use std::io::Write;

use inferno::flamegraph::color::{BackgroundColor, Color, StrokeColor};
use inferno::flamegraph::{self, Direction, Options};
use rustc_hash::FxHashMap;

use self::frames::Frames;
pub use self::weight::Weight;
use crate::{CallTree, Definition, Error, Health, Trace, text};

/// A stack with a smaller share than one in this many is not drawn, and its caller keeps its time.
const FINEST_SHARE: u64 = 20_000;
/// In a stack, whose frames are joined by `;`, this stands for a `;` within a name. No name holds it, as
/// it is a control character.
const SEMICOLON: &str = "\u{91}";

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
    /// The time that its percentages are of, if a filter has left out some of that.
    whole_ns: Option<u64>,
    /// What follows the figures in the tooltips, by name.
    remarks: FxHashMap<String, String>,
}

fn frame(name: &str) -> String {
    luge_format::printable(name).replace(';', SEMICOLON)
}

fn stacks(tree: &CallTree) -> impl Iterator<Item = (String, u64)> {
    let least_ns = tree.total_ns() / FINEST_SHARE;
    tree.folded_stacks(frame, move |ns| ns >= least_ns)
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
            whole_ns: None,
            remarks: FxHashMap::default(),
        }
    }

    /// Has the tooltips of these `functions` say where they were written, and whether they count polls.
    fn with_definitions<'a>(
        mut self,
        functions: impl Iterator<Item = (&'a String, &'a Definition)>,
    ) -> Self {
        for (name, definition) in functions.filter(|it| *it.1 != Definition::default()) {
            let name = luge_format::printable(name);
            self.remarks.entry(name).or_insert_with(|| frames::remarks(definition));
        }
        self
    }

    fn with_definitions_in_tree(self, tree: &CallTree) -> Self {
        self.with_definitions(tree.rows.iter().map(|row| (&row.name, &row.definition)))
    }

    fn with_definitions_in_trace(self, trace: &Trace) -> Self {
        self.with_definitions(trace.names().functions.iter().zip(trace.definitions()))
    }

    /// Makes its percentages shares of the whole that `tree` is a part of.
    fn with_shares_of(mut self, tree: &CallTree) -> Self {
        if tree.total_ns() < tree.whole_ns {
            let whole = text::whole_of_shares(tree.whole_ns, "traced");
            self.subtitle = format!("{} {whole}", self.subtitle);
            self.whole_ns = Some(tree.whole_ns);
        }
        self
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
            .with_shares_of(tree)
            .with_definitions_in_tree(tree)
    }

    /// That of `after`, in red where a stack's own time grew since `before`, and in blue where it fell.
    pub fn of_change(before: &CallTree, after: &CallTree) -> Self {
        let mut merged = BTreeMap::new();
        // Both are cut alike, so that a stack does not seem to change by crossing the limit.
        let least_ns = before.total_ns().min(after.total_ns()) / FINEST_SHARE;
        for (side, tree) in [before, after].into_iter().enumerate() {
            for (stack, ns) in tree.folded_stacks(frame, |ns| ns >= least_ns) {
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
            .with_shares_of(after)
            .with_definitions_in_tree(after)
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
        let graph = Self::of_stacks(stacks, "in all", subtitle).with_definitions_in_trace(trace);
        Ok(Self { warnings: Vec::from_iter(warning), ..graph })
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
        let stacks = stacks.into_iter().map(|(stack, ns)| (stack, None, ns)).collect();
        Ok(Self::new(stacks, subtitle, false).with_definitions_in_trace(trace))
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
        let mut frames = Frames::new();
        let lines = self.folded_lines(&mut frames);
        let mut colours = colours::by_module(&frames.names);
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

        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), &mut svg)?;
        let mut svg = String::from_utf8_lossy(&svg).into_owned();
        if let Some(whole_ns) = self.whole_ns {
            svg = shares::rescale(&svg, sum(|it| it.2) as f64 / whole_ns as f64);
        }
        let svg = frames.label(&svg, &self.remarks);
        Ok(out.write_all(svg.as_bytes()).and_then(|()| out.flush())?)
    }

    /// Its stacks as inferno reads them, with a placeholder for each name, which is added to `frames`.
    fn folded_lines(&self, frames: &mut Frames) -> Vec<String> {
        let mut lines = Vec::new();
        for (stack, before, ns) in &self.stacks {
            let numbers = stack.split(';').map(|name| frames.number(&name.replace(SEMICOLON, ";")));
            let stack = Vec::from_iter(numbers.map(frames::placeholder)).join(";");
            lines.push(match before {
                Some(before) => format!("{stack} {before} {ns}"),
                None => format!("{stack} {ns}"),
            });
        }
        lines
    }
}
