//! Things that real programs do and that a tracer must not break, one for each argument.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{ptr, thread};

use luge::instrument_sled;

static ALLOCATOR_IS_TRACED: AtomicBool = AtomicBool::new(false);
static HANDLED: AtomicU64 = AtomicU64::new(0);

struct Allocator;

#[instrument_sled]
fn allocate(layout: Layout) -> *mut u8 {
    unsafe { System.alloc(layout) }
}

unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if ALLOCATOR_IS_TRACED.load(Relaxed) { allocate(layout) } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

#[instrument_sled]
#[inline(never)]
#[unsafe(export_name = "traced_leaf")]
fn leaf() {}

#[instrument_sled]
fn in_child() {}

#[instrument_sled]
fn around<T>(inside: impl FnOnce() -> T) -> T {
    inside()
}

#[instrument_sled]
fn descend(depth: u64) -> u64 {
    if depth == 0 { 0 } else { black_box(descend(depth - 1)) + 1 }
}

#[instrument_sled]
extern "C" fn handler(_: libc::c_int) {
    HANDLED.fetch_add(1, Relaxed);
}

extern "C" fn exit_at_once(_: libc::c_int) {
    unsafe { libc::exit(7) }
}

fn leaves(count: usize) {
    (0..count).for_each(|_| leaf());
}

fn fork(child: impl FnOnce()) {
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        child();
        std::process::exit(0);
    }
    let mut status = -1;
    assert_eq!((unsafe { libc::waitpid(pid, &mut status, 0) }, status), (pid, 0));
}

/// Has `handler` interrupt this thread every 100 microseconds, on a small stack of its own.
fn interrupt_with(handler: extern "C" fn(libc::c_int)) {
    unsafe {
        // What the kernel needs, and 6 KiB for an unoptimised handler.
        let ss_size = libc::getauxval(51).max(2048) as usize + (6 << 10);
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let pages = libc::mmap(ptr::null_mut(), page + ss_size, 3, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        libc::mprotect(pages, page, libc::PROT_NONE);
        let stack = libc::stack_t { ss_sp: pages.byte_add(page), ss_flags: 0, ss_size };
        assert_eq!(libc::sigaltstack(&stack, ptr::null_mut()), 0);
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_ONSTACK | libc::SA_RESTART);
        libc::sigaction(libc::SIGALRM, &action, ptr::null_mut());
    }
    set_timer(100);
}

fn set_timer(microseconds: i64) {
    let interval = [0, microseconds, 0, microseconds];
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &interval, 0usize) };
}

#[unsafe(no_mangle)]
fn pause_here() {
    black_box(());
}

fn fails_to_start() {
    let code = || unsafe { (leaf as *const [u8; 16]).read_volatile() };
    let before = code();
    eprintln!("{}", luge::Recording::builder().stream("trace.luge").unwrap_err());
    assert_eq!(code(), before);
    leaves(3);
}

fn ban_writable_code() {
    const PR_SET_MDWE: i32 = 65;
    assert_eq!(unsafe { libc::prctl(PR_SET_MDWE, 1usize, 0usize, 0usize, 0usize) }, 0);
}

fn kilobytes(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

include!("forbid.rs");

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "fork" => {
            let child = || (0..5000).for_each(|_| in_child());
            around(|| (leaves(10), fork(child), leaves(10)));
            thread::spawn(move || fork(child)).join().unwrap();
            fork(|| {
                let mut again = std::process::Command::new(std::env::current_exe().unwrap());
                panic!("{}", std::os::unix::process::CommandExt::exec(again.arg("one")));
            });
        }
        "one" => leaf(),
        "signals" => {
            interrupt_with(handler);
            let mut calls = 0;
            while HANDLED.load(Relaxed) < 500 {
                (_, calls) = (leaf(), calls + 1);
            }
            set_timer(0);
            println!("[{calls}, {}]", HANDLED.load(Relaxed));
        }
        "exit-in-handler" => {
            leaves(1000);
            unsafe { libc::signal(libc::SIGALRM, exit_at_once as *const () as usize) };
            set_timer(2000);
            loop {
                leaf();
            }
        }
        "allocator" => {
            ALLOCATOR_IS_TRACED.store(true, Relaxed);
            (0..20_000).for_each(|n| drop(black_box(Box::new(n))));
            ALLOCATOR_IS_TRACED.store(false, Relaxed);
        }
        "destructors" => {
            struct Noisy;
            impl Drop for Noisy {
                fn drop(&mut self) {
                    leaf();
                }
            }
            thread_local!(static NOISY: Noisy = const { Noisy });
            extern "C" fn late(_: *mut libc::c_void) {
                leaf();
            }
            let mut key = 0;
            unsafe { libc::pthread_key_create(&mut key, Some(late)) };
            let run = move || NOISY.with(|_| unsafe { libc::pthread_setspecific(key, ptr::dangling()) });
            (0..50).for_each(|_| _ = thread::spawn(run).join().unwrap());
        }
        "deep" => {
            let depth = std::env::args().nth(2).unwrap().parse().unwrap();
            let thread = thread::Builder::new().stack_size(256 << 20).spawn(move || (descend(depth), leaf()));
            assert_eq!(thread.unwrap().join().unwrap().0, depth);
        }
        "churn" => {
            (0..10_000).for_each(|_| thread::spawn(|| leaves(2)).join().unwrap());
            println!("{}", kilobytes("VmHWM:"));
        }
        "idle" => {
            let (ready, wait) = std::sync::mpsc::channel();
            for _ in 0..2000 {
                let ready = ready.clone();
                thread::spawn(move || {
 leaf(); ready.send(()).unwrap(); loop { thread::park(); } });
            }
            wait.iter().take(2000).for_each(drop);
            println!("{}", kilobytes("VmHWM:"));
        }
        "no-writable-code" => {
            ban_writable_code();
            fails_to_start();
        }
        "proc-mem" => {
            ban_writable_code();
            let code = || unsafe { (leaf as *const [u8; 16]).read_volatile() };
            let before = code();
            let recording = luge::Recording::builder().proc_mem().stream("trace.luge").unwrap();
            leaves(2);
            fork(|| {
                let own = luge::Recording::builder().only("*::in_child").stream("child.luge").unwrap();
                (in_child(), leaf(), own.stop().unwrap());
            });
            leaves(3);
            recording.stop().unwrap();
            assert_eq!(code(), before);
        }
        "undumpable" => {
            unsafe { (libc::setuid(65534), libc::prctl(libc::PR_SET_DUMPABLE, 0usize)) };
            eprintln!("{}", luge::Recording::builder().proc_mem().flight().unwrap_err());
            let recording = luge::Recording::builder().flight().unwrap();
            assert_eq!((leaf(), recording.stop().unwrap().calls()), ((), 1));
        }
        "no-membarrier" => {
            forbid(libc::SYS_membarrier);
            thread::spawn(|| loop { thread::park() });
            fails_to_start();
        }
        "breakpoint" => {
            let recording = luge::Recording::builder().stream("trace.luge").unwrap();
            black_box(pause_here as fn())();
            leaves(3);
            recording.stop().unwrap();
            leaves(3);
        }
        "close-all" => {
            leaf();
            (3..64).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
            let own: Vec<_> = (0..8).map(|_| std::fs::File::create("own").unwrap()).collect();
            leaves(10_000);
            std::mem::forget(own);
        }
        other => panic!("no case {other}"),
    }
}
