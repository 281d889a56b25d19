//! Flame graphs.

mod chart;
mod colours;
mod frames;
mod shares;
mod weight;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use inferno::flamegraph::color::{BackgroundColor, Color, StrokeColor};
use inferno::flamegraph::{self, Direction, Options};
use rustc_hash::FxHashMap;

use self::frames::Frames;
pub use self::weight::Weight;
use crate::{CallTree, Clock, Definition, Error, Health, Trace, WaitReport, text};

/// A stack with a smaller share than one in this many is not drawn, and its caller keeps its time.
const FINEST_SHARE: u64 = 20_000;
/// In a stack, whose frames are joined by `;`, this stands for a `;` within a name. No name holds it, as
/// it is a control character.
const SEMICOLON: &str = "\u{91}";

/// An SVG that can be zoomed and searched in a browser.
#[must_use]
pub struct FlameGraph {
    /// From left to right.
    stacks: Vec<Stack>,
    title: String,
    subtitle: String,
    direction: Direction,
    unit: &'static str,
    warnings: Vec<String>,
    /// The time that the percentages are of, if a filter has left out some of that.
    whole_ns: Option<u64>,
    /// What follows the figures in the tooltips, by name.
    remarks: FxHashMap<String, String>,
}

struct Stack {
    /// The frames' names, joined by `;`.
    frames: String,
    weight: u64,
    /// The stack's weight in the earlier trace of a comparison.
    before: Option<u64>,
}

impl Stack {
    fn new((frames, weight): (String, u64)) -> Self {
        Self { frames, weight, before: None }
    }
}

fn frame(name: &str) -> String {
    luge_format::printable(name).replace(';', SEMICOLON)
}

/// Keeps a frame's stacks together, which the order of their whole text would not.
fn by_frames(stack: &str) -> String {
    stack.replace(';', "\0")
}

/// What a graph of the stored calls of a trace must say.
fn caveats(health: &Health) -> String {
    caveats_if_missing(health, health.missing_blocks > 0)
}

fn caveats_of_tree(tree: &CallTree) -> String {
    let lacks_blocks = tree.is_of_stored_calls && tree.health.missing_blocks > 0;
    let short = if tree.lacks_short_calls { " Short calls are left out." } else { "" };
    short.to_owned() + &caveats_if_missing(&tree.health, lacks_blocks)
}

fn caveats_if_missing(health: &Health, lacks_blocks: bool) -> String {
    let missing =
        if health.is_whole() && !lacks_blocks { "" } else { " Part of the trace is missing." };
    let guessed = if health.has_guesses { " Some calls' ends are guessed." } else { "" };
    match health.shed.len() {
        0 => [missing, guessed].concat(),
        count => format!("{missing}{guessed} Hot functions shed by the budget: {count}."),
    }
}

impl FlameGraph {
    fn new(stacks: Vec<Stack>, subtitle: String, tree_is_reversed: bool) -> Self {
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

    /// The same for the functions of `tree`, whose tooltips also say if their times are estimates.
    fn with_definitions_in_tree(self, tree: &CallTree) -> Self {
        let mut graph =
            self.with_definitions(tree.rows.iter().map(|row| (&row.name, &row.definition)));
        let estimated =
            BTreeSet::from_iter(tree.rows.iter().filter(|it| it.is_estimated).map(|it| &it.name));
        for name in estimated {
            graph.remarks.entry(luge_format::printable(name)).or_default().push_str(" [estimated]");
        }
        graph
    }

    fn with_definitions_in_trace(self, trace: &Trace) -> Self {
        self.with_definitions(trace.names().functions.iter().zip(trace.definitions()))
    }

    /// Makes the percentages shares of the whole that `tree` is a part of.
    fn with_shares_of(mut self, tree: &CallTree) -> Self {
        if tree.total_ns() < tree.whole_ns {
            let whole = text::whole_of_shares(tree.whole_ns, "traced");
            self.subtitle = format!("{} {whole}", self.subtitle);
            self.whole_ns = Some(tree.whole_ns);
        }
        self
    }

    /// The graph of `tree`, with a colour for each module. A tree of callers hangs from the top.
    pub fn of(tree: &CallTree) -> Self {
        let least_ns = tree.total_ns() / FINEST_SHARE;
        let mut stacks =
            Vec::from_iter(tree.folded_stacks(frame, |ns| ns >= least_ns).map(Stack::new));
        stacks.sort_by_cached_key(|stack| by_frames(&stack.frames));
        let (traced, took) =
            (text::duration(tree.total_ns()), text::duration(tree.health.duration_ns));
        let mut subtitle = match tree.clock {
            Clock::Wall => format!("{traced} in traced calls, during {took}. Click to zoom."),
            Clock::Cpu => {
                let waiting = text::duration(tree.off_cpu_ns.unwrap_or(0));
                format!("{traced} of CPU, during {took}; `--clock wall` adds {waiting} of waiting.")
            }
        };
        subtitle.extend(text::overhead(tree.overhead_ns).map(|note| format!(" {note}")));
        if tree.rows.iter().any(|row| row.is_estimated) {
            subtitle += " Partly sampled.";
        }
        subtitle += &caveats_of_tree(tree);
        Self::new(stacks, subtitle, tree.is_reversed)
            .with_shares_of(tree)
            .with_definitions_in_tree(tree)
    }

    /// The graph of `after`, in red where a stack's own time grew since `before`, and in blue where it
    /// fell.
    pub fn of_change(before: &CallTree, after: &CallTree) -> Self {
        let mut merged = BTreeMap::new();
        // Both trees are cut alike, so that a stack does not seem to change by crossing the limit.
        let least_ns = before.total_ns().min(after.total_ns()) / FINEST_SHARE;
        for (frames, ns) in before.folded_stacks(frame, |ns| ns >= least_ns) {
            let stack = merged.entry(by_frames(&frames)).or_insert(Stack::new((frames, 0)));
            *stack.before.get_or_insert(0) += ns;
        }
        for (frames, ns) in after.folded_stacks(frame, |ns| ns >= least_ns) {
            let stack = merged.entry(by_frames(&frames));
            stack.or_insert(Stack { frames, weight: 0, before: Some(0) }).weight += ns;
        }
        let gone = merged.values().filter(|stack| stack.weight == 0);
        let gone_ns = gone.filter_map(|stack| stack.before).fold(0, u64::saturating_add);
        let [from, to, gone] = [before.total_ns(), after.total_ns(), gone_ns].map(text::duration);
        let gone =
            if gone_ns == 0 { String::new() } else { format!(" Stacks of {gone} are gone.") };
        let caveats = [before, after].map(caveats_of_tree).into_iter().max_by_key(String::len);
        let caveats = caveats.unwrap_or_default();
        let clock = if after.clock == Clock::Cpu { " on a processor" } else { "" };
        let subtitle =
            format!("From {from} to {to}{clock}. Red grew and blue fell.{gone}{caveats}");
        Self::new(merged.into_values().collect(), subtitle, after.is_reversed)
            .with_shares_of(after)
            .with_definitions_in_tree(after)
    }

    /// The graph of `stacks`, each with its own weight.
    pub(crate) fn of_stacks(
        stacks: BTreeMap<&[String], u64>,
        unit: &'static str,
        subtitle: String,
    ) -> Self {
        let line = |frames: &[String]| Vec::from_iter(frames.iter().map(|it| frame(it))).join(";");
        let stacks = stacks.into_iter().filter(|&(_, weight)| weight > 0);
        let stacks = stacks.map(|(frames, weight)| Stack::new((line(frames), weight)));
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
        let caveats = caveats(trace.health());
        let subtitle = luge_format::printable(&format!("{of}: {sum} in all.{partial}{caveats}"));
        let stacks = stacks.iter().map(|(stack, &weight)| (stack.as_slice(), weight)).collect();
        let graph = Self::of_stacks(stacks, "in all", subtitle).with_definitions_in_trace(trace);
        Ok(Self { warnings: Vec::from_iter(warning), ..graph })
    }

    /// What the graph's reader should know, beyond the [trace's](Trace::warnings).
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
        let stacks = stacks.into_iter().map(Stack::new).collect();
        Ok(Self::new(stacks, subtitle, false).with_definitions_in_trace(trace))
    }

