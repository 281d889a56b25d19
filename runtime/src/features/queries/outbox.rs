//! The reports that wait for a client. Nothing here waits for that client, or calls the allocator.

use std::io;
use std::time::{Duration, Instant};

use luge_format::Sink;
use luge_format::control::{REPLY_HEAD_BYTES, reply_head};
use luge_query::protocol::Report;

use luge_sys::buffer::MappedBuffer;
use luge_sys::wait;

/// A client that takes nothing for this long is dropped.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout at the end of a query, which `exit` may be waiting for.
const LAST_TIMEOUT: Duration = Duration::from_secs(1);
/// The longest that sending the last reports may take.
const LAST_TIMEOUT_IN_ALL: Duration = Duration::from_secs(4);
const BRIEF_STALL: Duration = Duration::from_millis(20);
/// A client is dropped with this much waiting. Tables are thinned out long before.
const MOST_BYTES: usize = 48 << 20;
/// A buffer that has held more than this is given back once it has been sent.
const KEPT_BYTES: usize = 1 << 20;

/// Sends what the socket has room for, and never waits.
pub type SendNow<'a> = &'a dyn Fn(&[u8]) -> io::Result<usize>;

#[derive(Default)]
pub struct Outbox {
    /// The older reports, and how many of their bytes have gone.
    sending: MappedBuffer,
    sent: usize,
    /// The newer reports.
    waiting: MappedBuffer,
    /// Since when the client has taken nothing of what was there for it.
    stalled_since: Option<Instant>,
    sent_in_all: usize,
}

impl Outbox {
    /// Adds a reply, whose body `write` appends.
    pub fn reply(&mut self, write: impl FnOnce(&mut MappedBuffer)) {
        let start = self.waiting.written().len();
        self.waiting.put(&[0; REPLY_HEAD_BYTES]);
        write(&mut self.waiting);
        let written = self.waiting.written().get_mut(start..).unwrap_or_default();
        if let Some((head, body)) = written.split_first_chunk_mut() {
            *head = reply_head(body.len());
        }
    }

    pub fn report(&mut self, kind: Report, write: impl FnOnce(&mut MappedBuffer)) {
        self.reply(|out| {
            out.put(&[kind as u8]);
            write(out);
        });
    }

    /// Adds a report that has no body.
    pub fn signal(&mut self, kind: Report) {
        self.report(kind, |_| ());
    }

    /// How many bytes wait.
    pub fn backlog(&mut self) -> usize {
        self.sending.written().len() - self.sent + self.waiting.written().len()
    }

    pub fn sent_in_all(&self) -> usize {
        self.sent_in_all
    }

    /// How long the client has left reports waiting, if it has.
    fn stall(&self) -> Option<Duration> {
        self.stalled_since.map(|since| since.elapsed())
    }

    /// Whether reports wait for a client that has only just stopped taking them.
    pub fn is_sending(&self) -> bool {
        self.stall().is_some_and(|stall| stall < BRIEF_STALL)
    }

    /// Sends what can go now. After an error, the client is to be dropped.
    pub fn flush(&mut self, send: SendNow) -> io::Result<()> {
        while self.backlog() > 0 {
            if self.sent == self.sending.written().len() {
                if std::mem::take(&mut self.sent) > KEPT_BYTES {
                    self.sending = MappedBuffer::new();
                }
                self.sending.clear();
                std::mem::swap(&mut self.sending, &mut self.waiting);
            }
            match send(&self.sending.bytes()?[self.sent..]) {
                Ok(len) => {
                    self.sent += len;
                    self.sent_in_all += len;
                    self.stalled_since = None;
                }
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    let since = *self.stalled_since.get_or_insert_with(Instant::now);
                    let is_hopeless = since.elapsed() > TIMEOUT || self.backlog() > MOST_BYTES;
                    return if is_hopeless { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) };
                }
                Err(cause) => return Err(cause),
            }
        }
        Ok(self.waiting.bytes().map(drop)?)
    }

    /// Sends everything, for as long as the client keeps reading. No probe may be firing meanwhile.
    pub fn flush_all(&mut self, send: SendNow) -> io::Result<()> {
        let began = Instant::now();
        let flushed =
            wait::wait_for(Duration::MAX, || match self.flush(send).map(|()| self.stall()) {
                Ok(Some(stall))
                    if stall <= LAST_TIMEOUT && began.elapsed() <= LAST_TIMEOUT_IN_ALL =>
                {
                    None
                }
                Ok(Some(_)) => Some(Err(io::ErrorKind::TimedOut.into())),
                flushed => Some(flushed.map(drop)),
            });
        flushed.unwrap_or(Ok(()))
    }
}
