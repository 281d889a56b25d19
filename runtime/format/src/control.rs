//! What the `luge` command and a listening process say to each other.
//!
//! A connection carries one request, then one reply or one trace. A message is [`HEAD`], its
//! version in two bytes, its length in four, and its fields.

use std::io::{self, Read, Write};

use crate::message::Level;
use crate::wire::{Cursor, Sink};

/// Opens a message. It differs from the magic of a block in its first byte.
pub const HEAD: [u8; 4] = *b"luge";
/// The version of the protocol that this release speaks.
pub const VERSION: u16 = 2;
/// No request is longer.
pub const MAX_REQUEST_BYTES: u32 = 64 << 10;
/// No reply is longer.
pub const MAX_REPLY_BYTES: u32 = 256 << 20;
/// Part of the name of a socket that is reached through `/proc/PID/fd`.
pub const SOCKET_NAME: &str = "luge-control";

/// What a client asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// The reply holds a [`Status`].
    Status,
    /// The reply holds the payload of a functions block, with each one's sleds in place of its id.
    List,
    /// Starts a flight recorder with these options, or gives their filter and budget to the
    /// recording that is on. The folders of its snapshots, ring file and crash dump come as
    /// descriptors with the first byte, in that order. The reply holds a
    /// line of text for each thing to tell the user.
    Start(String),
    /// Stops the recording.
    Stop,
    /// A trace follows, of about the last so many nanoseconds.
    Snapshot(u64),
    /// A stream with these options follows, until the client stops writing or goes.
    Record(String),
    /// The blocks of the black box follow, and a status block. If `follow` is set, so do those that
    /// change, in rounds that each end likewise.
    Messages {
        /// Whether to go on until the client goes.
        follow: bool,
    },
    /// Applies the rules among these options. The file of a copy comes as a descriptor. The reply
    /// holds a [`ChannelStatus`] for each channel.
    Route(String),
    /// The talk of `luge_query::protocol` follows, in which the imports of these options are offered too.
    Query(String),
    /// Takes [plans](crate::probe::Plans) for probes. Two descriptors come with the first byte: a file with the
    /// plans, and the process's own `/proc/PID/mem`, which shows that the client may change its code anyway.
    /// The reply holds the value for the option `plans`.
    Plans,
}

/// One channel of a live process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChannelStatus {
    /// The channel's name.
    pub name: String,
    /// The size of its ring.
    pub bytes: u64,
    /// How many messages the channel has taken.
    pub messages: u64,
    /// The level of each [`Route`](crate::message::Route) that is on.
    pub levels: [Option<Level>; 3],
    /// Why its copy has stopped; empty if it has not.
    pub failure: String,
}

impl ChannelStatus {
    /// Appends it to the body of a reply.
    pub fn encode(&self, out: &mut impl Sink) {
        out.put_bytes(self.name.as_bytes());
        out.put_number(self.bytes);
        out.put_number(self.messages);
        self.levels.iter().for_each(|level| out.put_number(level.map_or(0, |it| it as u64)));
        out.put_bytes(self.failure.as_bytes());
    }

    /// Reads the body of a reply.
    pub fn decode_all(body: &[u8]) -> Option<Vec<Self>> {
        let (mut from, mut all) = (Cursor(body), Vec::new());
        while !from.0.is_empty() {
            let (name, bytes, messages) = (from.text()?, from.number()?, from.number()?);
            let levels = [from.small()?, from.small()?, from.small()?].map(Level::from_number);
            all.push(Self { name, bytes, messages, levels, failure: from.text()? });
        }
        Some(all)
    }
}

/// What was asked for, or the cause and remedy of a refusal.
pub type Reply = Result<Vec<u8>, String>;

/// A process's recording at one moment. All is zero if there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Tells one recording from the next.
    pub recording: u64,
    /// Whether the recording is a flight recorder.
    pub is_flight: bool,
    /// How many functions are patched.
    pub functions: u64,
    /// How long the recording had run when the counts were taken.
    pub elapsed_ns: u64,
    /// Calls and polls so far.
    pub calls: u64,
    /// How many of the calls recorded values.
    pub calls_with_values: u64,
    /// How many of the calls were counted without the clock.
    pub counted_calls: u64,
    /// What tracing has cost so far beyond its fast paths.
    pub measured_ns: u64,
    /// The processor time of the whole process so far.
    pub processor_ns: u64,
    /// Events lost so far.
    pub lost_events: u64,
    /// How far back a flight recorder has every event.
    pub history_ns: u64,
    /// About what a thousand of the cheapest calls cost on this processor.
    pub cost_of_1000_ns: u64,
    /// The same for calls that are counted without the clock.
    pub cost_of_1000_counted_ns: u64,
    /// How many snapshots triggers have caused.
    pub snapshots: u64,
    /// Why the last could not be written; empty if it could.
    pub snapshot_failure: String,
    /// The recording's [`Budget`](crate::Budget).
    pub budget_millionths: u64,
    /// The functions that the budget keeps unpatched.
    pub shed: Vec<String>,
}

