//! Measures what the fast paths cost on this processor, by running them on a state that no recording has.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use luge_format::Ticks;
use luge_format::contexts::Calibration;
use luge_sys::arch::own_mark;
use luge_sys::clock;

use super::import_values::ImportLayout;
use super::samples::{LINK, dormant, probed, traced};
use crate::thread::Thread;
use crate::thread::scratch::with_scratch_state;
use crate::{overheads, plan};

const CALLS_PER_TRY: u64 = 125;
const TRIES: usize = 10;

static LAYOUT: ImportLayout = ImportLayout::without_values(0);

/// What a thousand calls take in all, and by their own reads of the clock.
#[derive(Clone, Copy)]
struct Measured {
    whole: u64,
    inside: u64,
}

/// The quickest of some tries, since other work on the same core can only slow a try down.
fn measure(thread: &Thread, function: extern "C" fn()) -> Measured {
    let mut least = Measured { whole: u64::MAX, inside: u64::MAX };
    for _ in 0..TRIES {
        let (before, began) = (thread.totals().counts_of(0).total, clock::now());
        (0..CALLS_PER_TRY).for_each(|_| function());
        let (whole, inside) = (clock::now().since(began), thread.totals().counts_of(0).total);
        least.whole = least.whole.min(whole.0.saturating_mul(1000 / CALLS_PER_TRY));
        least.inside =
            least.inside.min(inside.since(before).0.saturating_mul(1000 / CALLS_PER_TRY));
    }
    least
}

/// Returns `None` if some call did not take its fast path.
fn calibrate_on(thread: &Thread, traced: extern "C" fn()) -> Option<Calibration> {
    let root = &thread.tree_head.first_nodes[0];
    root.review_at.set(u64::MAX);
    let (plain, timed) = (measure(thread, dormant), measure(thread, traced));
    root.counted_until.set(u64::MAX);
    let counted = measure(thread, traced);
    let calls = CALLS_PER_TRY * TRIES as u64;
    let is_whole = thread.totals().counts_of(0).short == calls && root.counted.get() == calls;
    let added = timed.whole.saturating_sub(plain.whole);
    is_whole.then(|| Calibration {
        timed_inside: Ticks(timed.inside.min(added)),
        timed_outside: Ticks(added.saturating_sub(timed.inside)),
        counted: Ticks(counted.whole.saturating_sub(plain.whole)),
    })
}

/// Measures what the calls of sleds cost, or those `of_probes`. This takes some 100 microseconds. Call it while no
/// session is active.
#[inline(never)]
pub fn calibrate(of_probes: bool) -> Calibration {
    /// The least cost of counted calls so far. A later recording may start on a busier core.
    static LEAST_COUNTED: [AtomicU64; 2] = [const { AtomicU64::new(u64::MAX) }; 2];
    LINK.target.store(dormant as *const () as u64, Relaxed);
    LINK.argument.store((&raw const LAYOUT).expose_provenance(), Relaxed);
    let function = if of_probes { probed } else { traced };
    plan::set_recorded(0, true);
    let measured =
        with_scratch_state(&|thread| own_mark::without_mark(|| calibrate_on(thread, function)));
    plan::set_recorded(0, false);
    let mut calibration = measured.flatten().unwrap_or_else(|| {
        let timed = overheads::cost_of_1000_calls().0;
        let half = Ticks(timed / 2);
        Calibration { timed_inside: half, timed_outside: half, counted: Ticks(timed / 4) }
    });
    let earlier = LEAST_COUNTED[usize::from(of_probes)].fetch_min(calibration.counted.0, Relaxed);
    calibration.counted.0 = calibration.counted.0.min(earlier);
    calibration
}
