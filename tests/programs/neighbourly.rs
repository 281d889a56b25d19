//! Has locks, handlers or limits of its own, as its argument says, and starts a ring file beside them.

use std::fs::File;
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

luge::channel!(LOG);

#[luge::instrument_sled]
fn work() {
    black_box(());
}

#[inline(never)]
fn log() {
    luge::log!(LOG, "a message");
}

fn start(ring_file: &str) -> luge::Recording {
    let builder = luge::Recording::builder().min_duration(std::time::Duration::ZERO);
    builder.budget(100.0).ring_file(ring_file).flight().unwrap()
}

/// Runs an `fcntl` `command` for a write lock on the whole file. Returns the type in the reply.
fn lock(file: &File, command: i32) -> i32 {
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_WRLCK as i16;
    assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) }, 0);
    lock.l_type.into()
}

/// Checks that record locks on the files `names` outlast the start of a recording.
fn keep_locks(ring_file: &str, names: &[String]) {
    let open = |name| File::options().write(true).open(name).unwrap();
    let files: Vec<_> = names.iter().map(open).collect();
    files.iter().for_each(|file| _ = lock(file, libc::F_SETLK));
    let _recording = start(ring_file);
    for (file, name) in files.iter().zip(names) {
        assert_eq!(lock(file, libc::F_OFD_GETLK), libc::F_WRLCK, "{name}");
    }
}

fn keep_one_shot_handler() {
    static SIGNALS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn count(_: i32) {
        SIGNALS.fetch_add(1, SeqCst);
    }
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = count as *const () as usize;
    action.sa_flags = libc::SA_RESETHAND;
    unsafe { libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut()) };
    let _recording = start("ring");
    (0..100).for_each(|_| work());
    File::create("ring").unwrap();
    (0..100).for_each(|_| work());
    for _ in 0..2 {
        println!("{}", SIGNALS.load(SeqCst));
        unsafe { libc::raise(libc::SIGBUS) };
    }
}

fn log_with_signals_blocked() {
    let _recording = start("ring");
    log();
    File::create("ring").unwrap();
    let thread = std::thread::spawn(|| unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
        log();
    });
    thread.join().unwrap();
}

/// Splits a mapping until the kernel allows no more, and only then touches the truncated file.
fn run_out_of_mappings() {
    const PAGES: usize = 1 << 22;
    let _recording = start("ring");
    (0..100).for_each(|_| work());
    File::create("ring").unwrap();
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let start = libc::mmap(std::ptr::null_mut(), PAGES * page_bytes, libc::PROT_NONE, flags, -1, 0);
        for page in (0..PAGES).step_by(2) {
            if libc::mprotect(start.add(page * page_bytes), page_bytes, libc::PROT_READ) != 0 {
                break;
            }
        }
        // This ends a thread that faults for ever.
        libc::alarm(30);
        (0..100).for_each(|_| work());
        libc::munmap(start, PAGES * page_bytes);
    }
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &*arguments[0] {
        "locks" => keep_locks(&arguments[1], &arguments[2..]),
        "one-shot" => keep_one_shot_handler(),
        "blocked" => log_with_signals_blocked(),
        "mappings" => run_out_of_mappings(),
        other => panic!("{other}"),
    }
}
