//! The instructions that load, store and update variables and the elements of arrays.

use std::hash::{DefaultHasher, Hasher};

use zerocopy::IntoBytes;

use super::Machine;
use super::cells::{Cell, KeyHash, TEXT_WORDS};
use super::memory::Memory;
use super::state::HASH_BUCKETS;
use crate::code::{Binary, Instruction, MAX_NAMES, Op};
use crate::value::{Fault, Kind, Value};

impl<M: Memory> Machine<'_, M> {
    #[inline(always)]
    fn is_thread_local(&self, variable: u16) -> bool {
        self.query.bytecode.thread_locals >> (usize::from(variable) % MAX_NAMES) & 1 != 0
    }

    /// The cell of a variable that is not an array.
    #[inline(always)]
    fn scalar(&self, variable: u16) -> &Cell {
        let is_thread_local = self.is_thread_local(variable);
        let cells = if is_thread_local { &self.thread.thread_locals } else { &self.shared.globals };
        &cells[usize::from(variable) % MAX_NAMES]
    }

    /// Runs an update that adds to a counter. Returns `false` if that takes [`Self::access_variable`].
    #[inline(always)]
    pub(super) fn try_add(&self, it: &Instruction) -> bool {
        it.c == 0 && it.d == Binary::Add as u8 && self.scalar(it.x).try_add(self.register(it.a))
    }

    /// Equal numbers and equal texts are one key, whatever their kinds.
    fn hash_keys(&self, it: &Instruction) -> Result<KeyHash, Fault> {
        let tid = if self.is_thread_local(it.x) { self.thread.tid } else { 0 };
        let mut hasher = DefaultHasher::new();
        hasher.write([it.x.into(), self.thread.pid, tid].as_bytes());
        for register in (0..it.c).map(|index| it.b.wrapping_add(index)) {
            let value = self.register(register);
            let text = if value.is_text() { self.text(register)? } else { &[] };
            let head = match value.integer() {
                Some(number) => [0, (number >> 64) as u64, value.bits],
                None if value.is_text() => [1, 0, text.len() as u64],
                None => [2, 0, value.bits],
            };
            hasher.write(head.as_bytes());
            hasher.write(text);
        }
        let first = hasher.finish();
        hasher.write(&[0]);
        Ok(KeyHash { first, second: hasher.finish() })
    }

    /// Runs a load, a store or an update, and returns the new value of register `a`.
    #[inline(never)]
    pub(super) fn access_variable(&mut self, it: &Instruction) -> Result<Value, Fault> {
        let operand = self.register(it.a);
        let element;
        let cell = if it.c == 0 {
            self.scalar(it.x)
        } else {
            let key = self.hash_keys(it)?;
            let bucket = self.shared.arrays.get(key.first as usize % HASH_BUCKETS);
            let bucket = bucket.ok_or(Fault::NoMemory)?;
            let adds = it.op == Op::Update || (it.op == Op::Store && operand != 0u64.into());
            element = if adds { Some(bucket.find_or_add(key)?) } else { bucket.find(key) };
            let Some(element) = &element else { return Ok(0u64.into()) };
            element.cell()
        };
        let mut text = [0u64; TEXT_WORDS];
        match (it.op, Binary::from_number(it.d)) {
            (Op::Load, _) => {
                let value = cell.read(&mut text)?;
                return match text.as_bytes().get(..value.bits as usize) {
                    Some(bytes) if value.kind == Kind::Text => {
                        self.thread.scratch.copy(bytes, false)
                    }
                    _ => Ok(value),
                };
            }
            (Op::Update, Some(operator)) => {
                cell.change(&[], &|old| old.arithmetic(operator, operand))?;
            }
            _ if operand.kind == Kind::Text => {
                let bytes = self.text(it.a)?;
                let room = text.as_mut_bytes().get_mut(..bytes.len()).ok_or(Fault::TooLong)?;
                room.copy_from_slice(bytes);
                cell.change(&text, &|_| Ok(Value { kind: Kind::Text, bits: bytes.len() as u64 }))?;
            }
            _ if operand.kind == Kind::Stack => return Err(Fault::WrongType),
            _ => cell.change(&[], &|_| Ok(operand))?,
        }
        Ok(operand)
    }
}
