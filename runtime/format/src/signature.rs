//! The block by which a program knows the snapshots, ring files and crash dumps that it may remove.

use crate::Ticks;
use crate::block::{HEADER_BYTES, Header, Kind, Source};
use crate::wire::word;

/// Says who made a file, and under which name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The [`hash`] of the program's path, the kind of file, and the pattern of its name.
    pub series: u64,
    /// The [`hash`] of the name that the file was given. A renamed file has another.
    pub name: u64,
    /// The file's inode number. A copy has another.
    pub inode: u64,
    /// When the file was made, in nanoseconds since the Unix epoch.
    pub made_ns: u64,
}

impl Signature {
    /// The length of the whole block. It is fixed, so that the block can be rewritten in place.
    pub const BYTES: usize = HEADER_BYTES + 32;

    /// The whole block.
    pub fn to_block(self) -> [u8; Self::BYTES] {
        let words = [self.series, self.name, self.inode, self.made_ns].map(u64::to_le_bytes);
        let mut block = [0; Self::BYTES];
        block[HEADER_BYTES..].copy_from_slice(words.as_flattened());
        Header::new(Kind::Signature, Source::default(), 0, Ticks(0)).seal(&mut block);
        block
    }

    /// Reads a whole block. Returns `None` if it is of another kind, or damaged.
    pub fn from_block(block: &[u8]) -> Option<Self> {
        let mut payload = block.get(HEADER_BYTES..)?;
        let signature = Self {
            series: word(&mut payload)?,
            name: word(&mut payload)?,
            inode: word(&mut payload)?,
            made_ns: word(&mut payload)?,
        };
        (signature.to_block() == block).then_some(signature)
    }
}

/// The 64-bit FNV-1a hash of `parts`, with a zero byte after each.
pub fn hash(parts: &[&[u8]]) -> u64 {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for part in parts {
        for &byte in part.iter().chain(&[0]) {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    hash
}
