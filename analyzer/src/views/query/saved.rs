//! Runs a query over a trace, with the machine that a live process has.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use luge_format::Ticks;
use luge_query::client::{Described, Provider};
use luge_query::code::Timer;
use luge_query::{Clock, Host, Logged, Machine, SharedState, Table, ThreadState, Value};
use rustc_hash::FxHashMap;

use super::events::{SymbolSite, ThreadEvents};
use super::states::{ThreadStates, zeroed};
use super::{Answer, Printed, Query, QueryClient};
use crate::replay::Pass;
use crate::replay::messages::{self, LoggedMessage};
use crate::trace::{BlockReader, Names, Process};
use crate::{Error, Log, LogFilter, Report, Trace, text};

const MAX_TICKS: u64 = 10_000_000;
/// The running threads share about so many decoded events.
const DECODED_EVENTS: usize = 1 << 17;
/// Each batch costs a read of its block, so a thread decodes at least so many events at once.
const MIN_BATCH_EVENTS: usize = 32;
/// The symbols before this one stand for no function.
const FIRST_SYMBOL: usize = Names::DEEPER + 1;

/// Counts the snapshots that were asked for.
struct SnapshotCounter(Cell<u64>);

impl Host for SnapshotCounter {
    fn exposed(&self, _: u32) -> Option<Value> {
        None
    }

    fn snapshot(&self, _: &str) {
        self.0.set(self.0.get() + 1);
    }
}

/// The next firing of a `tick:` probe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Tick {
    ns: u64,
    clause: u16,
    interval_ns: u64,
}

struct Runner<'a> {
    client: QueryClient<'a>,
    print: &'a mut dyn FnMut(Printed) -> Result<(), Error>,
    query: luge_query::Query,
    shared: Box<SharedState>,
    host: SnapshotCounter,
    table: Box<Table>,
    reader: BlockReader<'a>,
    threads: Vec<ThreadEvents<'a>>,
    states: ThreadStates,
    /// How many threads have begun to read their events, and have more.
    running_threads: usize,
    /// Whether any probe is of messages, which may come after a thread's last call.
    takes_messages: bool,
    /// When each thread's next event is, and the thread's index.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    ticks: BinaryHeap<Reverse<Tick>>,
    timers_state: Box<ThreadState>,
}

impl<'a> Runner<'a> {
    fn has_exited(&self) -> bool {
        self.shared.has_exited.load(std::sync::atomic::Ordering::Relaxed)
    }

    fn take_table(&mut self) -> Result<(), Error> {
        let mut table = Vec::new();
        self.table.take(&mut table);
        self.client.results.add(&table, &self.query.names);
        self.client.end_round().into_iter().try_for_each(&mut self.print)
    }

