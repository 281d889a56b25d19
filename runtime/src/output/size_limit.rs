//! The most that a stream writes.
//!
//! ```text
//! 0                            3/4            7/8           max_size      ceiling
//! | calls, messages, switches   | checkpoints  | final counts |  overdraft  |
//! ```
//!
//! Sizes are those of the whole file, whichever process wrote it. The overdraft is for the names and final
//! counts of very many processes. A process that starts past the ceiling writes nothing.

use std::fs::File;
use std::time::{Duration, Instant};

use luge_format::block::{HEADER_BYTES, Header, Kind};
use luge_format::options::default_max_size;
use luge_format::record::count_events;
use luge_sys::descriptor::FileSystem;

const MOST_OVERDRAFT_BYTES: u64 = 16 << 20;
/// Checkpoints are paced so that the room that is left would last for this many times as long as the stream
/// has been full, and so the room never runs out.
const HORIZON_FACTOR: u32 = 4;
const LEAST_HORIZON: Duration = Duration::from_secs(10);

pub struct SizeLimit {
    pub max_size: u64,
    ceiling: u64,
    /// The size of the file, as last seen.
    pub size: u64,
    /// When a block first found no room.
    full_since: Option<Instant>,
    /// The entries and exits that have been left out, since this was last taken.
    pub events_left_out: u64,
    /// When checkpoints were last written to the full stream, and the file's size before that.
    last_checkpoint: Option<(Instant, u64)>,
}

/// The bytes that a regular `file` could grow to, if its file system says.
fn room_for(file: &File) -> Option<u64> {
    let size = file.metadata().ok().filter(|it| it.is_file())?.len();
    Some(FileSystem::of(file).free_bytes?.saturating_add(size))
}

impl SizeLimit {
    /// The limit for `file`, which is the default unless the user `asked` for one.
    pub fn new(file: &File, asked: Option<u64>) -> Self {
        let default = default_max_size(room_for(file));
        let max_size = asked.unwrap_or(default);
        Self {
            max_size,
            ceiling: max_size.saturating_add(default.min(MOST_OVERDRAFT_BYTES)),
            size: 0,
            full_since: None,
            events_left_out: 0,
            last_checkpoint: None,
        }
    }

    /// Whether single calls are being left out. Once full, a stream stays full.
    pub fn is_full(&self) -> bool {
        self.full_since.is_some()
    }

    /// Whether a process that starts `bytes` from now is left out altogether.
    pub fn is_past_ceiling_after(&self, bytes: u64) -> bool {
        self.size.saturating_add(bytes) >= self.ceiling
    }

    /// Marks the stream as full if `bytes` more bytes of single calls would not fit.
    pub fn check_room(&mut self, bytes: u64) {
        if self.size.saturating_add(bytes) > self.max_size / 4 * 3 {
            self.full_since.get_or_insert_with(Instant::now);
        }
    }

    /// Whether a full stream still takes `block`. The events of a refused block are counted.
    pub fn admit(&mut self, header: &Header, block: &[u8]) -> bool {
        match header.kind() {
            Some(Kind::Events) => {
                self.events_left_out += count_events(&block[HEADER_BYTES..]);
                false
            }
            Some(Kind::Messages | Kind::Switches) => false,
            _ => true,
        }
    }

    /// Whether checkpoints may be written now. Checkpoints bound what a kill loses, so a full stream goes on
    /// writing them, but ever more seldom.
    pub fn take_checkpoint_turn(&mut self) -> bool {
        let Some(full_since) = self.full_since else { return true };
        let room = (self.max_size / 8 * 7).saturating_sub(self.size);
        let is_due = self.last_checkpoint.is_none_or(|(time, size_before)| {
            let horizon = full_since.elapsed().max(LEAST_HORIZON) * HORIZON_FACTOR;
            let used = self.size.saturating_sub(size_before);
            time.elapsed().as_millis() * u128::from(room) >= horizon.as_millis() * u128::from(used)
        });
        if is_due && room > 0 {
            self.last_checkpoint = Some((Instant::now(), self.size));
        }
        is_due && room > 0
    }
}
