//! The commonest probes only aggregate, by nothing but `func` and `duration`. They are decoded once,
//! and need no registers.

use std::sync::atomic::Ordering::Relaxed;

use luge_format::Ticks;

use super::Machine;
use crate::aggregate::{self, Function};
use crate::code::{Builtin, Instruction, Op, REGISTERS};
use crate::{Fault, Kind, Memory, Value};

#[derive(Clone, Copy)]
pub struct Update {
    instruction: u16,
    aggregate: u16,
    function: Function,
    is_by_func: bool,
}

/// Adds what a verified clause does to `updates`, if that is all that it does. It begins at `start`.
pub fn decode(
    code: &[Instruction],
    start: usize,
    aggregates: &[Function],
    updates: &mut Vec<Update>,
) -> Option<()> {
    let mut held = [None; REGISTERS];
    for (it, instruction) in code.iter().zip(start as u16..) {
        let holds = |register: u8, builtin| held.get(usize::from(register)) == Some(&Some(builtin));
        match it.op {
            Op::Builtin => {
                let builtin = Builtin::from_number(it.d)
                    .filter(|it| [Builtin::Func, Builtin::Duration].contains(it));
                *held.get_mut(usize::from(it.a))? = Some(builtin?);
            }
            Op::Aggregate => {
                let (function, is_by_func) =
                    (*aggregates.get(usize::from(it.x))?, it.c == 1 && holds(it.b, Builtin::Func));
                let is_plain = (it.c == 0 || is_by_func)
                    && (function == Function::Count || holds(it.a, Builtin::Duration));
                updates.push(is_plain.then_some(Update {
                    instruction,
                    aggregate: it.x,
                    function,
                    is_by_func,
                })?);
            }
            _ => return None,
        }
    }
    Some(())
}

/// Whether they are just one count.
pub fn is_counter(updates: &Option<Vec<Update>>) -> bool {
    matches!(updates.as_deref(), Some([Update { function: Function::Count, .. }]))
}

impl<M: Memory> Machine<'_, M> {
    /// Fires a site's entry that [only counts](is_counter), and keeps where.
    #[inline(never)]
    pub(super) fn count_first(&mut self, updates: &Option<Vec<Update>>, site: u32) {
        let Some([update]) = updates.as_deref() else { return };
        let keys = [Kind::Name as u64, site.into()];
        match self.table.state(update.aggregate, &keys[..2 * usize::from(update.is_by_func)], 1) {
            Ok(state) => {
                state.iter_mut().for_each(|count| *count += 1);
                let address = state.as_ptr().addr();
                self.table.remember(site, address);
            }
            Err(fault) => self.table.count(fault, update.instruction.into()),
        }
    }

    /// Returns `false` if the probe has to be interpreted.
    #[inline(always)]
    pub(super) fn fires_directly(
        &mut self,
        updates: &Option<Vec<Update>>,
        site: u32,
        duration: Ticks,
    ) -> bool {
        let Some(updates) = updates else { return false };
        for update in updates.iter().filter(|_| !self.shared.has_exited.load(Relaxed)) {
            if let Err(fault) = self.update(update, site, duration) {
                self.table.count(fault, update.instruction.into());
            }
        }
        true
    }

    #[inline(always)]
    fn update(
        &mut self,
        &Update { aggregate, function, is_by_func, .. }: &Update,
        site: u32,
        duration: Ticks,
    ) -> Result<(), Fault> {
        let (name, site) = (Kind::Name as u64, u64::from(site));
        let value = || Value::from(self.clock.rate.ns(duration));
        // With keys of a known length, this is a few instructions.
        let state = match (function, is_by_func) {
            (Function::Quantize, true) => self.table.state(
                aggregate,
                &[name, site, Function::Quantize.bucket(value())?.cast_unsigned()],
                1,
            ),
            (Function::Percentile, true) => self.table.state(
                aggregate,
                &[name, site, Function::Percentile.bucket(value())?.cast_unsigned()],
                1,
            ),
            (Function::Count, true) => self.table.state(aggregate, &[name, site], 1),
            (Function::Sum, true) => {
                let ns = self.clock.rate.ns(duration);
                let state = self.table.state(aggregate, &[name, site], function.state_words())?;
                aggregate::add_to_sum(state, ns.into());
                return Ok(());
            }
            _ => return self.update_any(aggregate, function, is_by_func.then_some(site), value()),
        };
        state?.iter_mut().for_each(|count| *count += 1);
        Ok(())
    }

    #[inline(never)]
    fn update_any(
        &mut self,
        aggregate: u16,
        function: Function,
        site: Option<u64>,
        value: Value,
    ) -> Result<(), Fault> {
        let bucket = function.has_buckets().then(|| function.bucket(value)).transpose()?;
        let keys = [Kind::Name as u64, site.unwrap_or(0), bucket.unwrap_or(0).cast_unsigned()];
        let keys = &keys[if site.is_some() { 0 } else { 2 }..2 + usize::from(bucket.is_some())];
        match self.table.state(aggregate, keys, function.state_words())? {
            [count] => *count += 1,
            state => function.add(state, value),
        }
        Ok(())
    }
}
