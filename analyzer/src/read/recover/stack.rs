//! The calls that a thread was in. Its blocks have the outer ones, and only its own stack the rest.

use std::io;

use luge_format::block::{Header, Kind};
use luge_format::checkpoint::{Checkpoint, Mishaps};
use luge_format::image::{Frame, StackLabel};
use luge_format::record::{self, Record, Records};
use luge_format::{Sink, Ticks};

use super::search::{Candidate, ImageReader, State};
use crate::cursor::RecordCursor;
use luge_format::stack::MAX_OPEN_CALLS;

const FRAMES_AT_ONCE: usize = 256;
/// More than all the values of one call.
const MAX_VALUE_WORDS: u32 = 1024;

/// What was found of one thread.
#[derive(Default)]
pub struct RecoveredStack {
    /// A checkpoint, after any block that stands in for a lost one.
    pub blocks: Vec<u8>,
    pub time: Ticks,
    pub is_damaged: bool,
    /// Whether the stack is deeper than a ring file holds.
    pub is_too_deep: bool,
    pub has_unchecked_values: bool,
}

fn word_after(reader: &mut ImageReader, label: &Candidate, offset: usize) -> io::Result<usize> {
    let word = reader.read(label.offset + offset as u64, 8)?.first_chunk();
    Ok(word.map_or(0, |word| u64::from_le_bytes(*word) as usize))
}

/// The keys of the counted calls that were open inside the timed call at depth `top`, outermost first.
fn counted_calls(
    reader: &mut ImageReader,
    label: &Candidate,
    (offset, count): (u64, u64),
    top: usize,
) -> io::Result<Vec<u32>> {
    if label.header.version() < 2 {
        return Ok(Vec::new());
    }
    let room = (count as usize).min(MAX_OPEN_CALLS + 1).saturating_sub(top.saturating_add(1));
    let len = word_after(reader, label, StackLabel::COUNTED_OFFSET)?.min(room * Frame::BYTES);
    let at = (label.offset + ((top.min(MAX_OPEN_CALLS) + 1) * Frame::BYTES) as u64)
        .saturating_add(offset);
    let bytes = reader.read(at.min(i64::MAX as u64 / 2), len)?;
    Ok(bytes.chunks_exact(Frame::BYTES).map_while(Frame::key_in).collect())
}

/// Each frame up to the innermost that is sealed; and how many the thread claims.
fn frames(
    reader: &mut ImageReader,
    label: &Candidate,
    (offset, count): (u64, u64),
) -> io::Result<(Vec<Option<Frame>>, usize)> {
    let frame_bytes = Frame::bytes_in(label.header.version());
    let top = word_after(reader, label, StackLabel::BYTES)? / frame_bytes;
    let (count, mut frames) = ((count as usize).min(MAX_OPEN_CALLS + 1), vec![None]);
    while frames.len() < count && (frames.len() <= top.max(1) || frames.last() != Some(&None)) {
        let at = (label.offset + (frames.len() * frame_bytes) as u64).saturating_add(offset);
        let len = FRAMES_AT_ONCE.min(count - frames.len());
        let bytes = reader.read(at.min(i64::MAX as u64 / 2), len * frame_bytes)?;
        let all = bytes.chunks_exact(frame_bytes).map(Frame::decode).chain(std::iter::repeat(None));
        frames.extend(all.take(len));
    }
    frames.truncate(frames.iter().rposition(Option::is_some).map_or(1, |last| last + 1));
    Ok((frames, top))
}

/// The records of the values of `frame`, if they lie in the file and look like any.
fn values(
    reader: &mut ImageReader,
    (offset, words): (u64, u64),
    first: u32,
    frame: Frame,
) -> io::Result<&[u8]> {
    let len = frame.values_end.wrapping_sub(first);
    if len > MAX_VALUE_WORDS || u64::from(frame.values_end) > words || offset > u64::MAX >> 2 {
        return Ok(&[]);
    }
    let bytes = reader.read(offset + 8 * u64::from(first), 8 * len as usize)?;
    let mut records = Records::new(bytes);
    let are_values = records.all(|it| matches!(it, Record::Value { .. }));
    Ok(if are_values && records.is_finished() { bytes } else { &[] })
}

/// `current` is what lies where the thread's block should, and `last` is its latest sound block.
/// Returns `None` for a stray copy of a label.
pub fn rebuild(
    reader: &mut ImageReader,
    label: &Candidate,
    current: Option<State>,
    last: Option<&Candidate>,
) -> io::Result<Option<RecoveredStack>> {
    let Some(layout) = StackLabel::decode(reader.payload(label)?) else { return Ok(None) };
    let (frames, top) = frames(reader, label, layout.frames)?;
    if current.is_none() && frames.len() == 1 {
        return Ok(None);
    }
    let (source, mut stack) = (label.header.source(), RecoveredStack::default());
    let mut sequence = last.map_or(0, |it| it.header.sequence());
    // A thread that was beginning a block had just handed over the one before.
    let reached = match last.filter(|_| current.is_some_and(|it| it != State::Broken)) {
        Some(last) => RecordCursor::after(last.header.time(), reader.payload(last)?),
        None => {
            let time = frames.iter().flatten().map(|it| it.start).min().unwrap_or_default();
            sequence = sequence.saturating_add(2);
            Header::new(Kind::Events, source, sequence, time).write(&mut stack.blocks, |out| {
                out.put(record::thread([0; 2], 0).map(u64::to_le_bytes).as_flattened());
            });
            // Others may have overwritten that one since.
            stack.is_damaged = current != Some(State::Vacant);
            RecordCursor::after(time, &[])
        }
    };
    let (mut tail, mut time) = (Vec::new(), reached.now);
    let value_words = (label.offset.saturating_add(layout.values.0), layout.values.1);
    for (depth, frame) in frames.iter().enumerate().skip(reached.depth() + 1) {
        // An exit may have been written, and its frame not yet unsealed.
        if frame.is_some_and(|it| it.start < reached.now) && depth + 1 == frames.len() {
            break;
        }
        let callee = || frames[depth..].iter().flatten().next().map_or(time, |it| it.start);
        time = frame.map_or_else(callee, |it| it.start);
        let entry = record::event(record::ENTER, frame.map_or(0, |it| it.key), 0);
        tail.extend(record::time(time).into_iter().chain([entry]).flat_map(u64::to_le_bytes));
        let first = if depth == 1 { Some(0) } else { frames[depth - 1].map(|it| it.values_end) };
        if let Some((first, frame)) = first.zip(*frame) {
            let values = values(reader, value_words, first, frame)?;
            stack.has_unchecked_values |= !values.is_empty();
            tail.put(values);
        }
        stack.is_damaged |= frame.is_none();
    }
    // One frame may be between its seal and the stack's top.
    let known = frames.len().max(reached.depth() + 1);
    stack.is_too_deep = frames.len() as u64 >= layout.frames.1 && top >= known;
    stack.is_damaged |= top > known && !stack.is_too_deep;
    stack.time = time.max(reached.now);
    for key in counted_calls(reader, label, layout.frames, top)? {
        tail.put(record::late_entry(key, stack.time).map(u64::to_le_bytes).as_flattened());
    }
    Header::new(Kind::Checkpoint, source, sequence, reached.now).write(&mut stack.blocks, |out| {
        Checkpoint::encode_head(out, false, Mishaps::default(), std::iter::empty());
        out.put(&tail);
    });
    Ok(Some(stack))
}
