//! Finds the jumps that lead back through a function's entry sled.
//!
//! LLVM puts that sled in the first block that has any code. In a function that needs no stack frame
//! until later, that block may be the head of a loop, and each iteration would then pass for a call:
//!
//! ```text
//! find: sled                      find: sled
//!       cmp  [rdi+8], rsi         past: cmp  [rdi+8], rsi
//!       ...                             ...
//!       jne  find                       jne  past
//! ```
//!
//! So such a *back edge* is aimed past the sled, which changes nothing else that the function does.
//! Recursion is a `call`, and a tail call has a sled before it, so neither is taken for one.
//!
//! LLVM never sets up a frame inside a loop. So only the code that is reached without a frame is
//! searched, and most functions are ruled out by their first instruction.

use std::ops::RangeInclusive;

use hashbrown::HashSet;
use luge_format::skipped::Obstacle;
use luge_format::xray::{Kind, Sled};
use rustc_hash::FxBuildHasher;

use crate::arch::back_edge::BackEdge;
use crate::arch::decode::{self, Flow, Instruction, LONGEST_INSTRUCTION_BYTES};
use crate::arch::form::{XRAY_BYTES, precedes_exit};
use crate::arch::jump_table;
use crate::loader::ObjectMemory;

/// The machine code of one function that has XRay sleds.
pub(super) struct FunctionCode<'a> {
    pub memory: &'a ObjectMemory,
    /// The byte that the object's file has for an address, where memory may have a breakpoint.
    pub byte_in_file: &'a dyn Fn(u64) -> Option<u8>,
    pub start: u64,
    /// The function's end, if a symbol or the unwind tables give it.
    pub end: Option<u64>,
    pub sleds: &'a [Sled],
}

impl FunctionCode<'_> {
    fn decode(&self, address: u64) -> Result<Instruction, Obstacle> {
        let mut buffer = [0; LONGEST_INSTRUCTION_BYTES];
        let bytes = self.memory.copy(address, &mut buffer);
        decode::decode_live(bytes, address, self.byte_in_file).ok_or(Obstacle::UnknownCode)
    }

    fn sled_at(&self, address: u64) -> Option<Kind> {
        self.sleds.iter().find(|sled| sled.address == address).map(|sled| sled.kind)
    }

    /// The end of the tail call whose sled is at `address`, and whether the call is conditional.
    fn tail_call(&self, address: u64) -> Result<(u64, bool), Obstacle> {
        let jump_address = address + XRAY_BYTES as u64;
        let jump = self.decode(jump_address)?;
        let is_conditional = matches!(jump.flow, Flow::Jump { is_conditional: true, .. });
        Ok((jump_address + jump.len as u64, is_conditional))
    }

    /// The function's back edges. The error says why they cannot all be found and changed.
    pub fn back_edges(&self) -> Result<Vec<BackEdge>, Obstacle> {
        let Some(entry) = self.sleds.iter().find(|sled| sled.kind == Kind::Entry) else {
            return Ok(Vec::new());
        };
        // Padding may lie between a loop's head and the sled.
        let head = self.start..=entry.address;
        let body = entry.address + XRAY_BYTES as u64;
        if self.decode(body).is_ok_and(|first| first.flow == Flow::UsesFrame) {
            return Ok(Vec::new());
        }

        let mut edges = Vec::new();
        let mut pending = vec![body];
        let mut visited = HashSet::with_hasher(FxBuildHasher);
        let mut has_listed_all = false;
        while let Some(address) = pending.pop() {
            // A path that the compiler knows to be impossible may run off the function's end.
            if Some(address) == self.end || !visited.insert(address) {
                continue;
            }
            if let Some(kind) = self.sled_at(address) {
                if precedes_exit(kind)
                    && let (next, true) = self.tail_call(address)?
                {
                    pending.push(next);
                }
                continue;
            }
            let instruction = self.decode(address)?;
            let next = address + instruction.len as u64;
            match instruction.flow {
                Flow::Next => pending.push(next),
                Flow::UsesFrame | Flow::End => {}
                Flow::Jump { target, operand, is_conditional } => {
                    if head.contains(&target) {
                        let edge = BackEdge::new(next, operand, target, body);
                        edges.push(edge.ok_or(Obstacle::UnknownCode)?);
                    } else {
                        pending.push(target);
                    }
                    pending.extend(is_conditional.then_some(next));
                }
                // A jump table's length is written nowhere, so it may lead to any instruction.
                Flow::IndirectJump if !has_listed_all => {
                    has_listed_all = true;
                    pending.extend(self.all_instructions(body, &head)?);
                }
                Flow::IndirectJump => {}
            }
        }
        Ok(edges)
    }

    /// The addresses of the instructions from `body` on, except sleds and tail calls. Fails unless the
    /// function has a jump table, or if a table leads to the `head`.
    fn all_instructions(
        &self,
        body: u64,
        head: &RangeInclusive<u64>,
    ) -> Result<Vec<u64>, Obstacle> {
        let end = self.end.ok_or(Obstacle::UnknownCode)?;
        let (mut addresses, mut tables) = (Vec::new(), Vec::new());
        let mut address = body;
        while address < end {
            address = match self.sled_at(address) {
                Some(kind) if precedes_exit(kind) => self.tail_call(address)?.0,
                Some(_) => address + XRAY_BYTES as u64,
                None => {
                    let instruction = self.decode(address)?;
                    addresses.push(address);
                    tables.extend(instruction.table);
                    address + instruction.len as u64
                }
            };
        }
        if address != end {
            return Err(Obstacle::UnknownCode);
        }

        let mut has_table = false;
        for &table in &tables {
            let next_table = tables.iter().copied().filter(|&other| other > table).min();
            let entries = table..next_table.unwrap_or(u64::MAX);
            let is_inside = |target: &u64| (self.start..=end).contains(target);
            let read = |entry| self.memory.read(entry);
            let targets = jump_table::targets(entries, read, is_inside);
            // A computed `goto` takes the address of a label itself.
            for target in targets.chain(Some(table).filter(is_inside)) {
                if head.contains(&target) {
                    return Err(Obstacle::JumpTable);
                }
                has_table = true;
            }
        }
        if has_table { Ok(addresses) } else { Err(Obstacle::UnknownCode) }
    }
}
