//! The talk with a client about its query. Once probes fire, the server never waits for the client.

mod connection;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use luge_format::control::{Request, receive_reply_within, send_reply};
use luge_format::{Budget, Cursor, Sink};
use luge_query::code::MAX_BYTES;
use luge_query::protocol::{Report, stall_marker};
use luge_query::{Bytecode, Query};

use self::connection::{Family, is_asked_to_end, send_now};
use super::requests::{Client, PATIENCE, Reader, open, parse_options};
use super::socket::wait_to_read;
use crate::engine::os::{self, signals};
use crate::engine::query::{Asked, BELL, Offer, Outbox};
use crate::{Error, ErrorKind};

const ROUND: Duration = Duration::from_millis(100);
/// How soon an `exit()` or the client's end is noticed.
const CHECK: Duration = Duration::from_millis(20);
/// How soon sending is tried again, if the socket has only just filled.
const RETRY: Duration = Duration::from_millis(1);
/// How long a launched process waits for the first word of the client.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(1);
/// How long it waits for any word, if an earlier process of the command has waited in vain.
const STALLED_PATIENCE: Duration = Duration::from_millis(20);

pub struct Question(Asked);

fn refused(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidOption, format!("the process refuses the query: {cause}"))
}

/// Waits until the client says something.
fn await_word(client: &Client, patience: Duration) -> io::Result<()> {
    // A signal may cut a wait short.
    let deadline = Instant::now() + patience;
    while !wait_to_read(open(client)?, deadline.saturating_duration_since(Instant::now())) {
        if Instant::now() >= deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
    Ok(())
}

/// Sends the catalog, and returns the client's answer.
fn exchange(client: &Client, offer: &Offer, patience: Duration) -> io::Result<Vec<u8>> {
    let mut outbox = Outbox::default();
    outbox.reply(|out| out.put(&offer.catalog));
    outbox.flush_all(&|bytes| send_now(client, bytes))?;
    await_word(client, patience)?;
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
    let mut asked = offer.arm(Query::new(bytecode).map_err(|it| refused(it.0))?, budget)?;
    for warning in warnings {
        asked.outbox().report(Report::Warning, |out| out.put(warning.as_bytes()));
    }
    Ok(Question(asked))
}

/// Tells the client what there is, and arms what it then asks.
pub fn accept(client: &Client, options: &str) -> Result<Question, Error> {
    let offer = Offer::new(&parse_options(options)?.imports, 0)?;
    let answer = exchange(client, &offer, PATIENCE).map_err(refused)?;
    arm(offer, &answer)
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
        let (asked, send) = (&mut self.0, |bytes: &[u8]| send_now(client, bytes));
        let (mut next_round, mut rings) = (Instant::now() + ROUND, BELL.rings());
        while !asked.is_over() && !is_asked_to_end(client) {
            let has_rung = std::mem::replace(&mut rings, BELL.rings()) != rings;
            if has_rung || next_round <= Instant::now() || asked.until_next_tick().is_zero() {
                next_round = Instant::now() + ROUND;
                asked.round();
                if !has_rung && os::has_program_ended() {
                    break;
                }
            }
            asked.outbox().flush(&send)?;
            let is_sending = asked.outbox().is_sending();
            let until_round = next_round.saturating_duration_since(Instant::now());
            let timeout = until_round.min(asked.until_next_tick());
            BELL.wait(rings, timeout.min(if is_sending { RETRY } else { CHECK }));
        }
        asked.end();
        Ok(())
    }
}

/// Takes the query of the client at `path`. The outer error means that the client did not answer.
fn take_query(client: &Arc<Client>, path: &Path) -> io::Result<Result<Question, Error>> {
    let is_stalled = stall_marker(path).exists();
    await_word(client, if is_stalled { STALLED_PATIENCE } else { LAUNCH_PATIENCE })?;
    let Request::Query(options) = Request::receive(Reader::of(client))? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let number = os::unique(os::clock_ns(libc::CLOCK_MONOTONIC));
    let offer = match parse_options(&options).and_then(|it| Offer::new(&it.imports, number)) {
        Ok(offer) => offer,
        Err(error) => return Ok(Err(error)),
    };
    let answer = exchange(client, &offer, if is_stalled { STALLED_PATIENCE } else { PATIENCE })?;
    let family = Family::new(number, path, client)?;
    Ok(arm(offer, &answer).inspect(|question| question.0.follow_forks(Box::leak(Box::new(family)))))
}

/// Before `main`, takes the query of the `luge query` that launched this process. Any failure is
/// told to that, and the program runs on.
pub fn answer_query_at(path: &Path) {
    let Ok(client) = connection::connect(path).map(Arc::new) else { return };
    match take_query(&client, path) {
        Ok(Ok(mut question)) => {
            // The client is to know that probes fired, even if the program dies at once.
            let _ = question.0.outbox().flush(&|bytes| send_now(&client, bytes));
            // The socket is closed and not shut down, as a child that has yet to connect holds it too.
            let _ = super::spawn(move || question.serve(&client));
        }
        Ok(Err(error)) => {
            let _ =
                signals::without_raising(|| send_reply(open(&client)?, &Err(error.to_string())));
        }
        Err(cause) if cause.kind() == io::ErrorKind::TimedOut => {
            let _ = File::create_new(stall_marker(path));
        }
        Err(_) => {}
    }
}
