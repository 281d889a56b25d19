//! The messages of black boxes, as text.

mod filter;
mod tail;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;

pub use filter::{Level, LogFilter};
use luge_format::message::Line;
use luge_format::{printable, saturating_ns};
use serde::Serialize;
pub use tail::{Batch, Tail};

use crate::replay::messages::{self, LoggedMessage};
use crate::trace::{BlackBox, Channel};
use crate::{Error, Health, SCHEMA, Trace, text};

/// One message. It displays as a line that is safe for a terminal, just as its program prints it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// When the message was logged, since the Unix epoch.
    pub wall_ns: u64,
    /// When the message was logged, since the trace began. Negative if it is older than the trace.
    pub time_ns: i64,
    /// `None` if the message's statement is lost.
    pub level: Option<Level>,
    /// The name of the message's channel.
    pub channel: String,
    /// The host of the process that logged the message.
    pub host: String,
    /// The id of that process.
    pub pid: u32,
    /// The id of the thread that logged the message.
    pub tid: u32,
    /// The name of that thread.
    pub thread: String,
    /// What `format!` would have made of the message.
    pub text: String,
    /// The statement's source file; empty if it has none.
    pub file: String,
    /// The statement's line in that file.
    pub line: u32,
}

impl Message {
    pub(crate) fn new(found: &LoggedMessage, time_ns: i64) -> Self {
        let (statement, writer) = (found.statement(), found.message.writer);
        Self {
            wall_ns: found.message.wall_ns(),
            time_ns,
            level: statement.map(|it| Level::of(it.level)),
            channel: found.channel.into(),
            host: found.black_box.host.clone(),
            pid: found.black_box.pid,
            tid: writer.tid,
            thread: writer.name().utf8_chunks().next().map_or("", |it| it.valid()).into(),
            text: found.text(),
            file: statement.map_or("", |it| it.file).into(),
            line: statement.map_or(0, |it| it.line),
        }
    }

    pub(crate) fn level_name(&self) -> &'static str {
        self.level.and_then(Level::stored).map_or("?", |it| it.word())
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let &Self { wall_ns, tid, ref channel, ref thread, ref text, .. } = self;
        let level = self.level.and_then(Level::stored);
        Line { wall_ns, level, channel, thread: thread.as_bytes(), tid, text }.fmt(f)
    }
}

/// The messages of a trace's threads and window, from all channels in one order. They stay on disk.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Log {
    schema: u32,
    /// How long the trace is, and how whole.
    #[serde(flatten)]
    pub health: Health,
    /// How many messages the chosen channels took that have been overwritten, dropped or damaged.
    pub lost_messages: u64,
    /// The number of lost messages of each channel that has lost any, by its name.
    pub lost_by_channel: BTreeMap<String, u64>,
    #[serde(skip)]
    trace: Trace,
    #[serde(skip)]
    filter: LogFilter,
}

/// Each black box of the trace's processes, once.
fn boxes(trace: &Trace) -> Vec<&BlackBox> {
    let mut boxes: Vec<_> =
        trace.processes().iter().filter_map(|it| it.process.black_box.as_deref()).collect();
    boxes.sort_by_key(|&it| std::ptr::from_ref(it));
    boxes.dedup_by_key(|it| std::ptr::from_ref(*it));
    boxes
}

pub(crate) fn channels(trace: &Trace) -> impl Iterator<Item = &Channel> + Clone {
    boxes(trace).into_iter().flat_map(|it| it.channels.values())
}

impl Log {
    /// The messages of `trace` that `filter` takes.
    ///
    /// # Errors
    /// If the trace has no channels, or none that a glob matches.
    pub fn of(trace: &Trace, filter: &LogFilter) -> Result<Self, Error> {
        if channels(trace).next().is_none() {
            let cause = "the trace has no channels. Declare one with `luge::channel!`, and use `luge::log!`";
            return Err(Error::NoMatch(cause.into()));
        }
        let takes = filter.channels(channels(trace).map(Channel::name))?;
        let mut lost = BTreeMap::<String, u64>::new();
        for channel in channels(trace).filter(|it| takes(it.name())) {
            let sum = lost.entry(channel.name().into()).or_default();
            *sum = sum.saturating_add(channel.lost_messages());
        }
        lost.retain(|_, count| *count > 0);
        let mut health = trace.health().clone();
        if !lost.is_empty() {
            let each =
                lost.iter().map(|(name, &count)| format!("{} in `{name}`", text::count(count)));
            health.warnings.push(format!(
                "messages that were overwritten or lost: {}. A channel's `size` sets how many it holds",
                luge_format::first_few(each)
            ));
        }
        if let count @ 1.. = boxes(trace).iter().map(|it| it.lost_statements()).sum() {
            health.warnings.push(format!(
                "statements whose text is lost: {}. Their messages show only their values",
                text::count(count)
            ));
        }
        let lost_messages = lost.values().copied().fold(0, u64::saturating_add);
        let (trace, filter) = (trace.clone(), filter.clone());
        Ok(Self { schema: SCHEMA, health, lost_messages, lost_by_channel: lost, trace, filter })
    }

    /// Gives `visit` each message, in order of time.
    ///
    /// # Errors
    /// If that fails, or the trace's files can no longer be read.
    pub fn for_each(
        &self,
        mut visit: impl FnMut(Message) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (trace, filter) = (&self.trace, &self.filter);
        let takes = filter.channels(channels(trace).map(Channel::name))?;
        let window = &trace.filter.window_ns;
        let since = Some(i128::from(window.start)).filter(|&it| it > 0);
        let end = i128::from(self.health.duration_ns.min(window.end));
        let since = since.max(filter.last.map(|span| end - i128::from(saturating_ns(span))));
        let window = since.unwrap_or(i128::MIN)..window.end.into();
        messages::for_each(trace, &|it| takes(it.name()), &mut |process, found| {
            let time_ns = process.signed_time_ns(found.message.time);
            let is_taken = window.contains(&time_ns.into()) && filter.takes(&found);
            if is_taken { visit(Message::new(&found, time_ns)) } else { Ok(()) }
        })
    }

    /// Writes a line for each message. Where there are several processes, it starts with their ids.
    ///
    /// # Errors
    /// If `out` fails, or the trace's files can no longer be read.
    pub fn write(&self, mut out: impl Write) -> Result<(), Error> {
        let boxes = boxes(&self.trace);
        let has_hosts = boxes.iter().any(|it| it.host != boxes[0].host);
        self.for_each(|message| {
            match (boxes.len(), has_hosts) {
                (1, _) => {}
                (_, false) => write!(out, "{} ", message.pid)?,
                (_, true) => write!(out, "{}@{} ", message.pid, printable(&message.host))?,
            }
            Ok(writeln!(out, "{message}")?)
        })?;
        Ok(out.flush()?)
    }

    /// Writes the log as JSON, with its `messages`.
    ///
    /// # Errors
    /// As for [`Log::write`].
    pub fn write_json(&self, mut out: impl Write) -> Result<(), Error> {
        let (head, mut gap) = (serde_json::json!(self).to_string(), "");
        write!(out, "{},\"messages\":[", &head[..head.len() - 1])?;
        self.for_each(|message| {
            out.write_all(std::mem::replace(&mut gap, ",").as_bytes())?;
            Ok(serde_json::to_writer(&mut out, &message).map_err(std::io::Error::from)?)
        })?;
        Ok(out.write_all(b"]}\n").and_then(|()| out.flush())?)
    }
}
