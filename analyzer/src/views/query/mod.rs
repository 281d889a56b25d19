//! Runs programs in the query language, over a trace or with a live process.

mod answer;
mod client;
mod events;
mod gaps;
mod program;
mod saved;
mod states;

pub use answer::{Aggregate, Answer, Printed};
pub use client::{QueryClient, Reported, SiteNames};
pub use gaps::Gap;
pub use program::Query;
