//! Copying the box into a trace, while threads go on logging.

use luge_format::block::{Header, Kind};
use luge_format::{Sink, Ticks};

use super::slot::CLOSED;
use super::{Ring, journal, source};
use crate::engine::evidence::truncation;
use crate::engine::os::Courtesy;
use crate::engine::os::memory::Scratch;
use crate::engine::output::Output;

/// How much of the box one file has been given.
#[derive(Default)]
pub struct Sent {
    journal_words: usize,
    /// A word for each slot of each channel: its count of messages.
    messages: Scratch,
    dropped: u64,
    block: Scratch,
    /// The messages that a full stream has not taken.
    pub left_out: u64,
}

impl Sent {
    fn send_journal(&mut self, out: &mut Output) {
        let batch = &mut self.block;
        batch.clear();
        self.journal_words = journal::blocks_from(self.journal_words, |_, header, block| {
            if header.kind() != Some(Kind::Tally) {
                batch.put(block);
            }
        });
        out.write(batch.bytes());
    }

    /// Notes the count of messages of the slot at `place`, and returns the count noted before.
    fn note(&mut self, place: usize, messages: u64) -> u64 {
        let known = self.messages.written().len() / 8;
        (known..=place).for_each(|_| self.messages.put(&[0; 8]));
        let noted = self.messages.written().as_chunks_mut().0.get_mut(place);
        noted
            .map_or(0, |noted| u64::from_le_bytes(std::mem::replace(noted, messages.to_le_bytes())))
    }
}

pub fn export(sent: &mut Sent, out: &mut Output) {
    let (is_first, mut courtesy) = (sent.journal_words == 0, Courtesy::new());
    truncation::guard_thread();
    sent.send_journal(out);
    for ring in Ring::all() {
        let (opened, mut found) = (ring.opened(), 0);
        let expected = journal::counted(opened.tally).filter(|_| is_first).unwrap_or(0);
        for (place, slot) in (opened.first_slot..).zip(ring.used()) {
            // A slot that is being replaced counts its next message, and so is news next time.
            let messages = slot.messages();
            let noted = sent.note(place, messages);
            if messages != noted && !out.is_full() && slot.copy(&mut sent.block) {
                out.write(sent.block.bytes());
                courtesy.give_way();
            }
            if out.is_full() {
                sent.left_out += messages.saturating_sub(noted);
            }
            found += u32::from(slot.has_block() && (slot.messages() > 0 || slot.state() != CLOSED));
        }
        // The program has written zeros over the others.
        if let wiped @ 1.. = expected.saturating_sub(found) {
            let header = Header::new(Kind::Damage, source(opened.number), 0, Ticks(0));
            out.write_block(&mut sent.block, header, &|out| out.put_number(wiped.into()));
        }
    }
    let dropped = Ring::all().map(|ring| ring.described().dropped).sum();
    if std::mem::replace(&mut sent.dropped, dropped) != dropped && !out.is_full() {
        for ring in Ring::all() {
            let header = Header::new(Kind::Channel, source(ring.opened().number), 0, Ticks(0));
            out.write_block(&mut sent.block, header, &|out| ring.described().encode(out));
        }
    }
    // Statements may have been used for the first time meanwhile.
    sent.send_journal(out);
}
