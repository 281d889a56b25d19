//! What is known of one wait of a future, and its words.

use std::fmt;

use serde::Serialize;

use crate::Values;
use crate::text::{self, duration};

/// The time between two polls of a future, or a part of that.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Wait {
    /// When the wait began, since the trace did.
    pub start_ns: u64,
    /// How long it took.
    pub duration_ns: u64,
    /// The innermost `.await` that the future was suspended at. In a `join!` or a `select!` there may be several.
    pub suspended_at: Vec<Await>,
    /// The part of the wait before the wake; `None` if no wake is known.
    pub not_ready_ns: Option<u64>,
    /// The rest, in which the future could have run.
    pub ready_ns: Option<u64>,
    /// Whether the wakes of the future's task were recorded.
    pub has_wakes: bool,
    /// Who made the future ready.
    pub woken_by: Option<Waker>,
    /// Whether the next poll left the future at the same `.await`, so that the wake may have been for another.
    #[serde(rename = "suspended_again")]
    pub is_suspended_again: bool,
    /// Whether the future went on without what it awaited, as after a timeout.
    #[serde(rename = "given_up")]
    pub is_given_up: bool,
    /// What the thread of the next poll ran while the future was ready.
    pub worker_ran: Vec<Activity>,
    /// How many waits at this `.await` were part of the cause, of which this one is the longest.
    pub count: u64,
    /// The time in all of those.
    pub total_ns: u64,
    /// When the `.await` began to wait. That may be some polls before the wait's own start.
    #[serde(skip)]
    pub(crate) since_ns: u64,
    /// Who ended the last of those waits, if that was another. Either may be the cause: a loop that awaits again
    /// looks like a future that was polled for another's sake.
    #[serde(skip)]
    pub(crate) last_waker: Option<String>,
}

/// A place where a future can be suspended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Await {
    /// The name of the async function.
    pub name: String,
    /// The function's file.
    pub file: Option<String>,
    /// The line of the `.await`; `None` if a macro hides it, and in a span or a task.
    pub line: Option<u32>,
    /// What is awaited, without its arguments; `None` likewise.
    pub awaited: Option<String>,
    /// Whether this stands for any `.await` inside a span or a task.
    #[serde(skip)]
    pub(crate) may_be_any: bool,
}

/// What has woken a future.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WakerKind {
    /// A traced call or future, as through a lock or a channel.
    Call,
    /// The end of a task or of a blocking job.
    End,
    /// A timer.
    Timer,
    /// A socket or another descriptor.
    Io,
    /// One of the last two.
    TimerOrIo,
    /// The future's own task, as when it yields.
    Itself,
    /// Code that is not traced.
    #[default]
    Untraced,
}

/// The one who has woken a future, and what that one did while the future was not ready.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Waker {
    /// What it is.
    pub kind: WakerKind,
    /// The traced call or future, if it is one.
    #[serde(flatten)]
    pub party: Option<Party>,
    /// The thread of the wake, by its name and id.
    pub thread: String,
    /// Whether the kind or the party is a guess, as the wake came from no traced call.
    #[serde(rename = "guessed")]
    pub is_guessed: bool,
    /// How many more futures of the party's function had each woken the next, as in the queue of a lock.
    pub queued: u64,
    /// The calls that the party, and that queue, spent the time in.
    pub ran: Vec<Activity>,
    /// What they waited for themselves.
    pub waited: Vec<Wait>,
    /// The calls that may have kept the thread from looking at its timers and I/O, or from starting the party.
    /// This is always a guess.
    pub held_up_by: Vec<Activity>,
}

/// A call or a future.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Party {
    /// The name of its function.
    pub name: String,
    /// Its recorded arguments.
    pub args: Values,
}

/// Some calls of one function.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Activity {
    /// The function, and then the callees that had most of its time. Each has arguments if one call had most.
    pub stack: Vec<Party>,
    /// How many calls or polls there were.
    pub calls: u64,
    /// Their time within the wait.
    pub duration_ns: u64,
    /// The thread of the longest, by its name and id.
    pub thread: String,
}

