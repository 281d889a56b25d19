//! Copying the black box into a trace, while threads go on logging.

use luge_format::block::{Header, Kind};
use luge_format::{Sink, Ticks};

use luge_sys::wait::CpuYielder;

use super::channel_ring::ChannelRing;
use super::identity::source;
use super::journal;
use super::slot::{CLOSED, MessageSlot};
use crate::output::Output;
use crate::recording::message_store::Sent;
use crate::recording::ring_file;

fn send_journal(sent: &mut Sent, out: &mut Output) {
    if out.is_to_drainer() && journal::is_shared() {
        return;
    }
    let batch = &mut sent.buffer;
    batch.clear();
    sent.journal_words = journal::blocks_from(sent.journal_words, |_, header, block| {
        if header.kind() != Some(Kind::Tally) {
            batch.put(block);
        }
    });
    out.write(batch.bytes());
}

/// Notes the count of `messages` of the slot at `place`, and returns the count that was noted before.
fn note(sent: &mut Sent, place: usize, messages: u64) -> u64 {
    sent.messages.grow_to(place + 1, 0);
    sent.messages.get_mut(place).map_or(0, |noted| std::mem::replace(noted, messages))
}

/// Writes those of a channel's `slots` that have changed since they were `sent`, where the first has that
/// `place`. Returns how many of them have a block.
pub fn export_slots(slots: &[MessageSlot], place: usize, sent: &mut Sent, out: &mut Output) -> u32 {
    let (mut yielder, mut found) = (CpuYielder::start(), 0);
    for (place, slot) in (place..).zip(slots) {
        // A slot that is being replaced counts its next message, and so is exported next time.
        let messages = slot.messages();
        let noted = note(sent, place, messages);
        if messages != noted && !out.is_full() && slot.copy(&mut sent.buffer) {
            out.write(sent.buffer.bytes());
            yielder.yield_if_due();
        }
        if out.is_full() {
            sent.left_out += messages.saturating_sub(noted);
        }
        found += u32::from(slot.has_block() && (slot.messages() > 0 || slot.state() != CLOSED));
    }
    found
}

pub fn export(sent: &mut Sent, out: &mut Output) {
    let is_first = sent.journal_words == 0;
    ring_file::guard_thread();
    send_journal(sent, out);
    for ring in ChannelRing::all() {
        if out.is_to_drainer() && ring.is_shared() {
            continue;
        }
        let opened = ring.opened();
        let expected = journal::counted(opened.tally).filter(|_| is_first).unwrap_or(0);
        let found = export_slots(ring.used(), opened.first_slot, sent, out);
        // The program has written zeros over any slots that were not found.
        if let wiped @ 1.. = expected.saturating_sub(found) {
            let header = Header::new(Kind::Damage, source(opened.number), 0, Ticks(0));
            out.write_block(&mut sent.buffer, header, &|out| out.put_number(wiped.into()));
        }
    }
    let dropped = ChannelRing::all().map(|ring| ring.described().dropped).sum();
    if std::mem::replace(&mut sent.dropped, dropped) != dropped && !out.is_full() {
        for ring in ChannelRing::all() {
            let header = Header::new(Kind::Channel, source(ring.opened().number), 0, Ticks(0));
            out.write_block(&mut sent.buffer, header, &|out| ring.described().encode(out));
        }
    }
    // Statements may have been used for the first time meanwhile.
    send_journal(sent, out);
}
