//! A live process's messages, as they come.

use std::fmt;
use std::io::Read;

use luge_format::block::{HEADER_BYTES, Header, Kind, MAX_PAYLOAD_BYTES};
use luge_format::message::Messages;
use luge_format::process::Status;
use luge_format::saturating_ns;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{LogFilter, Message};
use crate::replay::messages::LoggedMessage;
use crate::trace::{BlackBox, Channel};
use crate::{Error, SCHEMA};

/// Reads what `luge log --follow` is sent.
#[doc(hidden)]
pub struct Tail<R> {
    from: R,
    filter: LogFilter,
    black_box: BlackBox,
    /// How many messages of each slot of each channel have been seen or missed.
    passed: FxHashMap<(u32, u32), u64>,
    dropped: Option<u64>,
}

/// The messages since the last batch.
#[doc(hidden)]
#[derive(Serialize)]
pub struct Batch {
    schema: u32,
    /// How many messages were overwritten before they could be sent.
    pub lost_messages: u64,
    pub messages: Vec<Message>,
}

impl<R: Read> Tail<R> {
    pub fn new(from: R, filter: LogFilter) -> Self {
        let (black_box, passed) = Default::default();
        Self { from, filter, black_box, passed, dropped: None }
    }

    fn block(&mut self) -> Option<(Header, Vec<u8>)> {
        let mut header = [0; HEADER_BYTES];
        let header = self.from.read_exact(&mut header).ok().and(Header::parse(&header))?;
        let mut payload = vec![0; header.payload_bytes().min(MAX_PAYLOAD_BYTES)];
        self.from.read_exact(&mut payload).ok().map(|()| (header, payload))
    }

    /// `None` once the process has gone.
    pub fn batch(&mut self) -> Result<Option<Batch>, Error> {
        let mut blocks = Vec::new();
        let status = loop {
            let Some((header, payload)) = self.block() else { return Ok(None) };
            match header.kind().filter(|_| header.verifies(&payload)) {
                Some(Kind::Status) => break Status::decode(&payload).unwrap_or_default(),
                Some(Kind::Messages) => blocks.push((header.source().thread, payload)),
                Some(_) => _ = self.black_box.describe(&header, &payload),
                None => {}
            }
        };
        if let Some(span) = self.filter.last.take() {
            let since = status.anchor.wall_ns.saturating_sub(saturating_ns(span));
            self.filter.since_wall_ns = self.filter.since_wall_ns.max(since);
        }
        let black_box = &self.black_box;
        let takes = self.filter.channels(black_box.channels.values().map(Channel::name))?;
        let channel = |number| black_box.channels.get(&number).filter(|it| takes(it.name()));
        let (mut found, mut missed) = (Vec::new(), 0u64);
        for (number, payload) in &blocks {
            let Some((channel, (opening, messages))) =
                channel(*number).zip(Messages::of_block(payload))
            else {
                continue;
            };
            let passed = self.passed.entry((*number, opening.slot)).or_default();
            missed = missed.saturating_add(opening.before.saturating_sub(*passed));
            *passed = opening.before.max(*passed);
            for message in messages.skip((*passed - opening.before) as usize) {
                *passed = passed.saturating_add(1);
                found.push(LoggedMessage { black_box, channel: channel.name(), message });
            }
        }
        let dropped = black_box.channels.keys().filter_map(|&it| channel(it)).map(|it| it.dropped);
        let dropped = dropped.fold(0, u64::saturating_add);
        // What was lost before the first batch is not missed by a tail.
        let before = self.dropped.replace(dropped);
        let lost_messages = before.map_or(0, |before| missed.saturating_add(dropped - before));
        found.retain(|it| self.filter.takes(it));
        found.sort_by_key(|it| it.message.time);
        let origin = black_box.origin.unwrap_or_default().wall_ns;
        let message =
            |it: &LoggedMessage| Message::new(it, it.message.wall_ns().wrapping_sub(origin) as i64);
        let messages = found.iter().map(message).collect();
        Ok(Some(Batch { schema: SCHEMA, lost_messages, messages }))
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.messages.iter().try_for_each(|message| writeln!(f, "{message}"))
    }
}
