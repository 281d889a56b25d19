//! The connections to all the processes that run one query.

use std::collections::{HashMap, HashSet};
use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use luge_analyzer::{Answer, Printed, Query, QueryClient, Reported, SiteNames};
use luge_format::Budget;
use luge_format::control::{Reply, Request, receive_reply, send_reply};
use luge_format::options::Options;
use luge_query::protocol::Gap;

use crate::live::client::TIMEOUT;
use crate::{Result, output};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Reports that may wait here, so that a process need not keep them while they are merged.
const BACKLOG: usize = 256;
/// How long a forked child has to notice the end. It does so only when a probe fires there.
const CHILD_TIMEOUT: Duration = Duration::from_millis(300);
const NO_ANSWER: &str = "the process gave no answer. Check that it is running, and not stopped";
const NO_PROCESS: &str = "no process took the query; put `#[luge::instrument_sled]` on some functions \
                          and keep luge's `runtime` feature, or use `luge build`";

/// How a process came by the query.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The process was sent the request, and answers with its catalog.
    Asked,
    /// The process is a forked child, and has its parent's query.
    Forked,
}

/// What the threads that read from processes pass on.
pub enum Incoming {
    Connected(UnixStream, Origin),
    /// A process's number, and its next reply.
    Reply(usize, Reply),
    Closed(usize),
    /// No more processes will connect. Says whether all that tried were let in.
    NoMore {
        has_all: bool,
    },
}

struct Connection {
    stream: Arc<UnixStream>,
    origin: Origin,
    /// `None` until the process has the query.
    site_names: Option<SiteNames>,
    /// Whether probes have fired there, or may have.
    is_armed: bool,
    /// Whether nothing is missing if the process sends no more.
    is_settled: bool,
    /// Whether the process's last report has come.
    has_finished: bool,
    /// When the process was asked for its last results, and whether it had gone by then.
    told_to_end: Option<Instant>,
    had_gone: bool,
}

impl Connection {
    /// Whether the process still has its end of the connection, however many reports are yet to be read.
    fn is_running(&self) -> bool {
        (&*self.stream).write(&[]).is_ok()
    }
}

pub struct Connections<'a> {
    pub client: QueryClient<'a>,
    budget: Budget,
    pub request: Request,
    processes: HashMap<usize, Connection>,
    next_number: usize,
    pub sender: SyncSender<Incoming>,
    messages: Receiver<Incoming>,
    /// Whether more processes may connect.
    pub expects_more: bool,
    /// When the first process was armed.
    pub armed: Option<Instant>,
    /// Why the last process that could not be armed failed.
    pub refusal: Option<Box<dyn std::error::Error + Send + Sync>>,
    /// The warnings that have been shown, and how many kinds of gap there were then.
    shown: HashSet<String>,
    shown_gap_kinds: usize,
}

pub type Print<'a> = &'a mut dyn FnMut(&mut Connections, Printed) -> Result;

impl<'a> Connections<'a> {
    /// Only the imports, the plans and the budget of `options` are used.
    pub fn new(query: &'a Query, options: &Options) -> Result<Self> {
        let (sender, messages) = sync_channel(BACKLOG);
        Ok(Self {
            client: QueryClient::new(query),
            budget: options.budget.unwrap_or(Budget::DEFAULT),
            request: Request::Query(options.to_text().ok_or("an option holds a NUL")?),
            processes: HashMap::new(),
            next_number: 0,
            sender,
            messages,
            expects_more: false,
            armed: None,
            refusal: None,
            shown: HashSet::new(),
            shown_gap_kinds: 0,
        })
    }

