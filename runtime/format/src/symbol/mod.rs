//! From mangled symbols to the names that users read. `docs/names.md` describes the result.
//!
//! A function with the attribute is named by itself, in `tidy`. The functions that have the compiler's
//! sleds are named a whole file at a time, in `distinct`, since no two of them may get one name. A Rust
//! symbol passes through `v0`, which parses it, `outline`, which spells each of its types, and
//! `shorten`, which decides how many of those there is room for. `forms` takes finished names apart.
//!
//! This runs inside the traced process. No symbol may cause a panic, deep recursion, or work that is out
//! of proportion to its length.

mod brackets;
mod compiled;
mod crates;
mod distinct;
mod forms;
mod harness;
mod hash;
mod native;
mod outline;
mod shorten;
mod task;
mod tidy;
mod v0;

pub use brackets::without_generics;
pub use compiled::{Compiled, Named, SourceFile};
pub use crates::defining_crate;
pub use distinct::name_all;
pub use forms::{
    bare_name, merged_name, other_forms, own_name, plain_path, split_suffix, split_trait_method,
    with_note, with_tag, without_crate_note,
};
pub use task::{task_name, whole_future_remedy};
pub use tidy::{compiled_name, function_name};

/// Demangles a C++ symbol, if it can.
pub type CppDemangler<'a> = &'a dyn Fn(&str) -> Option<String>;
