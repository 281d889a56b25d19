//! The events that a thread can record, as the trampolines and the layers above pass them in.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use luge_format::sled::WAKES_ID;
use luge_sys::{OwnCode, clock, spare_stack};

use super::cost::SlowPath;
use super::recorder::{Busy, Recorder};
use super::values::Packing;
use crate::callbacks::CALLBACKS;
use crate::thread::registry;
use crate::value::{SlowEvent, Value};
use crate::wakers::PollEnd;

static IS_WORK_REQUESTED: AtomicBool = AtomicBool::new(false);

impl Recorder<'_> {
    #[inline(always)]
    fn record(self, SlowEvent { key, is_entry, stack, time, import }: SlowEvent) {
        self.on_slow_path(SlowPath::SavingEverything, key, || match (is_entry, import) {
            (true, None) => _ = self.enter(key, stack),
            // Reading text takes a system call, which is not to count as the function's time. The closure
            // always runs, since the caller's address is always a value.
            (true, Some(import)) => import.with(false, &|values| {
                if self.enter(key, stack).is_some() {
                    self.attach(key, false, values, Packing::Small);
                }
            }),
            (false, _) => {
                let Some(ending) = self.ending(key, stack, time) else { return };
                // The result of a call that is not stored need not be read, and cannot be lost.
                let is_stored = ending.duration >= self.least_stored_import.get()
                    || ending.offset <= self.written.get();
                if let Some(import) = import.filter(|_| is_stored) {
                    import.with(true, &|values| self.attach(key, true, values, Packing::Small));
                }
                let is_always_stored = import.is_some() && self.least_stored_import.get() == 0;
                self.end(key, ending, is_always_stored, &[]);
                self.report_if_slow(key, ending.duration, false);
                self.skip_own_time();
            }
        });
    }
}

/// Records an entry or exit that a fast path has given up on, and whose thread it has marked as busy.
#[inline(always)]
pub(crate) fn event_of_busy_thread(thread: Busy, event: SlowEvent) {
    let _own = event.import.map(|_| OwnCode::enter());
    if let Some(recorder) = thread.recorder() {
        recorder.record(event);
    }
    if IS_WORK_REQUESTED.load(Relaxed) {
        do_work_now();
    }
}

/// Records an entry or exit.
#[inline(never)]
pub fn event(event: SlowEvent) {
    let _own = event.import.map(|_| OwnCode::enter());
    // The thread was not yet busy, so it may have run a signal handler since the event's time.
    Recorder::with(|recorder| recorder.record(SlowEvent { time: clock::now(), ..event }));
    do_requested_work();
}

/// Runs `record` for a sled of `key` that is a C call, if the calling thread can record now.
#[inline(always)]
pub(super) fn as_c_call(key: u32, record: impl FnOnce(Recorder)) {
    Recorder::with(|recorder| recorder.on_slow_path(SlowPath::CCall, key, || record(recorder)));
    do_requested_work();
}

/// Gives the innermost call, which is of `key`, its arguments or its results.
#[inline(never)]
pub fn values(key: u32, values: &[Value], is_result: bool) {
    as_c_call(key, |recorder| {
        if !is_result {
            recorder.charge_evaluation(key);
        }
        recorder.attach(key, is_result, values, Packing::None);
    });
}

/// Records the start of a poll. `life` is the word that the future keeps for its sleds.
#[inline(never)]
pub fn poll_enter(key: u32, life: &mut u64, stack: u32) {
    as_c_call(key, |recorder| recorder.enter_poll(key, stack, life));
}

/// Records the end of a poll.
#[inline(never)]
pub fn poll_exit(key: u32, life: &mut u64, stack: u32, end: PollEnd) {
    as_c_call(key, |recorder| recorder.exit_poll(key, stack, life, end));
}

/// Notes that the innermost poll, which is of `key`, is about to end at the `.await` with that `number`.
#[inline(never)]
pub fn note_await(key: u32, number: u16) {
    as_c_call(key, |recorder| recorder.await_number.set(number.into()));
}

/// Records that the caller is waking a `task`, from the code at `return_address`.
#[inline(never)]
pub fn wake(task: u64, return_address: u64) {
    as_c_call(WAKES_ID, |recorder| recorder.wake(task, return_address));
}

/// Records that a future was dropped before it was ready.
#[inline(never)]
pub fn cancel(key: u32, life: &u64) {
    as_c_call(key, |recorder| recorder.cancel(key, life));
}

/// Stores the entries of the caller's open calls, however short those turn out.
#[inline(never)]
pub fn store_open_calls() {
    if registry::current().is_some_and(|thread| !thread.handshake.is_busy()) {
        Recorder::with(|recorder| {
            recorder.time_all_calls(clock::now());
            recorder.store_entries();
        });
    }
}

/// Asks the next thread that finishes a slow path to call `Callbacks::do_requested_work`. This serves a
/// process in which luge has no thread.
pub fn request_work() {
    IS_WORK_REQUESTED.store(true, Release);
}

/// Does any work that has been requested, unless the caller has interrupted the recorder.
#[inline]
pub fn do_requested_work() {
    if IS_WORK_REQUESTED.load(Relaxed) && !registry::is_caller_busy() {
        do_work_now();
    }
}

/// Does the requested work. If the calling thread is marked busy, it must have finished its event.
#[cold]
#[inline(never)]
fn do_work_now() {
    let (_own, Some(callbacks)) = (OwnCode::enter(), CALLBACKS.get()) else { return };
    // Signals are blocked on the spare stack, so no handler finds the thread out of the recorder.
    spare_stack::run(&mut || {
        if !IS_WORK_REQUESTED.swap(false, Acquire) {
            return;
        }
        // A snapshot waits for every thread to leave the recorder.
        let busy = registry::current().filter(|thread| thread.handshake.is_busy());
        busy.inspect(|thread| thread.handshake.leave());
        if !(callbacks.do_requested_work)() {
            request_work();
        }
        busy.inspect(|thread| _ = thread.handshake.enter());
    });
}