    fn on_thread(
        &mut self,
        index: usize,
        work: impl FnOnce(&mut ThreadEvents<'a>, &mut Machine),
    ) -> Result<(), Error> {
        let events = &mut self.threads[index];
        let Process { rate, offset_ns, .. } = *events.process;
        let own = self.states.of(index, events.process, events.thread)?;
        let clock = Clock { start: events.process.start().since(rate.ticks(offset_ns)), rate };
        let Self { query, shared, host, table, .. } = self;
        work(events, &mut Machine { query, shared, host, clock, thread: own, table });
        if self.table.is_filling() { self.take_table() } else { Ok(()) }
    }

    fn timer(&mut self, clause: u16, ns: u64) -> Result<(), Error> {
        let rate = luge_format::TickRate::from_bits(1 << 32).ok_or(Error::NoProcess)?;
        self.take_table()?;
        let clock = Clock { start: Ticks(0), rate };
        let Self { query, shared, host, table, timers_state: own, .. } = self;
        Machine { query, shared, host, clock, thread: own, table }.timer(clause, Ticks(ns));
        self.take_table()
    }

    fn fire(&mut self, wanted: Timer, ns: u64) -> Result<(), Error> {
        for (timer, clause) in self.query.timers().to_vec() {
            if timer == wanted {
                self.timer(clause, ns)?;
            }
        }
        Ok(())
    }

    fn queue(&mut self, index: usize) {
        let events = &self.threads[index];
        self.heads
            .extend(events.next_time().map(|it| Reverse((events.process.time_ns(it), index))));
    }

    /// Takes the next event of the thread at `index`, or else decodes more of them.
    fn step(&mut self, index: usize) -> Result<(), Error> {
        let events = &mut self.threads[index];
        if events.is_waiting() {
            self.on_thread(index, ThreadEvents::feed)?;
        } else {
            self.running_threads += usize::from(!events.has_begun());
            let batch = (DECODED_EVENTS / self.running_threads).max(MIN_BATCH_EVENTS);
            events.read_on(&mut self.reader, batch)?;
        }
        let events = &mut self.threads[index];
        if events.next_time().is_some() {
            self.queue(index);
            return Ok(());
        }
        events.free();
        self.running_threads -= 1;
        if !(self.takes_messages && events.thread.has_messages) {
            self.states.release(index);
        }
        Ok(())
    }

    /// Fires all that comes up to `end_ns`, but no tick after `last_tick_ns`.
    fn run_until(&mut self, end_ns: u64, last_tick_ns: u64) -> Result<(), Error> {
        while !self.has_exited() {
            let next = self.heads.peek().map(|it| it.0).filter(|it| it.0 <= end_ns);
            let limit_ns = next.map_or(end_ns, |it| it.0).min(last_tick_ns);
            if let Some(&Reverse(tick)) = self.ticks.peek()
                && tick.ns <= limit_ns
            {
                self.ticks.pop();
                let next_ns = tick.ns.checked_add(tick.interval_ns);
                self.ticks.extend(next_ns.map(|ns| Reverse(Tick { ns, ..tick })));
                self.timer(tick.clause, tick.ns)?;
            } else if let Some((_, index)) = next {
                self.heads.pop();
                self.step(index)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    fn message(&mut self, index: usize, site: u32, found: LoggedMessage) -> Result<(), Error> {
        let write_text = &|out: &mut dyn std::fmt::Write| _ = out.write_str(&found.text());
        let logged = Logged { level: found.level_name(), values: found.message.values, write_text };
        self.on_thread(index, |_, machine| machine.message(site, found.message.time, &logged))
    }
}

fn provider(trace: &Trace) -> Provider {
    let described = |it: &crate::trace::Symbol| Described {
        name: trace.names().functions[it.function].clone(),
        is_async: it.is_async,
        counts_polls: it.counts_polls,
        values: [it.arguments.clone(), it.results.clone()],
    };
    let channels: BTreeSet<_> =
        crate::views::log::channels(trace).map(|it| it.name().into()).collect();
    let functions = trace.names().symbols()[FIRST_SYMBOL..].iter().map(described).collect();
    Provider { functions, channels: channels.into_iter().collect(), statics: Vec::new() }
}

/// Says what the trace lacks of those functions and channels.
fn warn_of_gaps(
    client: &mut QueryClient,
    trace: &Trace,
    [functions, channels]: &[BTreeSet<&String>; 2],
) -> Result<(), Error> {
    let health = trace.health().of_stored_calls();
    client.is_complete = health.is_whole();
    client.shed = health.shed.into_iter().map(|it| it.name).collect();
    client.warnings.extend(health.warnings);
    if !channels.is_empty() {
        let filter =
            channels.iter().fold(LogFilter::default(), |filter, &name| filter.channel(name));
        Log::of(trace, &filter)?.health.warnings.into_iter().for_each(|it| client.warn(it));
    }
    if !functions.is_empty() && trace.min_duration_ns() > 0 {
        let report = Report::of(trace)?;
        let is_unknown = trace.processes().iter().any(|it| it.process.status.is_recovered);
        let short = report.functions.iter().filter(|it| functions.contains(&it.name));
        // The health has the warning of counted calls.
        client.is_complete &= short.clone().all(|it| it.counted_calls == 0);
        let short = short.map(|it| it.dropped_calls).fold(0, u64::saturating_add);
        if short > 0 || is_unknown {
            client.is_complete = false;
            let count = if is_unknown { "some".into() } else { text::count(short) };
            let least = text::setting(trace.min_duration_ns());
            client.warn(format!("short calls that the trace dropped, and that fire no probe: {count}, under {least}. Record with `--min-duration 0`"));
        }
    }
    Ok(())
}

impl Query {
    /// Runs the query over the stored calls and the messages of the threads that `trace` selects, in order
    /// of time. `print` gets what it prints on the way.
    ///
    /// # Errors
    /// If it names what the trace does not have, `print` fails, or the trace's files can no longer be read.
    pub fn run(
        &self,
        trace: &Trace,
        mut print: impl FnMut(Printed) -> Result<(), Error>,
    ) -> Result<Answer, Error> {
        run(self, trace, &mut print)
    }
}

fn run(
    query: &Query,
    trace: &Trace,
    print: &mut dyn FnMut(Printed) -> Result<(), Error>,
) -> Result<Answer, Error> {
    let (mut client, end_ns) = (QueryClient::new(query), trace.health().duration_ns);
    let binding = client.bind(&provider(trace))?;
    let symbols = trace.names().symbols().iter();
    let mut sites = Vec::from_iter(symbols.map(|it| SymbolSite {
        site: None,
        is_async: it.is_async,
        is_span: it.is_span(),
    }));
    let (mut channels, mut names) = (FxHashMap::default(), <[BTreeSet<_>; 2]>::default());
    for ((site, name), number) in binding.bytecode.sites.iter().zip(&binding.names).zip(0..) {
        names[usize::from(site.is_channel)].insert(name);
        match site.is_channel {
            true => _ = channels.insert(name.clone(), number),
            false => sites[FIRST_SYMBOL + site.place as usize].site = Some(number),
        }
    }
    warn_of_gaps(&mut client, trace, &names)?;
    let counting_polls = trace.names().symbols().iter().filter(|symbol| symbol.counts_polls);
    let counting_polls =
        counting_polls.map(|symbol| trace.names().functions[symbol.function].clone());
    client.note_polls(counting_polls, &binding.names);
    let thread_locals = binding.bytecode.thread_locals;
    let mut query =
        luge_query::Query::new(binding.bytecode).map_err(|it| Error::Invalid(it.reason.into()))?;
    query.names = binding.names;
    let tick = |&(timer, clause)| match timer {
        Timer::EveryNs(ns) => Some(Reverse(Tick { ns, clause, interval_ns: ns })),
        _ => None,
    };
    let ticks: BinaryHeap<_> = query.timers().iter().filter_map(tick).collect();
    if ticks.iter().any(|Reverse(tick)| end_ns / tick.interval_ns > MAX_TICKS) {
        return Err(Error::Invalid(
            "the trace has over ten million of those ticks; choose a longer one".into(),
        ));
    }

    let (pass, mut threads, mut indexes) = (Pass::over(trace), Vec::new(), FxHashMap::default());
    for selected in trace.processes() {
        for thread in selected.threads {
            indexes.insert((selected.process.recording, thread.tid), threads.len());
            threads.push(ThreadEvents::new(&pass, selected.process, thread, &sites)?);
        }
    }
    let (shared, table, mut timers_state) = (zeroed()?, zeroed()?, zeroed::<ThreadState>()?);
    timers_state.pid = threads.first().map_or(0, |it| it.process.pid);
    let (host, reader, heads) =
        (SnapshotCounter(Cell::new(0)), trace.block_reader(), BinaryHeap::new());
    let mut runner = Runner {
        states: ThreadStates::new(threads.len(), thread_locals)?,
        running_threads: 0,
        takes_messages: !channels.is_empty(),
        client,
        print,
        query,
        shared,
        host,
        table,
        reader,
        threads,
        heads,
        ticks,
        timers_state,
    };
    (0..runner.threads.len()).for_each(|index| runner.queue(index));
    runner.fire(Timer::Begin, 0)?;
    messages::for_each(trace, &|it| channels.contains_key(it.name()), &mut |process, found| {
        runner.run_until(process.time_ns(found.message.time), end_ns)?;
        let index = indexes.get(&(process.recording, found.message.writer.tid));
        index.map_or(Ok(()), |&index| runner.message(index, channels[found.channel], found))
    })?;
    runner.run_until(u64::MAX, end_ns)?;
    runner.fire(Timer::End, end_ns)?;
    runner.take_table()?;
    if let count @ 1.. = runner.host.0.get() {
        runner.client.warn(format!(
            "`snapshot()` does nothing in a saved trace. Times that it was called: {}",
            text::count(count)
        ));
    }
    let mut answer = runner.client.finish();
    answer.lost_events = trace.health().lost_events;
    Ok(answer)
}
