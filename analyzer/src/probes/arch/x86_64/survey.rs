//! Decodes all code of a file, to learn what a patch of any one function must respect.
//!
//! Every doubt counts against probing: any word that might be an address is taken for a place where control arrives.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::UnwindContext;
use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};
use rayon::prelude::*;

use crate::probes::frames::{self, Description, Frames, ReturnSlot};
use crate::probes::object_code::ObjectCode;
use crate::probes::refusal::{Refusal, minds_its_caller};
use crate::probes::symbols::FunctionSymbol;

/// No sled of either kind is longer.
const SLED_BYTES: u64 = 11;

/// What one stretch of code does: a function with unwinding information, or a gap between such.
#[derive(Default)]
struct Stretch {
    range: Range<u64>,
    is_described: bool,
    /// Whether the return address is on top of the stack at the start.
    starts_as_call: bool,
    has_unknown_code: bool,
    uses_return_address: bool,
    uses_red_zone: bool,
    loops_to_start: bool,
    /// Whether control may run on past the end.
    falls_through: bool,
    has_indirect_jump: bool,
    /// Addresses that the code branches to or takes.
    references: Vec<u64>,
    /// The addresses that it takes with `lea`, which may be of jump tables.
    tables: Vec<u64>,
    /// Where it jumps to outside itself, and through which slots.
    jumps: Vec<u64>,
    jump_slots: Vec<u64>,
    /// The runs of nops that control does not run into.
    padding: Vec<Range<u64>>,
    is_all_padding: bool,
}

pub fn decoder(code: &ObjectCode, range: Range<u64>) -> Decoder<'_> {
    Decoder::with_ip(64, code.bytes(range.clone()), range.start, DecoderOptions::NONE)
}

/// Whether control never goes on to the next instruction.
pub fn is_last_of_block(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), Return | UnconditionalBranch | IndirectBranch | Exception)
}

fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.mnemonic() != Mnemonic::Nop
}

fn uses_return_address(instruction: &Instruction, slot: ReturnSlot) -> bool {
    let (base, offset) = match slot {
        ReturnSlot::AboveStackPointer(offset) => (Register::RSP, offset),
        ReturnSlot::AboveFramePointer(offset) => (Register::RBP, offset),
        ReturnSlot::Elsewhere => (Register::None, 0),
    };
    let is_in_slot = instruction.memory_displacement64().wrapping_sub(offset.cast_unsigned()) < 8;
    let is_addressed = base != Register::None
        && instruction.memory_base() == base
        && has_memory_operand(instruction);
    (is_addressed && is_in_slot && instruction.memory_index() == Register::None)
        || (instruction.mnemonic() == Mnemonic::Pop && slot == ReturnSlot::AboveStackPointer(0))
        || instruction.code() == Code::Retnq_imm16
}

impl Stretch {
    fn note_references(&mut self, instruction: &Instruction) {
        let flow = instruction.flow_control();
        let is_jump =
            matches!(flow, FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch);
        for (operand, kind) in (0..).zip(instruction.op_kinds()) {
            match kind {
                OpKind::NearBranch64 => {
                    let target = instruction.near_branch64();
                    self.references.push(target);
                    self.loops_to_start |= is_jump && target == self.range.start;
                    self.jumps.extend((is_jump && !self.range.contains(&target)).then_some(target));
                }
                OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
                    self.references.push(instruction.immediate(operand));
                }
                OpKind::Memory if instruction.is_ip_rel_memory_operand() => {
                    let address = instruction.ip_rel_memory_address();
                    self.references.push(address);
                    self.tables
                        .extend((instruction.mnemonic() == Mnemonic::Lea).then_some(address));
                    self.jump_slots
                        .extend((flow == FlowControl::IndirectBranch).then_some(address));
                }
                OpKind::Memory if instruction.memory_base() == Register::RSP => {
                    self.uses_red_zone |= instruction.memory_displacement64().cast_signed() < 0;
                }
                _ => {}
            }
        }
        self.has_indirect_jump |= flow == FlowControl::IndirectBranch;
    }

    /// Decodes `range`. `slots` are from its unwinding information, if it has any.
    fn decode(code: &ObjectCode, range: Range<u64>, slots: Option<&[(u64, ReturnSlot)]>) -> Self {
        let mut stretch = Self {
            range: range.clone(),
            is_described: slots.is_some(),
            is_all_padding: true,
            ..Self::default()
        };
        let mut slots = slots.unwrap_or_default();
        stretch.starts_as_call =
            slots.first().is_some_and(|&(_, slot)| slot == ReturnSlot::AboveStackPointer(0));
        let mut is_reached = true;
        for instruction in decoder(code, range) {
            let (start, end) = (instruction.ip(), instruction.next_ip());
            if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
                match stretch.padding.last_mut() {
                    Some(run) if run.end == start => run.end = end,
                    _ if !is_reached => stretch.padding.push(start..end),
                    _ => {}
                }
                continue;
            }
            while slots.first().is_some_and(|&(until, _)| until <= start) {
                slots = &slots[1..];
            }
            let slot = slots.first().map_or(ReturnSlot::Elsewhere, |&(_, slot)| slot);
            stretch.uses_return_address |= uses_return_address(&instruction, slot);
            stretch.has_unknown_code |= instruction.is_invalid();
            stretch.is_all_padding = false;
            stretch.note_references(&instruction);
            is_reached = !is_last_of_block(&instruction);
            // A compiler ends a function with a call only if that never returns.
            let is_call = instruction.mnemonic() == Mnemonic::Call;
            stretch.falls_through = is_reached && !(is_call && stretch.is_described);
        }
        stretch
    }
}

