//! The slowest single calls, each with everything that happened inside it.

mod condition;
mod gather;
mod messages;
mod rank;
mod waits;

use std::collections::BTreeSet;
use std::fmt;

pub use condition::Condition;
use luge_format::filter::split_poll_prefix;
use luge_format::import::CALLER;
use serde::Serialize;

use self::rank::RankedCall;
pub(crate) use self::rank::Search;
use crate::table::{Table, write_line};
use crate::text::{self, duration, signature};
use crate::{Clock, Definition, Error, Health, Message, SCHEMA, Trace, Values, Wait};

/// The slowest calls of some functions. It displays as a tree for each.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Slowest {
    schema: u32,
    /// How long the trace is, and how whole.
    #[serde(flatten)]
    pub health: Health,
    /// The clock that the calls are ranked by. Their own times are always elapsed ones.
    pub clock: Clock,
    /// The slowest first.
    #[serde(rename = "slowest")]
    pub calls: Vec<SlowCall>,
}

/// One call, or one future from its first poll to its end.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SlowCall {
    /// The name of the call's function.
    pub name: String,
    /// Where the function was written, and whether its calls are polls.
    #[serde(flatten)]
    pub definition: Definition,
    /// The id of the call's process.
    pub pid: u32,
    /// When the call began, since the trace did.
    pub start_ns: u64,
    /// The same since the Unix epoch; `None` if the trace does not say.
    pub start_wall_ns: Option<u64>,
    /// How long the call took.
    pub duration_ns: u64,
    /// Whether this is a future and not a plain call.
    #[serde(rename = "async")]
    pub is_async: bool,
    /// Whether this is a future that was dropped before it completed.
    #[serde(rename = "cancelled")]
    pub is_cancelled: bool,
    /// The call's recorded arguments.
    pub args: Values,
    /// The call's recorded results.
    pub results: Values,
    /// How many stored calls are left out of its rows. All the slow calls share 200,000.
    pub omitted_calls: u64,
    /// Whether the call logged more than its rows hold. All the slow calls share 100,000 messages.
    pub omits_messages: bool,
    /// The call itself, or each of its stored polls, followed by the stored calls inside, in order.
    #[serde(rename = "calls")]
    pub rows: Vec<CallRow>,
    /// For a future, why it waited between its polls, in order. All the slow calls share 100,000 waits.
    pub waits: Vec<Wait>,
    /// For a future, what most of its time comes down to, in a sentence.
    pub critical_path: Option<String>,
}

/// One call or poll within a [`SlowCall`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CallRow {
    /// How deep inside the slow call this call is.
    pub depth: usize,
    /// The name of the call's function.
    pub name: String,
    /// Where the function was written, and whether its calls are polls.
    #[serde(flatten)]
    pub definition: Definition,
    /// The id of the call's thread.
    pub tid: u32,
    /// The name of the call's thread.
    pub thread: String,
    /// When the call began, since the trace did.
    pub start_ns: u64,
    /// How long the call took.
    pub duration_ns: u64,
    /// The part of that outside the rows below it.
    pub self_ns: u64,
    /// The part of the duration that the thread was on a processor; `None` if the trace does not say.
    pub cpu_ns: Option<u64>,
    /// Whether the trace holds only a part of the call. Then `self_ns` covers only that part.
    #[serde(rename = "partial")]
    pub is_partial: bool,
    /// Whether the call was left without an exit, so that its end is a guess. Such a call is also partial.
    #[serde(rename = "guessed")]
    pub is_guessed: bool,
    /// How much of the duration the thread was asleep or blocked. `None` unless the trace has the context
    /// switches of all that time.
    pub waiting_ns: Option<u64>,
    /// How much of the duration the thread could have run while the kernel ran another; `None` likewise.
    pub preempted_ns: Option<u64>,
    /// For an import, the function that made the call.
    pub called_from: Option<String>,
    /// The call's recorded arguments.
    pub args: Values,
    /// The call's recorded results.
    pub results: Values,
    /// What the call logged, itself or in calls that have no row.
    pub messages: Vec<Message>,
}

/// How much some slow calls may hold together.
#[derive(Clone, Copy)]
pub(crate) struct Detail {
    /// The rows of all the calls.
    pub rows: usize,
    /// The bytes of events during the futures whose waits are explained, as those events are held in memory.
    pub explained_bytes: u64,
}

