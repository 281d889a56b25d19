//! What the page can ask. A function goes by its index among the trace's.

use std::time::Duration;

use serde::Deserialize;

use crate::{Clock, Error, Selection, Trace};

#[derive(Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Question {
    Overview,
    Functions {
        #[serde(flatten)]
        scope: Scope,
    },
    Function {
        #[serde(flatten)]
        scope: Scope,
        function: usize,
    },
    Source {
        function: usize,
    },
    Flame {
        #[serde(flatten)]
        scope: Scope,
        #[serde(flatten)]
        options: FlameOptions,
    },
    /// A function's slowest calls, among those that took from the first time to less than the second.
    Calls {
        #[serde(flatten)]
        scope: Scope,
        function: usize,
        lasting_ns: Option<[u64; 2]>,
    },
    /// The slowest calls of each of many functions.
    Slowest {
        #[serde(flatten)]
        scope: Scope,
    },
    Call(CallId),
    Tracks,
    Slices(Viewport),
    Messages {
        #[serde(flatten)]
        scope: Scope,
    },
}

/// The part of the trace that a question is about.
#[derive(Clone, Default, PartialEq, Deserialize)]
pub struct Scope {
    since_ns: Option<u64>,
    until_ns: Option<u64>,
    /// A thread's label.
    thread: Option<String>,
    clock: Option<Clock>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FlameOptions {
    pub inverted: bool,
    pub by_thread: bool,
    /// The crates whose time goes to their callers.
    pub folded: Vec<String>,
    pub compared: bool,
    /// The most frames that the answer may have.
    pub frames: Option<usize>,
}

/// A call, a poll or a future.
#[derive(Clone, Copy, Deserialize)]
pub struct CallId {
    pub function: usize,
    pub start_ns: u64,
    pub end_ns: u64,
}

/// What the timeline has on its screen.
#[derive(Deserialize)]
pub struct Viewport {
    pub from_ns: f64,
    pub to_ns: f64,
    /// Into how many equal *bins* that time is divided. Each is a few pixels wide.
    pub bins: usize,
    pub tracks: Vec<ShownTrack>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct ShownTrack {
    pub track: usize,
    /// How many rows of calls the page has room for.
    pub rows: usize,
}

impl Question {
    pub fn parse(text: &[u8], trace: &Trace) -> Result<Self, Error> {
        let question: Self = serde_json::from_slice(text)
            .map_err(|cause| Error::Invalid(format!("the page's address is not valid: {cause}")))?;
        let function = match question {
            Self::Function { function, .. }
            | Self::Source { function }
            | Self::Calls { function, .. } => function,
            Self::Call(call) => call.function,
            _ => 0,
        };
        if function >= trace.names().functions.len() {
            return Err(Error::NoMatch(
                "the trace has no such function; the address is of another".into(),
            ));
        }
        Ok(question)
    }
}

impl Scope {
    /// The same scope over the whole time.
    pub fn timeless(&self) -> Self {
        Self { clock: self.clock, ..Self::default() }
    }

    /// The part of `trace` in this scope.
    pub fn of(&self, trace: &Trace) -> Result<Trace, Error> {
        let mut selection = Selection::default();
        selection =
            self.since_ns.map(Duration::from_nanos).into_iter().fold(selection, Selection::since);
        selection =
            self.until_ns.map(Duration::from_nanos).into_iter().fold(selection, Selection::until);
        selection = self.thread.iter().fold(selection, Selection::thread);
        trace.select(&self.clock.into_iter().fold(selection, Selection::clock))
    }
}

/// `trace` for a tree, which cuts its calls at the window, and so need read no further.
pub fn for_tree(trace: &Trace) -> Trace {
    match trace.filter.is_by_time() && !trace.filter.is_by_duration() {
        true => trace.near(trace.filter.window_ns.clone()),
        false => trace.clone(),
    }
}
