//! Puts a query to a live process, or to every process of a command.

use std::io::BufReader;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use luge_analyzer::{Answer, Asking, Heard, Peer, Printed, Query};
use luge_format::Budget;
use luge_format::control::{Reply, Request, receive_reply, send_reply};
use luge_format::options::{Options, VARIABLE};

use super::client::{Client, PATIENCE};
use crate::cli::{self, Target};
use crate::{Result, output, record, settings};

const CHECK: Duration = Duration::from_millis(5);
/// Reports that may wait here, so that a process need not while they are merged.
const BACKLOG: usize = 256;

/// A process's number, and its next reply unless it has gone.
type Message = (usize, Option<Reply>);

struct Process {
    stream: UnixStream,
    /// Once it has been sent the query.
    peer: Option<Peer>,
    is_armed: bool,
}

pub struct Talks<'a> {
    pub asking: Asking<'a>,
    budget: Budget,
    request: Request,
    /// `None` once it has ended.
    processes: Vec<Option<Process>>,
    messages: (SyncSender<Message>, Receiver<Message>),
    /// When the first was armed.
    armed: Option<Instant>,
    /// Why the last one was not.
    refusal: Option<Box<dyn std::error::Error + Send + Sync>>,
    /// How many warnings have been shown.
    told: usize,
}

pub type Print<'a> = &'a mut dyn FnMut(&mut Talks, Printed) -> Result;

impl<'a> Talks<'a> {
    /// Of `options`, its imports and budget count.
    fn new(query: &'a Query, options: &Options) -> Result<Self> {
        let (asking, messages) = (Asking::new(query), sync_channel(BACKLOG));
        Ok(Self {
            asking,
            budget: options.budget.unwrap_or(Budget::DEFAULT),
            request: Request::Query(options.to_text().ok_or("an option holds a NUL")?),
            processes: Vec::new(),
            messages,
            armed: None,
            refusal: None,
            told: 0,
        })
    }

    fn add(&mut self, stream: UnixStream) -> Result {
        stream.set_read_timeout(Some(PATIENCE))?;
        // A refusal may have closed the socket already, and is still there to be read.
        let _ = self.request.send(&stream);
        let (mut from, number, sender) =
            (BufReader::new(stream.try_clone()?), self.processes.len(), self.messages.0.clone());
        std::thread::spawn(move || {
            while let Ok(reply) = receive_reply(&mut from) {
                let _ = sender.send((number, Some(reply)));
            }
            sender.send((number, None))
        });
        self.processes.push(Some(Process { stream, peer: None, is_armed: false }));
        Ok(())
    }

    fn is_talking(&self) -> bool {
        self.processes.iter().any(Option::is_some)
    }

    /// Has each process send its last results.
    fn end(&self) {
        self.processes
            .iter()
            .flatten()
            .filter(|it| it.is_armed)
            .for_each(|it| _ = it.stream.shutdown(Shutdown::Write));
    }

    fn is_due(&self, duration: Option<Duration>) -> bool {
        self.armed.zip(duration).is_some_and(|(armed, duration)| armed.elapsed() >= duration)
    }

    /// Takes a message, if one comes soon.
    fn listen(&mut self, print: Print) -> Result {
        let Ok((number, reply)) = self.messages.1.recv_timeout(CHECK) else { return Ok(()) };
        let Some(process) = &mut self.processes[number] else { return Ok(()) };
        match (reply, &process.peer) {
            (Some(Ok(catalog)), None) => match self.asking.offer(&catalog, self.budget) {
                Ok((body, peer)) => {
                    process.peer = Some(peer);
                    // If it has gone, that comes next.
                    return send_reply(&process.stream, &Ok(body)).or(Ok(()));
                }
                Err(error) => self.refusal = Some(error.into()),
            },
            (Some(Ok(report)), Some(peer)) => match self.asking.hear(peer, &report)? {
                Heard::Last => {}
                Heard::Nothing => return Ok(()),
                Heard::Armed => {
                    (process.is_armed, self.armed) = (true, self.armed.or(Some(Instant::now())));
                    return Ok(());
                }
                Heard::Printed(all) => return all.into_iter().try_for_each(|it| print(self, it)),
            },
            (Some(Err(refusal)), _) => self.refusal = Some(refusal.into()),
            (None, _) if process.is_armed => {
                self.asking.is_complete = false;
                self.asking.warn("a process was killed or stopped, called `exec`, or was read too slowly, so its last results are missing".into());
            }
            (None, _) => {
                self.refusal = Some(
                    "the process gave no answer. Check that it is running, and not stopped".into(),
                )
            }
        }
        self.processes[number].take().inspect(|it| _ = it.stream.shutdown(Shutdown::Both));
        Ok(())
    }