    /// The wall time of the futures in `report`, by the `.await`s that they were suspended at.
    pub fn of_waits(report: &WaitReport) -> Self {
        let mut stacks = Vec::new();
        for function in &report.functions {
            for row in &function.rows {
                let mut frames = vec![frame(&function.name)];
                frames.extend(row.awaits.iter().skip(1).map(|it| frame(&it.name)));
                frames.extend(row.awaits.last().map(|it| frame(&it.place())));
                frames.push(format!("[{}]", row.state.word()));
                stacks.push(Stack::new((frames.join(";"), row.total_ns)));
            }
        }
        stacks.sort_by_cached_key(|stack| by_frames(&stack.frames));
        let subtitle = format!("Futures from first poll to end.{}", caveats(&report.health));
        Self::new(stacks, subtitle, false)
    }

    /// Gives the graph this heading.
    pub fn title(self, title: &str) -> Self {
        Self { title: luge_format::printable(title), ..self }
    }

    /// Writes the SVG.
    ///
    /// # Errors
    /// If it has no time to draw, or `out` fails.
    pub fn write(&self, mut out: impl Write) -> Result<(), Error> {
        let total = self.stacks.iter().map(|stack| stack.weight).fold(0, u64::saturating_add);
        let before =
            self.stacks.iter().filter_map(|stack| stack.before).fold(0, u64::saturating_add);
        if total == 0 {
            return Err(Error::NoCalls);
        } else if total.max(before) > i64::MAX as u64 / 1000 {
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
        if self.stacks.iter().any(|it| it.before.is_some()) {
            // What has not changed is white.
            options.stroke_color = StrokeColor::Color(Color { r: 200, g: 200, b: 200 });
        }
        // inferno then keeps our order, but for reversing it.
        options.flame_chart = true;

        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), &mut svg)?;
        let mut svg = String::from_utf8_lossy(&svg).into_owned();
        if let Some(whole_ns) = self.whole_ns {
            svg = shares::rescale(&svg, total as f64 / whole_ns as f64);
        }
        let svg = frames.label(&svg, &self.remarks);
        Ok(out.write_all(svg.as_bytes()).and_then(|()| out.flush())?)
    }

    /// The stacks as inferno reads them, with a placeholder for each name, which is added to `frames`.
    fn folded_lines(&self, frames: &mut Frames) -> Vec<String> {
        let mut lines = Vec::new();
        for Stack { frames: stack, weight, before } in &self.stacks {
            let numbers = stack.split(';').map(|name| frames.number(&name.replace(SEMICOLON, ";")));
            let stack = Vec::from_iter(numbers.map(frames::placeholder)).join(";");
            lines.push(match before {
                Some(before) => format!("{stack} {before} {weight}"),
                None => format!("{stack} {weight}"),
            });
        }
        lines
    }
}
