//! The *black box*, which holds the process's messages, as a recording sees it. The black box is reached only
//! through [`MessageStore`], so a program without channels does not link it.

use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use luge_format::Ticks;
use luge_format::block::{Header, Kind, Source};
use luge_format::message::Rule;
use luge_format::process::Status;
use luge_sys::buffer::{MappedBuffer, MappedList};
use luge_sys::memory::Backing;
use luge_sys::wait::Wakeup;
use luge_sys::{OnlyThread, clock};

use crate::error::{Error, ErrorKind};
use crate::output::Output;
use crate::output::drainer::Drainer;

/// The black box, which is set when the first channel registers.
pub static STORE: OnceLock<&'static dyn MessageStore> = OnceLock::new();
/// Woken each time that a quarter of a channel has been filled, while there is a [`Follower`].
pub static FILLING: Wakeup = Wakeup::new();
static FOLLOWERS: AtomicUsize = AtomicUsize::new(0);

/// What the rest of the runtime asks of the black box.
pub trait MessageStore: Sync {
    /// The number that tells the black box from all others. A forked child takes a new one.
    fn id(&self) -> u64;
    /// Writes the blocks that have changed since they were `sent`.
    fn export(&self, sent: &mut Sent, out: &mut Output);
    fn is_empty(&self) -> bool;
    /// The bytes that [`MessageStore::move_to`] needs of each backing.
    fn bytes(&self) -> [usize; 2];
    /// Moves everything, while threads log. Returns whether all of it could be moved.
    fn move_to(&self, backings: [Backing; 2]) -> bool;
    /// The size of the largest channel, or of the journal.
    fn largest_part_bytes(&self) -> usize;
    /// Moves the journal and the channels to memory that the `drainer` shares, as far as they fit. From then
    /// on, [`MessageStore::export`] leaves them to the drainer.
    fn share(&self, drainer: &Drainer);
    /// The channel or journal that `address` is in, which a ring file may hold.
    fn range_holding(&self, address: usize) -> Option<Range<usize>>;
    /// Starts over with empty channels of the process's own, as their file has been truncated.
    fn leave_lost_file(&self);
    /// Applies `rules`, with the file of a copy if a client passed one. Returns the body of the reply.
    fn route(&self, rules: &[Rule], passed: Option<&File>) -> Result<Vec<u8>, Error>;
}

/// How much of the black box one file has been given.
#[derive(Default)]
pub struct Sent {
    pub journal_words: usize,
    /// The count of messages of each slot of each channel.
    pub messages: MappedList<u64>,
    pub dropped: u64,
    /// Room for one block.
    pub buffer: MappedBuffer,
    /// The messages that a full stream has not taken.
    pub left_out: u64,
}

/// A guard for a reader that wants every message before it is overwritten.
pub struct Follower(());

impl Follower {
    pub fn start() -> Self {
        FOLLOWERS.fetch_add(1, Relaxed);
        Self(())
    }

    pub fn exists() -> bool {
        FOLLOWERS.load(Relaxed) > 0
    }

    /// Forgets the followers that a `fork` left behind.
    pub fn forget_all(_: OnlyThread) {
        FOLLOWERS.store(0, Relaxed);
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        FOLLOWERS.fetch_sub(1, Relaxed);
    }
}

/// The black box; `None` in a program without channels.
pub fn get() -> Option<&'static dyn MessageStore> {
    STORE.get().copied()
}

pub fn require() -> Result<&'static dyn MessageStore, Error> {
    if !cfg!(feature = "messages") {
        return Err(Error::left_out("messages"));
    }
    let cause = "the program has no channels; declare one with `luge::channel!`";
    get().ok_or_else(|| Error::new(ErrorKind::NothingToTrace, cause))
}

/// The black box's id; zero in a program without channels.
pub fn id() -> u64 {
    get().map_or(0, |store| store.id())
}

/// The source of blocks about the black box, where there is no recording.
pub fn source() -> Source {
    Source { recording: id(), pid: std::process::id(), ..Source::default() }
}

/// Writes the blocks that have changed since they were `sent`, if the program has channels.
pub fn export(sent: &mut Sent, out: &mut Output) {
    get().inspect(|store| store.export(sent, out));
}

/// Writes the blocks that have changed since they were `sent`, and a status block to end them.
pub fn write_as_trace(sent: &mut Sent, out: &mut Output) -> Result<(), Error> {
    require()?.export(sent, out);
    let status = Status { anchor: clock::anchor(), complete: true, ..Status::default() };
    let header = Header::new(Kind::Status, source(), 0, Ticks(0));
    out.write_block(&mut sent.buffer, header, &|out| status.encode(out));
    out.result()
}
