//! Why an answer is not complete, in words and as data.

use luge_format::first_few;
use luge_query::Fault;
use luge_query::protocol::{self, Loss};

use crate::text;

/// One kind of code or process that a query did not cover.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Gap {
    /// How many there were.
    pub count: u64,
    /// What is known of each, such as a function's name and what is wrong with its sleds.
    pub details: std::collections::BTreeSet<String>,
}

/// How JSON names a cause, and how a warning explains it.
pub(super) struct Cause {
    pub key: &'static str,
    pub words: &'static str,
}

impl Gap {
    /// The same detail from several processes counts once.
    pub(super) fn add(&mut self, detail: String) {
        if detail.is_empty() || self.details.insert(detail) {
            self.count += 1;
        }
    }

    pub(super) fn warning(&self, kind: protocol::Gap) -> String {
        let (words, count) = (of_gap(kind).words, text::count(self.count));
        if self.details.is_empty() {
            return format!("{words}: {count}");
        }
        let show = |detail: &String| match kind {
            protocol::Gap::Disturbed => format!("a handler for `{detail}` came or went"),
            _ => detail.clone(),
        };
        format!("{words}: {count} ({})", first_few(self.details.iter().map(show)))
    }
}

pub(super) fn of_gap(gap: protocol::Gap) -> Cause {
    use protocol::Gap::*;
    let (key, words) = match gap {
        Object => ("object", "programs or libraries whose functions no probe sees"),
        Function => ("function", "functions that could not be patched"),
        LateLibrary => (
            "late_library",
            "kinds of call that no probe sees, in libraries that were loaded during the query",
        ),
        Disturbed => ("handler", "functions of which some calls are missed"),
        Child => (
            "child",
            "forked children that could not connect, or were idle when their last results were due",
        ),
        StuckThread => (
            "stuck_thread",
            "processes with a thread that was stopped in a probe, and kept its last results",
        ),
        CutShort => (
            "cut_short",
            "processes whose last results are missing, as they were killed or stopped, called `exec` \
             or `_exit`, closed luge's socket, or were read too slowly",
        ),
        NotAsked => (
            "not_asked",
            "processes that ran without the query, as they refused it or this command did not answer \
             them in time",
        ),
        Outlived => ("outlived", "processes that ran on after the command, and so after the query"),
    };
    Cause { key, words }
}

pub(super) fn of_loss(loss: Loss) -> &'static str {
    match loss {
        Loss::Reentered => "events that no probe saw, as a signal handler made them during a probe",
        Loss::NoMemory => {
            "events that no probe saw, as their thread was one too many or could get no memory"
        }
        Loss::ServerStopped => {
            "events that no probe saw, as a thread of luge's was kept from running for over a second"
        }
        Loss::ChannelBusy => "messages that no probe saw, as their channel had no free slot",
        Loss::NoImportRecord => "events that no probe saw, as too many calls of imports were open",
        Loss::UnreadOutput => "outputs that were dropped, as this command read them too slowly",
        Loss::UnreadRow => {
            "updates of rows that were dropped, as this command read them too slowly"
        }
    }
}

pub(super) fn of_fault(fault: Fault) -> Cause {
    let (key, words) = match fault {
        Fault::DivisionByZero => ("division_by_zero", "a division by zero"),
        Fault::Overflow => ("overflow", "an overflow"),
        Fault::WrongType => ("wrong_type", "a value of the wrong type"),
        Fault::MissingValue => ("missing_value", "a value that was not there"),
        Fault::TooLong => ("too_long", "text that was too long"),
        Fault::TooDeep => ("too_deep", "a stack that was too deep"),
        Fault::TableFull => ("table_full", "a full table; use fewer keys"),
        Fault::ArrayFull => ("array_full", "full arrays; delete the elements that are done with"),
        Fault::OutputFull => ("output_full", "too much output; print less, or aggregate"),
        Fault::LeftOpen => {
            ("left_open", "a call that was left by unwinding, `longjmp` or a switch of stacks")
        }
        Fault::Contended => ("contended", "a variable that another thread was stopped in"),
        Fault::NoMemory => ("no_memory", "a lack of memory; raise the process's limits"),
    };
    Cause { key, words }
}

/// Whether a firing that was abandoned for `fault` met a limit of luge's, and no mistake of the program's.
pub(super) fn is_loss(fault: Fault) -> bool {
    use Fault::*;
    matches!(fault, TooDeep | TableFull | ArrayFull | OutputFull | Contended | NoMemory)
}
