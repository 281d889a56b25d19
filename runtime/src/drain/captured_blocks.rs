//! The event block of an idle thread is written twice: unfinished as it is captured, and whole once the thread
//! hands it over. If the stream fills up in between, only the events that were added are lost.

use std::collections::BTreeMap;

use luge_format::block::{HEADER_BYTES, Header, Kind};
use luge_format::record::count_events;

use crate::output::Output;

/// The unfinished blocks whose whole form has not come yet.
#[derive(Default)]
pub struct CapturedBlocks {
    by_thread: BTreeMap<u32, Captured>,
}

struct Captured {
    sequence: u64,
    events: u64,
}

impl CapturedBlocks {
    /// Writes the capture of a `block` that its thread will hand over later.
    pub fn write_unfinished(&mut self, out: &mut Output, block: &[u8]) {
        let Some(header) = Header::parse(block) else { return };
        self.write_whole(out, block);
        let (sequence, events) = (header.sequence(), count_events(&block[HEADER_BYTES..]));
        self.by_thread.insert(header.source().thread, Captured { sequence, events });
    }

    /// Writes a `block` of any kind.
    pub fn write_whole(&mut self, out: &mut Output, block: &[u8]) {
        out.write(Ok(block));
        if let Some(header) = Header::parse(block).filter(|it| it.kind() == Some(Kind::Events))
            && let thread = header.source().thread
            && self.by_thread.get(&thread).is_some_and(|it| it.sequence == header.sequence())
            && let Some(captured) = self.by_thread.remove(&thread)
            && let Some(limit) = out.reached_limit()
        {
            limit.events_left_out = limit.events_left_out.saturating_sub(captured.events);
        }
    }
}
