//! Runs a query over a trace, with the machine that a live process has.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use luge_format::Ticks;
use luge_query::client::{Described, Provider};
use luge_query::code::Timer;
use luge_query::{Clock, Host, Logged, Machine, Own, Shared, Table, Value};
use rustc_hash::FxHashMap;

use super::events::Events;
use super::states::{ThreadStates, zeroed};
use super::{Answer, Asking, Printed, Query};
use crate::replay::Pass;
use crate::replay::messages::{self, Found};
use crate::trace::{BlockReader, Names, Process};
use crate::{Error, Log, LogFilter, Report, Trace, text};

const MAX_TICKS: u64 = 10_000_000;
/// The running threads share about so many decoded events.
const DECODED_EVENTS: usize = 1 << 17;
/// Each batch costs a read of its block, so a thread decodes at least so many events at once.
const MIN_BATCH_EVENTS: usize = 32;
/// Those before it stand for no function.
const FIRST_SYMBOL: usize = Names::DEEPER + 1;

/// Counts the snapshots that were asked for.
struct NoHost(Cell<u64>);

impl Host for NoHost {
    fn exposed(&self, _: u32) -> Option<Value> {
        None
    }

    fn snapshot(&self, _: &str) {
        self.0.set(self.0.get() + 1);
    }
}

struct Runner<'a> {
    asking: Asking<'a>,
    print: &'a mut dyn FnMut(Printed) -> Result<(), Error>,
    query: luge_query::Query,
    shared: Box<Shared>,
    host: NoHost,
    table: Box<Table>,
    reader: BlockReader<'a>,
    threads: Vec<Events<'a>>,
    states: ThreadStates,
    /// How many threads have begun to read their events, and have more.
    running_threads: usize,
    /// Whether any probe is of messages, which may come after a thread's last call.
    takes_messages: bool,
    /// When each thread's next event is, and its place.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    /// Each tick's next time, its clause and its interval.
    ticks: BinaryHeap<Reverse<(u64, u16, u64)>>,
    timed: Box<Own>,
}

impl<'a> Runner<'a> {
    fn has_exited(&self) -> bool {
        self.shared.has_exited.load(std::sync::atomic::Ordering::Relaxed)
    }

    fn take_table(&mut self) -> Result<(), Error> {
        let mut table = Vec::new();
        self.table.take(&self.query, &mut table);
        self.asking.results.add(&table, &self.query.names);
        self.asking.end_round().into_iter().try_for_each(&mut self.print)
    }

