//! The answers that a page holds, so that it works without the command.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::calls::Calls;
use crate::{Clock, Report, Trace};

/// So many of the functions with the most self time have a page, and so do those with the slowest calls.
const FUNCTION_PAGES: usize = 100;
const FRAMES: usize = 20_000;

/// The text of a JSON list of questions and their answers.
#[derive(Default)]
pub struct Answers(Vec<String>);

impl Answers {
    pub fn add(&mut self, question: &Value, answer: &str) {
        self.0.push(format!("[{question},{answer}]"));
    }

    pub fn finish(self) -> String {
        format!("[{}]", self.0.join(","))
    }
}

pub fn slowest_question() -> Value {
    json!({ "ask": "slowest" })
}

/// The questions to answer besides that for the `slowest` calls. Each is as the page would put it.
pub fn questions(trace: &Trace, slowest: &Calls, has_comparison: bool) -> Vec<Value> {
    let mut functions = BTreeSet::from_iter(slowest.calls.iter().map(|call| call.function));
    let busiest = Report::of(&trace.for_graph()).map(|report| report.functions).unwrap_or_default();
    functions.extend(
        busiest.iter().take(FUNCTION_PAGES).filter_map(|it| trace.names().index_of(&it.name)),
    );

    let mut questions = vec![json!({ "ask": "overview" })];
    for clock in [Clock::Wall].into_iter().chain(trace.has_cpu_time().then_some(Clock::Cpu)) {
        questions.push(json!({ "ask": "functions", "clock": clock }));
        for function in &functions {
            questions.push(json!({ "ask": "function", "clock": clock, "function": function }));
        }
        for compared in [false].into_iter().chain(has_comparison.then_some(true)) {
            for inverted in [false, true] {
                questions.push(json!({
                    "ask": "flame", "clock": clock, "inverted": inverted, "compared": compared, "frames": FRAMES,
                }));
            }
        }
    }
    questions
}
