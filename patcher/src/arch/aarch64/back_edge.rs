//! How a branch is given a new target under running threads.
//!
//! Arm allows one branch to replace another at any time. Either target is right, and the change is never undone.
#![allow(unsafe_code)]

use luge_format::aarch64::{INSTRUCTION_BYTES, Instruction};

use super::code_pages;
use super::decode::JumpOperand;

/// A branch back to a function's entry sled, and the change that aims it past the sled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BackEdge {
    address: u64,
    new: [u8; INSTRUCTION_BYTES],
}

impl BackEdge {
    /// The change to the `branch` that ends at `end`, or `None` if it cannot reach the new target.
    pub fn new(end: u64, branch: JumpOperand, _old_target: u64, new_target: u64) -> Option<Self> {
        let address = end - INSTRUCTION_BYTES as u64;
        Some(Self { address, new: branch.aimed_at(address, new_target).map(Instruction::bytes)? })
    }

    pub fn address(self) -> u64 {
        self.address
    }

    /// The bytes to write at [`Self::address`].
    pub fn new_bytes(&self) -> &[u8] {
        &self.new
    }

    /// Whether no other thread can see half of the change.
    pub fn is_atomic(self, _uses_file: bool) -> bool {
        true
    }

    /// Makes the change by storing to the code.
    ///
    /// # Safety
    /// The branch is writable.
    pub unsafe fn store(self) {
        // SAFETY: the caller's promise.
        unsafe { code_pages::store(self.address, self.new) };
    }
}
