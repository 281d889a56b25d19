//! Counts the blocks that should be there and are not.
//!
//! Memory also holds stale and half-made copies, so only what lies where a ring's slots do is counted.

use std::collections::{BTreeMap, BTreeSet};

use luge_format::block::Kind;

use super::search::{Candidate, State};

const PAGE_BYTES: u64 = 4096;
/// The size of a slot of an event ring.
const SLOT_BYTES: u64 = 32 << 10;
/// A message slot starts with its state.
const MESSAGES_OFFSET: u64 = 8;

/// A set of blocks that the process kept a count of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CountKey {
    /// The id of a recording or a black box.
    pub owner: u64,
    /// Zero unless the blocks are of messages.
    pub channel: u32,
    pub kind: u64,
}

#[derive(Default)]
struct RingSlots {
    /// The identity of each block that is as it should be, and whether it was being replaced.
    found: BTreeSet<(Identity, bool)>,
    broken: u64,
}

/// What all copies of a block share: its recording, thread, kind and sequence number.
type Identity = (u64, u32, u16, u64);

fn identity(it: &Candidate) -> Identity {
    let source = it.header.source();
    (source.recording, source.thread, it.kind as u16, it.header.sequence())
}

/// Where pages start in the file, going by the blocks that start one.
fn page_offset(candidates: &[Candidate]) -> u64 {
    let starts_page = |it: &&Candidate| {
        it.is(Kind::BlackBox) || (it.is(Kind::Tally) && it.header.sequence() == Kind::Events as u64)
    };
    let mut votes = BTreeMap::<u64, usize>::new();
    for block in candidates.iter().filter(starts_page) {
        *votes.entry(block.offset % PAGE_BYTES).or_default() += 1;
    }
    votes.into_iter().rev().max_by_key(|it| it.1).map_or(0, |it| it.0)
}

/// `candidates` are those of the process. `stacks` is how many threads of each recording were found.
pub fn count(
    candidates: &[Candidate],
    expected_counts: &BTreeMap<CountKey, u32>,
    stacks: &BTreeMap<u64, u64>,
) -> u64 {
    let sound: BTreeSet<_> =
        candidates.iter().filter(|it| it.state == State::Sound).map(identity).collect();
    let page = page_offset(candidates);
    let mut rings = BTreeMap::<CountKey, RingSlots>::new();
    let (mut others, mut previous_end, mut in_flux_until) = (BTreeSet::new(), 0, 0);
    for candidate in candidates {
        let &Candidate { offset, header, kind, state } = candidate;
        let is_lost = state == State::Broken && !sound.contains(&identity(candidate));
        let (channel, slot_offset) = match kind {
            Kind::Messages => (header.source().thread, MESSAGES_OFFSET),
            _ => (0, 0),
        };
        let is_ring = matches!(kind, Kind::Events | Kind::Messages);
        if is_ring && offset % PAGE_BYTES == (page + slot_offset) % PAGE_BYTES {
            let counted = CountKey { owner: header.source().recording, channel, kind: kind as u64 };
            let ring = rings.entry(counted).or_default();
            match state {
                State::Broken => ring.broken += u64::from(is_lost),
                _ => _ = ring.found.insert((identity(candidate), state == State::Vacant)),
            }
        } else if is_lost && offset == previous_end && offset >= in_flux_until {
            // The last blocks of threads that have ended share a slot, and a catalog is a row.
            others.extend(
                matches!(kind, Kind::Events | Kind::Functions).then(|| identity(candidate)),
            );
        }
        match state {
            State::Vacant => in_flux_until = offset + SLOT_BYTES,
            _ => previous_end = candidate.end(),
        }
    }
    let mut damaged = others.len() as u64;
    for (counted, &expected) in expected_counts {
        let ring = rings.remove(counted).unwrap_or_default();
        let is_stack = counted.kind == Kind::Stack as u64;
        let threads = stacks.get(&counted.owner).copied().unwrap_or(0);
        let found = if is_stack { threads } else { ring.found.len() as u64 };
        damaged += u64::from(expected).saturating_sub(found).max(ring.broken);
    }
    damaged + rings.into_values().map(|ring| ring.broken).sum::<u64>()
}
