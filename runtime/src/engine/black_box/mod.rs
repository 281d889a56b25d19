//! The process's channels. They need no set-up, and live until it ends.
//!
//! All but [`routes`] and [`copier`] may run in a signal handler or an allocator. The rest of the
//! engine reaches this only through [`Service`], so a program without channels does not link it.
#![allow(unsafe_code)]

mod append;
mod copier;
mod export;
#[cfg(feature = "log")]
mod forward;
#[cfg(not(feature = "log"))]
mod forward {
    pub fn prepare() {}
    pub fn forward(_: &super::Ring, _: u8, _: Option<(&str, u32)>, _: std::fmt::Arguments) {}
}
mod journal;
mod print;
mod ring;
pub mod routes;
mod slot;
mod writer;

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Once, OnceLock};

pub use append::append;
pub use export::Sent;
use luge_format::block::{Kind, Source};
use luge_format::message::{BlackBox, Rule};
use luge_format::{Anchor, Ticks};
pub use ring::Ring;

use super::arch::cpu;
use super::os::memory::{Home, Spare};
use super::os::{self, Bell, OwnCode};
use super::output::Output;
use crate::Error;

/// Zero until there is a channel. A forked child takes a new one.
static ID: AtomicU64 = AtomicU64::new(0);
static PID: AtomicU32 = AtomicU32::new(0);
/// When the first channel was made.
static ORIGIN: OnceLock<Anchor> = OnceLock::new();
static SERVICE: OnceLock<&'static dyn Service> = OnceLock::new();

/// Rung each time that a quarter of a ring has been filled, while there is a [`Follower`].
pub static BELL: Bell = Bell::new();
static FOLLOWERS: AtomicUsize = AtomicUsize::new(0);

/// Somebody who wants to read every message before it is overwritten.
pub struct Follower(());

impl Follower {
    pub fn new() -> Self {
        FOLLOWERS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        FOLLOWERS.fetch_sub(1, Relaxed);
    }
}

/// What the rest of the engine asks of a black box.
pub trait Service: Sync {
    /// Writes the blocks that have changed since they were `sent`.
    fn export(&self, sent: &mut Sent, out: &mut Output);
    fn is_empty(&self) -> bool;
    /// The bytes that [`Service::move_to`] needs in each home.
    fn bytes(&self) -> [usize; 2];
    /// Moves everything, while threads log. Returns whether all of it could be moved.
    fn move_to(&self, homes: [Home; 2]) -> bool;
    /// The ring or journal that `address` is in, which a ring file may hold.
    fn range_holding(&self, address: usize) -> Option<Range<usize>>;
    /// Starts over with empty rings of the process's own, as their file has been truncated.
    fn leave_lost_file(&self);
    /// Applies `rules`, with the file of a copy if a client passed one. Returns the body of the reply.
    fn route(&self, rules: &[Rule], passed: Option<&File>) -> Result<Vec<u8>, Error>;
}

struct Channels;

impl Service for Channels {
    fn export(&self, sent: &mut Sent, out: &mut Output) {
        export::export(sent, out);
    }

    fn is_empty(&self) -> bool {
        Ring::all().all(|ring| ring.used().is_empty())
    }

    fn bytes(&self) -> [usize; 2] {
        [journal::BYTES, journal::BYTES + Ring::all().map(Ring::bytes).sum::<usize>()]
    }

    fn move_to(&self, [mut first, mut second]: [Home; 2]) -> bool {
        let is_whole = journal::move_copies([&mut first, &mut second]);
        Ring::all().fold(is_whole, |is_whole, ring| ring.move_to(&mut second) && is_whole)
    }

    fn range_holding(&self, address: usize) -> Option<Range<usize>> {
        journal::range_holding(address)
            .or_else(|| Ring::all().find_map(|ring| range_holding(ring.opened().slots, address)))
    }

    fn leave_lost_file(&self) {
        let [mut first, mut second] = [journal::BYTES; 2].map(Spare::new).map(Home::Process);
        journal::move_copies([&mut first, &mut second]);
        Ring::all().for_each(Ring::wipe);
    }

    fn route(&self, rules: &[Rule], passed: Option<&File>) -> Result<Vec<u8>, Error> {
        routes::apply(rules, passed)
    }
}

/// `None` in a program without channels.
pub fn service() -> Option<&'static dyn Service> {
    SERVICE.get().copied()
}

pub fn require() -> Result<&'static dyn Service, Error> {
    let cause = "the program has no channels; declare one with `luge::channel!`";
    service().ok_or_else(|| Error::new(crate::ErrorKind::NothingToTrace, cause))
}

pub fn channels() -> impl Iterator<Item = &'static Ring> {
    Ring::all()
}

pub fn id() -> u64 {
    ID.load(Relaxed)
}

fn source(channel: u32) -> Source {
    Source { recording: id(), pid: PID.load(Relaxed), thread: channel, tid: 0 }
}

fn take_new_id() {
    PID.store(std::process::id(), Relaxed);
    ID.store(os::unique(cpu::now().0), Relaxed);
}

/// Makes the box.
fn open() {
    take_new_id();
    journal::open();
    let (origin, mut host) = (*ORIGIN.get_or_init(cpu::anchor), [0; 256]);
    let black_box =
        BlackBox { origin, host: os::host_name_in(&mut host), program: os::program_path() };
    journal::add(Kind::BlackBox, 0, &|out| black_box.encode(out));
    // SAFETY: the function takes no arguments.
    unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
    SERVICE.get_or_init(|| &Channels);
}

/// A channel's constructor. Until it has run, the channel counts its messages as dropped.
pub fn register(ring: &'static Ring) {
    static ONCE: Once = Once::new();
    let _own = OwnCode::new();
    // Its ring could not be freed with its library, as any thread may be reading it.
    os::pin_library_at(std::ptr::from_ref(ring).cast());
    ONCE.call_once(open);
    ring.open();
}

/// A child starts with empty rings of its own. Another thread may have held any lock, so this
/// allocates and frees nothing.
unsafe extern "C" fn in_forked_child() {
    let _own = OwnCode::new();
    take_new_id();
    writer::forget();
    FOLLOWERS.store(0, Relaxed);
    // SAFETY: this is the only thread.
    unsafe {
        copier::forget();
        journal::begin_in_child();
    }
    Ring::all().for_each(Ring::begin_in_child);
}

/// The addresses of `memory`, if `address` is one of them.
fn range_holding<T>(memory: &[T], address: usize) -> Option<Range<usize>> {
    let start = memory.as_ptr().addr();
    Some(start..start + size_of_val(memory)).filter(|range| range.contains(&address))
}

fn age(now: Ticks) -> Ticks {
    ORIGIN.get().map_or(Ticks(0), |origin| now.since(origin.ticks))
}
