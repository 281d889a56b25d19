//! What a thread leaves for the reader of a dead process, and what it does when its ring file is lost.

use core::sync::atomic::Ordering::Release;
use core::sync::atomic::fence;
use core::time::Duration;

use luge_format::Ticks;
use luge_format::block::{Header, Kind, MAGIC};
use luge_format::image::StackLabel;
use luge_sys::clock;

use super::recorder::Recorder;
use crate::callbacks::THREAD_FILE;
use crate::catalog_copies::Tallied;

/// Another thread holds the lock of the saved totals for two system calls at most.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

impl Recorder<'_> {
    /// Writes the *stack label*, a block that tells a reader where the open calls lie. Call this once the
    /// first event block has begun.
    pub fn label_stack(self) {
        self.relabel_stack();
        self.session().copies.count(Tallied::Threads);
    }

    /// Brings the label up to date with how much is mapped.
    pub fn relabel_stack(self) {
        let mut block = [[0; 8]; StackLabel::BYTES / 8];
        for (to, word) in block.iter_mut().rev().zip(self.stack_label().words().iter().rev()) {
            *to = word.to_le_bytes();
        }
        Header::new(Kind::Stack, self.source(), 0, Ticks(0)).seal(block.as_flattened_mut());
        // The magic goes last, because the process may be killed between any two stores, and the drain reads the label
        // at any time.
        for (to, word) in self.label.iter().zip(block).rev() {
            fence(Release);
            to.set(u64::from_le_bytes(word));
        }
    }

    /// Starts over with no open calls, if the thread's ring file has been lost.
    pub fn recover_from_file_loss(self) {
        let (Some(room), Some(file)) = (self.room(), THREAD_FILE.get()) else { return };
        if self.label[0].get() != u64::from_le_bytes(MAGIC) {
            file.report_damage();
        }
        if !file.is_lost() {
            return;
        }
        let mut saved = self.saved_totals.lock_within(LOCK_TIMEOUT);
        if let Some(saved) = &mut saved {
            self.restore_totals_from(saved);
        }
        file.leave_room(room);
        self.leave_file();
        drop(saved);
        self.too_deep.set(0);
        self.tree_head.position.set(0);
        self.block.last.set(clock::now().0);
        self.begin_block();
        self.label_stack();
    }
}
