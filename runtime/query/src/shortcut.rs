//! The commonest probes only aggregate, by nothing but `func` and `duration`. Their clauses are decoded
//! once into shortcuts, which need no interpreter.

use crate::aggregate::Aggregator;
use crate::code::{Builtin, Instruction, Op, REGISTERS};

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
