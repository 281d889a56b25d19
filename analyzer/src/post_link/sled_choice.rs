//! Which of a linked program's functions keep the compiler's sleds.
//!
//! The compiler has one threshold for a whole crate, and that crate also holds its instances of other
//! crates' generic functions. So `luge build` asks for more sleds than it wants, and leaves out the
//! rest after linking.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use luge_format::binary::Binary;
use luge_format::symbol::defining_crate;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::small_functions::is_small;
use crate::binary::processor::Processor;
use crate::binary::sled_table;

/// Crates go by their names in symbols, which have `_` for `-`.
#[derive(Default, Serialize, Deserialize)]
pub struct SledChoice {
    /// Functions with fewer instructions are left out, unless they have a loop.
    pub min_instructions: u32,
    /// The crates whose functions are exempt from that.
    pub crates_of_any_size: BTreeSet<String>,
    /// Unless this is empty, only these crates' functions are kept, and generic functions that they use.
    pub only_crates: BTreeSet<String>,
    /// The crates that have sleds only because they may hold instances of those crates' functions.
    pub other_crates: BTreeSet<String>,
}

/// Whether the mangled `symbol` names one of `crates`: in its path, in its generic arguments, or as the
/// crate that holds the instance.
fn mentions(symbol: &str, crates: &BTreeSet<String>) -> bool {
    crates.iter().any(|name| symbol.contains(&format!("_{}{name}", name.len())))
}

/// Whether `symbol` is an instance of a function that may have a closure of one of `crates` inlined into
/// it, as the start of a thread has.
fn may_hold_closure(symbol: &str, crates: &BTreeSet<String>) -> bool {
    let path = format!("{:#}", rustc_demangle::demangle(symbol));
    let before_closure = path.rsplit_once("{closure#").map_or("", |(before, _)| before);
    !path.starts_with("core::ptr::drop_")
        && crates.iter().any(|name| before_closure.contains(&format!("{name}::")))
}

/// Whether `symbol` is the function that sets up Rust's runtime. The runtime of luge takes an event for
/// a sign that this has been done.
fn is_before_main(symbol: &str) -> bool {
    let path = format!("{:#}", rustc_demangle::demangle(symbol));
    path.starts_with("std::rt::lang_start") && !path.contains("{closure")
}

impl SledChoice {
    fn keeps(&self, symbol: &str, processor: Processor, code: &[u8], is_optimised: bool) -> bool {
        // Nothing tells which crate a function with `#[no_mangle]` is from.
        let Some(home) = defining_crate(symbol) else { return true };
        if home == "std" && is_before_main(symbol) {
            return false;
        }
        let is_chosen = self.only_crates.is_empty()
            || self.only_crates.contains(home)
            || (!self.other_crates.contains(home) && mentions(symbol, &self.only_crates));
        is_chosen
            && (self.crates_of_any_size.contains(home)
                || !is_small(processor, code, self.min_instructions)
                || (is_optimised && may_hold_closure(symbol, &self.crates_of_any_size)))
    }

    /// Leaves the other functions out of the XRay table of the file at `path`, if it has one.
    ///
    /// # Errors
    /// If the file cannot be read or written.
    pub fn apply(&self, path: &Path, is_optimised: bool) -> io::Result<()> {
        let (Some(sleds), Some(processor), Some(mut binary)) =
            (sled_table::sleds(path), Processor::of_file(path), Binary::new(File::open(path)?))
        else {
            return Ok(());
        };
        let text_start = binary.section(".text").map_or(0, |section| section.sh_addr);
        let text = binary.contents(".text").unwrap_or_default().to_vec();
        let code_at = |range: &Range<u64>| {
            let start = range.start.checked_sub(text_start)? as usize;
            text.get(start..start + (range.end - range.start) as usize)
        };
        // A function may have several symbols, and stays if any of them is wanted.
        let mut is_kept = FxHashMap::from_iter(sleds.iter().map(|sled| (sled.function, None)));
        binary.symbols(&mut |symbol| {
            if symbol.is_function
                && let Some(verdict) = is_kept.get_mut(&symbol.range.start)
                && let Some(code) = code_at(&symbol.range)
            {
                let keeps = self.keeps(
                    &String::from_utf8_lossy(symbol.name),
                    processor,
                    code,
                    is_optimised,
                );
                *verdict = (*verdict).max(Some(keeps));
            }
        });
        sled_table::leave_out(path, &sleds, |function| is_kept.get(&function) == Some(&Some(false)))
    }
}
