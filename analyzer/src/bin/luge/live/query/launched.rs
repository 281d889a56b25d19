//! Puts a query to every process of a command.

use std::io::ErrorKind;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use luge_analyzer::Answer;
use luge_format::options::VARIABLE;
use luge_query::protocol::{socket_for_children, stall_marker};

use super::connections::{Message, Origin, Print, Talks};
use crate::{Result, cli, record, sys};

const ACCEPT_INTERVAL: Duration = Duration::from_millis(2);
/// How long the descendants of a command have to end by themselves after it.
const GRACE: Duration = Duration::from_secs(1);

/// What the thread that lets processes in shares with the one that talks to them.
#[derive(Default)]
struct Admission {
    /// How often it has passed on all the processes that were waiting.
    passes: AtomicU64,
    is_closing: AtomicBool,
}

/// Lets processes in on a thread of its own, so that none waits for another's query to be bound.
fn let_in(socket: &Path, talks: &mut Talks) -> Result<Arc<Admission>> {
    let mut listeners = Vec::new();
    for (path, origin) in [(socket, Origin::Asked), (&socket_for_children(socket), Origin::Forked)]
    {
        let listener = UnixListener::bind(path)?;
        listener.set_nonblocking(true)?;
        listeners.push((listener, origin));
    }
    let admission = Arc::new(Admission::default());
    let (shared, request, sender) =
        (admission.clone(), talks.request.clone(), talks.sender.clone());
    talks.expects_more = true;
    std::thread::spawn(move || {
        loop {
            let (is_last_time, mut has_all) = (shared.is_closing.load(SeqCst), true);
            for (listener, origin) in &listeners {
                let failure = loop {
                    let stream = match listener.accept() {
                        Ok((stream, _)) => stream,
                        Err(failure) => break failure,
                    };
                    if *origin == Origin::Asked {
                        // If the process has gone, reading from it tells.
                        let _ = request.send(&stream);
                    }
                    let _ = sender.send(Message::Connected(stream, *origin));
                };
                has_all &= failure.kind() == ErrorKind::WouldBlock;
            }
            if is_last_time {
                drop(listeners);
                return sender.send(Message::NoMore { has_all });
            }
            shared.passes.fetch_add(1, SeqCst);
            std::thread::sleep(ACCEPT_INTERVAL);
        }
    });
    Ok(admission)
}

fn command(arguments: &cli::Query, socket: &Path) -> Result<Command> {
    let recorder = arguments.snapshot_dir.iter().map(|it| format!("snapshot_dir={}", it.display()));
    let words: Vec<_> = recorder.chain([format!("query={}", socket.display())]).collect();
    let own = shlex::try_join(words.iter().map(String::as_str))?;
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    command.env(VARIABLE, format!("{} {own}", std::env::var(VARIABLE).unwrap_or_default()));
    if arguments.json {
        command.stdout(std::io::stderr());
    }
    Ok(command)
}

/// A command that runs under a query.
struct Launched<'a> {
    child: Child,
    socket: &'a Path,
    admission: &'a Admission,
    duration: Option<Duration>,
}

impl Launched<'_> {
    fn talk(&mut self, talks: &mut Talks, print: Print) -> Result {
        let (marker, mut ended) = (stall_marker(self.socket), None);
        // How many passes there had been when the command and all known processes had ended.
        let mut quiet_since = None;
        while talks.expects_more || talks.is_talking() {
            let _ = std::fs::remove_file(&marker);
            if ended.is_none() && self.child.try_wait()?.is_some() {
                ended = Some(Instant::now());
            }
            let is_due = talks.is_due(self.duration);
            let is_past_grace = ended.is_some_and(|ended| ended.elapsed() > GRACE);
            if is_due || is_past_grace {
                self.admission.is_closing.store(true, SeqCst);
                talks.end(!is_due);
            }
            let passes = self.admission.passes.load(SeqCst);
            talks.listen(print)?;
            if ended.is_none() || talks.is_talking() {
                quiet_since = None;
                continue;
            }
            // A child connects before it lets go of its parent's connection, so a whole pass finds it.
            let since = *quiet_since.get_or_insert_with(|| self.admission.passes.load(SeqCst));
            if passes >= since + 2 {
                self.admission.is_closing.store(true, SeqCst);
            }
        }
        Ok(())
    }
}

/// Returns the command's status too. The command runs on to its end, even if the query ends first.
pub fn ask(mut talks: Talks, arguments: &cli::Query, print: Print) -> Result<(Result<Answer>, u8)> {
    let folder = record::socket_folder()?;
    let socket = folder.path().join("query");
    let admission = let_in(&socket, &mut talks)?;
    let forwarding = sys::signals::Forwarding::start();
    let child = record::spawn(&mut command(arguments, &socket)?)?;
    forwarding.to(child.id());
    let duration = arguments.duration;
    let mut launched = Launched { child, socket: &socket, admission: &admission, duration };
    let talked = launched.talk(&mut talks, print);
    admission.is_closing.store(true, SeqCst);
    talks.hang_up();
    let answer = talked.and_then(move |()| talks.finish());
    Ok((answer, record::as_a_shell_has_it(launched.child.wait()?)))
}
