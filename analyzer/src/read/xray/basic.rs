//! Basic mode: records of 32 bytes, with each thread's in order.

use std::fs::File;
use std::io::{self, BufReader, Read};

use super::{Event, ThreadId, TraceWriter, field};

const RECORD_BYTES: usize = 32;

pub fn read(
    log: &mut BufReader<&File>,
    writer: &mut TraceWriter,
    advance: &dyn Fn(usize),
) -> io::Result<u64> {
    let (mut bytes, mut damaged, mut is_in_damage) = (Vec::new(), 0, false);
    loop {
        bytes.clear();
        advance(log.take(8192 * RECORD_BYTES as u64).read_to_end(&mut bytes)?);
        let (records, rest) = bytes.as_chunks::<RECORD_BYTES>();
        for record in records {
            let half = |at| field(record, at, 4) as u32;
            let (id, ticks) = (half(4), field(record, 8, 8));
            let thread_at = |at| ThreadId { tid: half(at), pid: half(at + 4) };
            let (thread, event) = match (field(record, 0, 2), record[3]) {
                // Ids count from 1, so this is not a run of zeros.
                (0, 0 | 3) if id != 0 => (thread_at(16), Event::Enter { id, ticks }),
                (0, 1 | 2) => (thread_at(16), Event::Exit { id, ticks }),
                (1, _) => (thread_at(8), Event::Argument(field(record, 16, 8))),
                _ => {
                    damaged += u64::from(!std::mem::replace(&mut is_in_damage, true));
                    continue;
                }
            };
            is_in_damage = false;
            writer.add(thread, event)?;
        }
        if records.is_empty() || !rest.is_empty() {
            return Ok(damaged + u64::from(!rest.is_empty()));
        }
    }
}
