//! Every byte layout that luge stores or sends, defined once for writer and reader.
//!
//! This crate is internal to luge and its Rust items may change in any release. The bytes may
//! not: `docs/format.md` specifies them. Nothing here touches a process or opens a file, and no encoder
//! allocates unless its [`Sink`] does.
#![forbid(unsafe_code)]

pub mod binary;
pub mod block;
mod budget;
pub mod checkpoint;
pub mod control;
pub mod cost;
pub mod filter;
pub mod function;
pub mod image;
pub mod import;
pub mod message;
pub mod notice;
pub mod options;
pub mod path;
pub mod process;
pub mod record;
pub mod signature;
pub mod sites;
pub mod skipped;
pub mod sources;
pub mod stack;
pub mod switches;
pub mod symbol;
mod text;
mod time;
mod wire;
pub mod xray;

pub use budget::Budget;
pub use text::{first_few, printable};
pub use time::{Anchor, TickRate, Ticks, saturating_ns};
pub use wire::{Cursor, Sink};