impl Slowest {
    /// The `count` slowest stored calls of the functions that match `glob`, among those that meet
    /// all `conditions` and ended in the trace's window.
    ///
    /// With `poll:` before the glob, the calls are single polls of async code. So they are if no future has
    /// ended, as that of a task which runs for good.
    ///
    /// # Errors
    /// If no such function has those values, or the trace's files can no longer be read.
    pub fn of(
        trace: &Trace,
        count: usize,
        glob: &str,
        conditions: &[Condition],
    ) -> Result<Self, Error> {
        let (is_of_polls, glob) = split_poll_prefix(glob);
        let mut is_wanted = trace.names().matching(glob)?;
        for (function, is_wanted) in is_wanted.iter_mut().enumerate() {
            *is_wanted &= trace.filter.takes_function(function);
        }
        let symbols = trace.names().symbols().iter().filter(|it| is_wanted[it.function]);
        let has_futures = symbols.clone().any(|symbol| symbol.is_async);
        if is_of_polls && !has_futures && !symbols.clone().any(|symbol| symbol.counts_polls) {
            return Err(Error::NoMatch(format!(
                "`{glob}` matches no async code; leave out `poll:`"
            )));
        } else if trace.clock() == Clock::Cpu && has_futures && !is_of_polls {
            return Err(Error::Invalid(format!(
                "`{glob}` matches an async function, whose futures are ranked only by elapsed time; leave \
                 out `--clock cpu`, or match only plain functions"
            )));
        }
        let known = BTreeSet::from_iter(symbols.flat_map(|symbol| symbol.value_names()));
        if let Some(Condition { name, .. }) =
            conditions.iter().find(|it| !known.contains(it.name.as_str()))
        {
            let known = text::choices(known);
            return Err(Error::NoMatch(format!(
                "`{glob}` records no value called `{name}`, but {known}. Name it in the attribute's `args`"
            )));
        }
        let search = Search { conditions, is_of_polls, ..Search::new(&is_wanted, count) };
        let mut slowest = rank::rank(trace, &search)?;
        if slowest.is_empty() && has_futures && conditions.is_empty() && !is_of_polls {
            slowest = rank::rank(trace, &Search { is_of_polls: true, ..search })?;
        }
        Self::of_ranked(
            trace,
            &slowest,
            Detail { rows: gather::ROWS_IN_ALL, explained_bytes: u64::MAX },
        )
    }

    /// The calls that `search` finds, in only so much `detail`.
    pub(crate) fn of_search(trace: &Trace, search: &Search, detail: Detail) -> Result<Self, Error> {
        Self::of_ranked(trace, &rank::rank(trace, search)?, detail)
    }

    /// The function of each call that `search` finds, the slowest first.
    pub(crate) fn functions(trace: &Trace, search: &Search) -> Result<Vec<usize>, Error> {
        Ok(rank::rank(trace, search)?.iter().map(|call| call.function).collect())
    }

    fn of_ranked(trace: &Trace, slowest: &[RankedCall], detail: Detail) -> Result<Self, Error> {
        let mut calls = gather::gather(trace, slowest, detail.rows)?;
        calls.iter_mut().for_each(SlowCall::order_polls);
        messages::attach(trace, slowest, &mut calls)?;
        waits::attach(trace, slowest, &mut calls, detail.explained_bytes)?;
        Ok(Self {
            schema: SCHEMA,
            health: trace.health().of_stored_calls(),
            clock: trace.clock(),
            calls,
        })
    }
}

impl SlowCall {
    /// Puts polls, which were found thread by thread, in order of time.
    fn order_polls(&mut self) {
        let mut polls: Vec<_> = self.rows.chunk_by(|_, next| next.depth > 0).collect();
        polls.sort_by_key(|poll| poll[0].start_ns);
        self.rows = polls.concat();
        let own = || self.rows.iter().filter(|row| row.depth == 0);
        // A span may get more fields in a later poll.
        let fullest = own().rev().max_by_key(|row| row.args.0.len());
        self.args = fullest.map(|row| row.args.clone()).unwrap_or_default();
        self.results = own().next_back().map(|row| row.results.clone()).unwrap_or_default();
    }
}

impl CallRow {
    fn duration(&self) -> String {
        text::marked_duration(self.duration_ns, self.is_guessed)
    }

    /// The call's time running, waiting and preempted. Without context switches, only the first is known.
    fn in_states(&self, has_switches: bool) -> [String; 3] {
        let off_ns = self.waiting_ns.zip(self.preempted_ns).map(|(a, b)| a.saturating_add(b));
        let by_switches = off_ns.map(|it| self.duration_ns.saturating_sub(it));
        let running_ns = if has_switches { by_switches } else { self.cpu_ns };
        [running_ns, self.waiting_ns, self.preempted_ns].map(|ns| ns.map_or("-".into(), duration))
    }

    /// The call with its values and its marks.
    pub(crate) fn call(&self) -> String {
        let mut args = self.args.clone();
        let from = self.called_from.as_ref().map(|caller| {
            args.0.retain(|(name, _)| name != CALLER);
            format!(" from {caller}")
        });
        let remark = match (self.is_guessed, self.is_partial) {
            (true, _) => " [left without an exit]",
            (_, true) => " [only a part is in the trace]",
            _ => "",
        };
        signature(&self.name, &args, &self.results)
            + &from.unwrap_or_default()
            + text::polls(self.definition.counts_polls)
            + remark
    }
}