impl Await {
    /// The `.await` within its function.
    pub(crate) fn place(&self) -> String {
        let file = self.file.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or("line");
        match self.awaited.as_ref().zip(self.line) {
            Some((awaited, line)) => format!("`{awaited}.await` at {file}:{line}"),
            None if self.may_be_any => "an `.await`".into(),
            None => "an `.await` in a macro".into(),
        }
    }
}

impl fmt::Display for Await {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} in {}", self.place(), self.name)
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&text::signature(&self.name, &self.args, &Values::default()))
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.stack.iter().map(Party::to_string)).join(" > "))?;
        write!(f, " for {}", duration(self.duration_ns))?;
        if self.calls > 1 { write!(f, ", in {} calls", text::count(self.calls)) } else { Ok(()) }
    }
}

const GUESS: &str = " [a guess]";

impl Waker {
    /// What tells this waker from others, whichever call of its function it is.
    pub(crate) fn identity(&self) -> (WakerKind, Option<&str>) {
        (self.kind, self.party.as_ref().map(|party| party.name.as_str()))
    }

    /// Who it is, in a few words.
    pub(crate) fn who(&self) -> String {
        let who = match (self.kind, &self.party) {
            (WakerKind::End, Some(party)) => format!("the end of {party}"),
            (_, Some(party)) => party.to_string(),
            (WakerKind::End, None) => "the end of a task that is not traced".into(),
            (WakerKind::Timer, _) => "a timer".into(),
            (WakerKind::Io, _) => "I/O".into(),
            (WakerKind::TimerOrIo, _) => "a timer or I/O".into(),
            (WakerKind::Itself, _) => "its own task".into(),
            (WakerKind::Call | WakerKind::Untraced, None) => "code that is not traced".into(),
        };
        who + if self.is_guessed { GUESS } else { "" }
    }

    /// The greatest part of what it did, as the end of a sentence.
    fn main_cause(&self) -> String {
        let who = self.who();
        let ran = self.ran.first().map(|it| {
            // The party's own name has just been said.
            let is_party =
                self.party.as_ref().map(Party::to_string) == it.stack.first().map(Party::to_string);
            let rest = Activity { stack: it.stack[usize::from(is_party)..].to_vec(), ..it.clone() };
            let words = match (is_party, rest.stack.is_empty()) {
                (true, true) => format!("{who}, which ran{rest}"),
                (true, false) => format!("{who}, which was in {rest}"),
                _ => format!("{who}, behind {rest}"),
            };
            (it.duration_ns, words)
        });
        let waited = self
            .waited
            .first()
            .map(|it| (it.total_ns, format!("{who}, which {}", it.main_cause())));
        let held_up = self.held_up_by.first();
        let held_up = held_up.map(|it| (it.duration_ns, format!("{who}, held up by {it}{GUESS}")));
        [ran, waited, held_up].into_iter().flatten().max_by_key(|it| it.0).map_or(who, |it| it.1)
    }
}

impl Wait {
    /// Notes who has ended the `last` wait at this one's `.await`, unless this one's own end got past it.
    pub(crate) fn compare_with_last(&mut self, last: &Self) {
        if self.is_suspended_again
            && self.woken_by.as_ref().map(Waker::identity)
                != last.woken_by.as_ref().map(Waker::identity)
        {
            self.last_waker =
                Some(last.woken_by.as_ref().map_or("no known wake".into(), Waker::who));
        }
    }

    pub(crate) fn places(&self) -> String {
        const SHOWN: usize = 2;
        let shown = Vec::from_iter(self.suspended_at.iter().take(SHOWN).map(Await::to_string));
        match self.suspended_at.len().saturating_sub(SHOWN) {
            0 => shown.join(" and "),
            more => format!("{}, and {more} more", shown.join(", ")),
        }
    }

