//! Messages as instants on their threads' tracks, and counters on tracks of their own.

use std::io::Write;

use rustc_hash::FxHashMap;

use super::wire::field::{self, annotation, event, packet, track};
use super::wire::{COUNTER, Fields, INSTANT};
use super::{process_uuid, thread_uuid};
use crate::export::tracks::{self, Track};
use crate::{Error, Trace};

pub fn write(
    trace: &Trace,
    tracks: &[Track],
    last_uuid: u64,
    out: &mut impl Write,
) -> Result<(), Error> {
    let (mut counters, mut pending) = (FxHashMap::default(), Fields::default());
    let sequence = tracks.len() as u64 + 2;
    tracks::messages(trace, tracks, |of, found, ns| {
        let mut send = |kind, fill: &dyn Fn(&mut Fields)| {
            pending.message(field::PACKET, |it| {
                it.number(packet::SEQUENCE, sequence)
                    .number(packet::TIMESTAMP, ns)
                    .message(kind, fill);
            });
        };
        if let Some(sample) = found.sample() {
            let next = last_uuid + 1 + counters.len() as u64;
            let uuid = *counters.entry((of.pid, sample.name.clone())).or_insert(next);
            if uuid == next {
                send(packet::TRACK, &|it| {
                    it.number(track::UUID, uuid).number(track::PARENT, process_uuid(of));
                    it.text(track::NAME, &sample.name);
                    it.message(track::COUNTER, |it| _ = it.text(field::COUNTER_UNIT, sample.unit));
                });
            }
            send(packet::EVENT, &|it| {
                it.number(event::TYPE, COUNTER).number(event::TRACK, uuid);
                match sample.value.whole() {
                    Some(number) => it.number(event::WHOLE_COUNT, number.cast_unsigned()),
                    None => it.real(event::REAL_COUNT, sample.value.real()),
                };
            });
        } else {
            send(packet::EVENT, &|it| {
                it.number(event::TYPE, INSTANT).number(event::TRACK, thread_uuid(of));
                it.text(event::CATEGORY, found.channel).text(event::NAME, &found.text());
                it.message(event::ANNOTATION, |it| {
                    it.text(annotation::NAME, "level").text(annotation::TEXT, found.level_name());
                });
            });
        }
        out.write_all(&pending.0)?;
        pending.0.clear();
        Ok(())
    })
}
