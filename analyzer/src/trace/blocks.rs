//! Reading blocks again, after they have been indexed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use luge_format::Ticks;
use luge_format::block::{HEADER_BYTES, Header};

use crate::Error;

/// A block that has just been found in a file.
pub(crate) struct Block<'a> {
    pub header: Header,
    /// The payload, or for an event block perhaps only its first record.
    pub payload: &'a [u8],
    pub len: usize,
    /// Where the payload starts in the file.
    pub offset: u64,
}

pub(crate) struct BlockLocation {
    pub file: u32,
    /// Where the block's payload lies.
    pub offset: u64,
    pub len: u32,
    /// Whether the block opens with every call that is open.
    pub lists_all: bool,
    pub sequence: u64,
    pub time: Ticks,
}

impl Block<'_> {
    /// Where the block lies, if it was found in file number `file`.
    pub fn location(&self, file: u32) -> BlockLocation {
        let Self { header, offset, len, .. } = *self;
        let (sequence, time) = (header.sequence(), header.time());
        BlockLocation { file, offset, len: len as u32, lists_all: false, sequence, time }
    }
}

/// The bytes of a block with this `header`, and the payload that `fill` appends.
pub(crate) fn encode_block(header: Header, fill: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut block = Vec::new();
    header.write(&mut block, fill);
    block
}

pub(crate) struct TraceFile {
    pub path: PathBuf,
    /// A copy of a pipe, or a converted log. Other files are opened anew, as a fleet has more of them than
    /// a process may have descriptors.
    pub copy: Option<Mutex<File>>,
}

pub(crate) struct BlockReader<'a> {
    files: &'a [TraceFile],
    /// The file that was read last, and its index.
    last: Option<(usize, File)>,
    buffer: Vec<u8>,
}

impl<'a> BlockReader<'a> {
    pub fn new(files: &'a [TraceFile]) -> Self {
        Self { files, last: None, buffer: Vec::new() }
    }

    /// The block's payload.
    pub fn read(&mut self, block: &BlockLocation) -> Result<&[u8], Error> {
        let TraceFile { path, copy } = &self.files[block.file as usize];
        self.buffer.resize(HEADER_BYTES + block.len as usize, 0);
        let mut read_from = |mut file: &File| {
            file.seek(SeekFrom::Start(block.offset - HEADER_BYTES as u64))?;
            file.read_exact(&mut self.buffer)?;
            let header = Header::parse(&self.buffer).map(|it| (it.sequence(), it.time()));
            let is_same = header == Some((block.sequence, block.time));
            is_same.then_some(()).ok_or_else(|| io::Error::other("it changed while it was read"))
        };
        let read = match (copy, &self.last) {
            (Some(copy), _) => read_from(&copy.lock().unwrap_or_else(PoisonError::into_inner)),
            (None, Some((index, file))) if *index == block.file as usize => read_from(file),
            _ => File::open(path)
                .and_then(|it| read_from(&self.last.insert((block.file as usize, it)).1)),
        };
        read.map_err(|cause| Error::Read { path: path.clone(), cause })?;
        Ok(&self.buffer[HEADER_BYTES..])
    }
}
