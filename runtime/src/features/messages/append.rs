//! Logging one message.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use luge_format::Ticks;
use luge_format::block::Kind;
use luge_format::message::{self, Code, Form, Level, Opening, Route, UNDESCRIBED, Writer};

use luge_sys::{OwnCode, clock};

use super::channel_ring::ChannelRing;
use super::slot::{Appending, PAYLOAD_WORDS};
use super::{author, identity, journal, print};
use crate::loggable::statement::{Statement, form};
use crate::loggable::values::{self as loggable, Pen, Values};
use crate::recording::{drained, feature};

/// The words before a message's values: the head and the time.
const HEAD_WORDS: usize = 2;
/// The most that a message's values may take. Their strings and bytes are cut to fit.
const MAX_VALUE_WORDS: usize = 1001;

const _: () =
    assert!(Opening::WORDS + Writer::WORDS + HEAD_WORDS + MAX_VALUE_WORDS <= PAYLOAD_WORDS);
const _: () = assert!(loggable::Code::Compound as u8 == Code::Compound as u8);
const _: () = assert!(form::ADDRESS == Form::Address as u8);

/// Counts words, with each string cut at `limit` bytes.
struct Measure {
    words: usize,
    limit: usize,
}

impl Pen for Measure {
    #[inline(always)]
    fn word(&mut self, _: u64) {
        self.words += 1;
    }

    #[inline(always)]
    fn text(&mut self, bytes: &[u8]) {
        self.words += 1 + bytes.len().min(self.limit).div_ceil(8);
    }

    #[inline(always)]
    fn compound(&mut self, _: &'static Statement, codes: &[u8]) -> bool {
        self.words += 1 + message::codes_words(codes.len());
        // This bounds the depth of a long list of boxes.
        self.words <= MAX_VALUE_WORDS
    }
}

struct Store<'a, 'b> {
    out: &'a mut Appending<'b>,
    limit: usize,
}

impl Pen for Store<'_, '_> {
    #[inline(always)]
    fn word(&mut self, word: u64) {
        self.out.put(word);
    }

    #[inline(always)]
    fn text(&mut self, bytes: &[u8]) {
        let kept = bytes.get(..self.limit).unwrap_or(bytes);
        self.out.put(message::text_head(kept.len(), bytes.len()));
        let (words, rest) = kept.as_chunks();
        words.iter().for_each(|&word| self.out.put(u64::from_le_bytes(word)));
        match (kept.last_chunk(), rest.len()) {
            (_, 0) => {}
            (Some(&last), len) => self.out.put(u64::from_le_bytes(last) >> (64 - 8 * len)),
            (None, _) => {
                self.out.put(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
            }
        }
    }

    #[inline(always)]
    fn compound(&mut self, shape: &'static Statement, codes: &[u8]) -> bool {
        self.out.put(message::compound_head(id_of(shape), codes.len()));
        for codes in codes.chunks(16) {
            self.out.put(codes.iter().rev().fold(0, |word, &code| word << 4 | u64::from(code)));
        }
        true
    }
}

#[inline(always)]
fn id_of(statement: &Statement) -> u32 {
    match statement.id.load(Acquire) {
        0 => describe(statement),
        id => id,
    }
}

/// Adds `statement` to the journal, and returns its id. Two threads may both add it, and either id is valid.
#[cold]
#[inline(never)]
fn describe(statement: &Statement) -> u32 {
    let &Statement { form, level, line, file, text, detail, .. } = statement;
    let (_own, known) =
        (OwnCode::enter(), Form::from_number(form).zip(Level::from_number(level as u8)));
    let id = known.and_then(|(form, level)| {
        let described = message::Statement { form, level, file, line, text, detail };
        journal::add(Kind::Statement, 0, &|out| described.encode(out))
    });
    statement.id.store(id.unwrap_or(UNDESCRIBED), Release);
    id.unwrap_or(UNDESCRIBED)
}

#[inline(always)]
fn measure(values: impl Values, limit: usize) -> usize {
    let mut measure = Measure { words: 0, limit };
    values.put(&mut measure);
    measure.words
}

#[inline(always)]
fn is_printed(ring: &ChannelRing, statement: &Statement) -> bool {
    statement.level as u8 <= ring.levels[Route::Print as usize].load(Relaxed)
}

/// Logs a message. The function is instantiated once for each list of types, and not for each statement.
#[inline(never)]
pub fn append<V: Values>(ring: &'static ChannelRing, statement: &'static Statement, values: V) {
    let (id, token, words) =
        (statement.id.load(Acquire), author::token(), measure(values, usize::MAX));
    let now = clock::now();
    // The slot may lie in a ring file, and only a thread with a fresh record has SIGBUS unblocked.
    if id != 0
        && author::is_fresh(now)
        && identity::owns_pages()
        && words <= MAX_VALUE_WORDS
        && !is_printed(ring, statement)
        && !ring.is_queried.load(Relaxed)
        && let Some(held) = ring.slot_of(author::lane()).and_then(|slot| slot.hold(token))
    {
        let fill = |out: &mut Appending| {
            out.put(message::head(id, V::CODES));
            out.put(now.0);
            values.put(&mut Store { out, limit: usize::MAX });
        };
        if held.append(HEAD_WORDS + words, fill).is_some() {
            held.count_message();
            return held.release(token);
        }
        held.release(token);
    }
    append_slowly(ring, statement, &values);
}

/// A `dyn` form of [`Values`], so that the slow path is compiled only once.
trait AnyValues {
    fn codes(&self) -> u64;
    fn measure(&self, limit: usize) -> usize;
    fn store(&self, store: &mut Store);
}

impl<V: Values> AnyValues for V {
    fn codes(&self) -> u64 {
        V::CODES
    }