    fn on_thread(
        &mut self,
        place: usize,
        work: impl FnOnce(&mut Events<'a>, &mut Machine),
    ) -> Result<(), Error> {
        let events = &mut self.threads[place];
        let Process { rate, offset_ns, .. } = *events.process;
        let own = self.states.of(place, events.process, events.thread)?;
        let clock = Clock { start: events.process.start().since(rate.ticks(offset_ns)), rate };
        let mut machine = Machine {
            query: &self.query,
            shared: &self.shared,
            host: &self.host,
            clock,
            own,
            table: &mut self.table,
        };
        work(events, &mut machine);
        if self.table.is_filling() { self.take_table() } else { Ok(()) }
    }

    fn timer(&mut self, clause: u16, ns: u64) -> Result<(), Error> {
        let rate = luge_format::TickRate::from_bits(1 << 32).ok_or(Error::NoProcess)?;
        self.take_table()?;
        let (clock, own) = (Clock { start: Ticks(0), rate }, &mut self.timed);
        Machine {
            query: &self.query,
            shared: &self.shared,
            host: &self.host,
            clock,
            own,
            table: &mut self.table,
        }
        .timer(clause, Ticks(ns));
        self.take_table()
    }

    fn fire(&mut self, wanted: Timer, ns: u64) -> Result<(), Error> {
        self.query
            .timers()
            .to_vec()
            .into_iter()
            .filter(|it| it.0 == wanted)
            .try_for_each(|it| self.timer(it.1, ns))
    }

    fn queue(&mut self, place: usize) {
        let events = &self.threads[place];
        self.heads
            .extend(events.next_time().map(|it| Reverse((events.process.time_ns(it), place))));
    }

    /// Takes the next event of the thread at `place`, or else decodes more of them.
    fn step(&mut self, place: usize) -> Result<(), Error> {
        let events = &mut self.threads[place];
        if events.is_waiting() {
            self.on_thread(place, Events::feed)?;
        } else {
            self.running_threads += usize::from(!events.has_begun());
            let batch = (DECODED_EVENTS / self.running_threads).max(MIN_BATCH_EVENTS);
            events.read_on(&mut self.reader, batch)?;
        }
        let events = &mut self.threads[place];
        if events.next_time().is_some() {
            self.queue(place);
            return Ok(());
        }
        events.free();
        self.running_threads -= 1;
        if !(self.takes_messages && events.thread.has_messages) {
            self.states.release(place);
        }
        Ok(())
    }

    /// Fires all that comes up to `end_ns`, but no tick after `last_tick_ns`.
    fn run_until(&mut self, end_ns: u64, last_tick_ns: u64) -> Result<(), Error> {
        while !self.has_exited() {
            let next = self.heads.peek().map(|it| it.0).filter(|it| it.0 <= end_ns);
            let limit_ns = next.map_or(end_ns, |it| it.0).min(last_tick_ns);
            if let Some(Reverse((ns, clause, interval))) =
                self.ticks.peek().copied().filter(|it| it.0.0 <= limit_ns)
            {
                self.ticks.pop();
                self.ticks
                    .extend(ns.checked_add(interval).map(|next| Reverse((next, clause, interval))));
                self.timer(clause, ns)?;
            } else if let Some((_, place)) = next {
                self.heads.pop();
                self.step(place)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    fn message(&mut self, place: usize, site: u32, found: Found) -> Result<(), Error> {
        let write_text = &|out: &mut dyn std::fmt::Write| _ = out.write_str(&found.text());
        let logged = Logged { level: found.level_name(), values: found.message.values, write_text };
        self.on_thread(place, |_, machine| machine.message(site, found.message.time, &logged))
    }
}

fn provider(trace: &Trace) -> Provider {
    let described = |it: &crate::trace::Symbol| Described {
        name: trace.names().functions[it.function].clone(),
        is_async: it.is_async,
        values: [it.arguments.clone(), it.results.clone()],
    };
    let channels: BTreeSet<_> =
        crate::views::log::channels(trace).map(|it| it.name().into()).collect();
    let functions = trace.names().symbols()[FIRST_SYMBOL..].iter().map(described).collect();
    Provider { functions, channels: channels.into_iter().collect(), statics: Vec::new() }
}

/// Says what the trace lacks of those functions and channels.
fn warn_of_gaps(
    asking: &mut Asking,
    trace: &Trace,
    [functions, channels]: &[BTreeSet<&String>; 2],
) -> Result<(), Error> {
    let health = trace.health().of_stored_calls();
    (asking.is_complete, asking.shed) =
        (health.is_whole(), health.shed.into_iter().map(|it| it.name).collect());
    asking.warnings.extend(health.warnings);
    if !channels.is_empty() {
        let filter =
            channels.iter().fold(LogFilter::default(), |filter, &name| filter.channel(name));
        Log::of(trace, &filter)?.health.warnings.into_iter().for_each(|it| asking.warn(it));
    }
    if !functions.is_empty() && trace.min_duration_ns() > 0 {
        let report = Report::of(trace)?;
        let is_unknown = trace.parts().iter().any(|it| it.process.status.is_recovered);
        let short = report.functions.iter().filter(|it| functions.contains(&it.name));
        let short = short.map(|it| it.short_calls).fold(0, u64::saturating_add);
        if short > 0 || is_unknown {
            asking.is_complete = false;
            let (count, least) = (
                if is_unknown { "some".into() } else { text::count(short) },
                text::setting(trace.min_duration_ns()),
            );
            asking.warn(format!("short calls that the trace dropped, and that fire no probe: {count}, under {least}. Record with `--min-duration 0`"));
        }
    }
    Ok(())
}

impl Query {
    /// Runs it over the stored calls and the messages of the threads that `trace` selects, in order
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
    let (mut asking, end_ns) = (Asking::new(query), trace.health().duration_ns);
    let binding = asking.bind(&provider(trace))?;
    let mut sites: Vec<_> = trace.names().symbols().iter().map(|it| (None, it.is_async)).collect();
    let (mut channels, mut names) = (FxHashMap::default(), <[BTreeSet<_>; 2]>::default());
    for ((site, name), number) in binding.bytecode.sites.iter().zip(&binding.names).zip(0..) {
        names[usize::from(site.is_channel)].insert(name);
        match site.is_channel {
            true => _ = channels.insert(name.clone(), number),
            false => sites[FIRST_SYMBOL + site.place as usize].0 = Some(number),
        }
    }
    warn_of_gaps(&mut asking, trace, &names)?;
    let counting_polls = trace.names().symbols().iter().filter(|symbol| symbol.counts_polls);
    let counting_polls =
        counting_polls.map(|symbol| trace.names().functions[symbol.function].clone());
    asking.note_polls(counting_polls, &binding.names);
    let thread_locals = binding.bytecode.thread_locals;
    let mut query =
        luge_query::Query::new(binding.bytecode).map_err(|it| Error::Invalid(it.0.into()))?;
    query.names = binding.names;
    let tick = |&(timer, clause)| {
        if let Timer::EveryNs(ns) = timer { Some(Reverse((ns, clause, ns))) } else { None }
    };
    let ticks: BinaryHeap<_> = query.timers().iter().filter_map(tick).collect();
    if ticks.iter().any(|it| end_ns / it.0.0 > MAX_TICKS) {
        return Err(Error::Invalid(
            "the trace has over ten million of those ticks; choose a longer one".into(),
        ));
    }

    let (pass, mut threads, mut places) = (Pass::over(trace), Vec::new(), FxHashMap::default());
    for part in trace.parts() {
        for thread in part.threads {
            places.insert((part.process.recording, thread.tid), threads.len());
            threads.push(Events::new(&pass, part.process, thread, &sites)?);
        }
    }
    let (shared, table, mut timed) = (zeroed()?, zeroed()?, zeroed::<Own>()?);
    timed.pid = threads.first().map_or(0, |it| it.process.pid);
    let (host, reader, heads) = (NoHost(Cell::new(0)), trace.block_reader(), BinaryHeap::new());
    let mut runner = Runner {
        states: ThreadStates::new(threads.len(), thread_locals)?,
        running_threads: 0,
        takes_messages: !channels.is_empty(),
        asking,
        print,
        query,
        shared,
        host,
        table,
        reader,
        threads,
        heads,
        ticks,
        timed,
    };
    (0..runner.threads.len()).for_each(|place| runner.queue(place));
    runner.fire(Timer::Begin, 0)?;
    messages::for_each(trace, &|it| channels.contains_key(it.name()), &mut |process, found| {
        runner.run_until(process.time_ns(found.message.time), end_ns)?;
        let place = places.get(&(process.recording, found.message.writer.tid));
        place.map_or(Ok(()), |&place| runner.message(place, channels[found.channel], found))
    })?;
    runner.run_until(u64::MAX, end_ns)?;
    runner.fire(Timer::End, end_ns)?;
    runner.take_table()?;
    if let count @ 1.. = runner.host.0.get() {
        runner.asking.warn(format!(
            "`snapshot()` does nothing in a saved trace. Times that it was called: {}",
            text::count(count)
        ));
    }
    let mut answer = runner.asking.finish();
    answer.lost_events = trace.health().lost_events;
    Ok(answer)
}
