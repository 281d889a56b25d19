//! Finds the blocks of a file, and steps over whatever is not one.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use luge_format::block::{HEADER_BYTES, Header, Kind, MAGIC, MAX_PAYLOAD_BYTES, VERSION};
use rayon::prelude::*;

use crate::trace::Block;

const READ_BYTES: usize = 256 << 10;
/// A file with no block in its first so many bytes is not a trace.
const SEARCHED_BYTES: u64 = 2 * MAX_PAYLOAD_BYTES as u64;

/// What a file held besides blocks.
#[derive(Debug, Default)]
pub struct ScanResult {
    pub blocks: u64,
    /// Stretches of bytes that are not blocks, and an end in the middle of one.
    pub damaged: u64,
    pub newer_version: Option<u16>,
}

/// A sound event block, found ahead of the scan.
pub struct CheckedBlock {
    /// Where the block's header starts.
    offset: u64,
    header: Header,
    first_record: [u8; 24],
}

/// Reads what lies at an offset. Without [`CheckedBlock`] blocks, each read goes on from the last.
pub type Source<'a> = &'a mut dyn FnMut(u64, &mut [u8]) -> io::Result<usize>;

struct ReadBuffer<'a> {
    source: Source<'a>,
    buffer: Vec<u8>,
    /// The unread part of the buffer.
    start: usize,
    end: usize,
    /// Where `start` is in the file.
    offset: u64,
    has_ended: bool,
}

impl ReadBuffer<'_> {
    /// At least `len` unread bytes, unless the file ends first.
    fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        while self.end - self.start < len && !self.has_ended {
            if self.end == self.buffer.len() {
                self.buffer.copy_within(self.start..self.end, 0);
                (self.start, self.end) = (0, self.end - self.start);
                // The buffer grows with the bytes that have come, whatever length was claimed.
                self.buffer.resize(self.buffer.len().max(READ_BYTES).max(2 * self.end), 0);
            }
            let offset = self.offset + (self.end - self.start) as u64;
            let read = (self.source)(offset, &mut self.buffer[self.end..])?;
            (self.end, self.has_ended) = (self.end + read, read == 0);
        }
        Ok(&self.buffer[self.start..self.end])
    }

    fn skip(&mut self, len: usize) {
        self.start = self.end.min(self.start + len);
        self.offset += len as u64;
    }
}

/// Passes each sound block to `found`, which returns whether it could be decoded. An event block
/// that the file ends in is passed as far as it goes.
pub fn scan(
    source: Source,
    checked: &[CheckedBlock],
    mut found: impl FnMut(Block) -> bool,
) -> io::Result<ScanResult> {
    let mut input =
        ReadBuffer { source, buffer: Vec::new(), start: 0, end: 0, offset: 0, has_ended: false };
    let (mut scanned, mut is_in_damage, mut wasted_bytes) = (ScanResult::default(), false, 0);
    while scanned.blocks > 0 || input.offset < SEARCHED_BYTES {
        let offset = input.offset + HEADER_BYTES as u64;
        if let Ok(index) = checked.binary_search_by_key(&input.offset, |it| it.offset) {
            let CheckedBlock { header, first_record, .. } = &checked[index];
            let len = header.payload_bytes();
            found(Block { header: *header, payload: first_record, len, offset });
            (scanned.blocks, is_in_damage) = (scanned.blocks + 1, false);
            input.skip(HEADER_BYTES + header.payload_bytes());
            continue;
        }
        let header = Header::parse(input.peek(HEADER_BYTES)?);
        if let Some(header) = header {
            let len = header.payload_bytes().min(MAX_PAYLOAD_BYTES);
            // False headers that each claim a long payload must not take time without end.
            let has_wasted_enough = wasted_bytes > SEARCHED_BYTES + 4 * offset;
            let rest = &input.peek(HEADER_BYTES + len)?[HEADER_BYTES..];
            let claimed =
                rest.get(..len).filter(|it| !has_wasted_enough || find_magic(it).is_none());
            let payload = claimed.filter(|payload| header.verifies(payload));
            wasted_bytes += claimed.filter(|_| payload.is_none()).map_or(0, |it| it.len() as u64);
            if header.version() > VERSION && (payload.is_some() || offset == HEADER_BYTES as u64) {
                scanned.newer_version = Some(header.version());
                break;
            }
            if let Some(payload) = payload {
                scanned.damaged += u64::from(!found(Block { header, payload, len, offset }));
                scanned.blocks += 1;
                is_in_damage = false;
                input.skip(HEADER_BYTES + len);
                continue;
            }
            if rest.len() < len && header.kind() == Some(Kind::Events) && find_magic(rest).is_none()
            {
                found(Block { header, payload: rest, len: rest.len(), offset });
            }
        }
        let unread = input.peek(HEADER_BYTES)?;
        let Some((_, after)) = unread.split_first() else { break };
        let skipped = find_magic(after).unwrap_or(after.len().saturating_sub(MAGIC.len()));
        input.skip(1 + skipped);
        let was_in_damage = std::mem::replace(&mut is_in_damage, true);
        scanned.damaged += u64::from(header.is_some() || !was_in_damage);
    }
    Ok(scanned)
}

pub fn read_at(mut file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.read(buffer))
}

/// Checks the event blocks of a large file on all processors, and tells `advance` of the bytes.
/// Any that it misses are left to the scan.
pub fn check_ahead(
    path: &Path,
    file_bytes: u64,
    advance: &(dyn Fn(usize) + Sync),
) -> Vec<CheckedBlock> {
    const PART_BYTES: u64 = 4 << 20;
    const OVERLAP_BYTES: u64 = 64 << 10;
    /// Smaller blocks are not worth the memory to note them.
    const LEAST_BLOCK_BYTES: usize = 4 << 10;
    let check = |start: u64| -> io::Result<_> {
        let (mut file, mut checked) = (File::open(path)?, Vec::new());
        file.seek(SeekFrom::Start(start))?;
        let mut part = file.take(PART_BYTES + OVERLAP_BYTES);
        scan(&mut |_, buffer| part.read(buffer), &[], |Block { header, payload, len, offset }| {
            let offset = offset - HEADER_BYTES as u64;
            let is_whole = header.kind() == Some(Kind::Events) && len == header.payload_bytes();
            if let Some(&first_record) = payload
                .first_chunk()
                .filter(|_| is_whole && len >= LEAST_BLOCK_BYTES && offset < PART_BYTES)
            {
                checked.push(CheckedBlock { offset: start + offset, header, first_record });
            }
            true
        })?;
        advance(PART_BYTES as usize);
        Ok(checked)
    };
    let parts = (0..file_bytes / PART_BYTES).into_par_iter();
    parts.flat_map_iter(|part| check(part * PART_BYTES).unwrap_or_default()).collect()
}

fn find_magic(bytes: &[u8]) -> Option<usize> {
    memchr::memmem::find(bytes, &MAGIC)
}