fn invalid(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// The length of a message without its body.
pub const REPLY_HEAD_BYTES: usize = 11;

/// What comes before a body of `len` bytes. A kind is below 128, so as a number it takes one byte.
fn head(kind: u8, len: usize) -> [u8; REPLY_HEAD_BYTES] {
    let mut head = [0; REPLY_HEAD_BYTES];
    head[..4].copy_from_slice(&HEAD);
    head[4..6].copy_from_slice(&VERSION.to_le_bytes());
    head[6..10].copy_from_slice(&(len as u32 + 1).to_le_bytes());
    head[10] = kind;
    head
}

/// What comes before the body of a reply that is no refusal, for a sender that may not allocate.
pub fn reply_head(len: usize) -> [u8; REPLY_HEAD_BYTES] {
    head(0, len)
}

fn send(mut to: impl Write, kind: u8, body: &[u8]) -> io::Result<()> {
    to.write_all(&[&head(kind, body.len()), body].concat())
}

/// The kind and body of a message.
fn receive(mut from: impl Read, most: u32) -> io::Result<(u64, Vec<u8>)> {
    let mut head = [0; 10];
    from.read_exact(&mut head)?;
    let [name @ .., v0, v1, l0, l1, l2, l3] = head;
    let (version, len) = (u16::from_le_bytes([v0, v1]), u32::from_le_bytes([l0, l1, l2, l3]));
    if name != HEAD {
        return Err(invalid("that is not luge's protocol".into()));
    } else if version != VERSION {
        return Err(invalid(format!(
            "protocol versions {version} and {VERSION} differ; use the `luge` command of the \
             release that the program was built with"
        )));
    } else if len > most {
        return Err(invalid(format!("a message may have {most} bytes, not {len}; ask for less")));
    }
    let mut fields = Vec::new();
    from.take(len.into()).read_to_end(&mut fields)?;
    let mut rest = Cursor(&fields);
    let kind = rest.number().filter(|_| fields.len() == len as usize);
    Ok((kind.ok_or(io::ErrorKind::UnexpectedEof)?, rest.0.to_vec()))
}

impl Request {
    /// Writes it.
    pub fn send(&self, to: impl Write) -> io::Result<()> {
        match self {
            Self::Status => send(to, 0, b""),
            Self::List => send(to, 1, b""),
            Self::Start(options) => send(to, 2, options.as_bytes()),
            Self::Stop => send(to, 3, b""),
            Self::Snapshot(last_ns) => send(to, 4, &last_ns.to_le_bytes()),
            Self::Record(options) => send(to, 5, options.as_bytes()),
            Self::Messages { follow } => send(to, 6 + u8::from(*follow), b""),
            Self::Route(options) => send(to, 8, options.as_bytes()),
            Self::Query(options) => send(to, 9, options.as_bytes()),
            Self::Plans => send(to, 10, b""),
        }
    }

    /// Reads one.
    pub fn receive(from: impl Read) -> io::Result<Self> {
        let (kind, body) = receive(from, MAX_REQUEST_BYTES)?;
        let text = || String::from_utf8_lossy(&body).into_owned();
        Ok(match (kind, body.first_chunk()) {
            (0, _) => Self::Status,
            (1, _) => Self::List,
            (2, _) => Self::Start(text()),
            (3, _) => Self::Stop,
            (4, Some(&last_ns)) => Self::Snapshot(u64::from_le_bytes(last_ns)),
            (5, _) => Self::Record(text()),
            (6 | 7, _) => Self::Messages { follow: kind == 7 },
            (8, _) => Self::Route(text()),
            (9, _) => Self::Query(text()),
            (10, _) => Self::Plans,
            _ => return Err(invalid("the program's luge is too old for this request".into())),
        })
    }
}

/// Writes a reply.
pub fn send_reply(to: impl Write, reply: &Reply) -> io::Result<()> {
    match reply {
        Ok(body) => send(to, 0, body),
        Err(refusal) => send(to, 1, refusal.as_bytes()),
    }
}

/// Reads a reply.
pub fn receive_reply(from: impl Read) -> io::Result<Reply> {
    receive_reply_within(from, MAX_REPLY_BYTES)
}

/// Reads one of at `most` so many bytes.
pub fn receive_reply_within(from: impl Read, most: u32) -> io::Result<Reply> {
    let (kind, body) = receive(from, most)?;
    Ok(if kind == 0 { Ok(body) } else { Err(String::from_utf8_lossy(&body).into()) })
}

impl Status {
    /// The body of a reply.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for number in [
            self.recording,
            self.is_flight.into(),
            self.functions,
            self.elapsed_ns,
            self.calls,
            self.calls_with_values,
            self.counted_calls,
            self.cost_of_1000_counted_ns,
            self.measured_ns,
            self.processor_ns,
            self.lost_events,
            self.history_ns,
            self.cost_of_1000_ns,
            self.snapshots,
        ] {
            out.put_number(number);
        }
        out.put_bytes(self.snapshot_failure.as_bytes());
        out.put_number(self.budget_millionths);
        out.put_number(self.shed.len() as u64);
        self.shed.iter().for_each(|name| out.put_bytes(name.as_bytes()));
        out
    }

    /// Reads the body of a reply.
    pub fn decode(body: &[u8]) -> Option<Self> {
        let from = &mut Cursor(body);
        Some(Self {
            recording: from.number()?,
            is_flight: from.flag()?,
            functions: from.number()?,
            elapsed_ns: from.number()?,
            calls: from.number()?,
            calls_with_values: from.number()?,
            counted_calls: from.number()?,
            cost_of_1000_counted_ns: from.number()?,
            measured_ns: from.number()?,
            processor_ns: from.number()?,
            lost_events: from.number()?,
            history_ns: from.number()?,
            cost_of_1000_ns: from.number()?,
            snapshots: from.number()?,
            snapshot_failure: from.text()?,
            budget_millionths: from.number()?,
            shed: from.list(Cursor::text)?,
        })
    }
}
