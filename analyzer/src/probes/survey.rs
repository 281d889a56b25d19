//! Decodes all code of a file, to learn what a patch of any one function must respect.
//!
//! Every doubt counts against probing: any word that might be an address is taken for a place where control arrives.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::UnwindContext;
use rayon::prelude::*;

use super::arch;
use super::frames::{self, Description, Frames};
use super::object_code::ObjectCode;
use super::refusal::{Refusal, minds_its_caller};
use super::stretch::{Addresses, Stretch, Surroundings};
use super::symbols::FunctionSymbol;

pub struct Survey {
    /// In order of address.
    stretches: Vec<Stretch>,
    pub around: Surroundings,
}

/// All code in order: each described function, and the gaps, which are split at symbols.
fn stretches_of<'a>(
    code: &ObjectCode,
    descriptions: &'a [Description<'a>],
    symbols: &[FunctionSymbol],
) -> Vec<(Range<u64>, Option<&'a Description<'a>>)> {
    let mut all = Vec::new();
    let add_gap = |all: &mut Vec<_>, gap: Range<u64>| {
        let inside = &symbols[symbols.partition_point(|it| it.address <= gap.start)..];
        let mut start = gap.start;
        for end in
            inside.iter().map(|it| it.address).take_while(|&it| it < gap.end).chain([gap.end])
        {
            all.extend((start < end).then_some((start..end, None)));
            start = end;
        }
    };
    for segment in code.code_segments().map(|it| it.range()) {
        let mut next = segment.start;
        for description in descriptions {
            let range = frames::range_of(description);
            if range.start >= next && range.end <= segment.end {
                add_gap(&mut all, next..range.start);
                next = range.end;
                all.push((range, Some(description)));
            }
        }
        add_gap(&mut all, next..segment.end);
    }
    all.sort_by_key(|(range, _)| range.start);
    all
}

impl Survey {
    pub fn of(code: &ObjectCode, symbols: &[FunctionSymbol], sled_addresses: &[u64]) -> Self {
        let frames = Frames::of(code);
        let parts = stretches_of(code, &frames.descriptions, symbols).into_par_iter();
        let stretches = parts.map_init(UnwindContext::new, |context, (range, description)| {
            let slots = description.map(|it| frames.return_slots(it, context));
            let mut stretch = arch::decode(code, range, slots.as_deref());
            stretch.starts_as_call &= description.is_some_and(|it| !it.is_signal_trampoline());
            stretch
        });
        let stretches = stretches.collect();
        let (targets, sleds) = (Addresses::within(code), Addresses::within(code));
        let around = Surroundings { targets, sleds, padding: BTreeMap::new() };
        let mut survey = Self { stretches, around };
        for &sled in sled_addresses {
            (sled..sled.saturating_add(arch::sled_bytes(code)))
                .for_each(|address| survey.around.sleds.insert(address));
        }
        symbols.iter().for_each(|symbol| survey.around.targets.insert(symbol.address));
        survey.find_targets(code);
        survey.follow_jump_tables(code);
        survey.find_padding();
        survey.follow_tail_calls(code, symbols);
        survey
    }

    fn find_targets(&mut self, code: &ObjectCode) {
        for stretch in &mut self.stretches {
            std::mem::take(&mut stretch.references)
                .into_iter()
                .for_each(|it| self.around.targets.insert(it));
            if stretch.is_described {
                self.around.targets.insert(stretch.range.start);
            }
        }
        // Tables of addresses hold them as they are, or else their relocations do.
        for segment in &code.segments {
            let aligned = segment
                .bytes
                .get((segment.address.wrapping_neg() % 8) as usize..)
                .unwrap_or_default();
            aligned
                .as_chunks()
                .0
                .iter()
                .for_each(|&word| self.around.targets.insert(u64::from_le_bytes(word)));
        }
    }

    /// Position-independent tables hold offsets from their own start, and nothing says how many.
    fn follow_jump_tables(&mut self, code: &ObjectCode) {
        let jumping = || self.stretches.iter().filter(|it| it.has_indirect_jump);
        let starts = BTreeSet::from_iter(jumping().flat_map(|it| it.tables.iter().copied()));
        let is_code = |address: u64| code.code_segments().any(|it| it.range().contains(&address));
        for stretch in jumping() {
            for &table in &stretch.tables {
                let next_table =
                    starts.range(table.saturating_add(1)..).next().copied().unwrap_or(u64::MAX);
                for (at, &entry) in (table..).step_by(4).zip(code.bytes_from(table).as_chunks().0) {
                    let target = table.wrapping_add_signed(i32::from_le_bytes(entry).into());
                    if !is_code(target) || (at >= next_table && !stretch.range.contains(&target)) {
                        break;
                    }
                    self.around.targets.insert(target);
                }
            }
        }
    }

