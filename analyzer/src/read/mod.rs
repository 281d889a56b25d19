//! Makes a [`Trace`](crate::Trace) of files: traces, ring files, core dumps and XRay's logs.

mod file_kind;
mod index;
mod open;
mod recover;
mod scan;
mod xray;

pub use file_kind::FileKind;
pub use open::OpenOptions;
pub use recover::{Recovered, recover};
