//! Recognises an import's frame by its [`Call`], which lies in the chain of frame records.

use core::sync::atomic::Ordering::Relaxed;

use luge_sys::arch::stack;
use luge_sys::{memory, peek};

use super::import_calls::{CALLS, Call};

/// Whether the call of an import at `edge`, which is in the stack that this thread runs on, is known to be over.
/// It is if the chain of frame records leads past the edge with no `Call` for it.
pub fn has_been_left(edge: usize) -> bool {
    let (calls, mut below) = (memory::addresses_of(&CALLS), stack::pointer());
    let mut record: usize;
    // SAFETY: the instruction only reads a register.
    unsafe { core::arch::asm!("mov {}, x29", out(reg) record, options(nomem, nostack)) };
    loop {
        let is_call = calls.contains(&record);
        let place = match is_call {
            true => CALLS[(record - calls.start) / size_of::<Call>()].owner.load(Relaxed) as usize,
            false => record,
        };
        // Code without frame pointers may leave anything in the register.
        if place < below || !record.is_multiple_of(8) || !peek::is_readable(record) {
            return false;
        }
        if place.next_multiple_of(8) == edge && is_call {
            return false;
        } else if place > edge {
            return true;
        }
        // SAFETY: the word is aligned and readable.
        (record, below) = (unsafe { (record as *const usize).read_volatile() }, place + 1);
        if record == 0 {
            return true;
        }
    }
}
