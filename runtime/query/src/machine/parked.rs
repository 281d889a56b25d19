//! A thread's state in as little memory as it needs, for a reader that follows many threads at once.

use zerocopy::FromZeros;

use super::cells::Cell;
use super::state::{Frame, ThreadState};
use crate::code::MAX_NAMES;

/// What a [`ThreadState`] holds between two events of its thread. The default is a new thread's state.
///
/// A trace has no stack pointers, so the sites with abandoned calls make no difference and are not kept.
#[derive(Default)]
pub struct Parked {
    frames: Vec<Frame>,
    values: Vec<u8>,
    /// The thread's variables, in order of their numbers. The list is empty until the thread is first parked.
    locals: Vec<Cell>,
    too_deep: u64,
}

impl ThreadState {
    /// How many bytes [`park`](Self::park) would copy.
    pub fn stack_bytes(&self) -> usize {
        size_of_val(self.open_calls()) + self.open_value_bytes() as usize
    }

    /// Moves the thread's state to `parked`, and leaves that of a new thread. `thread_locals` is the
    /// [bytecode's](crate::Bytecode::thread_locals).
    pub fn park(&mut self, thread_locals: u64, parked: &mut Parked) {
        self.open_calls().clone_into(&mut parked.frames);
        self.values[..self.open_value_bytes() as usize].clone_into(&mut parked.values);
        self.depth = 0;
        self.swap_rest(thread_locals, parked);
    }

    /// Takes back the state that was parked. `self` must hold the state of a new thread.
    pub fn resume(&mut self, thread_locals: u64, parked: &mut Parked) {
        self.depth = parked.frames.len();
        self.frames[..parked.frames.len()].copy_from_slice(&parked.frames);
        self.values[..parked.values.len()].copy_from_slice(&parked.values);
        self.swap_rest(thread_locals, parked);
    }

    /// Exchanges all but the open calls.
    fn swap_rest(&mut self, thread_locals: u64, parked: &mut Parked) {
        std::mem::swap(&mut self.too_deep, &mut parked.too_deep);
        let count = thread_locals.count_ones() as usize;
        parked.locals.reserve_exact(count - parked.locals.len());
        parked.locals.resize_with(count, Cell::new_zeroed);
        let numbers = (0..MAX_NAMES).filter(|number| thread_locals >> number & 1 != 0);
        for (cell, number) in parked.locals.iter_mut().zip(numbers) {
            std::mem::swap(cell, &mut self.thread_locals[number]);
        }
    }
}
