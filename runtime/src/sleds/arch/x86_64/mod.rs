//! What sleds need of this processor.
#![allow(unsafe_code)]

pub(crate) mod peer;
mod site;
