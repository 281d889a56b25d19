//! Compresses documents: repeats become references, and common bytes get short codes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use luge::instrument_sled;

/// The compressed size in bytes, and a checksum of the text.
#[instrument_sled]
pub fn store(documents: &[String]) -> (usize, u32) {
    let pages = documents.chunks(8).map(<[String]>::concat);
    pages.fold((0, 0), |(size, sum), page| {
        (size + compress(page.as_bytes()).len(), sum ^ checksum(page.as_bytes()))
    })
}

#[instrument_sled(args(bytes = page.len()), ret(compressed = ret.len()))]
fn compress(page: &[u8]) -> Vec<u8> {
    let tokens = find_repeats(page);
    pack_bits(&tokens, &build_codes(&tokens))
}

#[instrument_sled]
fn find_repeats(page: &[u8]) -> Vec<u8> {
    let (mut tokens, mut last_seen, mut at) = (Vec::new(), [0; 4096], 0);
    while let Some(&next) = page[at..].first_chunk() {
        let slot = u32::from_le_bytes(next).wrapping_mul(0x9e37_79b1) >> 20;
        let earlier = std::mem::replace(&mut last_seen[slot as usize], at);
        let same = page[earlier..at].iter().zip(&page[at..]).take(127).take_while(|(a, b)| a == b);
        match (same.count(), u16::try_from(at - earlier)) {
            (len @ 4.., Ok(distance)) => {
                tokens.extend([0x80 | len as u8].into_iter().chain(distance.to_le_bytes()));
                at += len;
            }
            _ => {
                tokens.push(page[at]);
                at += 1;
            }
        }
    }
    [&tokens, &page[at..]].concat()
}

/// A Huffman code for each byte: its bits, and how many they are.
#[instrument_sled]
fn build_codes(tokens: &[u8]) -> [(u64, u32); 256] {
    let weights = count_bytes(tokens).into_iter().zip(0..=u8::MAX);
    let mut trees: BinaryHeap<_> =
        weights.map(|(weight, byte)| Reverse((weight + 1, vec![byte]))).collect();
    let mut codes = [(0, 0); 256];
    while let (Some(Reverse(left)), Some(Reverse(right))) = (trees.pop(), trees.pop()) {
        for (bit, bytes) in [(0, &left.1), (1, &right.1)] {
            for &byte in bytes {
                let (bits, len) = codes[usize::from(byte)];
                codes[usize::from(byte)] = (bits << 1 | bit, len + 1);
            }
        }
        trees.push(Reverse((left.0 + right.0, [left.1, right.1].concat())));
    }
    codes
}

#[instrument_sled]
fn count_bytes(tokens: &[u8]) -> [u32; 256] {
    let mut counts = [0; 256];
    tokens.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    counts
}

#[instrument_sled]
fn pack_bits(tokens: &[u8], codes: &[(u64, u32); 256]) -> Vec<u8> {
    let (mut packed, mut waiting, mut count) = (Vec::new(), 0, 0);
    for &(bits, len) in tokens.iter().map(|&byte| &codes[usize::from(byte)]) {
        (waiting, count) = (waiting | bits << count, count + len);
        while count >= 8 {
            packed.push(waiting as u8);
            (waiting, count) = (waiting >> 8, count - 8);
        }
    }
    packed.push(waiting as u8);
    packed
}

/// CRC-32, a bit at a time: the kind of thing that a flame graph gives away.
#[instrument_sled]
fn checksum(page: &[u8]) -> u32 {
    let shift = |sum: u32, _| if sum & 1 == 0 { sum >> 1 } else { sum >> 1 ^ 0xedb8_8320 };
    !page.iter().fold(!0, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), shift))
}
