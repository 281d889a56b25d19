//! Merges the tables of all threads, and takes the actions that they ask for.

use std::collections::{BTreeMap, HashMap};

use luge_format::Cursor;

use super::key::Key;
use super::summary::{State, Summary};
use super::{Action, Program};
use crate::aggregate::word;
use crate::value::{Fault, Kind};

/// The limit for all aggregates together.
const MAX_ROWS: usize = 4 << 20;

/// The rows of an aggregate, with the greatest value last.
pub type Rows = Vec<(Vec<Key>, Summary)>;

/// Something that a program printed.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Text(String),
    /// An aggregate's number, and its rows.
    Aggregate(usize, Rows),
}

struct Output<'a> {
    now_ns: u64,
    action: &'a Action,
    values: Vec<Key>,
}

pub struct Results<'a> {
    program: &'a Program,
    aggregates: Vec<HashMap<Vec<Key>, State>>,
    /// Whether each aggregate has been printed, and not changed since.
    is_printed: Vec<bool>,
    /// The outputs of this round.
    pending: Vec<Output<'a>>,
    /// For each kind of fault, how many there were, and the instruction of one.
    pub faults: BTreeMap<Fault, (u64, u64)>,
}

fn words(from: &mut Cursor) -> Option<Vec<u64>> {
    Some(from.bytes()?.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)).collect())
}

/// Takes the head of a row or an output. Returns the number of its aggregate or action, and its keys' length.
fn take_head(words: &mut &[u64]) -> Option<(usize, usize)> {
    let head = *words.split_off_first()?;
    Some((usize::from(head as u16), (head as u32 >> 16) as usize))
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
            let bits = own.first().copied().unwrap_or(0);
            let name = |&site| names.get(u32::from_le_bytes(site) as usize).cloned();
            keys.push(match kind {
                Kind::Unsigned => Key::Integer(bits.into()),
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

    fn count_faults(&mut self, fault: Fault, count: u64, instruction: u64) {
        let (total, _) = self.faults.entry(fault).or_insert((0, instruction));
        *total = total.saturating_add(count);
    }

    /// Adds what [`Table::take`](crate::Table::take) wrote, of sites with those names. `None` if it is damaged.
    pub fn add(&mut self, table: &[u8], names: &[String]) -> Option<()> {
        let from = &mut Cursor(table);
        let [faults, rows, outputs] = [words(from)?, words(from)?, words(from)?];
        for (&fault, &[count, instruction]) in Fault::ALL.iter().zip(faults.as_chunks().0) {
            if count > 0 {
                self.count_faults(fault, count, instruction);
            }
        }
        self.add_rows(&rows, names)?;
        let mut outputs = &outputs[..];
        while let Some((action, key_words)) = take_head(&mut outputs) {
            let now_ns = *outputs.split_off_first()?;
            let values = self.keys(outputs.split_off(..key_words)?, names)?;
            self.pending.push(Output { now_ns, action: self.program.actions.get(action)?, values });
        }
        Some(())
    }

    fn add_rows(&mut self, mut words: &[u64], names: &[String]) -> Option<()> {
        let mut room = MAX_ROWS.saturating_sub(self.aggregates.iter().map(HashMap::len).sum());
        while let Some((number, key_words)) = take_head(&mut words) {
            let function = *self.program.bytecode.aggregates.get(number)?;
            let mut keys = words.split_off(..key_words)?;
            let bucket =
                if function.has_buckets() { keys.split_off_last()?.cast_signed() } else { 0 };
            let keys = self.keys(keys, names)?;
            let state = words.split_off(..function.state_words())?;
            let rows = &mut self.aggregates[number];
            if room == 0 && !rows.contains_key(&keys) {
                let reals = state.get(word::REALS).copied().unwrap_or(0);
                self.count_faults(Fault::TableFull, state[0].saturating_add(reals), u64::MAX);
                continue;
            }
            let row = rows.entry(keys).or_insert_with(|| {
                room -= 1;
                State::new(function)
            });
            row.add(function, bucket, state);
            self.is_printed[number] = false;
        }
        Some(())
    }

    /// Takes the actions of the tables that have been added, in order of time.
    pub fn end_round(&mut self) -> Vec<Item> {
        let (mut pending, mut items) = (std::mem::take(&mut self.pending), Vec::new());
        pending.sort_by_key(|output| output.now_ns);
        for Output { action, values, .. } in pending {
            match *action {
                Action::Printf(ref format) => items.push(Item::Text(format.apply(&values))),
                Action::Print { aggregate, rows } => {
                    self.is_printed[aggregate] = true;
                    items.push(Item::Aggregate(aggregate, self.rows(aggregate, rows)));
                }
                Action::Truncate { aggregate, rows } => {
                    let kept = self.rows(aggregate, Some(rows));
                    let all = &mut self.aggregates[aggregate];
                    *all = kept.iter().filter_map(|(keys, _)| all.remove_entry(keys)).collect();
                }
            }
        }
        items
    }

    /// The `count` greatest rows of an aggregate, or if `count` is negative, the least.
    pub fn rows(&self, number: usize, count: Option<i64>) -> Rows {
        let (function, percent) =
            (self.program.bytecode.aggregates[number], self.program.aggregates[number].percent);
        let row =
            |(keys, state): (&Vec<Key>, &State)| (keys.clone(), state.summary(function, percent));
        let mut rows: Rows =
            self.aggregates[number].iter().filter(|_| count != Some(0)).map(row).collect();
        rows.sort_by(|(left_keys, left), (right_keys, right)| {
            let ((left, left_exact), (right, right_exact)) = (left.weight(), right.weight());
            let by_value = left.total_cmp(&right).then(left_exact.cmp(&right_exact));
            by_value.then_with(|| right_keys.cmp(left_keys))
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
