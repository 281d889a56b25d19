//! Merges the tables of all threads, and takes the actions that they ask for.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use luge_format::{Cursor, printable};

use super::summary::State;
use super::{Action, Program, Summary};
use crate::{Fault, Kind};

/// Of all aggregates together.
pub const MAX_KEYS: usize = 4 << 20;

/// One of the values that a row is keyed by, or that is printed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Integer(i128),
    /// Its bits.
    Real(u64),
    Bool(bool),
    Char(char),
    Pointer(u64),
    Text(String),
    /// Outermost first.
    Stack(Vec<String>),
}

impl Key {
    pub fn integer(&self) -> Option<i128> {
        match *self {
            Self::Integer(number) => Some(number),
            Self::Bool(flag) => Some(flag.into()),
            Self::Char(character) => Some(u32::from(character).into()),
            Self::Pointer(address) => Some(address.into()),
            _ => None,
        }
    }

    pub fn real(&self) -> Option<f64> {
        if let Self::Real(bits) = self {
            Some(f64::from_bits(*bits))
        } else {
            self.integer().map(|it| it as f64)
        }
    }
}

/// It is safe for a terminal.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(number) => write!(f, "{number}"),
            Self::Real(bits) => write!(f, "{:?}", f64::from_bits(*bits)),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Char(character) => f.write_str(&printable(&character.to_string())),
            Self::Pointer(address) => write!(f, "{address:#x}"),
            Self::Text(text) => f.write_str(&printable(text)),
            Self::Stack(frames) => f.write_str(&printable(&frames.join(" > "))),
        }
    }
}

/// With the greatest value last.
pub type Rows = Vec<(Vec<Key>, Summary)>;

/// Something that a program printed.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Text(String),
    /// With its number.
    Aggregate(usize, Rows),
}

pub struct Results<'a> {
    program: &'a Program,
    aggregates: Vec<HashMap<Vec<Key>, State>>,
    /// Whether each has been printed, and not changed since.
    is_printed: Vec<bool>,
    /// The time, action and values of each output of this round.
    pending: Vec<(u64, usize, Vec<Key>)>,
    /// How many of each kind there were, and the instruction of one.
    pub faults: BTreeMap<Fault, (u64, u64)>,
}

fn words(from: &mut Cursor) -> Option<Vec<u64>> {
    Some(from.bytes()?.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)).collect())
}

impl<'a> Results<'a> {
    pub fn new(program: &'a Program) -> Self {
        let (aggregates, is_printed) =
            program.aggregates.iter().map(|_| (HashMap::new(), false)).unzip();
        Self { program, aggregates, is_printed, pending: Vec::new(), faults: BTreeMap::new() }
    }

    fn keys(&self, mut words: &[u64], names: &[String]) -> Option<Vec<Key>> {
        let mut keys = Vec::new();
        while let Some(&head) = words.split_off_first() {
            let (kind, len) = (Kind::from_number(head as u8)?, (head >> 8) as usize);
            let own = words.split_off(..if kind >= Kind::Text { len.div_ceil(8) } else { 1 })?;
            let bytes = || Vec::from_iter(own.iter().flat_map(|it| it.to_le_bytes()).take(len));
            let (bits, name) = (own.first().copied().unwrap_or(0), |&site| {
                names.get(u32::from_le_bytes(site) as usize).cloned()
            });
            keys.push(match kind {
                Kind::Whole => Key::Integer(bits.into()),
                Kind::Negative => Key::Integer(bits.cast_signed().into()),
                Kind::Bool => Key::Bool(bits != 0),
                Kind::Char => Key::Char(char::from_u32(bits as u32).unwrap_or('\u{fffd}')),
                Kind::Pointer => Key::Pointer(bits),
                Kind::Real => Key::Real(bits),
                Kind::Name => Key::Text(names.get(bits as usize)?.clone()),
                Kind::Constant => {
                    Key::Text(self.program.bytecode.texts.get(bits as usize)?.clone())
                }
                Kind::Text => Key::Text(text(&bytes())),
                Kind::Stack => {
                    Key::Stack(bytes().as_chunks().0.iter().map(name).collect::<Option<_>>()?)
                }
            });
        }
        Some(keys)
    }

