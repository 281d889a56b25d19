//! The blocks that describe the black box, its channels and its statements, in memory that a core dump or a
//! ring file holds. Any thread may add one, and none waits.
//!
//! There are three copies, so that one hole does not cost every message its text. The first is
//! always the process's own; the others may lie in a ring file.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

use luge_format::block::{HEADER_BYTES, Header, Kind, MAGIC};
use luge_format::image::tally;
use luge_format::message::{Statement, UNDESCRIBED};
use luge_format::{Sink, Ticks};

use luge_sys::OnlyThread;
use luge_sys::buffer::MappedBuffer;
use luge_sys::memory::{self, Backing, Mapping, Sparse};

use super::identity::{self, source};

/// The size of each copy.
pub const BYTES: usize = 2 << 20;
const WORDS: usize = BYTES / 8;
const HEADER_WORDS: usize = HEADER_BYTES / 8;
const MAGIC_WORD: u64 = u64::from_le_bytes(MAGIC);
/// Fills what a thread that was lost in a `fork` had yet to write.
pub const FILLER: u64 = 1;

const _: () = assert!(WORDS < UNDESCRIBED as usize);

static COPIES: OnceLock<Option<Sparse<[AtomicU64; WORDS]>>> = OnceLock::new();
/// How many words have been handed out.
static USED: AtomicUsize = AtomicUsize::new(0);
/// Whether the second copy lies in memory that the command shares.
static IS_SHARED: AtomicBool = AtomicBool::new(false);

pub fn open() {
    COPIES.get_or_init(|| Sparse::new(3).ok());
}

fn copies() -> &'static [[AtomicU64; WORDS]] {
    COPIES.get().and_then(Option::as_ref).map_or(&[], |copies| copies)
}

/// The addresses of each copy.
pub fn addresses() -> impl Iterator<Item = std::ops::Range<usize>> {
    copies().iter().map(memory::addresses_of)
}

fn used() -> &'static [AtomicU64] {
    copies().first().map_or(&[], |words| &words[..USED.load(SeqCst).min(WORDS)])
}

/// Stores whole words, the first one last.
fn store(at: usize, bytes: &[u8]) {
    for copy in copies() {
        let words = copy.iter().skip(at).zip(bytes.as_chunks().0);
        words.rev().for_each(|(slot, &word)| slot.store(u64::from_le_bytes(word), Release));
        // Either a thread that moves the next copy finds this copy written, or this thread finds the moved
        // pages.
        fence(SeqCst);
    }
}

/// Adds a block, and returns its id: one more than its offset in words. A tally's block is followed by its
/// count.
pub fn add(kind: Kind, channel: u32, fill: &dyn Fn(&mut MappedBuffer)) -> Option<u32> {
    if identity::is_borrowed() {
        return None;
    }
    let mut block = MappedBuffer::new();
    block.put(&[0; HEADER_BYTES]);
    fill(&mut block);
    let len = block.written().len();
    block.put(&[0; 8][..len.next_multiple_of(8) - len]);
    if kind == Kind::Tally {
        block.put(&tally::ZERO.to_le_bytes());
    }
    let words = block.bytes().ok()?.len() / 8;
    let reserve = |used: usize| Some(used + words).filter(|&end| end <= WORDS);
    let at = USED.fetch_update(SeqCst, SeqCst, reserve).ok()?;
    let sequence = if kind == Kind::Tally { Kind::Messages as u64 } else { at as u64 + 1 };
    Header::new(kind, source(channel), sequence, Ticks(0)).seal(&mut block.written()[..len]);
    store(at, block.written());
    Some(at as u32 + 1)
}

fn tally_place(id: u32) -> Option<usize> {
    Some((id as usize).checked_sub(1)? + HEADER_WORDS)
}

/// Adds one to the tally with that id.
pub fn count(id: u32) {
    let mut words = copies().iter().filter_map(|copy| copy.get(tally_place(id)?));
    let first = words.next().map_or(0, |first| first.fetch_add(tally::ONE, SeqCst));
    words.for_each(|word| _ = word.fetch_max(first.wrapping_add(tally::ONE), SeqCst));
}

pub fn counted(id: u32) -> Option<u32> {
    tally::read(used().get(tally_place(id)?)?.load(Acquire))
}

