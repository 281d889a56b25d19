//! The hash by which functions are told apart. Names contain it, so it must be the same in every process.

use std::collections::HashMap;

/// A map whose keys are such hashes. All users share the one type, to keep the runtime's code small.
pub(super) type ByHash = HashMap<u64, usize>;

/// The hash of a sequence that had the hash `state`, and now has `word` at its end.
pub(super) fn mix(state: u64, word: u64) -> u64 {
    // An odd multiplier carries each bit upwards, and the shifts carry it back down.
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    let spread = (state.rotate_left(23) ^ MULTIPLIER).wrapping_mul(MULTIPLIER) ^ word;
    let spread = (spread ^ spread >> 32).wrapping_mul(MULTIPLIER);
    spread ^ spread >> 29
}

/// The hash of `text`.
pub(super) fn of_text(text: &str) -> u64 {
    let (words, rest) = text.as_bytes().as_chunks();
    let mut state = text.len() as u64;
    for &word in words {
        state = mix(state, u64::from_le_bytes(word));
    }
    mix(state, rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}

/// Adds one to the count of `key`, and returns the new count.
pub(super) fn count(counts: &mut ByHash, key: u64) -> usize {
    let count = counts.entry(key).or_default();
    *count += 1;
    *count
}
