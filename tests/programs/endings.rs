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

/// Does `work` in a child that has this process's memory, as after `vfork`.
fn work_in_vfork_child() {
    extern "C" fn run(_: *mut libc::c_void) -> i32 {
        work();
        0
    }
    let mut stack = vec![0u128; 1 << 16];
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    unsafe {
        let top = stack.as_mut_ptr_range().end.cast();
        let child = libc::clone(run, top, flags, std::ptr::null_mut());
        assert_eq!(libc::waitpid(child, &mut 0, 0), child);
    }
}

fn leave_first_thread() {
    std::thread::spawn(|| {
        std::thread::sleep(Duration::from_millis(500));
        work();
        unsafe { libc::_exit(0) };
    });
    work();
    unsafe { libc::syscall(libc::SYS_exit, 0) };
}

/// That field of `/proc/self/status`, in bytes.
fn memory(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
}

#[instrument_sled]
fn recurse(depth: u64) {
    match depth {
        0 => unsafe { _ = libc::raise(libc::SIGKILL) },
        _ => recurse(black_box(depth - 1)),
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
        "first thread leaves" => leave_first_thread(),
        "first thread leaves in a namespace" => {
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWPID) }, 0);
            in_child(leave_first_thread);
        }
        "vfork" => {
            for _ in 0..3 {
                work_in_vfork_child();
                std::thread::sleep(Duration::from_millis(250));
            }
            unsafe { libc::raise(libc::SIGKILL) };
        }
        "raw fork" => {
            log!(APP, "before");
            let child = unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD as usize, 0usize) } as i32;
            (0..100).for_each(|_| log!(APP, "in {}", if child == 0 { "child" } else { "parent" }));
            work();
            match child {
                0 => unsafe { libc::_exit(0) },
                _ => unsafe { assert_eq!(libc::waitpid(child, &mut 0, 0), child) },
            }
        }
        "limit" => {
            work();
            log!(APP, "before");
            let (resource, bytes) = match how {
                "roomy" => (libc::RLIMIT_AS, 1 << 40),
                "data" => (libc::RLIMIT_DATA, memory("VmData") + (4 << 20)),
                _ => (libc::RLIMIT_AS, 1 << 20),
            };
            unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }) };
            in_child(|| (work(), log!(APP, "in the child")).0);
            work();
            unsafe { libc::_exit(0) };
        }
        "address space" => {
            // The allocator would otherwise reserve 64 MB for the thread.
            unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
            work();
            let before = memory("VmSize");
            let measure = move || (work(), println!("{}", memory("VmSize") - before));
            std::thread::Builder::new().stack_size(64 << 10).spawn(measure).unwrap().join().unwrap();
        }
        "deep" => recurse(5000),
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
