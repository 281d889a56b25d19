//! Tells apart the functions of C and C++, whose symbols need not differ.

use super::compiled::{Compiled, Named};
use super::forms::with_note;
use super::hash::{self, ByHash, mix};
use super::tidy::stem;
use super::{CppDemangler, compiled_name};

/// A symbol without the suffixes by which the optimiser marks its copies of a function, such as
/// `.specialized.1`. Link-time optimisation also adds suffixes, but to tell static functions apart.
fn original(symbol: &str) -> &str {
    let mut len = 0;
    for (place, part) in symbol.split('.').enumerate() {
        let is_renaming = matches!(part, "llvm" | "__uniq" | "lto_priv")
            || part.bytes().all(|byte| byte.is_ascii_digit());
        if place > 0 && !is_renaming {
            break;
        }
        len += usize::from(place > 0) + part.len();
    }
    &symbol[..len]
}

fn stem_hash(symbol: &str) -> u64 {
    hash::of_text(stem(symbol))
}

/// Names the functions of one file that are not Rust's.
#[derive(Default)]
pub(super) struct NativeNames {
    /// How many functions were written with each symbol.
    namesakes: ByHash,
    /// How many functions have been given each name, and the rank of each function among those.
    uses: ByHash,
    ranks: ByHash,
}

impl NativeNames {
    /// Takes note of a function. This comes for all of them before any is named.
    pub fn count(&mut self, symbol: &str) {
        if original(symbol) == symbol {
            hash::count(&mut self.namesakes, stem_hash(symbol));
        }
    }

    pub fn name(&mut self, function: &Compiled, of_cpp: CppDemangler) -> Named {
        // The variants of a C++ constructor have different symbols and one name, and are one function.
        let mut name = compiled_name(function.symbol, of_cpp);
        let mut identity = hash::of_text(&name);
        if self.namesakes.get(&stem_hash(function.symbol)).is_some_and(|&count| count > 1) {
            identity = mix(identity, hash::of_text(original(function.symbol)));
            if let Some(file) = function.source_file {
                identity = mix(identity, file.index as u64);
                name = with_note(&name, file.name);
            }
            // Source files in different folders may have one name. They go by the order of linking.
            let new_rank = || hash::count(&mut self.uses, hash::of_text(&name));
            if let rank @ 2.. = *self.ranks.entry(identity).or_insert_with(new_rank) {
                name = with_note(&name, &format!("#{rank}"));
            }
        }
        Named { name, identity: function.is_weak.then_some(identity) }
    }
}
