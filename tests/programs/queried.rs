//! A host that is hard on queries. It does the cases in its arguments, or else each line of its input.

use std::ffi::CString;
use std::hint::black_box;
use std::io::BufRead;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use luge::instrument_sled;

#[instrument_sled]
#[inline(never)]
fn leaf() {}

#[instrument_sled]
#[inline(never)]
fn other() {}

#[instrument_sled(args(text))]
#[inline(never)]
fn request(text: &str) {
    black_box(text);
}

/// Working out its argument takes a millisecond of processor time.
#[instrument_sled(args(cost = burn(Duration::from_millis(1))))]
#[inline(never)]
fn with_costly_argument() {}

/// Working out its argument is brief enough for the value to be queued.
#[instrument_sled(args(cost = burn(Duration::from_micros(40))))]
#[inline(never)]
fn with_brief_cost() {}

/// `maybe` takes one word unless it is `None`, so only some calls' arguments can be queued.
#[instrument_sled(args(number, half, maybe), ret)]
#[inline(never)]
fn mixed(number: i64, half: f32, maybe: Option<u8>) -> u64 {
    black_box((half, maybe));
    number.unsigned_abs()
}

/// It is polled twice, with a wait between.
#[instrument_sled]
async fn waits() {
    let mut is_ready = false;
    std::future::poll_fn(|_| if std::mem::replace(&mut is_ready, true) { Poll::Ready(()) } else { Poll::Pending }).await;
}

fn burn(time: Duration) -> u64 {
    let began = Instant::now();
    while began.elapsed() < time {}
    0
}

fn leaves(count: usize) {
    (0..count).for_each(|_| leaf());
}

fn futures(count: usize, wait: Duration) {
    for _ in 0..count {
        let mut future = std::pin::pin!(waits());
        while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            thread::sleep(wait);
        }
    }
}

fn code_of(function: *const ()) -> [u8; 64] {
    unsafe { function.cast::<[u8; 64]>().read_volatile() }
}

/// Does `work` until the code of `function` changes, which is when the budget sheds it.
fn until_shed(function: *const (), work: impl Fn()) {
    let (patched, began) = (code_of(function), Instant::now());
    while code_of(function) == patched {
        assert!(began.elapsed() < Duration::from_secs(30), "it was never shed");
        work();
    }
}

fn spawn(child: impl FnOnce()) -> libc::pid_t {
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        child();
        std::process::exit(0);
    }
    pid
}

fn fork(child: impl FnOnce()) {
    unsafe { libc::waitpid(spawn(child), ptr::null_mut(), 0) };
}

fn exec_true() {
    panic!("{}", std::os::unix::process::CommandExt::exec(&mut std::process::Command::new("true")));
}

fn kilobytes_mapped() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split("VmSize:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// Prints how many kilobytes of address space each of many threads takes by its first call.
fn address_space() {
    const THREADS: usize = 100;
    let barrier = std::sync::Barrier::new(THREADS + 1);
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| (barrier.wait(), barrier.wait(), leaf(), barrier.wait(), barrier.wait()));
        }
        barrier.wait();
        let before = kilobytes_mapped();
        barrier.wait();
        barrier.wait();
        println!("{}", (kilobytes_mapped() - before) / THREADS as u64);
        barrier.wait();
    });
}

fn call_plugin(path: &str) {
    let path = CString::new(path).unwrap();
    unsafe {
        let function = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"plugin_work".as_ptr());
        assert!(!function.is_null());
        (0..7).for_each(|number| std::mem::transmute::<*mut libc::c_void, extern "C" fn(u32)>(function)(number));
    }
}

extern "C" fn on_signal(_: libc::c_int) {
    other();
}

/// Calls `leaf`, while a signal handler calls `other`.
fn interrupted() {
    let timer = |microseconds: i64| unsafe {
        libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &[0, microseconds, 0, microseconds], 0usize)
    };
    unsafe { libc::signal(libc::SIGALRM, on_signal as *const () as usize) };
    timer(200);
    leaves(3_000_000);
    timer(0);
}

fn run(case: &str) {
    let text = "a".repeat(120);
    match case {
        "leaves" => leaves(100),
        "fork" => fork(|| {
            leaves(500);
            thread::spawn(|| leaves(5000)).join().unwrap();
            fork(|| leaves(50));
        }),
        "fork-exec" => fork(exec_true),
        "fork-prepare-exec" => fork(|| (leaves(3), exec_true()).0),
        "fork-close-all" => fork(|| {
            leaves(3);
            (3..256).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
            leaves(500);
        }),
        "fork-_exit" => fork(|| {
            leaves(500);
            unsafe { libc::_exit(0) }
        }),
        "fork-kill" => fork(|| (leaves(500), unsafe { libc::raise(libc::SIGKILL) }).0),
        "fork-hot" => fork(|| (0..100).for_each(|_| (leaves(100_000), thread::sleep(Duration::from_millis(3))).0)),
        "fork-unpatched" => {
            let mut status = -1;
            unsafe { libc::waitpid(spawn(|| until_shed(leaf as _, leaf)), &mut status, 0) };
            assert_eq!(status, 0);
        }
        "daemon" => _ = spawn(|| _ = spawn(|| (thread::sleep(Duration::from_millis(50)), leaves(500)).1)),
        "lingering" => {
            // It lives for as long as the `luge` command does.
            let client = unsafe { libc::getppid() };
            spawn(|| {
                (1..3).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
                while std::fs::read_link(format!("/proc/{client}/exe")).is_ok() {
                    thread::sleep(Duration::from_millis(20));
                }
            });
        }
        "_exit" => unsafe { libc::_exit(0) },
        "exec" => exec_true(),
        "address-space" => address_space(),
        "requests" => until_shed(request as _, || request(&text)),
        "arguments" => until_shed(with_costly_argument as _, with_costly_argument),
        "brief-arguments" => until_shed(with_brief_cost as _, with_brief_cost),
        "some-brief-arguments" => (0..2000).for_each(|_| with_brief_cost()),
        "mixed" => (0..10_000).for_each(|n| _ = mixed(-n, 0.5, (n % 100 != 0).then_some((n % 2) as u8))),
        "threads" => until_shed(leaf as _, || thread::spawn(leaf).join().unwrap()),
        "flood" => (0..200_000).for_each(|_| request(&text)),
        "futures" => futures(3, Duration::from_millis(50)),
        "many-futures" => futures(1000, Duration::ZERO),
        "interrupted" => interrupted(),
        _ => match case.split_once('=') {
            Some(("plugin", path)) => call_plugin(path),
            Some(("fork-plugin", path)) => fork(|| call_plugin(path)),
            _ => panic!("no case {case}"),
        },
    }
}

fn main() {
    if std::env::args().count() > 1 {
        return std::env::args().skip(1).for_each(|case| run(&case));
    }
    luge::listen().unwrap();
    println!("done");
    for line in std::io::stdin().lock().lines() {
        run(&line.unwrap());
        println!("done");
    }
}
