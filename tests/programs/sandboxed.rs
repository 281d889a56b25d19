//! A program under a seccomp filter or a limit on memory, one case for each first argument.

use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::thread;

use luge::instrument_sled;

#[instrument_sled]
#[inline(never)]
fn leaf() {}

#[instrument_sled(args(text))]
fn descend(depth: u64, text: &str) -> u64 {
    if depth == 0 { 0 } else { black_box(descend(depth - 1, text)) + 1 }
}

include!("forbid.rs");

const UNUSUAL: [libc::c_long; 5] =
    [libc::SYS_perf_event_open, libc::SYS_membarrier, libc::SYS_memfd_create, libc::SYS_munlock, libc::SYS_madvise];

/// Ten calls of `leaf`, on this thread and on one that never ends, since glibc calls `madvise` as a thread does.
fn work() {
    (0..5).for_each(|_| leaf());
    let (tell, hear) = std::sync::mpsc::channel();
    thread::spawn(move || {
        (0..5).for_each(|_| leaf());
        tell.send(()).unwrap();
        loop {
            thread::park();
        }
    });
    hear.recv().unwrap();
    // Long enough for some checkpoints.
    thread::sleep(std::time::Duration::from_millis(50));
}

fn kilobytes(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

fn run_again(case: &str) {
    panic!("{}", std::process::Command::new(std::env::current_exe().unwrap()).arg(case).exec());
}

fn main() {
    let number = |at| std::env::args().nth(at).unwrap().parse::<u64>().unwrap();
    match std::env::args().nth(1).unwrap().as_str() {
        "work" => work(),
        "killing-from-the-start" => {
            filter(&UNUSUAL, libc::SECCOMP_RET_KILL_PROCESS);
            // As if a service manager had set the filter, and the variable.
            unsafe { std::env::set_var("LUGE_OPTIONS", std::env::args().nth(2).unwrap()) };
            run_again("work");
        }
        "killing-later" => {
            filter(&UNUSUAL, libc::SECCOMP_RET_KILL_PROCESS);
            work();
        }
        "listen" => {
            let calls: Vec<_> = std::env::args().skip(2).map(|it| it.parse().unwrap()).collect();
            filter(&calls, libc::SECCOMP_RET_KILL_PROCESS);
            luge::listen().unwrap();
            println!("ready");
            for _ in std::io::stdin().lines() {
                work();
                println!("done");
            }
        }
        "only-glibcs-advice" => {
            let step = |code, jt, jf, k| libc::sock_filter { code, jt, jf, k };
            install(&mut [
                step(0x20, 0, 0, 0),
                step(0x15, 0, 3, libc::SYS_madvise as u32),
                step(0x20, 0, 0, 32),
                step(0x15, 1, 0, libc::MADV_DONTNEED as u32),
                step(0x06, 0, 0, libc::SECCOMP_RET_KILL_PROCESS),
                step(0x06, 0, 0, libc::SECCOMP_RET_ALLOW),
            ]);
            let recording = luge::Recording::builder().flight().unwrap();
            work();
            assert_eq!(recording.stop().unwrap().calls(), 10);
        }
        "no-sync-core" => {
            filter(&[libc::SYS_membarrier], libc::SECCOMP_RET_ERRNO | libc::EINVAL as u32);
            for _ in 0..2 {
                let recording = luge::Recording::builder().flight().unwrap();
                assert_eq!((leaf(), recording.stop().unwrap().calls()), ((), 1));
            }
            let recording = luge::Recording::builder().only("*::leaf").stream("trace.luge").unwrap();
            work();
            assert_eq!(recording.stop().unwrap().calls(), 10);
            work();
            eprintln!("{}", luge::Recording::builder().flight().unwrap_err());
        }
        // Prints the kilobytes of address space that each of so many threads took, under a limit of so many MiB.
        "threads" => {
            unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
            let before = kilobytes("VmSize:");
            if let extra @ 1.. = number(3) << 20 {
                let limit = libc::rlimit { rlim_cur: (before << 10) + extra, rlim_max: libc::RLIM_INFINITY };
                assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
            }
            let (tell, hear) = std::sync::mpsc::channel();
            for _ in 0..number(2) {
                let tell = tell.clone();
                let run = move || {
                    tell.send(leaf()).unwrap();
                    loop {
                        thread::park();
                    }
                };
                thread::Builder::new().stack_size(32 << 10).spawn(run).unwrap();
                hear.recv().unwrap();
            }
            println!("{}", (kilobytes("VmSize:") - before) / number(2));
        }
        "deep-under-a-limit" => {
            let limit = libc::rlimit { rlim_cur: 4 << 30, rlim_max: libc::RLIM_INFINITY };
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
            let deep = thread::Builder::new().stack_size(64 << 20).spawn(|| descend(4999, "sixteen bytes..."));
            assert_eq!(deep.unwrap().join().unwrap(), 4999);
        }
        other => panic!("no case {other}"),
    }
}
