//! Runs a query in every process of a command.

use std::io::ErrorKind;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use luge_analyzer::{Answer, Query};
use luge_format::options::{Options, VARIABLE};
use luge_query::protocol::{socket_for_children, stall_marker};

use super::connections::{Connections, Incoming, Origin, Print};
use crate::probing::Launch;
use crate::{Result, cli, launching, sys};

const ACCEPT_INTERVAL: Duration = Duration::from_millis(2);
/// How long the descendants of a command have to end by themselves after it.
const GRACE: Duration = Duration::from_secs(1);

/// What the thread that accepts connections shares with the thread that serves them.
#[derive(Default)]
struct Acceptor {
    /// How often the accepting thread has passed on all the processes that were waiting.
    passes: AtomicU64,
    is_closing: AtomicBool,
}

/// Accepts connections on a thread of its own, so that none waits for another's query to be bound.
fn start_accepting(socket: &Path, connections: &mut Connections) -> Result<Arc<Acceptor>> {
    let mut listeners = Vec::new();
    for (path, origin) in [(socket, Origin::Asked), (&socket_for_children(socket), Origin::Forked)]
    {
        let listener = UnixListener::bind(path)?;
        listener.set_nonblocking(true)?;
        listeners.push((listener, origin));
    }
    let acceptor = Arc::new(Acceptor::default());
    let (shared, request, sender) =
        (acceptor.clone(), connections.request.clone(), connections.sender.clone());
    connections.expects_more = true;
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
                    let _ = sender.send(Incoming::Connected(stream, *origin));
                };
                has_all &= failure.kind() == ErrorKind::WouldBlock;
            }
            if is_last_time {
                drop(listeners);
                return sender.send(Incoming::NoMore { has_all });
            }
            shared.passes.fetch_add(1, SeqCst);
            std::thread::sleep(ACCEPT_INTERVAL);
        }
    });
    Ok(acceptor)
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
    acceptor: &'a Acceptor,
    duration: Option<Duration>,
}

impl Launched<'_> {
    fn serve(&mut self, connections: &mut Connections, print: Print) -> Result {
        let (marker, mut ended) = (stall_marker(self.socket), None);
        // How many passes there had been when the command and all known processes had ended.
        let mut quiet_since = None;
        while connections.expects_more || connections.any_open() {
            let _ = std::fs::remove_file(&marker);
            if ended.is_none() && self.child.try_wait()?.is_some() {
                ended = Some(Instant::now());
            }
            let is_due = connections.is_due(self.duration);
            let is_past_grace = ended.is_some_and(|ended| ended.elapsed() > GRACE);
            if is_due || is_past_grace {
                self.acceptor.is_closing.store(true, SeqCst);
                connections.end(!is_due);
            }
            let passes = self.acceptor.passes.load(SeqCst);
            connections.listen(print)?;
            if ended.is_none() || connections.any_open() {
                quiet_since = None;
                continue;
            }
            // A child connects before it lets go of its parent's connection, so a whole pass finds it.
            let since = *quiet_since.get_or_insert_with(|| self.acceptor.passes.load(SeqCst));
            if passes >= since + 2 {
                self.acceptor.is_closing.store(true, SeqCst);
            }
        }
        Ok(())
    }
}

/// Returns the command's status too. The command runs on to its end, even if the query ends first.
pub fn ask(
    query: &Query,
    options: Options,
    arguments: &cli::Query,
    print: Print,
) -> Result<(Result<Answer>, u8)> {
    let folder = launching::socket_folder()?;
    let launch = Launch::prepare(&options, Some(&arguments.command[0]), folder.path())?;
    let mut connections = Connections::new(query, &Options { probes: Vec::new(), ..options })?;
    connections.refusal = launch.obstacle.clone().map(Into::into);
    let socket = folder.path().join("query");
    let acceptor = start_accepting(&socket, &mut connections)?;
    let forwarding = sys::signals::Forwarding::start();
    let child = launching::spawn(command(arguments, &socket)?.envs(launch.variables.clone()))?;
    forwarding.to(child.id());
    let duration = arguments.duration;
    let mut launched = Launched { child, socket: &socket, acceptor: &acceptor, duration };
    let served = launched.serve(&mut connections, print);
    acceptor.is_closing.store(true, SeqCst);
    connections.close_all();
    let answer = served.and_then(move |()| connections.finish());
    Ok((answer, launching::shell_status(launched.child.wait()?)))
}
