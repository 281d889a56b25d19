//! Adds the lines of the functions that were called to a finished trace.
//!
//! A trace may have gigabytes of events, and nearly none are read: this steps from header to header,
//! and learns what was called from each thread's last checkpoint and the events that follow it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use luge_format::block::{HEADER_BYTES, Header, Kind, MAX_PAYLOAD_BYTES};
use luge_format::checkpoint::Checkpoint;
use luge_format::contexts::ContextTree;
use luge_format::function::Function;
use luge_format::record::{Record, Records};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::binary::{Builds, Declared};
use crate::trace::stored_sources;

/// A block whose payload has not been read.
#[derive(Clone, Copy)]
struct UnreadBlock {
    header: Header,
    payload_offset: u64,
}

/// The blocks that tell which functions one thread called.
#[derive(Default)]
struct LastBlocks {
    checkpoint: Option<UnreadBlock>,
    tree: Option<UnreadBlock>,
    /// The last one that the checkpoint covers, which has the calls that were still open, and all later ones.
    events: Vec<UnreadBlock>,
}

/// The blocks of a trace that are worth reading.
#[derive(Default)]
struct Outline {
    functions: Vec<UnreadBlock>,
    /// By recording and thread.
    threads: FxHashMap<(u64, u32), LastBlocks>,
}

fn not_whole() -> io::Error {
    io::Error::other("the trace is cut off or damaged")
}

fn read_at(mut file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(buffer)
}

impl UnreadBlock {
    fn payload(&self, file: &File) -> io::Result<Vec<u8>> {
        let mut payload = vec![0; self.header.payload_bytes()];
        read_at(file, self.payload_offset, &mut payload)?;
        if self.header.verifies(&payload) { Ok(payload) } else { Err(not_whole()) }
    }
}

impl Outline {
    /// Fails unless the file is whole blocks to its very end. Readers use an event block that a file ends
    /// in as far as it goes, and would no longer if anything followed it.
    fn of(file: &File, file_bytes: u64) -> io::Result<Self> {
        let (mut outline, mut offset) = (Self::default(), 0);
        while offset < file_bytes {
            let mut bytes = [0; HEADER_BYTES];
            read_at(file, offset, &mut bytes)?;
            let header = Header::parse(&bytes).filter(|it| it.payload_bytes() <= MAX_PAYLOAD_BYTES);
            let header = header.ok_or_else(not_whole)?;
            let payload_offset = offset + HEADER_BYTES as u64;
            outline.add(UnreadBlock { header, payload_offset });
            offset = payload_offset + header.payload_bytes() as u64;
        }
        if offset == file_bytes { Ok(outline) } else { Err(not_whole()) }
    }

    fn add(&mut self, block: UnreadBlock) {
        let thread = (block.header.source().recording, block.header.source().thread);
        match block.header.kind() {
            Some(Kind::Functions) => self.functions.push(block),
            Some(Kind::Events) => self.threads.entry(thread).or_default().events.push(block),
            Some(Kind::Checkpoint) => {
                let last = self.threads.entry(thread).or_default();
                last.events.retain(|it| it.header.sequence() >= block.header.sequence());
                last.checkpoint = Some(block);
            }
            Some(Kind::Contexts) if block.header.payload_bytes() > 0 => {
                self.threads.entry(thread).or_default().tree = Some(block);
            }
            _ => {}
        }
    }

    /// The recording and the id of each function that was called.
    fn called_functions(&self, file: &File) -> io::Result<FxHashSet<(u64, u32)>> {
        let mut called = FxHashSet::default();
        for (&(recording, _), last) in &self.threads {
            if let Some(block) = last.checkpoint {
                let checkpoint = Checkpoint::decode(&block.payload(file)?).ok_or_else(not_whole)?;
                called.extend(checkpoint.counts.iter().map(|&(id, _)| (recording, id)));
                called.extend(entered_ids(&checkpoint.tail).map(|id| (recording, id)));
            }
            if let Some(block) = last.tree {
                let tree = ContextTree::decode(&block.payload(file)?).ok_or_else(not_whole)?;
                called.extend(tree.contexts.iter().map(|context| (recording, context.id)));
            }
            for block in &last.events {
                called.extend(entered_ids(&block.payload(file)?).map(|id| (recording, id)));
            }
        }
        Ok(called)
    }
}

fn entered_ids(records: &[u8]) -> impl Iterator<Item = u32> {
    Records::new(records).filter_map(|record| match record {
        Record::Enter { id, .. } | Record::Open { id, .. } => Some(id),
        _ => None,
    })
}

/// The most that this process may write to a file. A write beyond that would kill it.
fn file_size_limit() -> u64 {
    #[cfg(target_os = "linux")]
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Fsize).current {
        return limit;
    }
    u64::MAX
}

/// Appends a whole block or nothing. It takes one write, since a daemon that the command left behind may
/// still be appending its own.
fn append_block(mut file: &File, block: &[u8], max_size: u64) -> io::Result<()> {
    let size = file.metadata()?.len();
    if size.saturating_add(block.len() as u64) > max_size.min(file_size_limit()) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let written = file.write(block)?;
    if written == block.len() {
        return Ok(());
    }
    if file.metadata()?.len() == size + written as u64 {
        file.set_len(size)?;
    }
    Err(io::ErrorKind::StorageFull.into())
}

fn try_to_append(path: &Path, max_size: u64) -> io::Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let file = File::options().read(true).append(true).open(path)?;
    let outline = Outline::of(&file, file.metadata()?.len())?;
    let called = outline.called_functions(&file)?;

    let (mut builds, mut wanted) = (Builds::default(), Vec::<Declared>::new());
    for block in &outline.functions {
        let payload = block.payload(&file)?;
        for (id, function) in Function::decode_all(&payload).ok_or_else(not_whole)? {
            if called.contains(&(block.header.source().recording, id)) {
                wanted.push(builds.add(&function));
            }
        }
    }
    for block in stored_sources::blocks(&builds.look_up(wanted.iter(), &[])) {
        append_block(&file, &block, max_size)?;
    }
    Ok(())
}

/// Stores in the trace at `path` the file and line of each function with the compiler's sleds that was
/// called, so that views have them after the program is built again, and on other machines.
///
/// The file grows to at most `max_size` bytes. It is left as it is if it is not a regular file, is cut
/// off, or cannot be written. That is no failure: views then look for the program themselves.
pub fn append_sources(path: &Path, max_size: Option<u64>) {
    _ = try_to_append(path, max_size.unwrap_or(u64::MAX));
}
