//! Counts the blocks that should be there and are not.
//!
//! Memory also holds stale and half-made copies, so only what lies where a ring's slots do is counted.

use std::collections::{BTreeMap, BTreeSet};

use luge_format::block::Kind;

use super::search::{Candidate, State};

const PAGE_BYTES: u64 = 4096;
/// Of an event ring.
const SLOT_BYTES: u64 = 32 << 10;
/// A message slot starts with its state.
const MESSAGES_OFFSET: u64 = 8;

/// A recording or a black box, any channel, and the kind of block.
pub type Counted = (u64, u32, u64);

fn identity(it: &Candidate) -> (u64, u32, u16, u64) {
    let source = it.header.source();
    (source.recording, source.thread, it.kind as u16, it.header.sequence())
}

/// Where pages start in the file, going by the blocks that start one.
fn page_offset(candidates: &[Candidate]) -> u64 {
    let starts_page = |it: &&Candidate| {
        it.is(Kind::BlackBox) || (it.is(Kind::Tally) && it.header.sequence() == Kind::Events as u64)
    };
    let mut votes = BTreeMap::<u64, usize>::new();
    candidates
        .iter()
        .filter(starts_page)
        .for_each(|it| *votes.entry(it.offset % PAGE_BYTES).or_default() += 1);
    votes.into_iter().rev().max_by_key(|it| it.1).map_or(0, |it| it.0)
}

/// `candidates` are those of the process. `stacks` is how many threads of each recording were found.
pub fn count(
    candidates: &[Candidate],
    tallies: &BTreeMap<Counted, u32>,
    stacks: &BTreeMap<u64, u64>,
) -> u64 {
    let sound: BTreeSet<_> =
        candidates.iter().filter(|it| it.state == State::Sound).map(identity).collect();
    let page = page_offset(candidates);
    // For each ring: its slots that are as they should be, and those that are not.
    let mut rings = BTreeMap::<Counted, (BTreeSet<_>, u64)>::new();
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
            let ring = rings.entry((header.source().recording, channel, kind as u64)).or_default();
            match state {
                State::Broken => ring.1 += u64::from(is_lost),
                _ => _ = ring.0.insert((identity(candidate), state == State::Vacant)),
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
    for (counted, &expected) in tallies {
        let (found, broken) = match rings.remove(counted) {
            _ if counted.2 == Kind::Stack as u64 => {
                (stacks.get(&counted.0).copied().unwrap_or(0), 0)
            }
            ring => ring.map_or((0, 0), |(found, broken)| (found.len() as u64, broken)),
        };
        damaged += u64::from(expected).saturating_sub(found).max(broken);
    }
    damaged + rings.into_values().map(|(_, broken)| broken).sum::<u64>()
}
