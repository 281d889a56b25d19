//! Runs the [`Shortcut`]s of probes that need no interpreter.

use luge_format::Ticks;

use super::Machine;
use super::memory::Memory;
use super::state::{ValueRange, find_value};
use crate::aggregate::{self, Aggregator};
use crate::code::Site;
use crate::shortcut::{CountByArgument, Shortcut};
use crate::value::{EventValue, Fault, Kind, Value};
use crate::verify::VerifiedSite;

impl<M: Memory> Machine<'_, M> {
    /// Fires the entry of a site that only counts, and caches where its count lies.
    #[inline(never)]
    pub(super) fn count_and_cache(&mut self, verified: &VerifiedSite, site: u32) {
        let Some([count]) = verified.shortcuts[Site::ON_ENTRY].as_deref() else { return };
        let keys: &[u64] = if count.is_by_func { &[Kind::Name as u64, site.into()] } else { &[] };
        if let Err(fault) = self.table.count_and_cache(count.aggregate, keys, site) {
            self.table.count_fault(fault, Some(count.instruction.into()));
        }
    }

    /// Fires an entry that only counts by one of `values`. Returns `false` if that value is not a number,
    /// which takes the interpreter.
    #[inline(always)]
    pub(super) fn try_count_by_argument(
        &mut self,
        count: CountByArgument,
        values: ValueRange,
    ) -> bool {
        let records = values.within(&self.thread.values);
        let Ok(EventValue::Number(key)) = find_value(records, count.position) else { return false };
        if !self.has_exited()
            && let Err(fault) = self.table.count(count.aggregate, &[key.kind as u64, key.bits])
        {
            self.table.count_fault(fault, Some(count.instruction.into()));
        }
        true
    }

    #[inline(always)]
    pub(super) fn take_shortcuts(&mut self, shortcuts: &[Shortcut], site: u32, duration: Ticks) {
        for shortcut in shortcuts {
            if !self.has_exited()
                && let Err(fault) = self.take_shortcut(shortcut, site.into(), duration)
            {
                self.table.count_fault(fault, Some(shortcut.instruction.into()));
            }
        }
    }

    /// Each arm has keys of a known length, which makes its look-up a few instructions.
    #[inline(always)]
    fn take_shortcut(&mut self, it: &Shortcut, site: u64, duration: Ticks) -> Result<(), Fault> {
        let ns = || self.clock.rate.ns(duration);
        let name = Kind::Name as u64;
        let keys_with_bucket = |histogram: Aggregator| {
            histogram.bucket(ns().into()).map(|bucket| [name, site, bucket.cast_unsigned()])
        };
        match (it.aggregator, it.is_by_func) {
            (Aggregator::Quantize, true) => {
                self.table.count(it.aggregate, &keys_with_bucket(Aggregator::Quantize)?)
            }
            (Aggregator::Percentile, true) => {
                self.table.count(it.aggregate, &keys_with_bucket(Aggregator::Percentile)?)
            }
            (Aggregator::Count, true) => self.table.count(it.aggregate, &[name, site]),
            (Aggregator::Sum, true) => {
                let (ns, words) = (ns(), Aggregator::Sum.state_words());
                let state = self.table.state(it.aggregate, &[name, site], words)?;
                aggregate::add_to_sum(state, ns.into());
                Ok(())
            }
            _ => self.take_any_shortcut(it, site, ns().into()),
        }
    }

    #[inline(never)]
    fn take_any_shortcut(&mut self, it: &Shortcut, site: u64, value: Value) -> Result<(), Fault> {
        self.thread.keys[..2].copy_from_slice(&[Kind::Name as u64, site]);
        self.aggregate(it.aggregate, it.aggregator, if it.is_by_func { 2 } else { 0 }, value)
    }
}
