//! The interpreter. The verifier has checked all but the types of values, yet nothing here trusts it.

use std::cmp::Ordering;
use std::sync::atomic::Ordering::Relaxed;

use super::memory::Memory;
use super::state::find_value;
use super::{Firing, Logged, Machine, text};
use crate::aggregate::Aggregator;
use crate::code::{Binary, Builtin, Instruction, Op, REGISTERS, Unary};
use crate::value::{EventValue, Fault, Kind, Value};

impl<M: Memory> Machine<'_, M> {
    #[inline(never)]
    pub(super) fn run(&mut self, clause: u16, firing: &Firing) {
        let Some(clause) = self.query.clauses.get(usize::from(clause)) else { return };
        let mut code = self.query.code.get(clause.range.clone()).unwrap_or_default();
        self.thread.scratch.len = 0;
        while let Some(instruction) = code.split_off_first() {
            match self.step(instruction, firing) {
                Ok(false) => {}
                Ok(true) => code = code.get(instruction.x.into()..).unwrap_or_default(),
                Err(fault) => {
                    return self.table.count_fault(fault, Some(clause.range.end - code.len() - 1));
                }
            }
        }
    }

    /// Runs one instruction, and returns whether to skip the next `x`.
    #[inline(always)]
    fn step(&mut self, it: &Instruction, firing: &Firing) -> Result<bool, Fault> {
        let value = match it.op {
            Op::Constant => {
                *self.query.bytecode.constants.get(usize::from(it.x)).ok_or(Fault::MissingValue)?
            }
            Op::Builtin if it.d == Builtin::Func as u8 => {
                Value { kind: Kind::Name, bits: firing.site.into() }
            }
            Op::Builtin if it.d == Builtin::Duration as u8 => {
                self.clock.rate.ns(firing.duration).into()
            }
            Op::Builtin => self.builtin(it.d, firing)?,
            Op::Argument => self.argument(it.x, firing)?,
            Op::Move => self.register(it.b),
            Op::Unary => self.unary(it)?,
            Op::Binary => self.binary(it)?,
            Op::Skip => return Ok(true),
            Op::SkipIfFalse | Op::SkipIfTrue => {
                return Ok(self.register(it.a).is_true()? == (it.op == Op::SkipIfTrue));
            }
            Op::Update if self.try_add(it) => return Ok(false),
            Op::Load | Op::Store | Op::Update => self.access_variable(it)?,
            Op::Aggregate => {
                let aggregators = &self.query.bytecode.aggregates;
                let aggregator = *aggregators.get(usize::from(it.x)).ok_or(Fault::MissingValue)?;
                let key_words = self.put_keys(it.b, it.c, firing)?;
                self.aggregate(it.x, aggregator, key_words, self.register(it.a))?;
                return Ok(false);
            }
            Op::Static | Op::Output | Op::Snapshot | Op::Exit => self.act(it, firing)?,
        };
        self.thread.registers[usize::from(it.a) % REGISTERS] = value;
        Ok(false)
    }

    /// Adds `value` to the row whose keys are the first `key_words` of the thread's keys.
    #[inline(always)]
    pub(super) fn aggregate(
        &mut self,
        aggregate: u16,
        aggregator: Aggregator,
        mut key_words: usize,
        value: Value,
    ) -> Result<(), Fault> {
        if aggregator.has_buckets() {
            let room = self.thread.keys.get_mut(key_words).ok_or(Fault::TooLong)?;
            *room = aggregator.bucket(value)?.cast_unsigned();
            key_words += 1;
        } else if aggregator != Aggregator::Count && value.kind > Kind::Real {
            return Err(Fault::WrongType);
        }
        let keys = self.thread.keys.get(..key_words).unwrap_or_default();
        match (keys, aggregator.state_words()) {
            // One key that is a number or a name is the commonest, and a known length needs no loops.
            (&[kind, bits], 1) => self.table.count(aggregate, &[kind, bits]),
            (_, words) => {
                match self.table.state(aggregate, keys, words)? {
                    [count] => *count += 1,
                    state => aggregator.add(state, value),
                }
                Ok(())
            }
        }
    }

    /// Runs an instruction that reaches outside the machine, and returns the new value of register `a`.
    #[inline(never)]
    fn act(&mut self, it: &Instruction, firing: &Firing) -> Result<Value, Fault> {
        match it.op {
            Op::Static => {
                let place = self.query.bytecode.statics.get(usize::from(it.x));
                return place
                    .and_then(|&place| self.host.exposed(place))
                    .ok_or(Fault::MissingValue);
            }
            Op::Output => {
                let (len, now_ns) = (self.put_keys(it.b, it.c, firing)?, self.now_ns(firing));
                self.table.output(it.x, now_ns, self.thread.keys.get(..len).unwrap_or_default())?;
            }
            Op::Snapshot => self
                .host
                .snapshot(self.text(it.a)?.utf8_chunks().next().map_or("", |it| it.valid())),
            _ => self.shared.has_exited.store(true, Relaxed),
        }
        Ok(self.register(it.a))
    }

    fn now_ns(&self, firing: &Firing) -> u64 {
        self.clock.rate.ns(firing.time.since(self.clock.start))
    }

    #[inline(never)]
    fn builtin(&mut self, number: u8, firing: &Firing) -> Result<Value, Fault> {
        let (name, logged) = (self.thread.name, firing.logged.ok_or(Fault::MissingValue));
        let text = match Builtin::from_number(number) {
            Some(Builtin::Channel) => {
                return Ok(Value { kind: Kind::Name, bits: firing.site.into() });
            }
            Some(Builtin::Caller) => match self.thread.frames.get(firing.callers.wrapping_sub(1)) {
                Some(frame) => return Ok(Value { kind: Kind::Name, bits: frame.site.into() }),
                None => &b"[none]"[..],
            },
            Some(Builtin::Stack) => return Ok(Value { kind: Kind::Stack, bits: 0 }),
            Some(Builtin::Depth) => return Ok((firing.depth as u64).into()),
            Some(Builtin::Now) => return Ok(self.now_ns(firing).into()),
            Some(Builtin::Pid) => return Ok(u64::from(self.thread.pid).into()),
            Some(Builtin::Tid) => return Ok(u64::from(self.thread.tid).into()),
            Some(Builtin::Thread) => name.split(|&byte| byte == 0).next().unwrap_or_default(),
            Some(Builtin::Level) => logged?.level.as_bytes(),
            _ => return self.thread.scratch.keep_message(logged?.write_text),
        };
        self.thread.scratch.copy(text, false)
    }

    /// The event's value whose name has the number `name`.
    #[inline(never)]
    fn argument(&mut self, name: u16, firing: &Firing) -> Result<Value, Fault> {
        let site = &self.query.site(firing.site).ok_or(Fault::MissingValue)?.site;
        let wanted = *site.value_positions.get(usize::from(name)).ok_or(Fault::MissingValue)?;
        if let Some(logged) = firing.logged {
            return self.message_value(logged, wanted);
        }
        let records = firing.values.within(&self.thread.values);
        self.thread.scratch.keep(find_value(records, wanted)?)
    }

    #[inline(never)]
    fn message_value(&mut self, logged: &Logged, position: u8) -> Result<Value, Fault> {
        let value = logged.values.into_iter().nth(position.into()).ok_or(Fault::MissingValue)?;
        self.thread.scratch.keep(EventValue::of_message(value)?)
    }

    #[inline(never)]
    fn unary(&self, it: &Instruction) -> Result<Value, Fault> {
        match Unary::from_number(it.d).ok_or(Fault::WrongType)? {
            Unary::Length => Ok((self.text(it.b)?.len() as u64).into()),
            operator => self.register(it.b).unary(operator),
        }
    }

    #[inline(never)]
    fn binary(&self, it: &Instruction) -> Result<Value, Fault> {
        use Binary::*;
        let (operator, left, right) = (
            Binary::from_number(it.d).ok_or(Fault::WrongType)?,
            self.register(it.b),
            self.register(it.c),
        );
        let order = || match (left.is_text(), right.is_text()) {
            (true, true) => Ok(Some(self.text(it.b)?.cmp(self.text(it.c)?))),
            (true, false) | (false, true) if operator <= Unequal => Ok(None),
            _ => left.compare(right),
        };
        let texts = || Ok::<_, Fault>((self.text(it.b)?, self.text(it.c)?));
        let is_true = match operator {
            Equal | Unequal => (order()? == Some(Ordering::Equal)) == (operator == Equal),
            Less => order()?.is_some_and(Ordering::is_lt),
            AtMost => order()?.is_some_and(Ordering::is_le),
            Greater => order()?.is_some_and(Ordering::is_gt),
            AtLeast => order()?.is_some_and(Ordering::is_ge),
            Glob => texts().map(|(text, pattern)| text::glob(text, pattern))?,
            StartsWith => texts().map(|(text, part)| text.starts_with(part))?,
            EndsWith => texts().map(|(text, part)| text.ends_with(part))?,
            Contains => texts().map(|(text, part)| {
                part.is_empty() || text.windows(part.len()).any(|it| it == part)
            })?,
            _ => return left.arithmetic(operator, right),
        };
        Ok(u64::from(is_true).into())
    }
}
