//! Every byte layout that luge stores or sends, defined once for writer and reader.
//!
//! This crate is internal to luge and its Rust items may change in any release. The bytes may
//! not: `docs/format.md` specifies them. Nothing here touches a process or opens a file, and no encoder
//! allocates unless its [`Sink`] does.
//!
//! Without the feature `std`, it has only what a traced call needs, and cannot allocate.
#![cfg_attr(not(any(feature = "std", test)), no_std)]
#![forbid(unsafe_code)]

pub mod aarch64;
#[cfg(feature = "std")]
pub mod binary;
pub mod block;
#[cfg(feature = "std")]
mod budget;
pub mod checkpoint;
pub mod contexts;
#[cfg(feature = "std")]
pub mod control;
#[cfg(feature = "std")]
pub mod cost;
#[cfg(feature = "std")]
pub mod filter;
#[cfg(feature = "std")]
pub mod function;
pub mod image;
#[cfg(feature = "std")]
pub mod import;
#[cfg(feature = "std")]
pub mod message;
#[cfg(feature = "std")]
pub mod notice;
#[cfg(feature = "std")]
pub mod options;
#[cfg(feature = "std")]
pub mod path;
#[cfg(feature = "std")]
pub mod probe;
#[cfg(feature = "std")]
pub mod process;
pub mod record;
#[cfg(feature = "std")]
pub mod signature;
#[cfg(feature = "std")]
pub mod sites;
#[cfg(feature = "std")]
pub mod skipped;
pub mod sled;
#[cfg(feature = "std")]
pub mod sources;
pub mod stack;
pub mod switches;
#[cfg(feature = "std")]
pub mod symbol;
#[cfg(feature = "std")]
mod text;
mod time;
mod wire;
#[cfg(feature = "std")]
pub mod xray;

#[cfg(feature = "std")]
pub use budget::Budget;
#[cfg(feature = "std")]
pub use text::{first_few, printable};
pub use time::{Anchor, TickRate, Ticks, saturating_ns};
pub use wire::{Cursor, Sink};