    fn find_padding(&mut self) {
        let mut runs = Vec::<Range<u64>>::new();
        let mut is_reached = true;
        for stretch in &self.stretches {
            let is_decoded = stretch.is_described && !stretch.has_unknown_code;
            let is_dead_gap = !stretch.is_described && stretch.is_all_padding && !is_reached;
            let own = if is_decoded { &stretch.padding[..] } else { &[] };
            for run in own.iter().chain(is_dead_gap.then_some(&stretch.range)) {
                match runs.last_mut() {
                    Some(last) if last.end == run.start => last.end = run.end,
                    _ => runs.push(run.clone()),
                }
            }
            is_reached = !is_decoded || stretch.falls_through || stretch.is_all_padding;
        }
        runs.retain(|run| {
            !self.around.targets.has_any(run.clone()) && !self.around.sleds.has_any(run.clone())
        });
        self.around.padding = runs.into_iter().map(|run| (run.start, run.end)).collect();
    }

    fn index_at(&self, address: u64) -> Option<usize> {
        let index =
            self.stretches.partition_point(|it| it.range.start <= address).checked_sub(1)?;
        self.stretches[index].range.contains(&address).then_some(index)
    }

    /// A function that jumps to another passes its return address on, so it minds that if the other does.
    fn follow_tail_calls(&mut self, code: &ObjectCode, symbols: &[FunctionSymbol]) {
        let is_minding_slot =
            |slot: &u64| code.slots.get(slot).is_some_and(|symbol| minds_its_caller(symbol));
        let leads_to_minding_slot = |&target: &u64| {
            arch::slot_of_linkage_entry(code, target).is_some_and(|it| is_minding_slot(&it))
        };
        let has_symbol = |stretch: &Stretch| {
            symbols.binary_search_by_key(&stretch.range.start, |it| it.address).is_ok()
        };
        let (mut jumpers, mut minding) = (vec![Vec::new(); self.stretches.len()], Vec::new());
        for (index, stretch) in self.stretches.iter().enumerate() {
            let runs_on = stretch.falls_through || stretch.is_all_padding;
            for &target in stretch.jumps.iter().chain(runs_on.then_some(&stretch.range.end)) {
                self.index_at(target).into_iter().for_each(|to| jumpers[to].push(index));
            }
            // The procedure linkage table is one stretch, which has no symbol and jumps through all slots.
            let has_minding_slot =
                has_symbol(stretch) && stretch.jump_slots.iter().any(is_minding_slot);
            if stretch.uses_return_address
                || has_minding_slot
                || stretch.jumps.iter().any(leads_to_minding_slot)
            {
                minding.push(index);
            }
        }
        let by_name =
            symbols.iter().filter(|it| it.symbols.iter().any(|symbol| minds_its_caller(symbol)));
        minding.extend(by_name.filter_map(|it| self.index_at(it.address)));
        while let Some(index) = minding.pop() {
            self.stretches[index].uses_return_address = true;
            minding.append(&mut jumpers[index]);
        }
        // The frame that such code uses is that of the nearest function on the way which has one.
        let uses_callers_frame = |&index: &usize| self.stretches[index].uses_callers_frame;
        let mut borrowing = Vec::from_iter((0..self.stretches.len()).filter(uses_callers_frame));
        while let Some(index) = borrowing.pop() {
            if !self.stretches[index].has_own_frame {
                self.stretches[index].uses_callers_frame = true;
                borrowing.append(&mut jumpers[index]);
            }
        }
    }

    /// Whether the function at `entry` jumps there itself.
    pub fn loops_to(&self, entry: u64) -> bool {
        self.index_at(entry).is_some_and(|index| self.stretches[index].loops_to_start)
    }

    /// Whether a chain of tail calls leads from the function `start` back to its entry.
    fn is_jumped_back_to(&self, start: &Stretch) -> bool {
        let (mut due, mut seen) = (start.jumps.clone(), BTreeSet::new());
        while let Some(target) = due.pop() {
            if target == start.range.start {
                return true;
            }
            if let Some(index) = self.index_at(target).filter(|&index| seen.insert(index)) {
                due.extend(&self.stretches[index].jumps);
            }
        }
        false
    }

    /// The code of the function that starts at `address`, if its calls may be diverted.
    pub fn body_at(&self, address: u64) -> Result<Range<u64>, Refusal> {
        let stretch = &self.stretches[self.index_at(address).ok_or(Refusal::UnknownCode)?];
        if stretch.uses_return_address || stretch.uses_callers_frame {
            Err(Refusal::UsesReturnAddress)
        } else if !stretch.is_described {
            Err(Refusal::NoUnwindingTable)
        } else if stretch.range.start != address || !stretch.starts_as_call {
            Err(Refusal::NotCalled)
        } else if stretch.has_unknown_code {
            Err(Refusal::UnknownCode)
        } else if stretch.loops_to_start && stretch.uses_red_zone {
            // A stub would overwrite what the loop keeps below the stack pointer.
            Err(Refusal::NoRoom)
        } else if stretch.loops_to_start && self.is_jumped_back_to(stretch) {
            Err(Refusal::LoopsAndReenters)
        } else {
            Ok(stretch.range.clone())
        }
    }
}
