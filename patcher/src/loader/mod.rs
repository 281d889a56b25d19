//! The program and its libraries, as the dynamic loader has mapped them.
//!
//! This module reads the process's memory, and never writes it.
#![allow(unsafe_code)]

pub(crate) mod auxv;
mod demangler;
mod dynamic;
mod layout;
mod memory;
mod object;

pub(crate) use demangler::Demangler;
pub(crate) use dynamic::GotRelocation;
pub(crate) use layout::{Layout, for_each_object};
pub(crate) use memory::ObjectMemory;
pub use object::Object;
pub(crate) use object::{definition_of, pin_objects};
