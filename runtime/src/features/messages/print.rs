//! Printing and querying a message as it happens, from its stored words, and without the program's allocator.

use std::fmt::{self, Write};
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use luge_format::Sink;
use luge_format::message::{Line, Message, Messages, Text, Writer};

use luge_sys::buffer::MappedBuffer;
use luge_sys::{descriptor, signals};

use super::channel_ring::ChannelRing;
use super::journal;

/// A signal handler's stack is small. Longer messages and lines are put in fresh pages.
const ON_STACK_BYTES: usize = 256;

/// Hears of the messages of each channel that is queried.
pub struct Observer {
    pub on_message: fn(&ChannelRing, &Message),
    /// A channel has had no room for a message.
    pub on_dropped: fn(),
}

/// The queries' observer, which is set before any channel is queried.
pub static OBSERVER: OnceLock<Observer> = OnceLock::new();

/// The observer, if `ring` is queried.
pub fn observer_of(ring: &ChannelRing) -> Option<&'static Observer> {
    OBSERVER.get().filter(|_| ring.is_queried.load(Relaxed))
}

/// Writes `message` as `luge log` would.
pub fn write_line(out: &mut dyn Write, ring: &ChannelRing, message: &Message) -> fmt::Result {
    let line = Line {
        wall_ns: message.wall_ns(),
        level: journal::statement(message.statement).map(|it| it.level),
        channel: ring.name,
        thread: message.writer.name(),
        tid: message.writer.tid,
        text: &Text(message, &journal::statement),
    };
    writeln!(out, "{line}")
}

struct Buffer {
    short: [u8; ON_STACK_BYTES],
    len: usize,
    long: MappedBuffer,
}

impl Buffer {
    fn new() -> Self {
        Self { short: [0; ON_STACK_BYTES], len: 0, long: MappedBuffer::new() }
    }

    fn put(&mut self, bytes: &[u8]) {
        match self.short.get_mut(self.len..self.len + bytes.len()) {
            Some(room) => room.copy_from_slice(bytes),
            None => [self.short.get(..self.len).unwrap_or_default(), bytes]
                .into_iter()
                .for_each(|it| self.long.put(it)),
        }
        self.len = if self.long.written().is_empty() {
            self.len + bytes.len()
        } else {
            ON_STACK_BYTES + 1
        };
    }

    fn bytes(&mut self) -> &[u8] {
        self.short.get(..self.len).unwrap_or_else(|| self.long.written())
    }
}

impl Write for Buffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.put(text.as_bytes());
        Ok(())
    }
}

/// Prints the `stored` message, or passes it to the queries, or both. Calls `release` as soon as the message
/// has been copied.
#[inline(never)]
pub fn pass_on(
    ring: &ChannelRing,
    writer: Writer,
    stored: &[AtomicU64],
    is_printed: bool,
    release: impl FnOnce(),
) {
    let (mut copy, mut line) = (Buffer::new(), Buffer::new());
    stored.iter().for_each(|word| copy.put(&word.load(Relaxed).to_le_bytes()));
    release();
    for message in Messages::resume(writer, copy.bytes()) {
        if let Some(observer) = observer_of(ring) {
            (observer.on_message)(ring, &message);
        }
        if is_printed {
            let _ = write_line(&mut line, ring, &message);
        }
    }
    let mut rest = line.bytes();
    while !rest.is_empty() {
        match signals::without_raising(|| descriptor::write(libc::STDERR_FILENO, rest)) {
            Ok(written @ 1..) => rest = &rest[written..],
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            _ => return,
        }
    }
}
