//! Finds the place in a function where the jump to its stub goes.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic};
use luge_format::probe::{Detour, JUMP_BYTES, NOMINAL_DISTANCE, SHORT_JUMP_BYTES, is_atomic};

use super::moving::Moved;
use super::prologue::Prologue;
use super::survey::{decoder, is_last_of_block};
use crate::probes::object_code::ObjectCode;
use crate::probes::refusal::Refusal;
use crate::probes::stretch::Surroundings;

const MOST_MOVED_INSTRUCTIONS: usize = 20;
const JUMP: u64 = JUMP_BYTES as u64;
const SHORT_JUMP: u64 = SHORT_JUMP_BYTES as u64;

/// One place for a function's jump.
struct Candidate {
    /// The indices of the instructions that the jump replaces.
    replaced: Range<usize>,
    undo: Vec<u8>,
    is_short: bool,
}

/// Plans the detours of one file, in order of address.
pub struct Planner<'a> {
    code: &'a ObjectCode,
    around: &'a Surroundings,
    /// The padding that no detour has taken yet, as in [`Surroundings::padding`].
    free: BTreeMap<u64, u64>,
    factory: InstructionInfoFactory,
}

impl<'a> Planner<'a> {
    pub fn new(code: &'a ObjectCode, around: &'a Surroundings) -> Self {
        Self { code, around, free: around.padding.clone(), factory: InstructionInfoFactory::new() }
    }

    /// The first instructions of `body`, as far as control can reach each only from the one before.
    fn first_instructions(&self, body: Range<u64>) -> Vec<Instruction> {
        let (entry, mut first) = (body.start, Vec::<Instruction>::new());
        for instruction in decoder(self.code, body).into_iter().take(MOST_MOVED_INSTRUCTIONS) {
            let bytes = instruction.ip()..instruction.next_ip();
            let is_joined = self.around.targets.has_any(bytes.start.max(entry + 1)..bytes.end);
            if is_joined
                || self.around.sleds.has_any(bytes)
                || first.last().is_some_and(is_last_of_block)
            {
                break;
            }
            first.push(instruction);
        }
        first
    }

    /// The places for a jump, the best first.
    fn candidates(&mut self, instructions: &[Instruction]) -> Vec<Candidate> {
        let (mut candidates, mut done) = (Vec::new(), Some(Prologue::default()));
        for (index, instruction) in instructions.iter().enumerate() {
            let Some((prologue, undo)) = done.and_then(|it| it.undo().map(|undo| (it, undo)))
            else {
                break;
            };
            if instruction.code() != Code::Endbr64 {
                for (is_short, len) in [(false, JUMP_BYTES), (true, SHORT_JUMP_BYTES)] {
                    let candidate =
                        Candidate { replaced: index..index + 1, undo: undo.clone(), is_short };
                    candidates.extend(is_atomic(instruction.ip(), len).then_some(candidate));
                }
            }
            done = prologue.after(instruction, &mut self.factory);
        }
        // A moved call is slow. A uprobe is usually set on the entry, and its removal would damage a jump there.
        candidates.sort_by_key(|it| {
            (
                instructions[it.replaced.start].mnemonic() == Mnemonic::Call,
                it.replaced.start == 0,
                it.is_short,
            )
        });
        let start = usize::from(instructions.first().is_some_and(|it| it.code() == Code::Endbr64));
        let several = (start + 1..=instructions.len()).map(|end| Candidate {
            replaced: start..end,
            undo: Vec::new(),
            is_short: false,
        });
        candidates.into_iter().chain(several).collect()
    }

    /// The lowest free padding that a short jump which ends at `from` reaches.
    fn padding_near(&self, from: u64) -> Option<u64> {
        let (lowest, highest) = (from.saturating_sub(128), from + 127);
        let first = self.free.range(..lowest).next_back().map_or(0, |(&start, _)| start);
        let mut runs =
            self.free.range(first..=highest).map(|(&start, &end)| start.max(lowest)..end);
        runs.find(|run| run.start + JUMP <= run.end).map(|run| run.start)
    }

    fn take_padding(&mut self, taken: Range<u64>) {
        if let Some((&start, &end)) = self.free.range(..=taken.start).next_back() {
            self.free.remove(&start);
            self.free.extend(
                [(start, taken.start), (taken.end, end)]
                    .into_iter()
                    .filter(|(start, end)| start < end),
            );
        }
    }

    fn try_candidate(
        &mut self,
        instructions: &[Instruction],
        candidate: Candidate,
    ) -> Option<Detour> {
        let Candidate { replaced, undo, is_short } = candidate;
        let (entry, site, last) = (
            instructions[0].ip(),
            instructions[replaced.start].ip(),
            &instructions[replaced.end - 1],
        );
        let jump_end = site + if is_short { SHORT_JUMP } else { JUMP };
        // The jump may reach into the padding behind a function's last instruction.
        let borrowed = last.next_ip()..jump_end;
        let has_room = borrowed.is_empty()
            || (!is_short
                && is_last_of_block(last)
                && self.free.get(&borrowed.start).is_some_and(|&end| end >= jump_end));
        if !has_room {
            return None;
        }
        let padding = if is_short { Some(self.padding_near(jump_end)?) } else { None };
        let moved = Moved::of(&instructions[..replaced.end], entry + NOMINAL_DISTANCE)?;
        let taken = padding.map_or(borrowed, |start| start..start + JUMP);
        let padding = match padding {
            Some(start) => Some((start, *self.code.bytes_from(start).first_chunk()?)),
            None => None,
        };
        if !taken.is_empty() {
            self.take_padding(taken);
        }
        Some(Detour {
            entry,
            site,
            jump_bytes: (jump_end - site) as usize,
            original: self.code.bytes(entry..jump_end.max(last.next_ip())).into(),
            padding,
            replaces_several: replaced.len() > 1,
            loops_to_entry: false,
            undo,
            moved: moved.code,
            displacements: moved.displacements,
        })
    }

    /// The detour of the function whose code is `body`.
    pub fn plan(&mut self, body: Range<u64>) -> Result<Detour, Refusal> {
        let instructions = self.first_instructions(body);
        let mut candidates = self.candidates(&instructions).into_iter();
        candidates.find_map(|it| self.try_candidate(&instructions, it)).ok_or(Refusal::NoRoom)
    }
}