    /// What most of the wait comes down to, as a sentence without its subject.
    pub(crate) fn main_cause(&self) -> String {
        let times = if self.count > 1 {
            format!(" in {} waits", text::count(self.count))
        } else {
            String::new()
        };
        let mut waited = format!("waited {}{times} on {}", duration(self.total_ns), self.places());
        // The cause is known only of the longest wait, which must not pass for that of many.
        if self.count > 1 && self.duration_ns < self.total_ns / 2 {
            waited += &format!(", the longest of them {}", duration(self.duration_ns));
        }
        match (&self.woken_by, self.worker_ran.first()) {
            (_, Some(ran)) if self.ready_ns > self.not_ready_ns => {
                format!("{waited}, ready while its worker was in {ran}")
            }
            _ if self.ready_ns > self.not_ready_ns => format!("{waited}, mostly ready but not run"),
            (Some(waker), _) if self.last_waker.is_some() => {
                let last = self.last_waker.as_deref().unwrap_or_default();
                format!(
                    "{waited}; the last was ended by {last}, and the longest by {}",
                    waker.who()
                )
            }
            (Some(waker), _) if self.is_given_up => {
                format!("{waited}, and gave that up when woken by {}", waker.main_cause())
            }
            (Some(waker), _) => format!("{waited} for {}", waker.main_cause()),
            (None, _) => waited,
        }
    }

    /// The lines that explain the wait, each with its depth below the wait's own.
    pub(crate) fn lines(&self) -> Vec<(usize, String)> {
        let Some((not_ready_ns, ready_ns)) = self.not_ready_ns.zip(self.ready_ns) else {
            let why = match self.has_wakes {
                true => "no wake was seen",
                false if self.suspended_at.iter().any(|it| it.may_be_any) => {
                    "its wake is unknown, as no waker of a known executor was seen there"
                }
                false => {
                    "the wakes of this task were not recorded; an unknown executor or a stripped program needs `--all-wakers`"
                }
            };
            return vec![(1, why.into())];
        };
        let not_ready = format!("not ready for {}", duration(not_ready_ns));
        let Some(waker) = &self.woken_by else {
            return vec![(1, format!("{not_ready}, and never woken"))];
        };
        let mut lines =
            vec![(1, format!("{not_ready}, until woken by {} on {}", waker.who(), waker.thread))];
        if self.is_suspended_again {
            lines.push((2, "the next poll left it at the same `.await`".into()));
        }
        lines.extend(
            self.last_waker.iter().map(|it| (2, format!("the last wait there was ended by {it}"))),
        );
        if self.start_ns.saturating_sub(self.since_ns) > self.duration_ns / 10 {
            let earlier = duration(self.start_ns - self.since_ns);
            lines.push((2, format!("since that `.await` began, {earlier} before this wait:")));
        }
        if self.is_given_up {
            lines.push((2, "the next poll went on without what it awaited".into()));
        }
        if waker.queued > 0 {
            lines
                .push((2, format!("in a queue, after {} more like it", text::count(waker.queued))));
        }
        lines.extend(waker.held_up_by.iter().map(|it| (2, format!("held up by {it}{GUESS}"))));
        lines.extend(waker.ran.iter().map(|it| (2, format!("in {it}"))));
        for wait in &waker.waited {
            let others = match wait.count {
                ..=1 => String::new(),
                count => format!(
                    ", the longest of {} that took {}",
                    text::count(count),
                    duration(wait.total_ns)
                ),
            };
            lines.push((
                2,
                format!("waiting {} on {}{others}", duration(wait.duration_ns), wait.places()),
            ));
            lines.extend(wait.lines().into_iter().map(|(depth, line)| (depth + 2, line)));
        }
        lines.push((1, format!("ready for {}", duration(ready_ns))));
        let busy = |it: &Activity| (2, format!("its worker {} was in {it}", it.thread));
        lines.extend(self.worker_ran.iter().map(busy));
        lines
    }
}
