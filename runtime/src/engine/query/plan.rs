//! Who wants each function's sleds. The recording and the queries share a sled's hook, so one's
//! coming or going never rewrites a sled that the other uses.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use luge_format::function::MAX_IDS;
use luge_format::sites::Role;
use luge_query::{Needs, Query};

pub const RECORDED: u8 = 1;
pub const ENTRY: u8 = 2;
pub const EXIT: u8 = 4;
pub const VALUES: u8 = 8;
pub const CLOCK: u8 = 16;
/// The event cannot wait for its batch.
pub const ENTRY_NOW: u8 = 32;
pub const EXIT_NOW: u8 = 64;

/// They change only under the control lock.
pub static PLANS: [AtomicU8; MAX_IDS] = [const { AtomicU8::new(0) }; MAX_IDS];

#[inline]
pub fn of(id: u32) -> u8 {
    PLANS[id as usize % MAX_IDS].load(Relaxed)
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

fn set(id: u32, mask: u8, bits: u8) {
    if of(id) & mask != bits {
        PLANS[id as usize % MAX_IDS].store(of(id) & !mask | bits, Relaxed);
    }
}

pub fn set_recorded(id: u32, is_recorded: bool) {
    set(id, RECORDED, is_recorded.into());
}

pub fn set_queried(id: u32, bits: u8) {
    set(id, !RECORDED, bits);
}

/// What `query` wants of one of its sites.
pub fn of_site(query: &Query, site: usize) -> u8 {
    let Some(bound) = query.sites().get(site) else { return 0 };
    let [entry, exit] = bound.needs;
    let bits = [
        (EXIT, bound.is_tracked),
        (VALUES, entry.has(Needs::VALUES) || exit.has(Needs::VALUES)),
        (CLOCK, bound.is_timed),
        (ENTRY_NOW, entry.has(Needs::NOW)),
        (EXIT_NOW, exit.has(Needs::NOW)),
    ];
    bits.into_iter().fold(ENTRY, |all, (bit, is_set)| if is_set { all | bit } else { all })
}
