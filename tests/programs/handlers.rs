//! Uses of `Handler`, one for each argument.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};

use luge::{ErrorKind, Event, Handler, Recording, instrument_sled};

#[instrument_sled(args(x))]
#[inline(never)]
fn leaf(x: f64) -> f64 {
    x * 1.5
}

#[instrument_sled]
fn caller() -> f64 {
    leaf(2.0) + leaf(4.0)
}

#[instrument_sled]
async fn future() {}

fn install(glob: &str, handle: impl Fn(&Event) + Send + Sync + 'static) -> Result<Handler, luge::Error> {
    unsafe { Handler::install(glob, handle) }
}

fn logged(glob: &str) -> (Handler, impl Fn() -> String + use<>) {
    let log = Arc::new(Mutex::new(String::new()));
    let shared = log.clone();
    let handle = move |event: &Event| {
        let (arrow, poll) = (if event.is_exit() { '<' } else { '>' }, if event.is_poll() { "*" } else { "" });
        *shared.lock().unwrap() += &format!("{arrow}{}{poll} ", &event.name()["handlers::".len()..]);
    };
    (install(glob, handle).unwrap(), move || std::mem::take(&mut *log.lock().unwrap()))
}

fn poll() {
    assert!(std::pin::pin!(future()).poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

fn main() {
    let code = || unsafe { (leaf as *const [u8; 32]).read_volatile() };
    let untouched = code();
    match std::env::args().nth(1).unwrap().as_str() {
        "alone" => {
            let ((all, all_saw), (_one, one_saw)) = (logged("*"), logged("*::caller"));
            assert_eq!((caller(), poll()), (9.0, ()));
            assert_eq!(all_saw(), ">caller >leaf <leaf >leaf <leaf <caller >future* <future* ");
            drop(all);
            caller();
            assert_eq!((all_saw(), one_saw()), (String::new(), ">caller <caller ".repeat(2)));
        }
        "beside" => {
            let (_handler, saw) = logged("*e*");
            let builder = Recording::builder().min_duration(Default::default()).skip("*::caller");
            let recording = builder.stream("t.luge").unwrap();
            (caller(), poll(), recording.stop().unwrap(), caller());
            assert_eq!(saw().matches('<').count(), 7);
        }
        "during" => {
            let recording = Recording::builder().stream("t.luge").unwrap();
            caller();
            let (handler, saw) = logged("*::leaf");
            (caller(), drop(handler), caller(), recording.stop().unwrap());
            assert_eq!(saw(), ">leaf <leaf ".repeat(2));
        }
        "churn" => {
            let recording = Recording::builder().stream("t.luge").unwrap();
            let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().matches("r-xp").count();
            drop(logged("*"));
            let before = mappings();
            (0..100).for_each(|_| drop(logged("*")));
            assert_eq!((mappings(), recording.stop().unwrap().calls()), (before, 0));
        }
        "misuse" => {
            static CALLS: AtomicU64 = AtomicU64::new(0);
            assert!(install("laef", |_| ()).unwrap_err().to_string().contains("Nearest: `handlers::leaf`"));
            let _panics = install("*", |_| panic!("only once")).unwrap();
            let _recurses = install("*", |_| _ = CALLS.fetch_add(leaf(1.0) as u64, Relaxed)).unwrap();
            assert_eq!((caller(), CALLS.load(Relaxed)), (9.0, 6));
            let _rest: Vec<_> = (0..6).map(|_| install("*", |_| ()).unwrap()).collect();
            assert_eq!(install("*", |_| ()).unwrap_err().kind(), ErrorKind::InvalidOption);
        }
        "threads" => {
            static IS_DONE: AtomicBool = AtomicBool::new(false);
            let run = || while !IS_DONE.load(Relaxed) { assert_eq!(black_box(caller as fn() -> f64)(), 9.0) };
            let threads = [(); 2].map(|()| std::thread::spawn(run));
            for _ in 0..100 {
                let calls = Arc::new(AtomicU64::new(0));
                let counted = calls.clone();
                let handler = install("*", move |_| _ = counted.fetch_add(1, Relaxed)).unwrap();
                (caller(), drop(handler));
                assert!(Arc::into_inner(calls).expect("it has been freed").into_inner() >= 6);
            }
            IS_DONE.store(true, Relaxed);
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        }
        other => panic!("no case {other}"),
    }
    assert_eq!(code(), untouched);
}