/// The block that starts at word `at`, if one does.
fn block_at(at: usize) -> Option<(Header, &'static [u8])> {
    let words = used()
        .get(at..)
        .filter(|it| it.first().is_some_and(|it| it.load(Acquire) == MAGIC_WORD))?;
    // SAFETY: these words are those of a block whose magic has been seen, so they are written no
    // more, but by a forked child's only thread while it holds no such slice.
    let bytes = |len: usize| unsafe {
        words
            .get(..len.div_ceil(8))
            .map(|it| std::slice::from_raw_parts(it.as_ptr().cast::<u8>(), len))
    };
    let header = Header::parse(bytes(HEADER_BYTES)?)?;
    Some((header, bytes(HEADER_BYTES + header.payload_bytes())?))
}

pub fn statement(id: u32) -> Option<Statement<'static>> {
    Statement::decode(&block_at((id as usize).checked_sub(1)?)?.1[HEADER_BYTES..])
}

/// Calls `each` with the blocks from word `at` on. Returns where to go on next time: at the first block that
/// is still being written.
pub fn blocks_from(mut at: usize, mut each: impl FnMut(usize, Header, &'static [u8])) -> usize {
    let (words, mut unfinished) = (used(), None);
    while let Some(first) = words.get(at).map(|word| word.load(Acquire)) {
        match block_at(at).filter(|_| first == MAGIC_WORD) {
            Some((header, block)) => {
                each(at, header, block);
                at += block.len().div_ceil(8);
            }
            None => (unfinished, at) = (unfinished.or((first == 0).then_some(at)), at + 1),
        }
    }
    unfinished.unwrap_or(at)
}

/// Moves the second copy, and the third if there are two `backings`. Returns whether that succeeded.
pub fn move_copies<const COUNT: usize>(backings: [&mut Backing; COUNT]) -> bool {
    let mut is_whole = true;
    for (copy, backing) in copies().iter().skip(1).zip(backings) {
        // SAFETY: the copy is whole pages of atomics, which nothing in the process reads.
        is_whole &= unsafe { backing.replace(memory::addresses_of(copy), |_| ()) };
        fence(SeqCst);
        // A word only ever rises from zero.
        used().iter().zip(copy).for_each(|(from, to)| _ = to.fetch_max(from.load(SeqCst), SeqCst));
    }
    is_whole
}

/// Moves the second copy to the pages from `take_part`, unless it is shared already. Returns whether the copy
/// is shared now.
pub fn share(take_part: impl FnOnce() -> Option<(usize, Mapping)>) -> bool {
    if !is_shared() && !copies().is_empty() {
        let is_moved = take_part().is_some_and(|(_, pages)| move_copies([&mut pages.into()]));
        IS_SHARED.store(is_moved, Relaxed);
    }
    is_shared()
}

pub fn is_shared() -> bool {
    IS_SHARED.load(Relaxed)
}

/// Leaves any shared copies to the parent, and returns whether that succeeded.
pub fn leave_to_parent(_: OnlyThread) -> bool {
    IS_SHARED.store(false, Relaxed);
    // SAFETY: as in `move_copies`.
    copies().iter().skip(1).all(|copy| unsafe { memory::wipe(memory::addresses_of(copy)) })
}

/// Gives each block the child's own id, and zeroes the tallies.
pub fn begin_in_child(_: OnlyThread) {
    let (mut all, mut end) = (MappedBuffer::new(), 0);
    blocks_from(0, |at, header, block| {
        (end..at).for_each(|_| all.put(&FILLER.to_le_bytes()));
        let kind = header.kind().unwrap_or(Kind::Statement);
        Header::new(kind, source(header.source().thread), header.sequence(), Ticks(0))
            .write(&mut all, |out| out.put(&block[HEADER_BYTES..]));
        all.put(&[0; 8][..block.len().next_multiple_of(8) - block.len()]);
        if kind == Kind::Tally {
            all.put(&tally::ZERO.to_le_bytes());
        }
        end = all.written().len() / 8;
    });
    (end..USED.load(Relaxed)).for_each(|_| all.put(&FILLER.to_le_bytes()));
    store(0, all.bytes().unwrap_or_default());
}
