//! Decides which functions of a program or library can be probed, and how. This serves the `luge` command alone.
//!
//! A function is probed only if its code and its unwinding table show that this is safe. `survey` decodes the
//! whole file, to learn where control can arrive and which functions mind their return address. `detour` then
//! finds a place for each function's jump.
#![allow(missing_docs)]

mod arch;
mod file;
mod frames;
mod object_code;
mod refusal;
mod request;
mod stretch;
mod survey;
mod symbols;

pub use self::file::ProbedFile;
pub use self::frames::{Caller, Registers};
pub use self::object_code::ObjectCode;
pub use self::refusal::Refusal;
pub use self::request::{LoadedFile, ProbeRequest};
pub(crate) use self::symbols::FunctionSymbol;
