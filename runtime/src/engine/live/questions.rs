//! The talk with a client about its query.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use luge_format::control::{Request, receive_reply_within, send_reply};
use luge_format::{Budget, Cursor, Sink};
use luge_query::code::{MAX_BYTES, Timer};
use luge_query::protocol::Report;
use luge_query::{Bytecode, Query};

use super::requests::{Client, PATIENCE, Reader, open, parse_options};
use super::socket::{Watched, wait_to_read};
use crate::engine::arch::cpu;
use crate::engine::os::{self, signals};
use crate::engine::query::{self, Asked, BELL};
use crate::{Error, ErrorKind};

const ROUND: Duration = Duration::from_millis(100);
/// How soon an `exit()` or the client's end is noticed.
const CHECK: Duration = Duration::from_millis(20);
/// How long a round waits for threads that are inside a probe: as a rule, for a tick, and at the end.
const WAITS: [Duration; 3] =
    [Duration::from_micros(200), Duration::from_millis(50), Duration::from_secs(1)];

pub struct Question(Asked);

fn send(client: &Client, body: Vec<u8>) -> io::Result<()> {
    // The program's own thread may be the one that sends.
    signals::without_raising(|| send_reply(open(client)?, &Ok(body)))
}

fn report(client: &Client, kind: Report, body: &[u8]) -> io::Result<()> {
    send(client, [&[kind as u8], body].concat())
}

/// Tells the client what there is, and arms what it then asks.
pub fn accept(client: &Client, options: &str) -> Result<Question, Error> {
    let refused = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::InvalidOption, format!("the process refuses the query: {cause}"))
    };
    let (earlier, offer) = (cpu::anchor(), query::Offer::new(&parse_options(options)?.imports)?);
    let asked = open(client)
        .and_then(|it| it.set_write_timeout(Some(PATIENCE)))
        .and_then(|()| send(client, offer.catalog.clone()));
    let body = asked.and_then(|()| receive_reply_within(Reader::of(client), MAX_BYTES));
    let body = body.map_err(|it| refused(&it))?.unwrap_or_default();
    let from = &mut Cursor(&body);
    let decoded =
        from.number().and_then(|it| Budget::from_millionths(it).ok()).zip(Bytecode::decode(from));
    let (budget, bytecode) =
        decoded.ok_or_else(|| refused(&"it is too large, or is no bytecode"))?;
    let (asked, warnings) =
        offer.arm(Query::new(bytecode).map_err(|it| refused(&it.0))?, budget, earlier)?;
    warnings
        .iter()
        .try_for_each(|it| report(client, Report::Warning, it.as_bytes()))
        .map_err(|it| refused(&it))?;
    Ok(Question(asked))
}

impl Question {
    /// If that fails, the client has gone or does not read.
    pub fn serve(mut self, client: &Client) {
        let served = self.run(client);
        // So that the sleds are off by the time the client ends.
        let _leaving = self.0.detach();
        let _ = served.and_then(|()| report(client, Report::Last, &[]));
    }

    fn round(&mut self, client: &Client, patience: Duration) -> io::Result<()> {
        let lost = self.0.collect(patience, &mut |table| report(client, Report::Table, table))?;
        let number = |kind, number: u64| {
            let mut body = Vec::new();
            body.put_number(number);
            report(client, kind, &body)
        };
        self.0
            .keep_to_budget()
            .into_iter()
            .try_for_each(|site| number(Report::Shed, site.into()))?;
        self.0
            .take_disturbances()
            .iter()
            .try_for_each(|it| report(client, Report::Warning, it.as_bytes()))?;
        number(Report::Round, lost)
    }

    /// Sends what its timers have done, as a round of its own.
    fn timed(&mut self, client: &Client) -> io::Result<()> {
        report(client, Report::Table, &self.0.take_timed())
            .and_then(|()| report(client, Report::Round, &[0]))
    }

    fn run(&mut self, client: &Client) -> io::Result<()> {
        report(client, Report::Armed, &[]).and_then(|()| self.timed(client))?;
        let (began, mut next_round, mut rings) = (Instant::now(), ROUND, BELL.rings());
        let tick = |&(timer, clause)| {
            if let Timer::EveryNs(ns) = timer {
                Some((Duration::from_nanos(ns), Duration::from_nanos(ns), clause))
            } else {
                None
            }
        };
        let mut ticks: Vec<_> = self.0.timers().iter().filter_map(tick).collect();
        while !self.0.is_over() && !wait_to_read(open(client)?, Duration::ZERO) {
            let (now, has_rung) =
                (began.elapsed(), std::mem::replace(&mut rings, BELL.rings()) != rings);
            let is_ticking = ticks.iter().any(|it| it.0 <= now);
            if is_ticking || has_rung || next_round <= now {
                self.round(client, WAITS[usize::from(is_ticking)])?;
                next_round = now + ROUND;
                if !has_rung && os::has_program_ended() {
                    break;
                }
            }
            for (due, interval, clause) in ticks.iter_mut().filter(|it| it.0 <= now) {
                self.0.tick(*clause);
                // Those that a stopped process missed are not made up for.
                *due = Some(*due + *interval).filter(|&it| it > now).unwrap_or(now + *interval);
            }
            if is_ticking {
                self.timed(client)?;
            }
            let next = ticks.iter().map(|it| it.0).fold(next_round, Duration::min);
            BELL.wait(rings, next.saturating_sub(began.elapsed()).min(CHECK));
        }
        // The first has threads' waiting events fire, and the second takes what came meanwhile.
        self.round(client, WAITS[2])?;
        self.0.close();
        self.round(client, WAITS[2])?;
        self.0.fire(Timer::End);
        self.timed(client)
    }
}

/// Before `main`, takes the query of the `luge query` that launched this process. Any failure is
/// told to that, and the program runs on.
pub fn answer_query_at(path: &Path) {
    // A clone is never descriptor 0, 1 or 2, which the program may yet use.
    let Ok(client) = UnixStream::connect(path).and_then(|it| it.try_clone()).map(Watched::new)
    else {
        return;
    };
    let Ok(Request::Query(options)) = Request::receive(Reader::of(&client)) else { return };
    match accept(&client, &options) {
        Ok(question) => {
            let _ = super::spawn(move || {
                question.serve(&client);
                let _ = open(&client).map(|it| it.shutdown(Shutdown::Both));
            });
        }
        Err(error) => {
            _ = signals::without_raising(|| send_reply(open(&client)?, &Err(error.to_string())))
        }
    }
}
