//! The commonest probes only aggregate, by nothing but `func` and `duration`, or count by an argument.
//! Their clauses are decoded once into shortcuts, which need no interpreter.

use crate::aggregate::Aggregator;
use crate::code::{Builtin, Instruction, Op, REGISTERS, Site};

/// One aggregation, whose value is `duration` if it takes any.
#[derive(Clone, Copy)]
pub struct Shortcut {
    /// The instruction that a fault is blamed on.
    pub instruction: u16,
    pub aggregate: u16,
    pub aggregator: Aggregator,
    /// Whether the key is `func`. Otherwise there is no key.
    pub is_by_func: bool,
}

/// Appends the shortcuts for the verified `code` of a clause, whose first instruction has the number
/// `start`. Returns `None` if the clause does anything else.
pub fn decode(
    code: &[Instruction],
    start: usize,
    aggregators: &[Aggregator],
    shortcuts: &mut Vec<Shortcut>,
) -> Option<()> {
    let mut registers = [None; REGISTERS];
    for (&Instruction { op, a, b, c, d, x }, instruction) in code.iter().zip(start as u16..) {
        let holds =
            |number: u8, builtin| registers.get(usize::from(number)) == Some(&Some(builtin));
        match (op, Builtin::from_number(d)) {
            (Op::Builtin, builtin @ Some(Builtin::Func | Builtin::Duration)) => {
                *registers.get_mut(usize::from(a))? = builtin;
            }
            (Op::Aggregate, _) => {
                let aggregator = *aggregators.get(usize::from(x))?;
                let is_by_func = c == 1 && holds(b, Builtin::Func);
                let has_plain_value =
                    aggregator == Aggregator::Count || holds(a, Builtin::Duration);
                if !(has_plain_value && (c == 0 || is_by_func)) {
                    return None;
                }
                shortcuts.push(Shortcut { instruction, aggregate: x, aggregator, is_by_func });
            }
            _ => return None,
        }
    }
    Some(())
}

/// A probe whose only work is to count by one argument, as in `@[args.key] = count()`.
#[derive(Clone, Copy)]
pub struct CountByArgument {
    /// The argument's place, as [`Site::value_positions`] has it.
    pub position: u8,
    pub aggregate: u16,
    /// The instruction that a fault is blamed on.
    pub instruction: u16,
}

impl CountByArgument {
    /// Decodes the verified `code` of a clause of `site`, whose first instruction has the number `start`.
    pub fn decode(
        code: &[Instruction],
        start: usize,
        aggregators: &[Aggregator],
        site: &Site,
    ) -> Option<Self> {
        let [load, count] = code else { return None };
        let is_by_argument = load.op == Op::Argument && count.b == load.a && count.c == 1;
        let is_count = count.op == Op::Aggregate
            && aggregators.get(usize::from(count.x)) == Some(&Aggregator::Count);
        let position = *site.value_positions.get(usize::from(load.x))?;
        let instruction = start as u16 + 1;
        (is_by_argument && is_count).then_some(Self { position, aggregate: count.x, instruction })
    }
}
