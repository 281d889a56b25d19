//! Dies as its argument says, two calls deep, while another thread waits in one.

use std::hint::black_box;
use std::io::BufRead;
use std::sync::Barrier;

use luge::{instrument_sled, log};

luge::channel!(BOOT, size = 64 << 10);
luge::channel!(WORK, size = 64 << 10);

static WAITING: Barrier = Barrier::new(2);
static TOGETHER: Barrier = Barrier::new(8);
static mut JUMP: [u64; 64] = [0; 64];

unsafe extern "C" {
    fn __sigsetjmp(to: *mut [u64; 64], keeps_mask: i32) -> i32;
    fn siglongjmp(to: *mut [u64; 64], result: i32) -> !;
}

#[instrument_sled]
fn wait() {
    log!(BOOT, "waiting");
    WAITING.wait();
    loop {
        std::thread::park();
    }
}

#[instrument_sled]
fn step(number: u64) {
    log!(WORK, Debug, "step {number} of {}", "many");
}

#[instrument_sled]
#[allow(unconditional_recursion)]
fn recurse(depth: u64) -> u64 {
    black_box([recurse(depth + 1); 256])[0]
}

extern "C" fn own_handler(_: i32) {
    if unsafe { JUMP } != [0; 64] {
        unsafe { siglongjmp(&raw mut JUMP, 1) };
    }
    log!(WORK, "in the program's own handler");
    unsafe { libc::_exit(42) };
}

#[instrument_sled]
fn die(how: &str) {
    log!(WORK, Error, "dying of {how}");
    unsafe {
        match how {
            "segv" | "chained" => black_box(8 as *mut u8).write_volatile(1),
            "bus" => {
                let empty = libc::memfd_create(c"empty".as_ptr(), 0);
                let page = libc::mmap(std::ptr::null_mut(), 4096, 1, libc::MAP_SHARED, empty, 0);
                page.cast::<u8>().read_volatile();
            }
            #[cfg(target_arch = "aarch64")]
            "ill" => std::arch::asm!("udf 0"),
            // No division traps here.
            #[cfg(target_arch = "aarch64")]
            "fpe" => _ = libc::raise(libc::SIGFPE),
            #[cfg(target_arch = "x86_64")]
            "ill" => std::arch::asm!("ud2"),
            #[cfg(target_arch = "x86_64")]
            "fpe" => std::arch::asm!("div {}", in(reg) 0u64, out("rax") _, out("rdx") _),
            "together" => std::thread::scope(|scope| {
                let fault = || black_box(8 as *mut u8).write_volatile(1);
                (0..8).for_each(|_| _ = scope.spawn(move || (TOGETHER.wait(), fault())));
            }),
            "after a jump" => {
                if __sigsetjmp(&raw mut JUMP, 1) == 0 {
                    black_box(8 as *mut u8).write_volatile(1);
                }
                std::process::abort();
            }
            "abort" => std::process::abort(),
            "overflow" => _ = recurse(0),
            "panic" => panic!("the planted one"),
            "kill" => _ = libc::raise(libc::SIGKILL),
            "dump" => luge::dump("asked.luge").unwrap(),
            "signal" => {
                libc::raise(libc::SIGUSR2);
                while !std::fs::read_dir("snapshots").unwrap().flatten().any(|it| it.path().extension().is_some_and(|it| it == "luge")) {
                    std::thread::yield_now();
                }
            }
            "input" => {
                libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY);
                println!("ready");
                std::io::stdin().lock().lines().count();
            }
            _ => {}
        }
    }
}

#[instrument_sled(args(key))]
fn serve(key: u32, how: &str) {
    (0..20_000).for_each(step);
    black_box(key);
    die(how);
}

fn main() {
    let how = std::env::args().nth(1).unwrap();
    let _recording = ["chained", "after a jump"].contains(&&*how).then(|| {
        unsafe { libc::signal(libc::SIGSEGV, own_handler as *const () as usize) };
        luge::Recording::builder().crash_dump("crash.luge").flight().unwrap()
    });
    std::thread::spawn(|| log!(BOOT, "started by a thread that has ended")).join().unwrap();
    std::thread::Builder::new().name("waiter".into()).spawn(wait).unwrap();
    WAITING.wait();
    if how == "caught" {
        std::panic::catch_unwind(|| serve(7, "panic")).unwrap_err();
    } else if let Some(reaction) = how.strip_prefix("told, ") {
        // The thread that panicked is still there when this one gives up.
        let (sender, receiver) = std::sync::mpsc::channel::<()>();
        std::thread::spawn(move || {
            _ = std::panic::catch_unwind(|| serve(7, "panic"));
            drop(sender);
            std::thread::sleep(std::time::Duration::MAX);
        });
        let result = receiver.recv();
        match reaction {
            "aborts" => std::process::abort(),
            "panics later" => std::thread::sleep(std::time::Duration::from_millis(1100)),
            _ => {}
        }
        result.unwrap();
    } else if std::env::args().nth(2).is_some() {
        std::thread::spawn(move || serve(7, &how)).join().unwrap();
    } else {
        serve(7, &how);
    }
}