impl SlowCall {
    /// Writes the call's heading, which starts with `number`, and its rows.
    fn write(&self, f: &mut fmt::Formatter, number: &str) -> fmt::Result {
        let (took, at) =
            (duration(self.duration_ns), text::moment(self.start_ns, self.start_wall_ns));
        let poll = if self.definition.counts_polls { "one poll of " } else { "" };
        let call = format!("{poll}{}", signature(&self.name, &self.args, &self.results));
        let end = if self.is_cancelled { ", cancelled" } else { "" };
        write_line(f, &format!("{number}{took} in {call}{end}, at {at} in process {}", self.pid))?;

        let offset = |ns: u64| format!("+{}", duration(ns.saturating_sub(self.start_ns)));
        let has_switches = self.rows.iter().any(|row| row.waiting_ns.is_some());
        let has_cpu_time = self.rows.iter().any(|row| row.cpu_ns.is_some());
        let columns = if has_switches { 3 } else { usize::from(has_cpu_time) };
        let states = &["running", "waiting", "preempted"][..columns];
        let push_note = |table: &mut Table, start, duration, text| {
            let blanks = std::iter::repeat_n(String::new(), 2 + states.len());
            table.push([start, duration].into_iter().chain(blanks).chain([text]));
        };
        let wait = |table: &mut Table, from: u64, to: u64| {
            if !self.is_async || self.omitted_calls > 0 || to <= from.saturating_add(1) {
                return;
            }
            // Rounding may set a row's end and its wait's start a nanosecond apart.
            let next = self
                .waits
                .get(self.waits.partition_point(|it| it.start_ns.saturating_add(2) < from));
            let explained = next.filter(|it| it.start_ns <= from.saturating_add(2));
            let place = explained.map(|it| format!(" on {}", it.places())).unwrap_or_default();
            push_note(table, offset(from), duration(to - from), format!("[waiting]{place}"));
            for (depth, line) in explained.map(Wait::lines).unwrap_or_default() {
                push_note(table, String::new(), String::new(), text::indent(depth) + &line);
            }
        };
        let heading = [&["start", "duration", "self"], states, &["thread", "call"]].concat();
        let mut table = Table::new(&heading, &["thread", "self", "preempted", "running"]);
        let logged = self.rows.iter().flat_map(|row| row.messages.iter().map(|it| (row.depth, it)));
        let mut logged = Vec::from_iter(logged);
        logged.sort_by_key(|it| it.1.time_ns);
        let mut logged = logged.into_iter().peekable();
        let mut log_until = |table: &mut Table, ns: u64| {
            while let Some((depth, it)) = logged.next_if(|it| it.1.time_ns.unsigned_abs() < ns) {
                let (indent, level) = (text::indent(depth + 1), it.level_name());
                let text = format!("{indent}[{} {level}] {}", it.channel, it.text);
                push_note(table, offset(it.time_ns.unsigned_abs()), String::new(), text);
            }
        };
        let mut busy_until = self.start_ns;
        for row in &self.rows {
            log_until(&mut table, row.start_ns);
            let mut thread = String::new();
            if row.depth == 0 {
                wait(&mut table, busy_until, row.start_ns);
                busy_until = row.start_ns.saturating_add(row.duration_ns);
                thread = format!("{}/{}", row.thread, row.tid);
            }
            let times = [offset(row.start_ns), row.duration(), duration(row.self_ns)];
            let in_states = row.in_states(has_switches).into_iter().take(states.len());
            table.push(
                times
                    .into_iter()
                    .chain(in_states)
                    .chain([thread, text::indent(row.depth) + &row.call()]),
            );
        }
        log_until(&mut table, u64::MAX);
        wait(&mut table, busy_until, self.start_ns.saturating_add(self.duration_ns));
        table.write(f)?;
        if self.omits_messages {
            write_line(f, "Its later messages are not shown; `luge log` has them all.")?;
        }
        if self.omitted_calls > 0 {
            let remedy = "ask for fewer, or leave some out with `--skip`";
            let more = text::count(self.omitted_calls);
            write_line(f, &format!("{more} more calls are not shown; {remedy}."))?;
        }
        self.critical_path
            .iter()
            .try_for_each(|path| write_line(f, &format!("Critical path: {path}.")))
    }
}

impl fmt::Display for SlowCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write(f, "")
    }
}

impl fmt::Display for Slowest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, call) in self.calls.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "\n" })?;
            call.write(f, &format!("#{}: ", index + 1))?;
        }
        Ok(())
    }
}
