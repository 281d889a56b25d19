//! Parts of a trace.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use luge_format::filter::{Filter, Glob};
use luge_format::saturating_ns;

use super::{CallFilter, Clock, Process, Thread, Trace};
use crate::Error;

/// Which calls of a trace a view is to show. By default, all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Selection {
    only: Vec<String>,
    skip: Vec<String>,
    processes: Vec<String>,
    threads: Vec<String>,
    since: Duration,
    until: Option<Duration>,
    since_time: Option<SystemTime>,
    until_time: Option<SystemTime>,
    min_duration: Duration,
    max_duration: Option<Duration>,
    pub(crate) clock: Option<Clock>,
}

/// What to [split](Trace::split) a trace by.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum By {
    /// The host's name.
    Host,
    /// Each process.
    Process,
    /// Each thread.
    Thread,
    /// The value of the label with this key.
    Label(String),
}

impl Selection {
    /// Takes only functions that match this or another `only` glob.
    pub fn only(mut self, glob: impl Into<String>) -> Self {
        self.only.push(glob.into());
        self
    }

    /// Leaves out the functions that match this glob.
    pub fn skip(mut self, glob: impl Into<String>) -> Self {
        self.skip.push(glob.into());
        self
    }

    /// Takes only processes whose id, or whose program's file name, matches this or another such glob.
    pub fn process(mut self, glob: impl Into<String>) -> Self {
        self.processes.push(glob.into());
        self
    }

    /// Takes only threads whose id or name matches this or another such glob.
    pub fn thread(mut self, glob: impl Into<String>) -> Self {
        self.threads.push(glob.into());
        self
    }

    /// Leaves out what happened before this much of the trace had passed.
    pub fn since(mut self, time: Duration) -> Self {
        self.since = time;
        self
    }

    /// Leaves out what happened from then on.
    pub fn until(mut self, time: Duration) -> Self {
        self.until = Some(time);
        self
    }

    /// Leaves out what happened before this time of the wall clock.
    pub fn since_time(mut self, time: SystemTime) -> Self {
        self.since_time = Some(time);
        self
    }

    /// Leaves out what happened from this time of the wall clock on.
    pub fn until_time(mut self, time: SystemTime) -> Self {
        self.until_time = Some(time);
        self
    }

    /// Leaves out shorter calls.
    pub fn min_duration(mut self, duration: Duration) -> Self {
        self.min_duration = duration;
        self
    }

    /// Leaves out longer calls.
    pub fn max_duration(mut self, duration: Duration) -> Self {
        self.max_duration = Some(duration);
        self
    }

    /// Has views show this time.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// The choice of functions, unless the selection goes by anything else too.
    pub(crate) fn by_function_alone(&self) -> Option<Filter> {
        let is_timeless = (self.since + self.min_duration).is_zero()
            && self.until.or(self.max_duration).is_none()
            && self.since_time.or(self.until_time).is_none();
        (is_timeless && self.processes.is_empty() && self.threads.is_empty())
            .then(|| Filter::new(&self.only, &self.skip))
    }
}

/// A process or a thread, with all that a user may call it.
struct Choice<'a> {
    id: u32,
    name: &'a str,
    label: String,
}

/// Says which of the `known` processes or threads the `globs` take. Each glob must take one.
fn choose(what: &str, globs: &[String], known: &[Choice]) -> Result<Vec<bool>, Error> {
    let mut is_taken = vec![globs.is_empty(); known.len()];
    for text in globs {
        let (glob, mut is_any) = (Glob::new(text), false);
        for (is_taken, Choice { id, name, label }) in is_taken.iter_mut().zip(known) {
            if *text == id.to_string() || text == label || glob.matches(name) {
                (*is_taken, is_any) = (true, true);
            }
        }
        if !is_any {
            let labels = known.iter().filter(|it| it.id != 0).map(|it| it.label.clone());
            return Err(Error::NoMatch(format!("no {what} matches `{text}`. {}", some_of(labels))));
        }
    }
    Ok(is_taken)
}

pub(crate) fn some_of(known: impl Iterator<Item = String>) -> String {
    format!("The trace has {}", crate::text::choices(known))
}

impl Trace {
    /// The part of this trace that `selection` takes.
    ///
    /// # Errors
    /// If a glob that picks functions, processes or threads matches none, a range is empty, or the trace
    /// lacks the selected clock.
    pub fn select(&self, selection: &Selection) -> Result<Self, Error> {
        let (selected_processes, mut indexes) = (self.processes(), self.indexes.clone());
        let processes = selected_processes.iter().map(|it| it.process);
        let known = Vec::from_iter(processes.map(|it| Choice {
            id: it.pid,
            name: it.program(),
            label: it.label(),
        }));
        let mut is_taken = choose("process", &selection.processes, &known)?.into_iter();
        indexes.retain(|_| is_taken.next() == Some(true));
        if !selection.threads.is_empty() {
            let threads = indexes.iter().flat_map(|(process, threads)| {
                threads.iter().map(|&at| &self.store.processes[*process].threads[at])
            });
            let known = Vec::from_iter(threads.map(|it| Choice {
                id: it.tid,
                name: &it.name,
                label: it.label(),
            }));
            let mut is_taken = choose("thread", &selection.threads, &known)?.into_iter();
            for (_, threads) in &mut indexes {
                threads.retain(|_| is_taken.next() == Some(true));
            }
            indexes.retain(|(_, threads)| !threads.is_empty());
        }
        let selected =
            Self::new(self.store.clone(), self.names.clone(), indexes, self.narrow(selection)?);
        if selected.clock() == Clock::Cpu && !selected.has_cpu_time() {
            let cause = "the trace has no processor time: it is XRay's or of format version 1, or the budget had no \
                         room for it. Leave out `--clock cpu`, or record again with `--budget 100`";
            return Err(Error::Invalid(cause.into()));
        }
        Ok(selected)
    }

