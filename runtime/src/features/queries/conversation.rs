//! The talk with a client about its query. Once probes fire, the server never waits for the client.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use luge_format::control::{Request, receive_reply_within, send_reply};
use luge_format::options::Options;
use luge_format::{Budget, Cursor, Sink};
use luge_query::code::MAX_BYTES;
use luge_query::protocol::{Report, stall_marker};
use luge_query::{Bytecode, Query};

use luge_sys::descriptor::wait_to_read;
use luge_sys::{clock, process, signals};

use super::armed::SERVERS_WAKEUP;
use super::family::{self, Family, is_asked_to_end, send_now};
use super::offer::Offer;
use super::outbox::Outbox;
use super::server::Server;
use crate::error::{Error, ErrorKind};
use crate::features::client::{Client, Reader, TIMEOUT, parse_options, spawn, stream_of};
use crate::sites::imports::ImportFilter;

const ROUND: Duration = Duration::from_millis(100);
/// How soon an `exit()` or the client's end is noticed.
const CHECK: Duration = Duration::from_millis(20);
/// How soon sending is tried again, if the socket has only just filled.
const RETRY: Duration = Duration::from_millis(1);
/// How long a launched process waits for the first word of the client.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(1);
/// How long it waits for any word, if an earlier process of the command has waited in vain.
const STALLED_TIMEOUT: Duration = Duration::from_millis(20);

pub struct Question(Server);

fn refused(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidOption, format!("the process refuses the query: {cause}"))
}

/// Waits until the client says something.
fn await_word(client: &Client, timeout: Duration) -> io::Result<()> {
    // A signal may cut a wait short.
    let deadline = Instant::now() + timeout;
    while !wait_to_read(stream_of(client)?, deadline.saturating_duration_since(Instant::now())) {
        if Instant::now() >= deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
    Ok(())
}

/// Sends the catalog, and returns the client's answer.
fn exchange(client: &Client, offer: &Offer, timeout: Duration) -> io::Result<Vec<u8>> {
    let mut outbox = Outbox::default();
    outbox.reply(|out| out.put(&offer.catalog));
    outbox.flush_all(&|bytes| send_now(client, bytes))?;
    await_word(client, timeout)?;
    Ok(receive_reply_within(Reader::of(client), MAX_BYTES)?.unwrap_or_default())
}

/// Arms the query that is in the client's `answer`.
fn arm(mut offer: Offer, answer: &[u8]) -> Result<Question, Error> {
    let from = &mut Cursor(answer);
    let budget = from.number().and_then(|it| Budget::from_millionths(it).ok());
    let (budget, bytecode) = budget
        .zip(Bytecode::decode(from))
        .ok_or_else(|| refused("it is too large, or is no bytecode of this release of luge"))?;
    let warnings = std::mem::take(&mut offer.warnings);
    let mut server = offer.arm(Query::new(bytecode).map_err(|it| refused(it.reason))?, budget)?;
    for warning in warnings {
        server.outbox().report(Report::Warning, |out| out.put(warning.as_bytes()));
    }
    Ok(Question(server))
}

/// Tells the client what there is, arms what it then asks, and serves it until the query is over.
pub fn serve(client: &Client, options: &str) -> Result<(), Error> {
    let offer = Offer::new(ImportFilter::of(&parse_options(options)?), 0)?;
    let answer = exchange(client, &offer, TIMEOUT).map_err(refused)?;
    arm(offer, &answer).map(|question| question.serve(client))
}

impl Question {
    pub fn serve(mut self, client: &Client) {
        let served = self.run(client);
        // So that the sleds are off while the last reports go, and by the time the client ends.
        let (mut outbox, _serving) = self.0.detach();
        if served.is_ok() {
            outbox.signal(Report::Last);
            let _ = outbox.flush_all(&|bytes| send_now(client, bytes));
        }
    }

    /// If that fails, the client has gone or does not read.
    fn run(&mut self, client: &Client) -> io::Result<()> {
        let (server, send) = (&mut self.0, |bytes: &[u8]| send_now(client, bytes));
        let (mut next_round, mut wakes) = (Instant::now() + ROUND, SERVERS_WAKEUP.count());
        while !server.is_over() && !is_asked_to_end(client) {
            let was_woken = std::mem::replace(&mut wakes, SERVERS_WAKEUP.count()) != wakes;
            if was_woken || next_round <= Instant::now() || server.until_next_tick().is_zero() {
                next_round = Instant::now() + ROUND;
                server.round();
                if !was_woken && luge_sys::thread::has_program_ended() {
                    break;
                }
            }
            server.outbox().flush(&send)?;
            let is_sending = server.outbox().is_sending();
            let until_round = next_round.saturating_duration_since(Instant::now());
            let timeout = until_round.min(server.until_next_tick());
            SERVERS_WAKEUP.wait(wakes, timeout.min(if is_sending { RETRY } else { CHECK }));
        }
        server.end();
        Ok(())
    }
}

/// Takes the query of the client at `path`. The outer error means that the client did not answer.
fn take_query(
    client: &Arc<Client>,
    path: &Path,
    plans: Option<u64>,
) -> io::Result<Result<Question, Error>> {
    let is_stalled = stall_marker(path).exists();
    await_word(client, if is_stalled { STALLED_TIMEOUT } else { LAUNCH_TIMEOUT })?;
    let Request::Query(options) = Request::receive(Reader::of(client))? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let number = process::unique_id(clock::monotonic_ns());
    let offer = |options| Offer::new(ImportFilter::of(&Options { plans, ..options }), number);
    let offer = match parse_options(&options).and_then(offer) {
        Ok(offer) => offer,
        Err(error) => return Ok(Err(error)),
    };
    let answer = exchange(client, &offer, if is_stalled { STALLED_TIMEOUT } else { TIMEOUT })?;
    let family = Family::new(number, path, client)?;
    Ok(arm(offer, &answer).inspect(|question| question.0.follow_forks(family)))
}

/// Before `main`, takes the query of the `luge query` that launched this process. Any failure is
/// told to that, and the program runs on.
pub fn answer_query_at(path: &Path, plans: Option<u64>) {
    let Ok(client) = family::connect(path).map(Arc::new) else { return };
    match take_query(&client, path, plans) {
        Ok(Ok(mut question)) => {
            // The client is to know that probes fired, even if the program dies at once.
            let _ = question.0.outbox().flush(&|bytes| send_now(&client, bytes));
            // The socket is closed and not shut down, as a child that has yet to connect holds it too.
            let _ = spawn(move || question.serve(&client));
        }
        Ok(Err(error)) => {
            let _ = signals::without_raising(|| {
                send_reply(stream_of(&client)?, &Err(error.to_string()))
            });
        }
        Err(cause) if cause.kind() == io::ErrorKind::TimedOut => {
            let _ = File::create_new(stall_marker(path));
        }
        Err(_) => {}
    }
}
