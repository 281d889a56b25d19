//! Every write to live code, to a global offset table and to a waker's table, and the stubs that those writes lead to.
//!
//! Sites are made only from an object's own tables or the command's plans, and are checked before they are written, as a waker's table is. So other
//! modules choose which hook a site gets, but cannot cause a write to any other address.
#![allow(unsafe_code)]

mod detours;
mod got;
mod hook;
mod memory_file;
mod page_swap;
mod protection;
mod rewrite;
mod segment;
mod stub_memory;
mod tables;
mod text;
mod waker_tables;
mod word;

pub(crate) use detours::Detours;
pub(crate) use got::{GotSlot, GotSlots};
pub use hook::Hook;
pub(crate) use rewrite::{ThreadCheck, disarm, retarget, rewrite};
pub(crate) use segment::{Segment, Site};
pub(crate) use tables::{attribute_segments, xray_segments};
pub use waker_tables::{CloneThunks, WakeThunks};
pub(crate) use waker_tables::{WakerObject, WakerTables};