/// A set of addresses within the code.
pub struct Addresses {
    start: u64,
    bits: Vec<u64>,
}

impl Addresses {
    fn within(code: &ObjectCode) -> Self {
        let start = code.code_segments().map(|it| it.address).min().unwrap_or(0);
        let end = code.code_segments().map(|it| it.range().end).max().unwrap_or(0);
        // Code that is further apart cannot share stubs anyway. Addresses beyond the set count as being in it.
        Self { start, bits: vec![0; (end - start).min(1 << 31).div_ceil(64) as usize] }
    }

    fn insert(&mut self, address: u64) {
        let index = address.wrapping_sub(self.start);
        if let Some(word) = self.bits.get_mut((index / 64) as usize) {
            *word |= 1 << (index % 64);
        }
    }

    pub fn has_any(&self, mut range: Range<u64>) -> bool {
        range.any(|address| {
            let index = address.wrapping_sub(self.start);
            self.bits.get((index / 64) as usize).is_none_or(|word| word >> (index % 64) & 1 != 0)
        })
    }
}

pub struct Survey {
    /// In order of address.
    stretches: Vec<Stretch>,
    /// Where control may arrive by any way but from the instruction before.
    pub targets: Addresses,
    /// The bytes of sleds, which another provider changes.
    pub sleds: Addresses,
    /// The end of each run of nops that is never executed, by its start.
    pub padding: BTreeMap<u64, u64>,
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
            let mut stretch = Stretch::decode(code, range, slots.as_deref());
            stretch.starts_as_call &= description.is_some_and(|it| !it.is_signal_trampoline());
            stretch
        });
        let stretches = stretches.collect();
        let (targets, sleds) = (Addresses::within(code), Addresses::within(code));
        let mut survey = Self { stretches, targets, sleds, padding: BTreeMap::new() };
        for &sled in sled_addresses {
            (sled..sled.saturating_add(SLED_BYTES))
                .for_each(|address| survey.sleds.insert(address));
        }
        symbols.iter().for_each(|symbol| survey.targets.insert(symbol.address));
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
                .for_each(|it| self.targets.insert(it));
            if stretch.is_described {
                self.targets.insert(stretch.range.start);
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
                .for_each(|&word| self.targets.insert(u64::from_le_bytes(word)));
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
                    self.targets.insert(target);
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
        runs.retain(|run| !self.targets.has_any(run.clone()) && !self.sleds.has_any(run.clone()));
        self.padding = runs.into_iter().map(|run| (run.start, run.end)).collect();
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
        // An entry of the procedure linkage table jumps through its slot at once.
        let leads_to_minding_slot = |&target: &u64| {
            let first = decoder(code, target..target.saturating_add(16))
                .into_iter()
                .find(|it| it.code() != Code::Endbr64);
            first.is_some_and(|it| {
                it.code() == Code::Jmp_rm64 && is_minding_slot(&it.ip_rel_memory_address())
            })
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
        if stretch.uses_return_address {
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
