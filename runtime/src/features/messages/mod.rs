//! The process's channels, which together are its *black box*. Channels need no set-up, and live until the
//! process ends.
//!
//! All modules but [`routes`] and [`copier`] may run in a signal handler or an allocator.

mod append;
mod author;
mod channel_ring;
mod copier;
mod export;
#[cfg(feature = "log")]
mod forward;
#[cfg(not(feature = "log"))]
mod forward {
    pub fn forward(_: &str, _: u8, _: Option<(&str, u32)>, _: std::fmt::Arguments) {}
    pub fn before_fork() {}
    pub fn in_parent() {}
    pub fn in_child() {}
}
mod identity;
mod journal;
mod print;
pub mod routes;
mod slot;

use std::fs::File;
use std::ops::Range;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use luge_format::block::Kind;
use luge_format::message::{BlackBox, Rule};
use luge_format::options::Options;
use luge_sys::memory::{self, Backing};
use luge_sys::{OwnCode, clock, process};

pub use self::append::append;
pub use self::channel_ring::ChannelRing;
#[cfg(feature = "log")]
pub use self::forward::is_forwarding;
pub use self::journal::statement;
pub use self::print::{OBSERVER, Observer};
#[cfg(feature = "drain")]
pub use self::{
    channel_ring::slots_over, export::export_slots, journal::FILLER, slot::MessageSlot,
};
use crate::error::Error;
use crate::output::Output;
use crate::output::arena::{Gap, PartKind};
use crate::output::drainer::Drainer;
use crate::recording::feature::{self, Child, Feature};
use crate::recording::message_store::{self, Follower, MessageStore, Sent};
use crate::recording::{drained, lifecycle};

/// Applies the routes of `LUGE_OPTIONS`. The channels are reached only through the store, so a program that
/// has none does not link their code.
pub struct Routes;

impl Feature for Routes {
    fn on_environment(&self, options: &Options) -> Result<(), Error> {
        if !options.rules.is_empty() {
            message_store::require()?.route(&options.rules, None)?;
        }
        Ok(())
    }
}

struct Channels;

impl MessageStore for Channels {
    fn id(&self) -> u64 {
        identity::id()
    }

    fn export(&self, sent: &mut Sent, out: &mut Output) {
        export::export(sent, out);
    }

    fn is_empty(&self) -> bool {
        ChannelRing::all().all(|ring| ring.used().is_empty())
    }

    fn bytes(&self) -> [usize; 2] {
        let of_channels: usize = ChannelRing::all().map(ChannelRing::bytes).sum();
        [journal::BYTES, journal::BYTES + of_channels]
    }

    fn move_to(&self, [mut first, mut second]: [Backing; 2]) -> bool {
        let mut is_whole = journal::move_copies([&mut first, &mut second]);
        for ring in ChannelRing::all() {
            is_whole &= ring.move_to(&mut second);
        }
        is_whole
    }

    fn largest_part_bytes(&self) -> usize {
        ChannelRing::all().map(ChannelRing::bytes).fold(journal::BYTES, usize::max)
    }

    fn share(&self, drainer: &Drainer) {
        // The command could not read the messages without their journal.
        if identity::owns_pages()
            && (journal::is_shared() || identity::OWNS_PAGES.clear_on_fork())
            && journal::share(|| drainer.take_part(PartKind::Journal, journal::BYTES))
        {
            ChannelRing::all().for_each(|ring| ring.share(drainer));
        }
        if !ChannelRing::all().all(ChannelRing::is_shared) {
            drainer.note_gap(Gap::Unshared);
        }
    }

    fn range_holding(&self, address: usize) -> Option<Range<usize>> {
        let of_channels = ChannelRing::all().map(|ring| memory::addresses_of(ring.opened().slots));
        journal::addresses().chain(of_channels).find(|addresses| addresses.contains(&address))
    }

    fn leave_lost_file(&self) {
        let [mut first, mut second] = [journal::BYTES; 2].map(Backing::private);
        journal::move_copies([&mut first, &mut second]);
        ChannelRing::all().for_each(|ring| _ = ring.wipe());
    }

    fn route(&self, rules: &[Rule], passed: Option<&File>) -> Result<Vec<u8>, Error> {
        routes::apply(rules, passed)
    }
}

impl Feature for Channels {
    fn at_exit(&self) {
        copier::catch_up();
    }

    fn before_fork(&self) {
        forward::before_fork();
    }

    fn in_parent(&self) {
        forward::in_parent();
    }

    /// A child starts with empty channels of its own.
    fn in_child(&self, Child { only_thread, .. }: Child) -> bool {
        identity::renew();
        author::forget();
        forward::in_child();
        Follower::forget_all(only_thread);
        copier::forget(only_thread);
        let owns_pages =
            journal::leave_to_parent(only_thread) && ChannelRing::all().all(ChannelRing::wipe);
        identity::OWNS_PAGES.0.store(owns_pages, Relaxed);
        if owns_pages {
            journal::begin_in_child(only_thread);
        }
        ChannelRing::all().for_each(ChannelRing::begin_in_child);
        false
    }
}

/// Makes the black box.
fn open() {
    identity::OWNS_PAGES.0.store(true, Relaxed);
    identity::renew();
    journal::open();
    let (origin, mut host) = (*identity::ORIGIN.get_or_init(clock::anchor), [0; 256]);
    let black_box = BlackBox {
        origin,
        host: process::host_name_in(&mut host),
        program: process::program_path(),
    };
    journal::add(Kind::BlackBox, 0, &|out| black_box.encode(out));
    feature::register(&Channels);
    lifecycle::register_early();
    message_store::STORE.get_or_init(|| &Channels);
}

/// A channel's constructor. Until the constructor has run, the channel counts its messages as dropped.
pub fn register(ring: &'static ChannelRing) {
    static ONCE: Once = Once::new();
    let _own = OwnCode::enter();
    // The ring could not be freed with its library, as any thread may be reading it.
    process::pin_library_at(std::ptr::from_ref(ring).addr());
    ONCE.call_once(open);
    ring.open();
    drained::drainer().inspect(|drainer| Channels.share(drainer));
}