    fn tell(&mut self) {
        self.asking.warnings[std::mem::replace(&mut self.told, self.asking.warnings.len())..]
            .iter()
            .for_each(output::warn);
    }

    fn finish(self) -> Result<Answer> {
        if self.armed.is_none() {
            let unheard = "no process took the query; put `#[luge::instrument_sled]` on some functions and keep luge's `runtime` feature, or use `luge build`";
            return Err(self.refusal.unwrap_or(unheard.into()));
        }
        let answer = self.asking.finish();
        answer.warnings[self.told..].iter().for_each(output::warn);
        Ok(answer)
    }
}

/// Calls `armed` once the probes are on.
pub fn ask_process(
    query: &Query,
    target: &Target,
    options: &Options,
    duration: Option<Duration>,
    armed: &dyn Fn(),
    print: Print,
) -> Result<Answer> {
    let (client, mut talks, is_asked_to_end) =
        (Client::connect(target)?, Talks::new(query, options)?, super::on_signal()?);
    talks.add(client.stream)?;
    while talks.is_talking() {
        let was_armed = talks.armed.is_some();
        talks.listen(print)?;
        if talks.armed.is_some() && !was_armed {
            armed();
        }
        talks.tell();
        if is_asked_to_end.load(Relaxed) || talks.is_due(duration) {
            talks.end();
        }
    }
    talks.finish()
}

fn options(arguments: &cli::Query, default_budget: Budget) -> Result<Options> {
    let imports = settings::of_query(&arguments.import, arguments.config.as_deref())?;
    Ok(Options { budget: arguments.budget.or(Some(default_budget)), ..imports })
}

/// Returns the command's status too. That runs on to its end, even if the query ends first.
fn ask_command(
    query: &Query,
    arguments: &cli::Query,
    print: Print,
) -> Result<(Result<Answer>, u8)> {
    let mut talks = Talks::new(query, &options(arguments, Budget::UNLIMITED)?)?;
    let cli::Query { command, duration, snapshot_dir, json, .. } = arguments;
    let folder = record::socket_folder()?;
    let path = folder.path().join("query");
    let listener = UnixListener::bind(&path)?;
    listener.set_nonblocking(true)?;
    let recorder = snapshot_dir.iter().map(|it| format!("snapshot_dir={}", it.display()));
    let words: Vec<_> = recorder.chain([format!("query={}", path.display())]).collect();
    let own = shlex::try_join(words.iter().map(String::as_str))?;
    let mut child = Command::new(&command[0]);
    child
        .args(&command[1..])
        .env(VARIABLE, format!("{} {own}", std::env::var(VARIABLE).unwrap_or_default()));
    if *json {
        child.stdout(std::io::stderr());
    }
    let (forwarding, mut child) =
        (record::signals::Forwarding::start(), record::spawn(&mut child)?);
    forwarding.to(child.id());
    let mut listener = Some(listener);
    let mut talk = || -> Result {
        while listener.is_some() || talks.is_talking() {
            let is_over = child.try_wait()?.is_some() || talks.is_due(*duration);
            while let Some(Ok((stream, _))) = listener.as_ref().map(UnixListener::accept) {
                talks.add(stream)?;
            }
            if is_over {
                listener = None;
                talks.end();
            }
            talks.listen(print)?;
            talks.tell();
        }
        Ok(())
    };
    let talked = talk();
    talks.processes.iter().flatten().for_each(|it| _ = it.stream.shutdown(Shutdown::Both));
    drop(listener);
    Ok((talked.and_then(|()| talks.finish()), record::as_a_shell_has_it(child.wait()?)))
}

/// Returns the status to exit with.
pub fn query(
    query: &Query,
    arguments: &cli::Query,
    show: &dyn Fn(&Answer) -> Result,
) -> Result<u8> {
    let print = &mut |_: &mut Talks, printed| output::print(&printed, arguments.json);
    if arguments.command.is_empty() {
        let cli::Query { target, duration, .. } = arguments;
        let armed = || {
            output::tell(
                "",
                if duration.is_some() { "asking" } else { "asking; press Ctrl-C to finish" },
            )
        };
        let answer = ask_process(
            query,
            target,
            &options(arguments, Budget::DEFAULT)?,
            *duration,
            &armed,
            print,
        )?;
        return show(&answer).map(|()| u8::from(!answer.complete));
    }
    let (answer, status) =
        ask_command(query, arguments, print).unwrap_or_else(|error| (Err(error), 0));
    match answer.and_then(|it| show(&it)) {
        Err(error) if !output::is_closed_pipe(&*error) => {
            output::fail(&*error);
            Ok(if status == 0 { record::FAILED } else { status })
        }
        _ => Ok(status),
    }
}