    /// Starts to read from a process that has been sent the request, or is a forked child.
    pub fn add(&mut self, stream: UnixStream, origin: Origin) -> Result {
        // A forked child may be silent for as long as it is idle.
        stream.set_read_timeout((origin == Origin::Asked).then_some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let (stream, number, sender) = (Arc::new(stream), self.next_number, self.sender.clone());
        let reading = stream.clone();
        std::thread::Builder::new().stack_size(128 << 10).spawn(move || {
            let mut from = BufReader::new(&*reading);
            while let Ok(reply) = receive_reply(&mut from) {
                let _ = sender.send(Incoming::Reply(number, reply));
            }
            sender.send(Incoming::Closed(number))
        })?;
        let process = Connection {
            stream,
            origin,
            site_names: (origin == Origin::Forked).then(SiteNames::default),
            is_armed: false,
            is_settled: false,
            has_finished: false,
            told_to_end: None,
            had_gone: false,
        };
        self.processes.insert(number, process);
        self.next_number += 1;
        Ok(())
    }

    pub fn any_open(&self) -> bool {
        !self.processes.is_empty()
    }

    /// Has each process send its last results. Call this until all have. With `expects_none`, a process
    /// that still runs is one whose further work the answer lacks.
    pub fn end(&mut self, expects_none: bool) {
        for process in self.processes.values_mut() {
            let is_forked = process.origin == Origin::Forked;
            match process.told_to_end {
                None if process.is_armed || is_forked => {
                    process.had_gone = !process.is_running();
                    if expects_none && !process.had_gone {
                        self.client.add_gap(Gap::Outlived, String::new());
                    }
                    process.told_to_end = Some(Instant::now());
                    let _ = process.stream.shutdown(Shutdown::Write);
                }
                Some(_) if process.has_finished => _ = process.stream.shutdown(Shutdown::Read),
                // What the child has sent can still be read.
                Some(asked) if is_forked && asked.elapsed() > CHILD_TIMEOUT => {
                    let _ = process.stream.shutdown(Shutdown::Read);
                }
                _ => {}
            }
        }
    }

    pub fn close_all(&mut self) {
        for (_, process) in self.processes.drain() {
            let _ = process.stream.shutdown(Shutdown::Both);
        }
    }

    pub fn is_due(&self, duration: Option<Duration>) -> bool {
        self.armed.zip(duration).is_some_and(|(armed, duration)| armed.elapsed() >= duration)
    }

    /// Takes the messages that come in the next few milliseconds.
    pub fn listen(&mut self, print: Print) -> Result {
        let deadline = Instant::now() + POLL_INTERVAL;
        let mut next = self.messages.recv_timeout(POLL_INTERVAL).ok();
        while let Some(message) = next {
            match message {
                Incoming::Connected(stream, origin) => self.add(stream, origin)?,
                Incoming::Reply(number, Ok(body)) => self.take_report(number, &body, print)?,
                Incoming::Reply(number, Err(refusal)) => self.refuse(number, refusal.into()),
                Incoming::Closed(number) => self.on_closed(number),
                Incoming::NoMore { has_all } => {
                    self.expects_more = false;
                    if !has_all {
                        self.client.add_gap(Gap::NotAsked, "too many files were open".into());
                    }
                }
            }
            next = if Instant::now() < deadline { self.messages.try_recv().ok() } else { None };
        }
        Ok(())
    }

    fn remove(&mut self, number: usize) -> Option<Connection> {
        self.processes.remove(&number).inspect(|it| _ = it.stream.shutdown(Shutdown::Both))
    }

    fn refuse(&mut self, number: usize, refusal: Box<dyn std::error::Error + Send + Sync>) {
        if self.remove(number).is_some() {
            self.client.add_gap(Gap::NotAsked, refusal.to_string());
            self.refusal = Some(refusal);
        }
    }

    /// A process has closed its connection.
    fn on_closed(&mut self, number: usize) {
        let Some(process) = self.remove(number).filter(|it| !it.has_finished) else { return };
        let was_idle = process.told_to_end.is_some() && !process.had_gone;
        let gap = match process.origin {
            Origin::Forked if !process.is_armed || process.is_settled => return,
            Origin::Forked if was_idle => Gap::Child,
            _ if process.is_armed => Gap::CutShort,
            _ => {
                self.refusal = Some(NO_ANSWER.into());
                Gap::NotAsked
            }
        };
        self.client.add_gap(gap, String::new());
    }

    fn take_report(&mut self, number: usize, body: &[u8], print: Print) -> Result {
        let Some(process) = self.processes.get_mut(&number) else { return Ok(()) };
        let Some(site_names) = &mut process.site_names else {
            match self.client.offer(body, self.budget) {
                Ok((answer, site_names)) => {
                    process.site_names = Some(site_names);
                    // If the process has gone, the next message says so.
                    let _ = send_reply(&*process.stream, &Ok(answer));
                }
                Err(error) => self.refuse(number, error.into()),
            }
            return Ok(());
        };
        let reported = self.client.take_report(site_names, body)?;
        process.is_settled = matches!(reported, Reported::Settled);
        match reported {
            Reported::Nothing | Reported::Settled => {}
            // A child that was just forked keeps the connection open until it has one of its own.
            Reported::Last => process.has_finished = true,
            Reported::Armed => {
                process.is_armed = true;
                self.armed.get_or_insert_with(Instant::now);
            }
            Reported::Printed(all) => {
                self.show_new_warnings();
                all.into_iter().try_for_each(|it| print(self, it))?;
            }
        }
        Ok(())
    }

    /// Shows new warnings. That of a kind of gap is shown when the first comes, and again at the end.
    fn show_new_warnings(&mut self) {
        show_new(&mut self.shown, &self.client.warnings);
        if self.client.gap_kinds() > self.shown_gap_kinds {
            self.shown_gap_kinds = self.client.gap_kinds();
            show_new(&mut self.shown, &self.client.gap_warnings());
        }
    }

    pub fn finish(mut self) -> Result<Answer> {
        if self.armed.is_none() {
            return Err(self.refusal.unwrap_or(NO_PROCESS.into()));
        }
        self.client.require_bound()?;
        let answer = self.client.finish();
        show_new(&mut self.shown, &answer.warnings);
        Ok(answer)
    }
}

fn show_new(shown: &mut HashSet<String>, warnings: &[String]) {
    for warning in warnings {
        if shown.insert(warning.clone()) {
            output::warn(warning);
        }
    }
}
