//! Finds the blocks in a large file that is mostly something else.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use luge_format::block::{HEADER_BYTES, Header, Kind, MAX_PAYLOAD_BYTES, VERSION};
use luge_format::image::PREFIX;
use rayon::prelude::*;

/// Small enough to stay in the processor's cache between reading and searching.
const READ_BYTES: usize = 128 << 10;
const PART_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Sound,
    /// The block was being replaced.
    Vacant,
    /// The block's checksum fails.
    Broken,
}

/// Bytes that start with the header of a block.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub offset: u64,
    pub header: Header,
    pub kind: Kind,
    pub state: State,
}

impl Candidate {
    pub fn end(&self) -> u64 {
        self.offset + (HEADER_BYTES + self.header.payload_bytes()) as u64
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind && self.state == State::Sound
    }
}

pub struct ImageReader {
    file: File,
    buffer: Vec<u8>,
}

impl ImageReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: File::open(path)?, buffer: Vec::new() })
    }

    /// Reads `len` bytes, or as many as there are.
    pub fn read(&mut self, offset: u64, len: usize) -> io::Result<&[u8]> {
        self.buffer.resize(self.buffer.len().max(len), 0);
        self.file.seek(SeekFrom::Start(offset))?;
        let mut filled = 0;
        while let more @ 1.. = self.file.read(&mut self.buffer[filled..len])? {
            filled += more;
        }
        Ok(&self.buffer[..filled])
    }

    /// The whole block, if it is sound now: the file of a live process changes.
    pub fn block(&mut self, candidate: &Candidate) -> io::Result<Option<&[u8]>> {
        let len = (candidate.end() - candidate.offset) as usize;
        self.read(candidate.offset, len)?;
        let block = &mut self.buffer[..len];
        // The block may have grown, and its old length and checksum are still right.
        block[..HEADER_BYTES].copy_from_slice(candidate.header.bytes());
        Ok(Some(&*block).filter(|it| candidate.header.verifies(&it[HEADER_BYTES..])))
    }

    pub fn payload(&mut self, candidate: &Candidate) -> io::Result<&[u8]> {
        Ok(self.block(candidate)?.map_or(&[], |block| &block[HEADER_BYTES..]))
    }
}

pub struct SearchResult {
    /// In order of offset.
    pub candidates: Vec<Candidate>,
    pub newer_version: Option<u16>,
}

fn headers(reader: &mut ImageReader, start: u64, len: u64) -> io::Result<Vec<u64>> {
    let (finder, mut offsets) = (memchr::memmem::Finder::new(PREFIX), Vec::new());
    for offset in (start..len.min(start + PART_BYTES)).step_by(READ_BYTES) {
        let bytes = reader.read(offset, READ_BYTES + HEADER_BYTES)?;
        let is_header = |at: usize| {
            let header = Header::parse(&bytes[at..]).or(Header::parse_vacant(&bytes[at..]));
            header.is_some_and(|it| it.kind().is_some() && it.payload_bytes() <= MAX_PAYLOAD_BYTES)
        };
        let found = finder.find_iter(bytes).filter(|&at| at < READ_BYTES && is_header(at));
        offsets.extend(found.map(|at| offset + at as u64));
    }
    Ok(offsets)
}

pub fn search(path: &Path, len: u64, advance: &(dyn Fn(usize) + Sync)) -> io::Result<SearchResult> {
    let parts = (0..len.div_ceil(PART_BYTES)).into_par_iter().map_init(
        || ImageReader::open(path),
        |reader, part| {
            advance(PART_BYTES as usize);
            headers(reader.as_mut().map_err(|it| it.kind())?, part * PART_BYTES, len)
        },
    );
    let offsets = parts.collect::<io::Result<Vec<_>>>()?;
    let mut findings = SearchResult { candidates: Vec::new(), newer_version: None };
    let (mut reader, mut covered, mut wasted_bytes) = (ImageReader::open(path)?, 0, 0);
    for offset in offsets.into_iter().flatten() {
        // A message's own bytes may look like a block.
        if offset < covered {
            continue;
        }
        let bytes = reader.read(offset, HEADER_BYTES)?;
        let parsed = Header::parse(bytes).map(|it| (it, State::Broken));
        let parsed = parsed.or(Header::parse_vacant(bytes).map(|it| (it, State::Vacant)));
        let Some((Some(kind), (header, state))) = parsed.map(|it| (it.0.kind(), it)) else {
            continue;
        };
        let mut candidate = Candidate { offset, header, kind, state };
        // False headers that each claim a long payload must not take time without end.
        let is_affordable = wasted_bytes <= 4 * len || header.payload_bytes() < 1 << 10;
        if state == State::Broken && is_affordable && candidate.end() <= len {
            match reader.block(&candidate)? {
                Some(_) => (candidate.state, covered) = (State::Sound, candidate.end()),
                None => wasted_bytes += header.payload_bytes() as u64,
            }
        }
        match header.version() {
            ..=VERSION => findings.candidates.push(candidate),
            newer if candidate.state == State::Sound => findings.newer_version = Some(newer),
            _ => {}
        }
    }
    Ok(findings)
}
