//! What a query's events cost in the trampolines, where no thread can time them.

use luge_format::{TickRate, Ticks};
use luge_recorder::overheads::{self, Overheads};
use luge_recorder::plan;

// What an event costs outside the part that is measured, in quarters of a recorded call.
const QUARTERS_FOR_SLED: u64 = 1;
const QUARTERS_FOR_CLOCK: u64 = 1;
const QUARTERS_FOR_VALUES: u64 = 4;
const QUARTERS_FOR_SAVING_REGISTERS: u64 = 16;

/// What a thousand events cost outside the part that is measured, for each thing that a plan can ask for.
pub struct EventCosts {
    sled_ns: u64,
    clock_ns: u64,
    values_ns: u64,
    saving_registers_ns: u64,
}

impl EventCosts {
    pub fn measure(rate: TickRate) -> Self {
        let (calls_ns, overheads) =
            (rate.ns(overheads::cost_of_1000_calls()), Overheads::measure());
        // On some processors, the way into Rust alone takes longer than the model allows.
        let at_least = |quarters: u64, way_in: Ticks| {
            rate.ns(Ticks(way_in.0 * 1000)).max(calls_ns * quarters / 4)
        };
        Self {
            sled_ns: calls_ns * QUARTERS_FOR_SLED / 4,
            clock_ns: calls_ns * QUARTERS_FOR_CLOCK / 4,
            values_ns: at_least(QUARTERS_FOR_VALUES, overheads.c_call),
            saving_registers_ns: at_least(
                QUARTERS_FOR_SAVING_REGISTERS,
                overheads.saving_everything,
            ),
        }
    }

    /// The cost of a thousand events. `plan` is the query's own, so that no query pays for another's needs.
    pub fn of_1000_ns(&self, plan: u8) -> u64 {
        let extra = |bits: u8, ns: u64| if plan & bits != 0 { ns } else { 0 };
        self.sled_ns
            + extra(plan::CLOCK | plan::VALUES, self.clock_ns)
            + extra(plan::VALUES, self.values_ns)
            + extra(plan::ENTRY_NOW | plan::EXIT_NOW, self.saving_registers_ns)
    }
}
