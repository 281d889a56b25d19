//! Each function's *plan*: one byte that says who wants its sleds.
//!
//! The recording and the queries share a sled's trampoline, which looks the plan up. So when one of them
//! comes or goes, no sled that the other uses is rewritten.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use luge_format::sled::Role;

use crate::by_id;
use crate::ids::ById;

/// The recording wants all of the function's sleds.
pub const RECORDED: u8 = 1;
/// A query wants the function's entries.
pub const ENTRY: u8 = 2;
/// A query wants the function's exits.
pub const EXIT: u8 = 4;
/// A query wants the function's arguments and results. Entries then read the clock, to time the arguments.
pub const VALUES: u8 = 8;
/// A query wants the times of the function's events.
pub const CLOCK: u8 = 16;
/// An entry cannot wait for its batch.
pub const ENTRY_NOW: u8 = 32;
/// An exit cannot wait for its batch.
pub const EXIT_NOW: u8 = 64;
/// The recording takes the function, but its budget keeps the function unpatched.
const SHED: u8 = 128;
const QUERIED: u8 = ENTRY | EXIT | VALUES | CLOCK | ENTRY_NOW | EXIT_NOW;

pub(crate) static PLANS: ById<AtomicU8> = by_id!(AtomicU8::new(0));

/// The plan of each id. A hot loop can keep the table at hand.
#[inline(never)]
pub fn table() -> &'static ById<AtomicU8> {
    &PLANS
}

/// The plan of the function with that `id`.
#[inline]
pub fn of(id: u32) -> u8 {
    table().of(id).load(Relaxed)
}

/// The bit by which queries want a sled of that role.
pub const fn query_bit(role: Role) -> u8 {
    match role {
        Role::Enter | Role::PollEnter => ENTRY,
        Role::Exit | Role::PollExit => EXIT,
        Role::Gate | Role::Arguments | Role::Results => VALUES,
        Role::Cancel | Role::Await => 0,
    }
}

/// Whether the recording or a query wants the sleds of that function and role.
#[inline]
pub fn wants(id: u32, role: Role) -> bool {
    of(id) & (RECORDED | query_bit(role)) != 0
}

/// Whether the recording wants the function now.
#[inline]
pub fn is_recorded(id: u32) -> bool {
    of(id) & RECORDED != 0
}

/// The budgets change plans without a lock, so each change is atomic.
fn change(id: u32, change: impl Fn(u8) -> u8) {
    let changed = |plan| Some(change(plan)).filter(|&new| new != plan);
    let _ = table().of(id).fetch_update(Relaxed, Relaxed, changed);
}

/// A function that is shed stays unrecorded until it is [revived](revive).
pub fn set_recorded(id: u32, is_recorded: bool) {
    change(id, |plan| plan & !RECORDED | u8::from(is_recorded && plan & SHED == 0));
}

/// Sets the `bits` by which queries want the function.
pub fn set_queried(id: u32, bits: u8) {
    change(id, |plan| plan & !QUERIED | bits);
}

/// Stops recording a function that is too hot for the budget.
pub fn shed(id: u32) {
    change(id, |plan| plan & !RECORDED | SHED);
}

/// Whether the budget keeps the function unpatched.
pub fn is_shed(id: u32) -> bool {
    of(id) & SHED != 0
}

/// Lets a function that was shed be recorded again.
pub fn revive(id: u32) {
    change(id, |plan| plan & !SHED);
}
