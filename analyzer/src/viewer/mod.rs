//! The viewer: a page, and the answers to the questions that it asks about what is on its screen.
//!
//! This module knows nothing of HTTP. A question and its answer are JSON; `page/types.d.ts` describes them.

mod calls;
mod flame;
mod functions;
mod offline;
mod overview;
mod page;
mod question;
mod recent;
mod source;
mod timeline;

use std::path::PathBuf;
use std::sync::Mutex;

use serde::Serialize;

pub use self::flame::Comparison;
use self::functions::Summary;
use self::question::{Question, Scope};
use self::recent::Recent;
use self::source::SourceFolders;
use self::timeline::Timeline;
use crate::trace::CallFilter;
use crate::{Error, Trace};

/// One trace, as a page explores it. Any number of threads may ask it at once.
pub struct Viewer {
    trace: Trace,
    title: String,
    /// The window that the trace was selected with, if the page may leave it.
    first_range_ns: Option<[u64; 2]>,
    comparison: Option<Comparison>,
    sources: SourceFolders,
    summaries: Recent<Scope, Summary>,
    timeline: Recent<(), Timeline>,
    /// Held while single calls are looked for, which may take much memory.
    searching: Mutex<()>,
}

fn json(answer: Result<impl Serialize, Error>) -> Result<String, Error> {
    Ok(serde_json::to_string(&answer?).map_err(std::io::Error::from)?)
}

impl Viewer {
    /// The viewer of `trace`, which the page calls by its `title`.
    pub fn new(trace: &Trace, title: &str) -> Self {
        Self {
            trace: trace.clone(),
            title: title.into(),
            first_range_ns: None,
            comparison: None,
            sources: SourceFolders::default(),
            summaries: Recent::default(),
            timeline: Recent::default(),
            searching: Mutex::default(),
        }
    }

    /// Lets the flame graph show the difference of two traces.
    pub fn compare(&mut self, comparison: Comparison) {
        self.comparison = Some(comparison);
    }

    /// Makes the trace's window the range that the page starts with, which the user can then change.
    pub fn start_at_window(&mut self) {
        let (window_ns, whole) =
            (self.trace.filter.window_ns.clone(), CallFilter::default().window_ns);
        let end_ns = window_ns.end.min(self.trace.health().duration_ns + 1);
        self.first_range_ns =
            (window_ns != whole).then_some([window_ns.start, end_ns.max(window_ns.start + 1)]);
        self.trace =
            self.trace.with_filter(CallFilter { window_ns: whole, ..self.trace.filter.clone() });
    }

    /// Lets the page show the source files of the trace's functions, if they lie in these `folders`.
    pub fn show_sources_in(&mut self, folders: &[PathBuf]) {
        self.sources = SourceFolders::new(folders);
    }

    /// The page that posts its questions to the address `ask` beside its own.
    pub fn page(&self) -> String {
        page::html(None)
    }

    /// A page that holds the answers for the whole trace's functions, flame graph and slowest calls.
    ///
    /// # Errors
    /// If the trace's files can no longer be read.
    pub fn offline_page(&self) -> Result<String, Error> {
        let slowest = calls::slowest(&self.trace)?;
        let questions = offline::questions(&self.trace, &slowest, self.comparison.is_some());
        let mut answers = offline::Answers::default();
        for question in questions {
            let answer = self.answer(question.to_string().as_bytes())?;
            answers.add(&question, &answer);
        }
        answers.add(&offline::slowest_question(), &json(Ok(slowest))?);
        Ok(page::html(Some(&answers.finish())))
    }

    /// The answer to a `question` of the page's.
    ///
    /// # Errors
    /// If that is no question about this trace, or the trace's files can no longer be read.
    pub fn answer(&self, question: &[u8]) -> Result<String, Error> {
        let (trace, question) = (&self.trace, Question::parse(question, &self.trace)?);
        let summary = |scope: &Scope| self.summaries.get(scope, || Summary::of(scope.of(trace)?));
        let timeline = || self.timeline.get(&(), || Timeline::of(trace));
        match question {
            Question::Overview => {
                let compared = self.comparison.as_ref().map(|it| &it.names);
                let mut overview = overview::of(trace, &self.title, compared);
                overview.range_ns = self.first_range_ns;
                json(Ok(overview))
            }
            Question::Functions { scope } => json(Ok(summary(&scope)?.table())),
            Question::Function { scope, function } => json(summary(&scope)?.function(function)),
            Question::Source { function } => json(Ok(self.sources.excerpt(trace, function))),
            Question::Flame { scope, options } => {
                json(flame::of(trace, &scope, &options, self.comparison.as_ref()))
            }
            Question::Calls { scope, function, lasting_ns } => {
                let _one_at_a_time = self.searching.lock();
                json(calls::list(&scope.of(trace)?, function, lasting_ns))
            }
            Question::Slowest { scope } => {
                let _one_at_a_time = self.searching.lock();
                json(calls::slowest(&scope.of(trace)?))
            }
            Question::Call(call) => {
                let _one_at_a_time = self.searching.lock();
                json(calls::detail(trace, call, &*timeline()?))
            }
            Question::Tracks => json(timeline()?.tracks(trace)),
            Question::Slices(view) => json(timeline()?.slices(trace, &view)),
            Question::Messages { scope } => json(timeline::messages(&scope.of(trace)?)),
        }
    }
}
