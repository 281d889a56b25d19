//! Tells the code that the test harness adds to a crate from the code that the user wrote.
//!
//! A module cannot have two functions of one name, but the compiler is not bound by that. Before each
//! `#[test]` function it puts a constant of the same name, with a closure that calls the function. And
//! after all else it adds a `main`. Symbols number such namesakes from 0, in that order.

use super::hash::{ByHash, mix};
use super::v0::{Kind, Tree};

/// The item of a module that a function is, or is written inside.
#[derive(Clone, Copy)]
pub(super) struct ModuleItem {
    /// A hash of the item's module and name, which its namesakes have too.
    path: u64,
    /// The item's place among its namesakes.
    number: usize,
    /// Whether the item is a crate's `main`.
    is_main: bool,
    /// Whether the function is inside the item, as a closure is, and is not the item itself.
    is_around_function: bool,
}

impl ModuleItem {
    /// The item of the function whose symbol is `tree`; `None` for a method.
    pub fn of(tree: &Tree) -> Option<Self> {
        let function = tree.item(tree.root());
        let mut id = function;
        while !tree.is_module_value(id) {
            if !matches!(tree.nodes[id].kind, Kind::Nested | Kind::Generic) {
                return None;
            }
            id = tree.children(id)[0];
        }
        let (item, module) = (&tree.nodes[id], &tree.nodes[tree.children(id)[0]]);
        Some(Self {
            path: mix(module.definition, item.name_hash),
            number: item.number as usize,
            is_main: module.kind == Kind::Crate && item.name == "main",
            is_around_function: id != function,
        })
    }
}

/// What the symbols of one file show of its test harness.
#[derive(Default)]
pub(super) struct Harness {
    /// The highest number of each [`ModuleItem::path`] that has namesakes.
    last_numbers: ByHash,
}

impl Harness {
    /// Takes note of an item. This comes for all of them before [`Self::has_written`].
    pub fn add(&mut self, item: ModuleItem) {
        if item.number > 0 {
            let last = self.last_numbers.entry(item.path).or_insert(0);
            *last = item.number.max(*last);
        }
    }

    /// Whether the function of `item` is the harness's, and has a namesake that is the user's.
    pub fn has_written(&self, item: ModuleItem) -> bool {
        let Some(&last) = self.last_numbers.get(&item.path) else { return false };
        if item.is_main && item.number == last {
            return true;
        }
        // The harness's own `main` takes one number, so a test of that name makes three.
        let is_test = last == if item.is_main { 2 } else { 1 };
        is_test && item.number == 0 && item.is_around_function
    }
}