    fn count(&mut self, fault: Fault, count: u64, instruction: u64) {
        let known = self.faults.entry(fault).or_insert((0, instruction));
        known.0 = known.0.saturating_add(count);
    }

    /// Adds what [`Table::take`](crate::Table::take) wrote, of sites with those names. `None` if it is damaged.
    pub fn add(&mut self, table: &[u8], names: &[String]) -> Option<()> {
        let from = &mut Cursor(table);
        let [faults, entries, outputs] = [words(from)?, words(from)?, words(from)?];
        for (&fault, &[count, instruction]) in
            Fault::ALL.iter().zip(faults.as_chunks().0).filter(|it| it.1[0] > 0)
        {
            self.count(fault, count, instruction);
        }
        let ([mut entries, mut outputs], parts) = ([&entries[..], &outputs], |head: u64| {
            (usize::from(head as u16), (head as u32 >> 16) as usize)
        });
        let mut room = MAX_KEYS.saturating_sub(self.aggregates.iter().map(HashMap::len).sum());
        while let Some((number, len)) = entries.split_off_first().copied().map(parts) {
            let (function, mut keys) =
                (*self.program.bytecode.aggregates.get(number)?, entries.split_off(..len)?);
            let bucket =
                if function.has_buckets() { keys.split_off_last()?.cast_signed() } else { 0 };
            let (keys, state) =
                (self.keys(keys, names)?, entries.split_off(..function.state_words())?);
            let rows = &mut self.aggregates[number];
            if room == 0 && !rows.contains_key(&keys) {
                let reals = state.get(crate::aggregate::word::REALS).copied().unwrap_or(0);
                self.count(Fault::TableFull, state[0].saturating_add(reals), u64::MAX);
                continue;
            }
            rows.entry(keys)
                .or_insert_with(|| (room -= 1, State::new(function)).1)
                .add(function, bucket, state);
            self.is_printed[number] = false;
        }
        while let Some((action, len)) = outputs.split_off_first().copied().map(parts) {
            let (&now_ns, values) =
                (outputs.split_off_first()?, self.keys(outputs.split_off(..len)?, names)?);
            self.pending.push((now_ns, self.program.actions.get(action).map(|_| action)?, values));
        }
        Some(())
    }

    /// Takes the actions of the tables that have been added, in order of time.
    pub fn end_round(&mut self) -> Vec<Item> {
        let (mut pending, mut items) = (std::mem::take(&mut self.pending), Vec::new());
        pending.sort_by_key(|it| it.0);
        for (_, action, values) in pending {
            match self.program.actions[action] {
                Action::Printf(ref format) => items.push(Item::Text(format.apply(&values))),
                Action::Print(number, count) => {
                    self.is_printed[number] = true;
                    items.push(Item::Aggregate(number, self.rows(number, count)));
                }
                Action::Keep(number, count) => {
                    let (kept, all) =
                        (self.rows(number, Some(count)), &mut self.aggregates[number]);
                    *all = kept.into_iter().filter_map(|it| all.remove_entry(&it.0)).collect();
                }
            }
        }
        items
    }

    /// So many of the greatest, or if negative, of the least.
    pub fn rows(&self, number: usize, count: Option<i64>) -> Rows {
        let (function, percent) =
            (self.program.bytecode.aggregates[number], self.program.aggregates[number].percent);
        let row =
            |(keys, state): (&Vec<Key>, &State)| (keys.clone(), state.summary(function, percent));
        let mut rows: Rows =
            self.aggregates[number].iter().filter(|_| count != Some(0)).map(row).collect();
        rows.sort_by(|a, b| {
            let (left, right) = (a.1.weight(), b.1.weight());
            left.0.total_cmp(&right.0).then(left.1.cmp(&right.1)).then_with(|| b.0.cmp(&a.0))
        });
        let len = count.map_or(usize::MAX, |it| it.unsigned_abs() as usize).min(rows.len());
        if count < Some(0) {
            rows.truncate(len)
        } else {
            drop(rows.drain(..rows.len() - len))
        }
        rows
    }

    pub fn is_printed(&self, number: usize) -> bool {
        self.is_printed[number]
    }
}

/// Bytes that are not UTF-8 are escaped, so that different ones stay different keys.
fn text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii())).collect()
}
