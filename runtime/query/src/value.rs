//! Values, and their arithmetic. An integer is any from `i64::MIN` to `u64::MAX`, so that signed and
//! unsigned ones mix without surprise.

use std::cmp::Ordering;

use luge_format::message;
use luge_format::record::Type;
use zerocopy::FromZeros;

numbered! {
    pub enum Unary { Negate, Invert, Not, Truth, Signed, Unsigned, Real, Length }
}

numbered! {
    pub enum Binary {
        Add, Subtract, Multiply, Divide, Remainder, And, Or, Xor, ShiftLeft, ShiftRight,
        Equal, Unequal, Less, AtMost, Greater, AtLeast,
        Glob, StartsWith, EndsWith, Contains,
    }
}

numbered! {
    /// How to read a value's bits.
    #[derive(FromZeros)]
    pub enum Kind {
        Unsigned, Negative, Bool, Char, Pointer, Real,
        /// The name of the site with that number.
        Name,
        /// The bytecode's text with that number.
        Constant,
        /// Text that this firing has copied: its start, and in the high half its length.
        Text,
        /// The thread's open calls.
        Stack,
    }
}

numbered! {
    /// Why the rest of a firing was abandoned.
    pub enum Fault {
        DivisionByZero, Overflow, WrongType, MissingValue, TooLong, TooDeep, TableFull, ArrayFull,
        OutputFull, Contended, LeftOpen, NoMemory,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, FromZeros)]
pub struct Value {
    pub kind: Kind,
    pub bits: u64,
}

/// An argument, a result, or a value of a message.
#[derive(Clone, Copy)]
pub enum EventValue<'a> {
    Number(Value),
    Text { bytes: &'a [u8], is_cut: bool },
}

impl From<u64> for Value {
    #[inline]
    fn from(bits: u64) -> Self {
        Self { kind: Kind::Unsigned, bits }
    }
}

impl From<i64> for Value {
    #[inline]
    fn from(number: i64) -> Self {
        Self {
            kind: if number < 0 { Kind::Negative } else { Kind::Unsigned },
            bits: number.cast_unsigned(),
        }
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self { kind: Kind::Real, bits: number.to_bits() }
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self { kind: Kind::Bool, bits: flag.into() }
    }
}

impl Value {
    #[inline]
    pub fn of_integer(number: i128) -> Result<Self, Fault> {
        let signed = |_| i64::try_from(number).map(Self::from);
        u64::try_from(number).map(Self::from).or_else(signed).map_err(|_| Fault::Overflow)
    }

    #[inline]
    pub fn integer(self) -> Option<i128> {
        match self.kind {
            Kind::Unsigned | Kind::Bool | Kind::Char | Kind::Pointer => Some(self.bits.into()),
            Kind::Negative => Some(self.bits.cast_signed().into()),
            _ => None,
        }
    }

    pub fn real(self) -> Result<f64, Fault> {
        match self.kind {
            Kind::Real => Ok(f64::from_bits(self.bits)),
            Kind::Negative => Ok(self.bits.cast_signed() as f64),
            _ => self.integer().map(|_| self.bits as f64).ok_or(Fault::WrongType),
        }
    }

    /// The greatest integer that is no greater.
    #[inline]
    pub fn floor(self) -> Result<i128, Fault> {
        self.integer().map_or_else(|| self.rounded(f64::floor), Ok)
    }

    fn rounded(self, round: fn(f64) -> f64) -> Result<i128, Fault> {
        match round(self.real()?) {
            whole @ 0.0..18446744073709551616.0 => Ok((whole as u64).into()),
            negative @ -9223372036854775808.0..0.0 => Ok((negative as i64).into()),
            _ => Err(Fault::Overflow),
        }
    }

    #[inline]
    pub fn is_text(self) -> bool {
        matches!(self.kind, Kind::Name | Kind::Constant | Kind::Text)
    }

    /// Whether a number is other than zero.
    #[inline]
    pub(crate) fn is_true(self) -> Result<bool, Fault> {
        self.integer().map_or_else(|| self.real().map(|it| it != 0.0), |it| Ok(it != 0))
    }

    /// Compares two numbers. There is no order if either is NaN.
    #[inline]
    pub fn compare(self, other: Self) -> Result<Option<Ordering>, Fault> {
        Ok(match (self.integer(), other.integer()) {
            (Some(left), Some(right)) => Some(left.cmp(&right)),
            _ => self.real()?.partial_cmp(&other.real()?),
        })
    }

