//! Polls of futures, and the wakes between them. Each poll is a call; the future's `life` word ties them together.

use core::sync::atomic::Ordering::Relaxed;

use luge_format::Ticks;
use luge_format::checkpoint::{ENDED, FATES, Mishap};
use luge_format::record::{self, FutureId, ID_SHIFT, Outcome, Suspension, Wake};
use luge_sys::clock;

use super::recorder::Recorder;
use crate::callbacks::CALLBACKS;
use crate::thread::records::RecordWriter;
use crate::value::{UNPOLLED, UNTRACED_FUTURE};
use crate::wakers::{self, PollEnd};

/// The `life` of a future that began before the recording, once a suspension of it is stored. It passes its cancel
/// sled as if it had a birth time, so that a reader knows when it is pending no more.
const SEEN_LATE: u64 = UNTRACED_FUTURE + 1;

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

    pub fn exit_poll(self, key: u32, stack: u32, life: &mut u64, end: PollEnd) {
        let noted_await = self.await_number.get() as u16;
        self.await_number.set(0);
        let Some(poll) = self.ending(key, stack, clock::now()) else { return };
        let future = self.identify(life);
        let outcome = if end.is_ready { Outcome::Ready } else { Outcome::Pending };
        let suspension = self.suspension(end, noted_await);
        let store = match end.is_ready {
            true => {
                let was_suspended = future.born.0 != self.frame(poll.offset).start.get();
                self.count_end(key, future, poll.time)
                    || (was_suspended && self.stores_waits.load(Relaxed))
            }
            // Arguments come with the first poll, before it is known whether the future is slow.
            false => suspension.is_some() || !self.values_of(poll.offset).is_empty(),
        };
        if suspension.is_some() && *life == UNTRACED_FUTURE {
            *life = SEEN_LATE;
        }
        let [first, second] = suspension.map(Suspension::words).unwrap_or_default();
        let [third, fourth, fifth] = record::future(key, outcome, future);
        let words = [first, second, third, fourth, fifth];
        self.end(key, poll, store, &words[if suspension.is_some() { 0 } else { 2 }..]);
        self.report_if_slow(key, poll.duration, true);
        self.skip_own_time();
    }

    /// How the poll that has this `end` leaves its future pending, if waits are recorded. A wrapper does not know
    /// the number of the `.await`, which the body has then noted.
    fn suspension(self, end: PollEnd, noted_await: u16) -> Option<Suspension> {
        let waker = end.waker.filter(|_| self.stores_waits.load(Relaxed))?;
        Some(Suspension {
            task: waker.data().addr() as u64,
            await_number: end.await_number | noted_await,
            has_wakes: wakers::follow(waker, CALLBACKS.get()?.on_waker_table),
        })
    }

    /// Stores a wake, and the entries of the calls that it is inside.
    pub fn wake(self, task: u64, return_address: u64) {
        let words = Wake { time: clock::now(), task, return_address }.words();
        self.store_entries();
        self.append(words.len()).put_all(words);
        self.wakes.add(1);
    }

    pub fn cancel(self, key: u32, life: &u64) {
        let (future, now) = (self.identify(life), clock::now());
        if future.born != Ticks(0) {
            self.totals().counter((key >> ID_SHIFT) + FATES).long.add(1);
        }
        if self.count_end(key, future, now) || self.stores_waits.load(Relaxed) {
            self.store_cancellation(key, future, now);
        }
    }

    pub(super) fn store_cancellation(self, key: u32, future: FutureId, time: Ticks) {
        // The block's time is put back afterwards, because entries that are still unwritten may be earlier.
        let mut writer = self.append(7);
        let last = Ticks(*writer.last_time());
        writer.put_all(record::time(time));
        writer.put_all(record::future(key, Outcome::Cancelled, future));
        writer.put_all(record::time(last));
    }

    /// Identifies a future by its address and birth time. A birth that only a query saw is negative in
    /// `life`, and counts as unknown here.
    pub(super) fn identify(self, life: &u64) -> FutureId {
        let born = if life.cast_signed() >= self.started.get().cast_signed() { *life } else { 0 };
        FutureId { address: (&raw const *life).addr() as u64, born: Ticks(born) }
    }

    /// Counts a future whose first poll this recording saw. Returns whether it lived long enough
    /// to be stored.
    pub(super) fn count_end(self, key: u32, future: FutureId, now: Ticks) -> bool {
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
        self.report_if_slow(key, wall, false);
        is_long
    }
}
