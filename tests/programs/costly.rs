//! Tracing that costs more than it may, or that nobody wants any more, one case for each argument.

use std::hint::black_box;
use std::time::{Duration, Instant};

use luge::instrument_sled;

#[instrument_sled(args(x), ret)]
#[inline(never)]
fn hot(x: u64) -> u64 {
    black_box(x)
}

#[instrument_sled]
#[inline(never)]
fn once_in_a_thread() {
    black_box(());
}

fn spin(time: Duration) -> u64 {
    let began = Instant::now();
    while began.elapsed() < time {}
    0
}

#[instrument_sled(args(slow = spin(Duration::from_micros(200))))]
#[inline(never)]
fn with_a_slow_argument() {
    spin(Duration::from_micros(200));
}

#[instrument_sled]
#[inline(never)]
fn serve(then: fn()) {
    then();
}

/// Whether any sled in the first bytes of the function jumps.
#[cfg(target_arch = "x86_64")]
fn is_patched(function: *const ()) -> bool {
    let code = unsafe { function.cast::<[u8; 24]>().read_volatile() };
    code.windows(2).any(|bytes| bytes == [0x48, 0xe9])
}

/// Whether any `b` among the first instructions of the function leaves the program's code.
#[cfg(target_arch = "aarch64")]
fn is_patched(function: *const ()) -> bool {
    const RETURN: u32 = 0xd65f_03c0;
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let own_code = &raw const __executable_start as isize..&raw const etext as isize;
    let code = unsafe { function.cast::<[i32; 8]>().read_volatile() };
    let words = code.into_iter().take_while(|&word| word as u32 != RETURN);
    let mut jumps = (function as isize..).step_by(4).zip(words).filter(|(_, word)| word >> 26 == 5);
    jumps.any(|(address, word)| !own_code.contains(&(address + (word << 6 >> 4) as isize)))
}

/// Does `work` until `function` is unpatched.
fn until_unpatched(function: *const (), work: impl Fn()) {
    let began = Instant::now();
    assert!(is_patched(function));
    while is_patched(function) {
        assert!(began.elapsed() < Duration::from_secs(30), "it stays patched");
        work();
    }
}

fn call_hot_until_unpatched() {
    until_unpatched(hot as *const (), || (0..1000).for_each(|x| _ = hot(x)));
}

/// Runs `child` in the process that `fork` makes, and returns its wait status.
fn in_child(fork: unsafe fn() -> i32, child: fn()) -> i32 {
    let (pid, mut status) = (unsafe { fork() }, -1);
    if pid == 0 {
        child();
        let threads = std::fs::read_dir("/proc/self/task").unwrap().count();
        unsafe { libc::_exit((threads != 1).into()) };
    }
    assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
    status
}

unsafe fn fork() -> i32 {
    unsafe { libc::fork() }
}

unsafe fn raw_fork() -> i32 {
    unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD as usize, 0usize) as i32 }
}

fn shed_by(budget: f64, work: fn()) {
    let recording = luge::Recording::builder().budget(budget).flight().unwrap();
    work();
    println!("{}", recording.stop().unwrap().shed().join(" "));
}

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "fork" => assert_eq!(in_child(fork, call_hot_until_unpatched), 0),
        "raw-fork" => assert_eq!(in_child(raw_fork, call_hot_until_unpatched), 0),
        "hot" => call_hot_until_unpatched(),
        "child-crashes" => {
            let crash = || {
                call_hot_until_unpatched();
                serve(|| std::process::abort());
            };
            assert!(libc::WIFSIGNALED(in_child(fork, crash)));
        }
        "child-is-slow" => {
            let slow = || serve(|| std::thread::sleep(Duration::from_millis(20)));
            assert_eq!(in_child(fork, slow), 0);
        }
        "child-records" => {
            let record = || {
                let own = luge::Recording::builder().budget(100).flight().unwrap();
                assert_eq!((serve(|| ()), own.stop().unwrap().calls()), ((), 1));
            };
            assert_eq!(in_child(fork, record), 0);
        }
        // Its calls alone cost a fraction of this budget.
        "threads" => shed_by(0.5, || {
            let request = || std::thread::spawn(once_in_a_thread).join().unwrap();
            until_unpatched(once_in_a_thread as *const (), request);
        }),
        "arguments" => shed_by(5.0, || until_unpatched(with_a_slow_argument as *const (), with_a_slow_argument)),
        other => panic!("no case {other}"),
    }
}
