//! Finding and adding the nodes of a thread's own tree.
//!
//! The *index* is a hash table of the nodes' offsets by their tags, with linear probing. A slot of zero is
//! empty, as that is the root's offset.

use core::sync::atomic::Ordering::{Relaxed, Release};

use luge_format::contexts::{BY_FUNCTION, Calibration};
use luge_format::{TickRate, Ticks};
use luge_sys::arch::cpu;

use super::state::Thread;
use super::tree::{NODE_BYTES, Node, Position, Tree, tag};

/// The offset of the node whose callees stand for functions, whatever their callers.
pub(crate) const BY_FUNCTION_OFFSET: u32 = BY_FUNCTION * NODE_BYTES;
/// Recursion is folded once a tree has this many nodes, or from this depth on. Branching recursion would
/// otherwise have a new context for nearly every call.
const FOLDED_FROM_NODES: usize = 4096;
const FOLDED_FROM_DEPTH: u16 = 256;

/// The slot at which the search for `tag` begins, before it is masked.
fn first_slot(tag: u64) -> usize {
    cpu::checksum(0, tag) as usize / size_of::<u32>()
}

/// `node` and the nodes of its callers, innermost first, without the root.
fn path<'a>(tree: Tree<'a>, node: &'a Node) -> impl Iterator<Item = &'a Node> {
    let depth = node.depth.load(Relaxed) as usize;
    core::iter::successors(Some(node), move |node| Some(tree.node(node.caller()))).take(depth)
}

/// The outer node into which a recursive call of `key` from `caller` can be folded, if there is one.
///
/// That node has the same function, a caller of the same function, and the same set of functions on its path.
/// So folding changes no function's calls, self time, total time or direct callers.
fn folding_target<'a>(tree: Tree<'a>, caller: &'a Node, key: u32) -> Option<&'a Node> {
    let least_depth = caller.depth_of_new_function.load(Relaxed);
    path(tree, caller)
        .take_while(|node| node.depth.load(Relaxed) >= least_depth)
        .find(|node| node.key() == key && tree.node(node.caller()).key() == caller.key())
}

impl Thread {
    /// Leaves only the two nodes that every tree has, for a recording that the thread joins `now`.
    pub(crate) fn clear_tree(&self, calibration: Calibration, rate: TickRate, now: Ticks) {
        let head = &self.tree_head;
        head.count.set(0);
        let totals = [&head.position, &head.counted_calls, &head.slow_paths, &head.unplaced_waits];
        let marks = [&head.last_reading.at, &head.last_sample.at, &head.last_sample.count];
        totals.into_iter().chain(marks).for_each(|word| word.set(0));
        let Calibration { timed_inside, timed_outside, counted } = calibration;
        for (word, ticks) in head.calibration.iter().zip([timed_inside, timed_outside, counted]) {
            word.set(ticks.0);
        }
        head.rate.set(rate.to_bits());
        head.last_event.set(now.0);
        head.first_nodes[0].reset(0, 0);
        head.first_nodes[BY_FUNCTION as usize].reset(0, BY_FUNCTION_OFFSET);
        head.count.0.store(u64::from(BY_FUNCTION) + 1, Release);
        self.index.is_full.store(false, Relaxed);
        self.rebuild_index();
    }

    fn rebuild_index(&self) {
        let (slots, tree) = (self.index_slots(), self.tree());
        slots.iter().for_each(|slot| slot.store(0, Relaxed));
        self.index.start.set(slots.as_ptr().expose_provenance() as u64);
        self.index.mask.store((size_of_val(slots) - size_of::<u32>()) as u32, Relaxed);
        for number in BY_FUNCTION as usize + 1..tree.len() {
            self.add_to_index(tree.numbered(number).tag.get(), tree.offset_of(number));
        }
    }

    fn add_to_index(&self, tag: u64, offset: u32) {
        let slots = self.index_slots();
        let probed = (first_slot(tag)..).take(slots.len()).map(|at| &slots[at % slots.len()]);
        if let Some(slot) = probed.into_iter().find(|slot| slot.load(Relaxed) == 0) {
            slot.store(offset, Relaxed);
        }
    }

    /// The offset of the context of the calls that have this `tag`, if there is one.
    fn find_context(&self, tag: u64) -> Option<u32> {
        let (slots, tree) = (self.index_slots(), self.tree());
        let probed = (first_slot(tag)..).take(slots.len()).map(|at| &slots[at % slots.len()]);
        let offsets = probed.map(|slot| slot.load(Relaxed)).take_while(|&offset| offset != 0);
        let node = offsets.map(|offset| tree.node(offset)).find(|node| node.tag.get() == tag)?;
        Some(Position::of(&node.position).innermost)
    }

    /// Adds a node, and returns the offset of its calls' context. Returns `None` if there is no room.
    fn add_context(&self, caller_offset: u32, key: u32) -> Option<u32> {
        if self.tree().len() == self.tree().capacity() {
            return None;
        }
        let tree = self.tree();
        let (number, caller) = (tree.len(), tree.node(caller_offset));
        let (node, offset) = (tree.numbered(number), tree.offset_of(number));
        node.reset(tag(caller_offset, key), offset);
        let depth = caller.depth.load(Relaxed).saturating_add(1);
        let is_recursive = path(tree, caller).any(|outer| outer.key() == key);
        let of_new = if is_recursive { caller.depth_of_new_function.load(Relaxed) } else { depth };
        node.depth.store(depth, Relaxed);
        node.depth_of_new_function.store(of_new, Relaxed);
        if is_recursive
            && (number >= FOLDED_FROM_NODES || depth > FOLDED_FROM_DEPTH)
            && let Some(outer) = folding_target(tree, caller, key)
        {
            outer.is_folded.set(true);
            node.position.set(outer.position.get());
        }
        self.add_to_index(node.tag.get(), offset);
        tree.head.count.0.store(number as u64 + 1, Release);
        let context = Position::of(&node.position).innermost;
        // The last quarter of the room is always left for the callees of `BY_FUNCTION`.
        if number + 1 >= tree.capacity() / 4 * 3 && !self.index.is_full.load(Relaxed) {
            if self.grow_tree() {
                self.rebuild_index();
            } else {
                self.index.is_full.store(true, Relaxed);
            }
        }
        Some(context)
    }

    /// The offset of the context of a call of `key` from the thread's position, which is added if it is new.
    pub(crate) fn context_of_call(&self, key: u32) -> u32 {
        let caller = self.tree().position().innermost;
        if let Some(offset) = self.find_context(tag(caller, key)) {
            return offset;
        } else if !self.index.is_full.load(Relaxed)
            && let Some(offset) = self.add_context(caller, key)
        {
            return offset;
        }
        self.index.is_full.store(true, Relaxed);
        let known = self.find_context(tag(BY_FUNCTION_OFFSET, key));
        known.or_else(|| self.add_context(BY_FUNCTION_OFFSET, key)).unwrap_or(BY_FUNCTION_OFFSET)
    }
}
