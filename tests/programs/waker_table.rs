//! Checks that a waker works, keeps its identity, and has its own functions again after each recording.

use std::hint::black_box;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, RawWaker, RawWakerVTable, Wake, Waker};
use std::time::{Duration, Instant};

use luge::Recording;

struct Task(AtomicU64);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        assert!(self.0.fetch_add(1, Relaxed) < u64::MAX, "a waker may panic");
    }
}

#[luge::instrument_sled]
async fn never() {
    std::future::pending::<()>().await;
}

fn functions(waker: &Waker) -> [usize; 4] {
    unsafe { black_box(std::ptr::from_ref(waker.vtable())).cast::<[usize; 4]>().read_volatile() }
}

/// The table of an executor that luge does not know, and that recognises its wakers by it.
static OWN_TABLE: RawWakerVTable =
    RawWakerVTable::new(|data| RawWaker::new(data, &OWN_TABLE), |_| _ = black_box(1), |_| _ = black_box(2), |_| ());

fn check_unknown_executor() {
    let waker = black_box(unsafe { Waker::new(std::ptr::null(), &OWN_TABLE) });
    let own = functions(&waker);
    for (builder, is_changed) in [(Recording::builder(), false), (Recording::builder().all_wakers(), true), (Recording::builder(), false)] {
        let _recording = builder.flight().unwrap();
        assert!(pin!(never()).poll(&mut Context::from_waker(&waker)).is_pending());
        assert_eq!(functions(&waker) != own, is_changed);
        assert!(is_changed || black_box(&waker).vtable() == &OWN_TABLE);
    }
}

fn main() {
    check_unknown_executor();
    let task = Arc::new(Task(AtomicU64::new(0)));
    let waker = black_box(Waker::from(task.clone()));
    let (own, earlier) = (functions(&waker), waker.clone());
    let show_waker = || assert!(pin!(never()).poll(&mut Context::from_waker(&waker)).is_pending());
    std::panic::set_hook(Box::new(|info| assert!(info.to_string().contains("a waker may panic"), "{info}")));
    for (builder, is_changed) in [(Recording::builder(), true), (Recording::builder().no_waits(), false), (Recording::builder(), true)] {
        let recording = builder.flight().unwrap();
        show_waker();
        assert_eq!(functions(&waker) != own, is_changed);
        assert!(earlier.will_wake(&waker.clone()));
        task.0.store(0, Relaxed);
        waker.wake_by_ref();
        black_box(waker.clone()).wake();
        assert_eq!(task.0.swap(u64::MAX, Relaxed), 2);
        assert!(std::panic::catch_unwind(|| waker.wake_by_ref()).is_err());
        recording.stop().unwrap();
        assert_eq!(functions(&waker), own);
    }

    // Wakes that are too hot for the budget are let go, like a function.
    let (_recording, began) = (Recording::builder().flight().unwrap(), Instant::now());
    show_waker();
    while functions(&waker) != own {
        assert!(began.elapsed() < Duration::from_secs(60));
        (0..1000).for_each(|_| waker.wake_by_ref());
    }
}
