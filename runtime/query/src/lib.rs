//! Luge's query language. `docs/queries.md` is its reference.
//!
//! A client compiles a program and binds it to a process's functions, which gives [`Bytecode`]. The
//! process makes a [`Query`] of that, which verifies it, and feeds each thread's events to a
//! [`Machine`]. The machine fills a [`Table`], which the client merges with all the others.
//!
//! This crate is internal to luge, and its items may change in any release. `luge_analyzer::Query`
//! is its stable face. It knows nothing of where events come from, and a machine never calls the
//! allocator.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "it is internal")]

/// An enum that is sent as one byte.
macro_rules! numbered {
    ($(#[$attribute:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident),* $(,)? }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(u8)]
        pub enum $name { $($(#[$doc])* $variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn from_number(number: u8) -> Option<Self> {
                Self::ALL.get(usize::from(number)).copied()
            }
        }
    };
}

pub mod aggregate;
mod binder;
#[cfg(feature = "client")]
pub mod client;
pub mod code;
mod machine;
pub mod protocol;
mod shortcut;
mod value;
mod verify;

pub use binder::{Binder, Described};
pub use code::Bytecode;
pub use machine::memory::{Buffer, Memory, Reserved};
#[cfg(feature = "client")]
pub use machine::parked::Parked;
pub use machine::{Clock, Host, Logged, Machine, Poll, SharedState, Table, ThreadState};
pub use value::{Fault, Kind, Value};
pub use verify::{Needs, Query, Refusal, VerifiedSite};