    /// How long after the trace began the wall clock showed `time`; `None` if that was before.
    fn ns_at(&self, time: SystemTime) -> Result<Option<u64>, Error> {
        let no_clock = "the trace has no wall clock; give a time since its start, such as `1.5s`";
        let start_ns = self.wall_ns(0).ok_or_else(|| Error::Invalid(no_clock.into()))?;
        Ok(saturating_ns(time.duration_since(UNIX_EPOCH).unwrap_or_default()).checked_sub(start_ns))
    }

    fn narrow(&self, selection: &Selection) -> Result<CallFilter, Error> {
        let Selection { only, skip, since, until, min_duration, max_duration, .. } = selection;
        let (by_name, mut filter) = (Filter::new(only, skip), self.filter.clone());
        if let Some((_, miss)) = by_name.misses(self.names().traced()).into_iter().next() {
            return Err(Error::NoMatch(miss));
        }
        if !by_name.takes_all() {
            let functions = self.names().functions.iter().enumerate();
            let taken =
                functions.map(|(at, name)| self.filter.takes_function(at) && by_name.takes(name));
            filter.functions = Some(taken.collect());
        }
        filter.clock = selection.clock.or(filter.clock);
        let [until, longest] = [until, max_duration].map(|it| it.map_or(u64::MAX, saturating_ns));
        let (window, lasting) = (&self.filter.window_ns, &self.filter.duration_ns);
        filter.window_ns = saturating_ns(*since).max(window.start)..until.min(window.end);
        if let Some(time) = selection.since_time {
            filter.window_ns.start = filter.window_ns.start.max(self.ns_at(time)?.unwrap_or(0));
        }
        if let Some(time) = selection.until_time {
            let too_early = || {
                let began = crate::text::moment(0, self.wall_ns(0));
                Error::NoMatch(format!("`until` is before the trace, which begins at {began}"))
            };
            filter.window_ns.end =
                filter.window_ns.end.min(self.ns_at(time)?.ok_or_else(too_early)?);
        }
        filter.duration_ns =
            saturating_ns(*min_duration).max(*lasting.start())..=longest.min(*lasting.end());
        if filter.window_ns.is_empty() || filter.duration_ns.is_empty() {
            let cause = "no call can match: `since` must be less than `until`, and the least duration at most the greatest";
            return Err(Error::NoMatch(cause.into()));
        }
        Ok(filter)
    }

    /// A trace for each host, process, thread or value of a label, with its name, in order of that.
    ///
    /// # Errors
    /// If no process has that label.
    pub fn split(&self, by: &By) -> Result<Vec<(String, Self)>, Error> {
        let labels = || self.processes().into_iter().flat_map(|it| &it.process.described.labels);
        if let By::Label(key) = by
            && labels().all(|label| label.0 != *key)
        {
            let known = some_of(labels().map(|label| label.0.clone()));
            return Err(Error::NoMatch(format!(
                "`{key}` is not `host`, `process`, `thread` or a label. {known}"
            )));
        }
        let name = |process: &Process, thread: Option<&Thread>| match by {
            By::Host => process.described.host.clone(),
            By::Process => process.label(),
            By::Thread => {
                format!("{} in {}", thread.map(Thread::label).unwrap_or_default(), process.label())
            }
            By::Label(key) => {
                let found = process.described.labels.iter().rfind(|label| label.0 == *key);
                found.map_or("[none]".into(), |label| label.1.clone())
            }
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (index, threads) in &self.indexes {
            let process = &self.store.processes[*index];
            if *by != By::Thread {
                groups.entry(name(process, None)).or_default().push((*index, threads.clone()));
                continue;
            }
            for &thread in threads.iter().filter(|&&at| process.threads[at].number != 0) {
                let group = groups.entry(name(process, Some(&process.threads[thread])));
                group.or_default().push((*index, vec![thread]));
            }
        }
        let trace = |indexes| {
            Self::new(self.store.clone(), self.names.clone(), indexes, self.filter.clone())
        };
        Ok(groups.into_iter().map(|(name, indexes)| (name, trace(indexes))).collect())
    }

    /// The clock that views go by.
    pub fn clock(&self) -> Clock {
        self.filter.clock.unwrap_or_default()
    }

    /// Whether every selected recording knows when its threads were on a processor.
    pub fn has_cpu_time(&self) -> bool {
        self.processes().iter().all(|selected| selected.process.described.has_waits)
    }

    /// This trace as a graph shows it. Unless a clock has been selected, a whole program goes by processor
    /// time, since its idle threads would fill the graph. That is a program with the compiler's sleds.
    #[must_use]
    pub fn for_graph(&self) -> Self {
        let is_whole_program = self.names().symbols().iter().any(|symbol| symbol.is_compiled);
        let usual = (is_whole_program && self.has_cpu_time()).then_some(Clock::Cpu);
        self.with_filter(CallFilter { clock: self.filter.clock.or(usual), ..self.filter.clone() })
    }

    /// This trace's threads, with another filter.
    pub(crate) fn with_filter(&self, filter: CallFilter) -> Self {
        Self { filter, ..self.clone() }
    }

    /// The whole of the same processes.
    pub(crate) fn with_all_threads(&self) -> Self {
        let all = |&(process, _): &(usize, _)| {
            (process, (0..self.store.processes[process].threads.len()).collect())
        };
        Self { indexes: self.indexes.iter().map(all).collect(), ..self.clone() }
    }
}
