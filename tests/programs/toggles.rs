//! Switches sleds while threads run through them: by the patcher alone, or by whole recordings.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use luge_patcher::{Hook, Patcher};

static PASSED: AtomicU64 = AtomicU64::new(0);
static IS_DONE: AtomicBool = AtomicBool::new(false);

#[luge::instrument_sled]
#[inline(never)]
fn sum_to(n: u64) -> u64 {
    if n == 0 { 0 } else { n + black_box(sum_to(n - 1)) }
}

#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn count() {
    std::arch::naked_asm!("lock inc qword ptr [rip + {}]", "ret 144", sym PASSED)
}

/// The stub has saved `x17`, which is not zero afterwards.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn count() {
    std::arch::naked_asm!("adrp x17, {0}", "str x17, [x17, :lo12:{0}]", "ret", sym PASSED)
}

fn patcher() {
    let mut patcher = Patcher::default();
    patcher.adopt(luge_patcher::objects_with_sleds());
    let hook = unsafe { Hook::call(count, 1) };
    for toggle in 0..100_000 {
        assert_eq!(patcher.apply(|_, _| (toggle % 2 == 0).then_some(hook)).unwrap(), []);
    }
    assert!(PASSED.load(Relaxed) > 0, "no thread ever passed a patched sled");
}

fn recordings() {
    for round in 0..120 {
        let builder = luge::Recording::builder().min_duration(Duration::ZERO).buffer(128 << 10);
        let recording = match round % 3 {
            0 => builder.flight(),
            1 => builder.on_full(luge::OnFull::Wait).stream("stream.luge"),
            _ => builder.stream("dropping.luge"),
        };
        let recording = recording.unwrap();
        assert_eq!(sum_to(10), 55);
        if round % 3 == 0 {
            recording.snapshot("flight.luge").unwrap();
        }
        let summary = recording.stop().unwrap();
        assert!(summary.calls() >= 11 && summary.warnings().is_empty(), "{summary:?}");
    }
}

fn main() {
    let run = || {
        while !IS_DONE.load(Relaxed) {
            assert_eq!(sum_to(black_box(20)), 210);
        }
    };
    let threads = [(); 3].map(|()| std::thread::spawn(run));
    if std::env::args().any(|it| it == "patcher") { patcher() } else { recordings() }
    IS_DONE.store(true, Relaxed);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}
