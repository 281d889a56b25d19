//! Who wants each function's sleds. The recording and the queries share a sled's hook, so one's
//! coming or going never rewrites a sled that the other uses.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use luge_format::function::MAX_IDS;
use luge_format::sites::Role;
use luge_query::{Needs, Query};

use super::{Live, MAX_QUERIES};
use crate::engine::black_box;
use crate::engine::os::lock::Lock;
use crate::engine::thread::IDS_IN_USE;

pub const RECORDED: u8 = 1;
pub const ENTRY: u8 = 2;
pub const EXIT: u8 = 4;
pub const VALUES: u8 = 8;
pub const CLOCK: u8 = 16;
/// The event cannot wait for its batch.
pub const ENTRY_NOW: u8 = 32;
pub const EXIT_NOW: u8 = 64;
/// The recording takes the function, but its budget keeps that unpatched.
const SHED: u8 = 128;
const QUERIED: u8 = ENTRY | EXIT | VALUES | CLOCK | ENTRY_NOW | EXIT_NOW;

/// The queries' bits change under [`QUERIES`].
pub static PLANS: [AtomicU8; MAX_IDS] = [const { AtomicU8::new(0) }; MAX_IDS];

/// For each function, the set of queries that want its entries, and the set that want its exits. It
/// says whose loss a lost event is.
pub static WANTED_BY: [[AtomicU8; 2]; MAX_IDS] =
    [const { [const { AtomicU8::new(0) }; 2] }; MAX_IDS];
/// The set of queries that want the messages of any channel.
static MESSAGES_WANTED_BY: AtomicU8 = AtomicU8::new(0);

/// The queries that plans are made for, each in its place. This is not the control lock, which may be
/// held for long while a budget has to act.
pub(super) static QUERIES: Lock<Queries> = Lock::new([const { None }; MAX_QUERIES]);
pub(super) type Queries = [Option<Arc<Live>>; MAX_QUERIES];

#[inline]
pub fn of(id: u32) -> u8 {
    PLANS[id as usize % MAX_IDS].load(Relaxed)
}

/// The set of queries that want the entries of a function, or its exits.
pub(super) fn wanted_by(id: u32, is_exit: bool) -> u8 {
    WANTED_BY[id as usize % MAX_IDS][usize::from(is_exit)].load(Relaxed)
}

pub(super) fn messages_wanted_by() -> u8 {
    MESSAGES_WANTED_BY.load(Relaxed)
}

/// The bit by which queries want a sled of that role.
pub const fn wanting(role: Role) -> u8 {
    match role {
        Role::Enter | Role::PollEnter => ENTRY,
        Role::Exit | Role::PollExit => EXIT,
        Role::Gate | Role::Arguments | Role::Results => VALUES,
        Role::Cancel => 0,
    }
}

/// Whether the recording or a query wants the sleds of that function and role.
pub fn wants(id: u32, role: Role) -> bool {
    of(id) & (RECORDED | wanting(role)) != 0
}

/// The budgets change plans without the control lock, so each change is atomic.
fn change(id: u32, change: impl Fn(u8) -> u8) {
    let changed = |plan| Some(change(plan)).filter(|&new| new != plan);
    let _ = PLANS[id as usize % MAX_IDS].fetch_update(Relaxed, Relaxed, changed);
}

/// A function that is shed stays unrecorded until it is [revived](revive).
pub fn set_recorded(id: u32, is_recorded: bool) {
    change(id, |plan| plan & !RECORDED | u8::from(is_recorded && plan & SHED == 0));
}

pub fn shed(id: u32) {
    change(id, |plan| plan & !RECORDED | SHED);
}

pub fn is_shed(id: u32) -> bool {
    of(id) & SHED != 0
}

pub fn revive(id: u32) {
    change(id, |plan| plan & !SHED);
}

/// Brings the plans of all functions and channels up to date. It allocates nothing, and patches nothing.
pub(super) fn update(queries: &Queries) {
    for (id, wanted_by) in WANTED_BY.iter().enumerate().take(IDS_IN_USE.load(SeqCst)) {
        let (mut plan, mut of_entries, mut of_exits) = (0, 0, 0);
        for live in queries.iter().flatten() {
            let own = live.plan_of(id as u32);
            plan |= own;
            of_entries |= u8::from(own & ENTRY != 0) << live.place;
            of_exits |= u8::from(own & EXIT != 0) << live.place;
        }
        for (set, new) in wanted_by.iter().zip([of_entries, of_exits]) {
            // A store would cost a page where no query wants anything.
            if set.load(Relaxed) != new {
                set.store(new, Relaxed);
            }
        }
        change(id as u32, |known| known & !QUERIED | plan);
    }
    let mut of_messages = 0;
    for ring in black_box::channels() {
        let mut of_ring = 0;
        for live in queries.iter().flatten() {
            of_ring |= u8::from(live.site_of_channel(ring).is_some()) << live.place;
        }
        ring.is_queried.store(of_ring != 0, Relaxed);
        of_messages |= of_ring;
    }
    MESSAGES_WANTED_BY.store(of_messages, Relaxed);
}

/// What `query` wants of one of its sites.
pub fn of_site(query: &Query, site: u32) -> u8 {
    let Some(bound) = query.site(site) else { return 0 };
    let [entry, exit] = bound.needs;
    let has_values = entry.has(Needs::VALUES) || exit.has(Needs::VALUES);
    let bits = [
        (EXIT, bound.is_tracked),
        (VALUES, has_values),
        // The time of an entry tells how long its arguments took to work out.
        (CLOCK, bound.is_timed || has_values),
        (ENTRY_NOW, entry.has(Needs::NOW)),
        (EXIT_NOW, exit.has(Needs::NOW)),
    ];
    bits.into_iter().fold(ENTRY, |all, (bit, is_set)| if is_set { all | bit } else { all })
}
