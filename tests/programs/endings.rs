//! Makes some calls, and then ends as its argument says, inside a call, while another thread waits in one.

use std::hint::black_box;
use std::io::BufRead;
use std::os::unix::process::CommandExt;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use luge::{instrument_sled, log};

luge::channel!(APP, size = 64 << 10);

static WAITING: Barrier = Barrier::new(2);

#[instrument_sled]
fn short(number: u64) -> u64 {
    black_box(number)
}

#[instrument_sled]
fn job() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(20) {}
}

fn work() {
    (0..1000).for_each(|number| _ = short(number));
    (0..100).for_each(|_| job());
}

#[instrument_sled]
fn wait() {
    WAITING.wait();
    loop {
        std::thread::park();
    }
}

/// Tells the test this process's id, and waits for a line.
fn pause() {
    println!("{}", std::process::id());
    std::io::stdin().lock().lines().next();
}

#[instrument_sled(args(key))]
fn last(key: u64, how: &str) {
    std::thread::sleep(Duration::from_millis(500));
    log!(APP, "ending by {how}");
    match how {
        "return" => {}
        "signal" => pause(),
        "abort" => std::process::abort(),
        "segv" => unsafe { black_box(8 as *mut u8).write_volatile(1) },
        "kill" => unsafe { _ = libc::raise(libc::SIGKILL) },
        "_exit" => unsafe { libc::_exit(0) },
        "exec" => panic!("{}", std::process::Command::new("true").exec()),
        _ => panic!("no ending `{how}`"),
    }
}

fn serve(how: &str) {
    std::thread::spawn(wait);
    WAITING.wait();
    std::thread::spawn(work).join().unwrap();
    work();
    last(7, how);
}

fn in_child(work: impl FnOnce()) {
    match unsafe { libc::fork() } {
        0 => {
            work();
            unsafe { libc::_exit(0) }
        }
        child => unsafe { assert_eq!(libc::waitpid(child, &mut 0, 0), child) },
    }
}

fn count(folder: &str) -> usize {
    std::fs::read_dir(folder).unwrap().count()
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let how = arguments.get(1).map_or("return", String::as_str);
    match arguments[0].as_str() {
        "itself" => serve(how),
        "child" => in_child(|| serve(how)),
        "grandchild" => in_child(|| in_child(|| serve(how))),
        "daemon" => {
            assert_eq!(unsafe { libc::daemon(1, 1) }, 0);
            unsafe { libc::close_range(3, u32::MAX, 0) };
            pause();
            serve(how);
        }
        "closing" => {
            unsafe { libc::close_range(3, u32::MAX, 0) };
            serve(how);
        }
        "again" => {
            work();
            let program = std::env::current_exe().unwrap();
            panic!("{}", std::process::Command::new(program).args(["itself", how]).exec());
        }
        "workers" => {
            for _ in 0..200 {
                in_child(work);
                in_child(|| ());
            }
        }
        "alone" => {
            work();
            std::thread::sleep(Duration::from_millis(300));
            work();
            println!("{} threads, {} descriptors", count("/proc/self/task"), count("/proc/self/fd"));
        }
        "first thread leaves" => {
            std::thread::spawn(|| {
                std::thread::sleep(Duration::from_millis(300));
                work();
                unsafe { libc::_exit(0) };
            });
            work();
            unsafe { libc::syscall(libc::SYS_exit, 0) };
        }
        "flood" => {
            for _ in 0..4 {
                std::thread::spawn(|| (0..).for_each(|number| _ = short(number)));
            }
            pause();
        }
        "after a pause" => {
            pause();
            (0..3_000_000).for_each(|number| _ = short(number));
            println!("done");
        }
        other => panic!("no place `{other}`"),
    }
}
