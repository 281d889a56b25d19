//! Flight mode: buffers in the order of the ring, each of one thread.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use super::{Event, HEADER_BYTES, ThreadId, TraceWriter, field};

const METADATA_BYTES: usize = 16;
const THREAD: u8 = 0;
const PROCESSOR: u8 = 2;
const TIME: u8 = 3;
const WALL_CLOCK: u8 = 4;
const CUSTOM_EVENT: u8 = 5;
const ARGUMENT: u8 = 6;
const EXTENT: u8 = 7;
const TYPED_EVENT: u8 = 8;
const PROCESS: u8 = 9;
/// Every buffer that holds anything opens with these records.
const OPENING: [u8; 5] = [EXTENT, THREAD, WALL_CLOCK, PROCESS, PROCESSOR];
const OPENING_BYTES: usize = OPENING.len() * METADATA_BYTES;

const fn first_byte(kind: u8) -> u8 {
    kind << 1 | 1
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Buffer {
    ticks: u64,
    /// Where the buffer's records lie, after the opening.
    offset: u64,
    len: u64,
    thread: ThreadId,
}

/// Finds the buffers by their openings, so that a wrong extent costs only its own. Also returns
/// how many stretches lie outside any.
fn find_buffers(log: &mut BufReader<&File>) -> io::Result<(Vec<Buffer>, u64)> {
    let (mut buffers, mut window, mut offset) =
        (Vec::<Buffer>::new(), Vec::new(), HEADER_BYTES as u64);
    while log.take(256 << 10).read_to_end(&mut window)? > 0 {
        let searched = (window.len() + 1).saturating_sub(OPENING_BYTES);
        for at in memchr::memchr_iter(first_byte(EXTENT), &window[..searched]) {
            let (opening, offset) = (&window[at..], offset + (at + OPENING_BYTES) as u64);
            let first_bytes = opening.iter().copied().step_by(METADATA_BYTES).take(OPENING.len());
            if first_bytes.eq(OPENING.map(first_byte)) {
                let of = |record: usize, at, len| field(opening, record * METADATA_BYTES + at, len);
                let len = of(0, 1, 8).saturating_sub((OPENING_BYTES - METADATA_BYTES) as u64);
                let thread = ThreadId { pid: of(3, 1, 4) as u32, tid: of(1, 1, 4) as u32 };
                buffers.push(Buffer { ticks: of(4, 3, 8), offset, len, thread });
            }
        }
        window.drain(..searched);
        offset += searched as u64;
    }
    let (mut next, mut damaged) = (offset + window.len() as u64, 0);
    for buffer in buffers.iter_mut().rev() {
        let room = next.saturating_sub(buffer.offset);
        // A buffer that never held a call has only a part of the opening.
        damaged += u64::from(room < buffer.len || room - buffer.len >= OPENING_BYTES as u64);
        (buffer.len, next) = (buffer.len.min(room), buffer.offset - OPENING_BYTES as u64);
    }
    Ok((buffers, damaged + u64::from(next >= (HEADER_BYTES + OPENING_BYTES) as u64)))
}

/// Returns whether all of the buffer could be read.
fn read_buffer(
    mut records: impl BufRead,
    buffer: &Buffer,
    writer: &mut TraceWriter,
) -> io::Result<bool> {
    let (mut ticks, mut record) = (buffer.ticks, [0; METADATA_BYTES]);
    while let Some(&first) = records.fill_buf()?.first() {
        match records.read_exact(&mut record[..if first & 1 == 0 { 8 } else { METADATA_BYTES }]) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
            read => read?,
        }
        if first & 1 == 0 {
            let id = field(&record, 0, 4) as u32 >> 4;
            ticks = ticks.wrapping_add(field(&record, 4, 4));
            match first >> 1 & 7 {
                0 | 3 if id != 0 => writer.add(buffer.thread, Event::Enter { id, ticks })?,
                1 | 2 => writer.add(buffer.thread, Event::Exit { id, ticks })?,
                _ => return Ok(false),
            }
            continue;
        }
        match first >> 1 {
            PROCESSOR => ticks = field(&record, 3, 8),
            TIME => ticks = field(&record, 1, 8),
            ARGUMENT => writer.add(buffer.thread, Event::Argument(field(&record, 1, 8)))?,
            CUSTOM_EVENT | TYPED_EVENT => {
                let len = field(&record, 1, 4);
                ticks = ticks.wrapping_add_signed((field(&record, 5, 4) as i32).into());
                if io::copy(&mut (&mut records).take(len), &mut io::sink())? < len {
                    return Ok(false);
                }
            }
            _ => return Ok(false),
        }
    }
    Ok(true)
}

pub fn read(
    log: &mut BufReader<&File>,
    writer: &mut TraceWriter,
    advance: &dyn Fn(usize),
) -> io::Result<u64> {
    let (mut buffers, mut damaged) = find_buffers(log)?;
    buffers.sort();
    for buffer in buffers {
        let mut file = *log.get_ref();
        file.seek(SeekFrom::Start(buffer.offset))?;
        damaged += u64::from(!read_buffer(BufReader::new(file.take(buffer.len)), &buffer, writer)?);
        advance(buffer.len as usize);
    }
    Ok(damaged)
}
