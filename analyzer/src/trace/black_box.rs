//! One process's channels, and where their messages lie.

use std::collections::BTreeMap;

use luge_format::block::{Header, Kind};
use luge_format::message::{self, Messages, Opening, Statement, UNDESCRIBED, Writer};
use luge_format::{Anchor, TickRate, Ticks};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Block, BlockLocation};

#[derive(Default)]
pub(crate) struct BlackBox {
    pub pid: u32,
    pub origin: Option<Anchor>,
    pub host: String,
    pub program: String,
    pub channels: BTreeMap<u32, Channel>,
    statements: FxHashMap<u32, Box<[u8]>>,
    /// The ids of the statements that have any messages.
    used: FxHashSet<u32>,
    /// The name of each thread that has messages.
    pub threads: BTreeMap<u32, String>,
    /// The first and the last record of a writer.
    pub writers: Option<[Writer; 2]>,
}

#[derive(Default)]
pub(crate) struct Channel {
    name: Option<String>,
    pub dropped: u64,
    pub blocks: Vec<MessageBlock>,
}

pub(crate) struct MessageBlock {
    pub index: BlockLocation,
    pub opening: Opening,
    pub count: u64,
    /// The times of the block's first and last message.
    pub first: Ticks,
    pub last: Ticks,
}

impl Channel {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("[name lost]")
    }

    /// How many messages the channel took, or had to drop, that its blocks do not hold.
    pub fn lost_messages(&self) -> u64 {
        let mut taken = FxHashMap::<u32, u64>::default();
        for MessageBlock { opening, count, .. } in &self.blocks {
            let known = taken.entry(opening.slot).or_default();
            *known = opening.before.saturating_add(*count).max(*known);
        }
        let held = self.blocks.iter().map(|block| block.count).sum();
        taken.into_values().fold(self.dropped, u64::saturating_add).saturating_sub(held)
    }
}

impl BlackBox {
    /// Whether blocks of that kind are a box's.
    pub fn has(kind: Kind) -> bool {
        matches!(kind, Kind::BlackBox | Kind::Channel | Kind::Statement | Kind::Messages)
    }

    /// Takes in a block that describes the black box; `None` if that cannot be decoded.
    pub fn describe(&mut self, header: &Header, payload: &[u8]) -> Option<()> {
        self.pid = header.source().pid;
        match header.kind()? {
            Kind::BlackBox => {
                let message::BlackBox { origin, host, program } =
                    message::BlackBox::decode(payload)?;
                self.origin = Some(origin);
                [self.host, self.program] =
                    [host, program].map(|it| String::from_utf8_lossy(it).into());
            }
            Kind::Channel => {
                let message::Channel { name, dropped } = message::Channel::decode(payload)?;
                let channel = self.channels.entry(header.source().thread).or_default();
                (channel.name, channel.dropped) = (Some(name.into()), channel.dropped.max(dropped));
            }
            Kind::Statement => {
                Statement::decode(payload)?;
                self.statements.insert(header.sequence().try_into().ok()?, payload.into());
            }
            _ => {}
        }
        Some(())
    }

    /// Takes in any block of the black box, from file number `file`.
    pub(crate) fn add(&mut self, file: u32, block: Block) -> Option<()> {
        let Block { header, payload, .. } = block;
        self.describe(&header, payload)?;
        if header.kind() != Some(Kind::Messages) {
            return Some(());
        }
        let (sequence, index) = (header.sequence(), block.location(file));
        let (opening, messages) = Messages::of_block(payload)?;
        let mut block =
            MessageBlock { index, opening, count: 0, first: Ticks(u64::MAX), last: Ticks(0) };
        let mut last_writer = None;
        for message in messages {
            if last_writer.replace(message.writer) != Some(message.writer) {
                self.note(message.writer);
            }
            self.used.insert(message.statement);
            block.count += 1;
            (block.first, block.last) =
                (block.first.min(message.time), block.last.max(message.time));
        }
        let channel = self.channels.entry(header.source().thread).or_default();
        channel.dropped = channel.dropped.max(opening.dropped);
        // A stream has a block again each time that it has grown.
        channel.blocks.pop_if(|last| last.index.sequence == sequence && last.count <= block.count);
        channel.blocks.push(block);
        Some(())
    }

    fn note(&mut self, writer: Writer) {
        let name = || writer.name().utf8_chunks().next().map_or("", |it| it.valid()).into();
        self.threads.entry(writer.tid).or_insert_with(name);
        let [first, last] = self.writers.get_or_insert([writer; 2]);
        *first = std::cmp::min_by_key(*first, writer, |it| it.ticks);
        *last = std::cmp::max_by_key(*last, writer, |it| it.ticks);
    }

    /// Keeps the longest copy of each block.
    pub(crate) fn resolve(&mut self) {
        for Channel { blocks, .. } in self.channels.values_mut() {
            blocks.sort_by_key(|it| (it.index.sequence, std::cmp::Reverse(it.count)));
            blocks.dedup_by_key(|it| it.index.sequence);
        }
    }

    pub fn statement(&self, id: u32) -> Option<Statement<'_>> {
        Statement::decode(self.statements.get(&id).filter(|_| id != UNDESCRIBED)?)
    }

    /// How many statements have messages, and no text for them.
    pub fn lost_statements(&self) -> u64 {
        self.used.iter().filter(|&&id| self.statement(id).is_none()).count() as u64
    }

    pub fn first_message(&self) -> Option<Ticks> {
        self.channels.values().flat_map(|it| &it.blocks).map(|block| block.first).min()
    }

    pub fn last_message(&self) -> Option<Ticks> {
        self.channels.values().flat_map(|it| &it.blocks).map(|block| block.last).max()
    }

    /// The most exact rate of the clock that the process's threads knew.
    pub fn rate(&self) -> Option<TickRate> {
        self.writers?[1].rate
    }
}
