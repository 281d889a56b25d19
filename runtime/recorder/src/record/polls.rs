//! Polls of futures. Each is a call; the future's `life` word ties them together.

use luge_format::Ticks;
use luge_format::checkpoint::{ENDED, FATES, Mishap};
use luge_format::record::{self, FutureId, ID_SHIFT, Outcome};
use luge_sys::clock;

use super::recorder::Recorder;
use crate::thread::records::RecordWriter;
use crate::value::{UNPOLLED, UNTRACED_FUTURE};

impl Recorder<'_> {
    pub fn enter_poll(self, key: u32, stack: u32, life: &mut u64) {
        if let Some(now) = self.enter(key, stack)
            && *life == UNPOLLED
        {
            // The birth time is kept from preceding the recording's start. After a step back of the clock,
            // the future would otherwise seem to belong to an earlier recording.
            *life = now.0.max(self.started.get()).max(UNTRACED_FUTURE + 1);
            self.totals().counter((key >> ID_SHIFT) + FATES).short.add(1);
        }
    }

    pub fn exit_poll(self, key: u32, stack: u32, life: &u64, is_ready: bool) {
        let Some(poll) = self.ending(key, stack, clock::now()) else { return };
        let future = self.identify(life);
        let (outcome, store) = if is_ready {
            (Outcome::Ready, self.count_end(key, future, poll.time))
        } else {
            // Arguments come with the first poll, before it is known whether the future is slow.
            (Outcome::Pending, !self.values_of(poll.offset).is_empty())
        };
        self.end(key, poll, store, record::future(key, outcome, future));
        self.skip_own_time();
    }

    pub fn cancel(self, key: u32, life: &u64) {
        let (future, now) = (self.identify(life), clock::now());
        if future.born != Ticks(0) {
            self.totals().counter((key >> ID_SHIFT) + FATES).long.add(1);
        }
        if self.count_end(key, future, now) {
            // The block's time is put back afterwards, because entries that are still unwritten are earlier.
            let mut writer = self.append(7);
            let last = Ticks(*writer.last_time());
            writer.put_all(record::time(now));
            writer.put_all(record::future(key, Outcome::Cancelled, future));
            writer.put_all(record::time(last));
        }
    }

    /// Identifies a future by its address and birth time. A birth that only a query saw is negative in
    /// `life`, and counts as unknown here.
    fn identify(self, life: &u64) -> FutureId {
        let born = if life.cast_signed() >= self.started.get().cast_signed() { *life } else { 0 };
        FutureId { address: (&raw const *life).addr() as u64, born: Ticks(born) }
    }

    /// Counts a future whose first poll this recording saw. Returns whether it lived long enough
    /// to be stored.
    fn count_end(self, key: u32, future: FutureId, now: Ticks) -> bool {
        if future.born == Ticks(0) {
            return false;
        }
        let mut wall = now.since(future.born).0;
        if now < future.born || self.is_absurd(wall) {
            self.count(Mishap::ClockStep, 1);
            wall = 0;
        }
        let is_long = wall >= self.min_duration.get();
        let ended = self.totals().counter((key >> ID_SHIFT) + ENDED);
        ended.count_call(is_long);
        ended.total.add(wall);
        self.report_if_slow(key, wall);
        is_long
    }
}