    /// Applies an operator to a number.
    pub(crate) fn unary(self, operator: Unary) -> Result<Self, Fault> {
        let low_bits =
            || self.integer().map_or_else(|| self.rounded(f64::trunc), Ok).map(|it| it as u64);
        match (operator, self.integer()) {
            (Unary::Negate, Some(number)) => Self::of_integer(-number),
            (Unary::Negate, None) => Ok((-self.real()?).into()),
            (Unary::Invert, Some(number)) => {
                Ok(Self::of_integer(!number).unwrap_or((!self.bits).into()))
            }
            (Unary::Not, _) => Ok(u64::from(!self.is_true()?).into()),
            (Unary::Truth, _) => Ok(u64::from(self.is_true()?).into()),
            (Unary::Signed, _) => Ok(low_bits()?.cast_signed().into()),
            (Unary::Unsigned, _) => Ok(low_bits()?.into()),
            (Unary::Real, _) => Ok(self.real()?.into()),
            (Unary::Invert | Unary::Length, _) => Err(Fault::WrongType),
        }
    }

    /// Applies any operator from [`Binary::Add`] to [`Binary::ShiftRight`].
    pub(crate) fn arithmetic(self, operator: Binary, other: Self) -> Result<Self, Fault> {
        use Binary::*;
        if matches!(operator, Divide | Remainder) && self.real().is_ok() && !other.is_true()? {
            return Err(Fault::DivisionByZero);
        }
        let (Some(left), Some(right)) = (self.integer(), other.integer()) else {
            let (left, right) = (self.real()?, other.real()?);
            let result = match operator {
                Add => left + right,
                Subtract => left - right,
                Multiply => left * right,
                Divide => left / right,
                _ => return Err(Fault::WrongType),
            };
            let overflows = result.is_infinite() && left.is_finite() && right.is_finite();
            return if overflows { Err(Fault::Overflow) } else { Ok(result.into()) };
        };
        let shift = u32::try_from(right).ok().filter(|&bits| bits < u64::BITS);
        let result = match operator {
            Add => Some(left + right),
            Subtract => Some(left - right),
            Multiply => left.checked_mul(right),
            Divide => left.checked_div(right),
            Remainder => left.checked_rem(right),
            And => Some(left & right),
            Or => Some(left | right),
            Xor => Some(left ^ right),
            ShiftLeft => shift.map(|bits| left << bits),
            ShiftRight => shift.map(|bits| left >> bits),
            _ => return Err(Fault::WrongType),
        };
        Self::of_integer(result.ok_or(Fault::Overflow)?)
    }
}

impl<'a> EventValue<'a> {
    fn of_wide(number: Option<i128>) -> Result<Self, Fault> {
        Value::of_integer(number.ok_or(Fault::Overflow)?).map(Self::Number)
    }

    #[inline(always)]
    pub(crate) fn of_record(of: Type, bytes: &'a [u8], is_cut: bool) -> Result<Self, Fault> {
        let bits = match bytes.first_chunk() {
            Some(&word) => u64::from_le_bytes(word),
            None => bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)),
        };
        let wide = || bytes.first_chunk().copied().map(i128::from_le_bytes);
        Ok(Self::Number(match of {
            Type::Unsigned => bits.into(),
            Type::Signed => bits.cast_signed().into(),
            Type::F32 => f64::from(f32::from_bits(bits as u32)).into(),
            Type::F64 => f64::from_bits(bits).into(),
            Type::Bool => (bits != 0).into(),
            Type::Char => Value { kind: Kind::Char, bits },
            Type::Pointer => Value { kind: Kind::Pointer, bits },
            Type::Unit => return Ok(Self::Text { bytes: b"()", is_cut: false }),
            Type::None => return Ok(Self::Text { bytes: b"None", is_cut: false }),
            Type::Err => return Ok(Self::Text { bytes: b"Err", is_cut: false }),
            Type::Str | Type::Bytes => return Ok(Self::Text { bytes, is_cut }),
            Type::U128 => return Self::of_wide(wide().filter(|&it| it >= 0)),
            Type::I128 => return Self::of_wide(wide()),
        }))
    }

    pub(crate) fn of_message(value: message::Value<'a>) -> Result<Self, Fault> {
        use message::Value::*;
        Ok(Self::Number(match value {
            Unsigned(number) => return Self::of_wide(number.try_into().ok()),
            Signed(number, _) => return Self::of_wide(Some(number)),
            F32(number) => f64::from(number).into(),
            F64(number) => number.into(),
            Bool(flag) => flag.into(),
            Char(character) => Value { kind: Kind::Char, bits: character.into() },
            Pointer(bits) => Value { kind: Kind::Pointer, bits },
            Str(text, cut) => return Ok(Self::Text { bytes: text.as_bytes(), is_cut: cut > 0 }),
            Bytes(bytes, cut) => return Ok(Self::Text { bytes, is_cut: cut > 0 }),
            Compound(..) => return Err(Fault::WrongType),
        }))
    }
}