    fn measure(&self, limit: usize) -> usize {
        measure(*self, limit)
    }

    fn store(&self, store: &mut Store) {
        self.put(store);
    }
}

/// The longest that strings may be for `values` to fit, if they can.
fn fitting_limit(values: &dyn AnyValues) -> Option<usize> {
    let fits = |words: usize| values.measure(8 * words) <= MAX_VALUE_WORDS;
    if fits(MAX_VALUE_WORDS) {
        return Some(usize::MAX);
    }
    let bits = (0..=MAX_VALUE_WORDS.ilog2()).rev().map(|bit| 1 << bit);
    fits(0)
        .then(|| 8 * bits.fold(0, |words, bit| if fits(words + bit) { words + bit } else { words }))
}

#[cold]
#[inline(never)]
fn append_slowly(
    ring: &'static ChannelRing,
    statement: &'static Statement,
    values: &dyn AnyValues,
) {
    if identity::is_borrowed() {
        return;
    }
    let _own = OwnCode::enter();
    feature::on_sign_of_life();
    drained::before_message();
    let (values, limit) = fitting_limit(values).map_or((&() as _, 0), |limit| (values, limit));
    let (words, (token, writer)) = (HEAD_WORDS + values.measure(limit), author::current());
    // Before the channel's constructor has run, there may be no journal either.
    let id = if ring.opened().slots.is_empty() { UNDESCRIBED } else { id_of(statement) };
    let Some((held, last_token)) = ring.hold(Writer::WORDS + words) else {
        return print::observer_of(ring).map_or((), |observer| (observer.on_dropped)());
    };
    if last_token != token {
        held.append(Writer::WORDS, |out| writer.words().into_iter().for_each(|word| out.put(word)));
    }
    let stored = held.append(words, |out| {
        let Ticks(now) = clock::now();
        [message::head(id, values.codes()), now].into_iter().for_each(|word| out.put(word));
        values.store(&mut Store { out, limit });
    });
    held.count_message();
    let is_printed = is_printed(ring, statement);
    match stored.filter(|_| is_printed || ring.is_queried.load(Relaxed)) {
        Some(stored) => print::pass_on(ring, writer, stored, is_printed, || held.release(token)),
        None => held.release(token),
    }
}
