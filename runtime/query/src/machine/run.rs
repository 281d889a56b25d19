//! The interpreter. The verifier has seen to all but the types of values, yet nothing here trusts it.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::Ordering::Relaxed;

use luge_format::record::{MAX_VALUE_BYTES, Record, Records};
use zerocopy::IntoBytes;

use super::cells::{Cell, TEXT_WORDS};
use super::{Firing, Machine, text};
use crate::aggregate::Function;
use crate::code::{Binary, Builtin, Instruction, MAX_NAMES, Op, REGISTERS, Site, Unary};
use crate::{Datum, Fault, Kind, Memory, Value};

impl<M: Memory> Machine<'_, M> {
    #[inline(always)]
    pub(super) fn get(&self, register: u8) -> Value {
        self.own.registers[usize::from(register) % REGISTERS]
    }

    fn text(&self, register: u8) -> Result<&[u8], Fault> {
        text::bytes(self.query, &self.own.scratch, self.get(register))
    }

    #[inline(never)]
    pub(super) fn run(&mut self, clause: u16, firing: &Firing) {
        let range = self.query.clauses.get(usize::from(clause)).map_or(0..0, |it| it.range.clone());
        let mut code = self.query.code.get(range.clone()).unwrap_or_default();
        self.own.scratch_len = 0;
        while let Some(&instruction) = code.split_off_first() {
            match self.step(instruction, firing) {
                Ok(false) => {}
                Ok(true) => code = code.get(instruction.x.into()..).unwrap_or_default(),
                Err(fault) => return self.table.count(fault, range.end - code.len() - 1),
            }
        }
    }

    /// Returns whether to skip.
    #[inline(always)]
    fn step(&mut self, it: Instruction, firing: &Firing) -> Result<bool, Fault> {
        let value = match it.op {
            Op::Constant => {
                *self.query.source.constants.get(usize::from(it.x)).ok_or(Fault::MissingValue)?
            }
            Op::Builtin if it.d == Builtin::Func as u8 => {
                Value { kind: Kind::Name, bits: firing.site.into() }
            }
            Op::Builtin if it.d == Builtin::Duration as u8 => {
                self.clock.rate.ns(firing.duration).into()
            }
            Op::Builtin => self.builtin(it.d, firing)?,
            Op::Argument => self.argument(it.x, firing)?,
            Op::Move => self.get(it.b),
            Op::Unary => self.unary(it)?,
            Op::Binary => self.binary(it)?,
            Op::Skip => return Ok(true),
            Op::SkipIfFalse | Op::SkipIfTrue => {
                return Ok(self.get(it.a).is_true()? == (it.op == Op::SkipIfTrue));
            }
            Op::Load | Op::Store | Op::Update => self.variable(it)?,
            Op::Aggregate => return self.aggregate(it, firing).map(|()| false),
            Op::Static | Op::Output | Op::Snapshot | Op::Exit => self.act(it, firing)?,
        };
        self.own.registers[usize::from(it.a) % REGISTERS] = value;
        Ok(false)
    }

    #[inline(always)]
    fn aggregate(&mut self, it: Instruction, firing: &Firing) -> Result<(), Fault> {
        let function =
            *self.query.source.aggregates.get(usize::from(it.x)).ok_or(Fault::MissingValue)?;
        let (mut len, value) = (self.keys(it.b, it.c, firing)?, self.get(it.a));
        if function.has_buckets() {
            *self.own.keys.get_mut(len).ok_or(Fault::TooLong)? =
                function.bucket(value)?.cast_unsigned();
            len += 1;
        } else if function != Function::Count && value.kind > Kind::Real {
            return Err(Fault::WrongType);
        }
        match self.table.state(
            it.x,
            self.own.keys.get(..len).unwrap_or_default(),
            function.state_words(),
        )? {
            [count] => *count += 1,
            state => function.add(state, value),
        }
        Ok(())
    }

    /// Returns what `a` is to hold.
    #[inline(never)]
    fn act(&mut self, it: Instruction, firing: &Firing) -> Result<Value, Fault> {
        match it.op {
            Op::Static => {
                let place = self.query.source.statics.get(usize::from(it.x));
                return place
                    .and_then(|&place| self.host.exposed(place))
                    .ok_or(Fault::MissingValue);
            }
            Op::Output => {
                let (len, now_ns) = (self.keys(it.b, it.c, firing)?, self.now_ns(firing));
                self.table.output(it.x, now_ns, self.own.keys.get(..len).unwrap_or_default())?;
            }
            Op::Snapshot => self
                .host
                .snapshot(self.text(it.a)?.utf8_chunks().next().map_or("", |it| it.valid())),
            _ => self.shared.has_exited.store(true, Relaxed),
        }
        Ok(self.get(it.a))
    }

    fn now_ns(&self, firing: &Firing) -> u64 {
        self.clock.rate.ns(firing.time.since(self.clock.start))
    }

    #[inline(never)]
    fn builtin(&mut self, number: u8, firing: &Firing) -> Result<Value, Fault> {
        let (name, logged) = (self.own.name, firing.logged.ok_or(Fault::MissingValue));
        let text = match Builtin::from_number(number) {
            Some(Builtin::Channel) => {
                return Ok(Value { kind: Kind::Name, bits: firing.site.into() });
            }
            Some(Builtin::Caller) => match self.own.frames.get(firing.callers.wrapping_sub(1)) {
                Some(frame) => return Ok(Value { kind: Kind::Name, bits: frame.site.into() }),
                None => &b"[none]"[..],
            },
            Some(Builtin::Stack) => return Ok(Value { kind: Kind::Stack, bits: 0 }),
            Some(Builtin::Depth) => return Ok((firing.depth as u64).into()),
            Some(Builtin::Now) => return Ok(self.now_ns(firing).into()),
            Some(Builtin::Pid) => return Ok(u64::from(self.own.pid).into()),
            Some(Builtin::Tid) => return Ok(u64::from(self.own.tid).into()),
            Some(Builtin::Thread) => name.split(|&byte| byte == 0).next().unwrap_or_default(),
            Some(Builtin::Level) => logged?.level.as_bytes(),
            _ => return self.own.keep_written(logged?.write_text),
        };
        self.own.keep(Datum::Text(text, false))
    }

    #[inline(never)]
    fn argument(&mut self, name: u16, firing: &Firing) -> Result<Value, Fault> {
        let site = self.query.site(firing.site);
        let wanted =
            *site.and_then(|it| it.site.slots.get(usize::from(name))).ok_or(Fault::MissingValue)?;
        if let Some(logged) = firing.logged {
            let value = logged.values.into_iter().nth(wanted.into()).ok_or(Fault::MissingValue)?;
            return self.own.keep(Datum::of_message(value)?);
        }
        let [start, end] = firing.values.map(|it| it as usize);
        for record in Records::new(self.own.values.get(start..end).unwrap_or_default()) {
            if let Record::Value { slot, of, bytes, cut } = record
                && slot.index | if slot.is_result { Site::RESULT } else { 0 } == wanted
            {
                let mut copy = [0; MAX_VALUE_BYTES];
                let copy = copy.get_mut(..bytes.len()).ok_or(Fault::TooLong)?;
                copy.copy_from_slice(bytes);
                return self.own.keep(Datum::of_record(of, copy, cut)?);
            }
        }
        Err(Fault::MissingValue)
    }

    #[inline(never)]
    fn unary(&self, it: Instruction) -> Result<Value, Fault> {
        match Unary::from_number(it.d).ok_or(Fault::WrongType)? {
            Unary::Length => Ok((self.text(it.b)?.len() as u64).into()),
            operator => self.get(it.b).unary(operator),
        }
    }

    #[inline(never)]
    fn binary(&self, it: Instruction) -> Result<Value, Fault> {
        use Binary::*;
        let (operator, left, right) =
            (Binary::from_number(it.d).ok_or(Fault::WrongType)?, self.get(it.b), self.get(it.c));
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

    /// Equal numbers and equal texts are one key, whatever their kinds.
    fn hashes(&self, it: Instruction, is_thread_local: bool) -> Result<[u64; 2], Fault> {
        let (mut hasher, own) = (DefaultHasher::new(), &self.own);
        hasher.write([it.x.into(), own.pid, if is_thread_local { own.tid } else { 0 }].as_bytes());
        for register in (0..it.c).map(|at| it.b.wrapping_add(at)) {
            let value = self.get(register);
            let text = if value.is_text() { self.text(register)? } else { &[] };
            let head = match value.integer() {
                Some(number) => [0, (number >> 64) as u64, value.bits],
                None if value.is_text() => [1, 0, text.len() as u64],
                None => [2, 0, value.bits],
            };
            [head.as_bytes(), text].into_iter().for_each(|bytes| hasher.write(bytes));
        }
        Ok([hasher.finish(), (hasher.write(&[0]), hasher.finish()).1])
    }

    /// Returns what `a` is to hold.
    #[inline(never)]
    fn variable(&mut self, it: Instruction) -> Result<Value, Fault> {
        let (number, operand, mut text) =
            (usize::from(it.x) % MAX_NAMES, self.get(it.a), [0; TEXT_WORDS]);
        let is_thread_local = self.query.source.thread_locals >> number & 1 != 0;
        let element;
        let cell: &Cell = if it.c > 0 {
            let adds = it.op == Op::Update || (it.op == Op::Store && operand != 0u64.into());
            element = self.shared.arrays.element(self.hashes(it, is_thread_local)?, adds)?;
            let Some(element) = &element else { return Ok(0u64.into()) };
            element.cell()
        } else if is_thread_local {
            &self.own.locals[number]
        } else {
            &self.shared.globals[number]
        };
        match (it.op, Binary::from_number(it.d)) {
            (Op::Load, _) => {
                let value = cell.read(&mut text)?;
                let bytes =
                    text.as_bytes().get(..value.bits as usize).filter(|_| value.kind == Kind::Text);
                return self
                    .own
                    .keep(bytes.map_or(Datum::Number(value), |it| Datum::Text(it, false)));
            }
            (Op::Update, Some(operator)) => {
                cell.change(&[], &|old| old.arithmetic(operator, operand))?
            }
            _ if operand.kind == Kind::Text => {
                let bytes = Some(self.text(it.a)?)
                    .filter(|it| it.len() <= size_of_val(&text))
                    .ok_or(Fault::TooLong)?;
                text.iter_mut().zip(text::words(bytes)).for_each(|(to, word)| *to = word);
                cell.change(&text, &|_| Ok(Value { kind: Kind::Text, bits: bytes.len() as u64 }))?;
            }
            _ if operand.kind == Kind::Stack => return Err(Fault::WrongType),
            _ => cell.change(&[], &|_| Ok(operand))?,
        }
        Ok(operand)
    }
}
