//! Which messages to show.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use luge_format::filter::Glob;
use luge_format::{message, saturating_ns};
use serde::Serialize;

use crate::Error;
use crate::replay::messages::LoggedMessage;

/// How much a message matters. The order is that of the `log` crate: `Error` is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are those of the `log` crate")]
pub enum Level {
    Error = 1,
    Warn,
    Info,
    Debug,
    Trace,
}

impl Level {
    pub(crate) fn of(stored: message::Level) -> Self {
        [Self::Error, Self::Warn, Self::Info, Self::Debug, Self::Trace][stored as usize - 1]
    }

    pub(crate) fn stored(self) -> Option<message::Level> {
        message::Level::from_number(self as u8)
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        message::Level::parse(text).map(Self::of).map_err(Error::Invalid)
    }
}

/// Which messages a [`Log`](crate::Log) shows. By default, all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LogFilter {
    channels: Vec<String>,
    level: Option<Level>,
    pub(super) since_wall_ns: u64,
    until_wall_ns: Option<u64>,
    pub(super) last: Option<Duration>,
}

fn wall_ns(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, saturating_ns)
}

impl LogFilter {
    /// Takes only channels whose name matches this or another such glob.
    pub fn channel(mut self, glob: impl Into<String>) -> Self {
        self.channels.push(glob.into());
        self
    }

    /// Leaves out messages that matter less.
    pub fn level(self, level: Level) -> Self {
        Self { level: Some(level), ..self }
    }

    /// Leaves out messages from before this time of day.
    pub fn since(self, time: SystemTime) -> Self {
        Self { since_wall_ns: wall_ns(time), ..self }
    }

    /// Leaves out messages from this time of day on.
    pub fn until(self, time: SystemTime) -> Self {
        Self { until_wall_ns: Some(wall_ns(time)), ..self }
    }

    /// Leaves out messages from more than this long before the end of the trace.
    pub fn last(self, span: Duration) -> Self {
        Self { last: Some(span), ..self }
    }

    /// Returns a test of a channel's name. Each glob must take one of the `known`.
    pub(super) fn channels<'a, I: Iterator<Item = &'a str> + Clone>(
        &self,
        known: I,
    ) -> Result<impl Fn(&str) -> bool + use<I>, Error> {
        let globs: Vec<_> = self.channels.iter().map(|it| Glob::new(it)).collect();
        let is_miss = |(glob, _): &(&Glob, _)| !known.clone().any(|name| glob.matches(name));
        if let Some((_, text)) = globs.iter().zip(&self.channels).find(is_miss) {
            let known = crate::trace::some_of(known.map(String::from));
            return Err(Error::NoMatch(format!("no channel matches `{text}`. {known}")));
        }
        Ok(move |name: &str| globs.is_empty() || globs.iter().any(|glob| glob.matches(name)))
    }

    /// A message whose level is lost may have been an error, and is taken.
    pub(super) fn takes(&self, found: &LoggedMessage) -> bool {
        let (wall_ns, level) = (found.message.wall_ns(), found.statement().map(|it| it.level));
        wall_ns >= self.since_wall_ns
            && self.until_wall_ns.is_none_or(|until| wall_ns < until)
            && self.level.is_none_or(|least| level <= least.stored())
    }
}
