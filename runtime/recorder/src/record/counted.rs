//! Calls that are counted without reading the clock.
//!
//! Their frames lie above the timed calls' and have only a key, a stack pointer and the caller's context. So
//! no timed call can begin inside them. For that, and for anything else unusual, the open counted calls
//! become timed calls with a *late* start.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::compiler_fence;

use luge_format::Ticks;
use luge_format::stack::ExitDistances;
use luge_sys::arch::cpu;

use super::recorder::Recorder;
use crate::thread::state::{FRAME_BYTES, LATE, frames_above};
use crate::thread::tree::Position;

impl Recorder<'_> {
    /// Pushes a counted call of the context at `offset`. There must be a frame for it.
    pub fn enter_counted(self, key: u32, stack: u32, offset: u32) {
        let (tree, frame) = (self.tree(), self.frame(self.innermost_frame() + FRAME_BYTES));
        let caller = tree.position();
        frame.key.store(key, Relaxed);
        frame.stack.store(stack, Relaxed);
        Position { owner: stack.wrapping_add(1), ..caller }.store(&frame.caller);
        tree.node(offset).counted.add(1);
        tree.head.counted_calls.add(1);
        Position { innermost: offset, ..caller }.store(&tree.head.position);
        compiler_fence(Release);
        self.counted.add(FRAME_BYTES);
    }

    /// Pops the innermost call if that is counted and an exit of `key` at `stack` ends it. Returns whether
    /// it did.
    pub fn exit_counted(self, key: u32, stack: u32, distances: ExitDistances) -> bool {
        let (innermost, tree) = (self.innermost_frame(), self.tree());
        let of_frame = self.stack(innermost);
        let is_ended = self.counted.get() != 0
            && self.key(innermost) == key
            && (of_frame == stack || distances.contains(of_frame, stack));
        if is_ended {
            let innermost = Position::of(&self.frame(innermost).caller).innermost;
            Position { innermost, ..tree.position() }.store(&tree.head.position);
            self.counted.set(self.counted.get().saturating_sub(FRAME_BYTES));
        }
        is_ended
    }

    /// The offsets of the contexts of the open counted calls.
    pub fn counted_contexts(self, each: &mut dyn FnMut(u32)) {
        let mut context = self.tree().position().innermost;
        for offset in frames_above(self.top.get(), self.innermost_frame()).rev() {
            each(context);
            context = Position::of(&self.frame(offset).caller).innermost;
        }
    }

    /// Makes the open counted calls timed ones, which are taken to begin at `start`. The time so far must have
    /// been given to its owner.
    #[inline(always)]
    pub fn time_counted_calls(self, start: Ticks) {
        if self.counted.get() != 0 {
            self.give_counted_calls_a_start(start);
        }
    }

    #[cold]
    #[inline(never)]
    fn give_counted_calls_a_start(self, start: Ticks) {
        let (tree, top, innermost) = (self.tree(), self.top.get(), self.innermost_frame());
        self.counted_contexts(&mut |offset| {
            let node = tree.node(offset);
            node.counted.set(node.counted.get().saturating_sub(1));
            node.timed.add(1);
        });
        let counted_calls = &tree.head.counted_calls;
        counted_calls.set(counted_calls.get().saturating_sub(self.open_counted_calls()));
        let values_end = self.frame(top).values_end.load(Relaxed);
        for offset in frames_above(top, innermost) {
            let (frame, key) = (self.frame(offset), self.key(offset));
            self.begin_frame(frame, key, start);
            frame.values_end.store(values_end, Relaxed);
            frame.key.store(key | LATE, Relaxed);
            Position::timed(Position::of(&frame.caller).innermost).store(&frame.caller);
            compiler_fence(Release);
            frame.seal.store(cpu::checksum(key.into(), start.0) as u32, Relaxed);
        }
        Position::timed(tree.position().innermost).store(&tree.head.position);
        self.counted.set(0);
        self.top.set(innermost);
        // The fast path copies the keys of unwritten frames into records.
        self.store_entries();
    }
}
