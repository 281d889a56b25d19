//! A span's fields, which are its function's arguments.

use std::fmt::{self, Write};

use luge_format::Ticks;
use luge_format::record::{MAX_VALUE_BYTES, Type};
use luge_recorder::value::Value;
use luge_sys::clock;
use tracing_core::field::{Field, Visit};

/// As many as the arguments of a function.
pub const MAX_FIELDS: usize = 10;
/// One byte more than is recorded shows that a text has been cut.
const KEPT_BYTES: usize = MAX_VALUE_BYTES + 1;
/// Beyond this length, the formatting of every value is timed for the budget.
const LONG_BYTES: u64 = 4096;
/// A thread that takes more ticks for each byte was preempted.
const MOST_TICKS_PER_BYTE: u64 = 200;

#[derive(Clone)]
enum FieldValue {
    Number(Type, u128),
    Text(Vec<u8>),
    Bytes(Vec<u8>),
}

/// The values so far, each with the index of its field. A field keeps its first value.
#[derive(Default)]
pub struct Fields {
    values: Vec<(usize, FieldValue)>,
    /// The time that went into formatting the ends of long values.
    pub time_beyond_kept: Ticks,
}

/// Keeps the start of what is written to it.
struct Start {
    kept: Vec<u8>,
    dropped_bytes: u64,
    /// When `LONG_BYTES` had been dropped.
    long_since: Option<Ticks>,
}

impl Write for Start {
    /// An error would end the formatting early, but some implementations of `Debug` panic on one.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = KEPT_BYTES - self.kept.len();
        self.kept.extend(text.bytes().take(room));
        self.dropped_bytes += text.len().saturating_sub(room) as u64;
        if self.dropped_bytes >= LONG_BYTES && self.long_since.is_none() {
            self.long_since = Some(clock::now());
        }
        Ok(())
    }
}

impl Fields {
    /// Adds the values of `others` for the fields that have none. Returns whether there were any.
    pub fn merge(&mut self, others: Self) -> bool {
        let before = self.values.len();
        others.values.into_iter().for_each(|(index, value)| self.set(index, || value));
        self.values.len() > before
    }

    /// Gives `record` the values by their fields' indexes, if there are any.
    pub fn with_values(&self, record: impl FnOnce(&[Value])) {
        let (mut values, mut count) = ([Value::ABSENT; MAX_FIELDS], 0);
        for (index, value) in &self.values {
            count = count.max(index + 1);
            values[*index] = match value {
                FieldValue::Number(of, bits) => Value::number(*of, *bits),
                FieldValue::Text(bytes) => Value::text(bytes),
                FieldValue::Bytes(bytes) => Value::bytes(bytes),
            };
        }
        if count > 0 {
            record(&values[..count]);
        }
    }

    fn set(&mut self, index: usize, value: impl FnOnce() -> FieldValue) {
        if index < MAX_FIELDS && self.values.iter().all(|(known, _)| *known != index) {
            self.values.push((index, value()));
        }
    }

    fn set_number(&mut self, field: &Field, of: Type, bits: u128) {
        self.set(field.index(), || FieldValue::Number(of, bits));
    }
}

fn start_of(bytes: &[u8]) -> Vec<u8> {
    bytes[..bytes.len().min(KEPT_BYTES)].into()
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let mut spent = 0;
        self.set(field.index(), || {
            let kept = Vec::with_capacity(KEPT_BYTES);
            let mut start = Start { kept, dropped_bytes: 0, long_since: None };
            let _ = write!(start, "{value:?}");
            if let Some(since) = start.long_since {
                spent = clock::now().since(since).0.min(start.dropped_bytes * MOST_TICKS_PER_BYTE);
            }
            FieldValue::Text(start.kept)
        });
        self.time_beyond_kept.0 += spent;
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.index(), || FieldValue::Text(start_of(value.as_bytes())));
    }

    fn record_bytes(&mut self, field: &Field, value: &[u8]) {
        self.set(field.index(), || FieldValue::Bytes(start_of(value)));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set_number(field, Type::Unsigned, value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set_number(field, Type::Signed, value.cast_unsigned().into());
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.set_number(field, Type::U128, value);
    }

    fn record_i128(&mut self, field: &Field, value: i128) {
        self.set_number(field, Type::I128, value.cast_unsigned());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set_number(field, Type::F64, value.to_bits().into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set_number(field, Type::Bool, value.into());
    }
}
