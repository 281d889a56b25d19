//! Records one random script twice: through the assembly fast paths to `fast.luge`, and through the Rust
//! paths alone to `rust.luge`.
//!
//! Usage: `differential SEED MIN_DURATION_NS|default KIND...`, where each kind allows some [`Step`]s.
//! Each run is a forked child, so both have the same addresses. The script alone moves their clocks.
//! With `outside` for the minimum duration, the script runs once on the real clock, for the command to trace.

mod counter;

use std::cell::Cell;
use std::ffi::c_char;
use std::hint::black_box;
use std::panic::{catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use luge::instrument_sled;

const STEPS_PER_RUN: u32 = 4000;
/// The recorder's default minimum duration.
const LONG_NS: u64 = 1000;
/// The recorder checks a call that takes this long against the system's clock.
const CHECKED_NS: u64 = 100_000_000;

/// A counter of one step per nanosecond, and a system clock that agrees with it.
mod clock {
    use std::cell::Cell;
    use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

    pub static NOW_NS: AtomicU64 = AtomicU64::new(1 << 50);
    /// How far the counter has strayed from the system's clock.
    pub static COUNTER_ERROR: AtomicI64 = AtomicI64::new(0);
    /// Outside the script, each read of the system's clock takes time, so that calibration ends.
    pub static IS_SCRIPTED: AtomicBool = AtomicBool::new(false);

    /// How long the script has been off its processor.
    pub static WAITED_NS: AtomicU64 = AtomicU64::new(0);

    thread_local! {
        /// Luge's sampler must neither move the clock nor count as a reader of it.
        static IS_SCRIPTS_THREAD: Cell<bool> = const { Cell::new(false) };
    }

    static IS_TAKEN_OVER: AtomicBool = AtomicBool::new(false);

    /// An instruction that has read the counter during the script.
    struct Reader {
        address: AtomicU64,
        reads: AtomicU64,
    }

    static READERS: [Reader; 256] = [const { Reader { address: AtomicU64::new(0), reads: AtomicU64::new(0) } }; 256];

    /// Takes the place of the C library's function, which would read the real counter in the vDSO.
    #[unsafe(no_mangle)]
    extern "C" fn clock_gettime(clock: libc::clockid_t, time: &mut libc::timespec) -> i32 {
        if !IS_TAKEN_OVER.load(Relaxed) {
            return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as i32;
        }
        let is_moving = IS_SCRIPTS_THREAD.get() && !IS_SCRIPTED.load(Relaxed);
        let mut ns = NOW_NS.fetch_add(if is_moving { 10_000 } else { 0 }, Relaxed);
        if clock == libc::CLOCK_THREAD_CPUTIME_ID || clock < 0 {
            ns -= WAITED_NS.load(Relaxed);
        }
        (time.tv_sec, time.tv_nsec) = ((ns / 1_000_000_000) as i64, (ns % 1_000_000_000) as i64);
        0
    }

    fn read_counter(address: u64) -> u64 {
        if IS_SCRIPTS_THREAD.get() && IS_SCRIPTED.load(Relaxed) {
            let reader = READERS.iter().find(|it| [0, address].contains(&it.address.load(Relaxed))).unwrap();
            reader.address.store(address, Relaxed);
            reader.reads.fetch_add(1, Relaxed);
        }
        NOW_NS.load(Relaxed).wrapping_add_signed(COUNTER_ERROR.load(Relaxed))
    }

    /// Traps each read of the counter.
    pub fn take_over() {
        IS_TAKEN_OVER.store(true, Relaxed);
        IS_SCRIPTS_THREAD.set(true);
        crate::counter::take_over(read_counter);
    }

    pub fn print_readers(run: &str) {
        for reader in READERS.iter().filter(|it| it.address.load(Relaxed) != 0) {
            println!("{run} {} {}", reader.address.load(Relaxed), reader.reads.load(Relaxed));
        }
    }
}

#[derive(Clone, Copy)]
enum Step {
    Call,
    /// Over 600 open calls make the shadow stack grow, and over 256 are not all listed in a new block.
    Recurse,
    CallWithWords,
    CallWithAnyValues,
    CallCompiled,
    /// A call of a function that has the compiler's sleds and is counted without the clock.
    CallCounted,
    CallImport,
    DriveFuture,
    Catch,
    Panic,
    SwitchStacks,
    StepClock,
}

fn steps_of_kind(kind: &str) -> &'static [Step] {
    match kind {
        "calls" => &[Step::Call, Step::Call, Step::Recurse],
        "values" => &[Step::CallWithWords, Step::CallWithAnyValues],
        "compiled" => &[Step::CallCompiled, Step::CallCompiled],
        "counted" => &[Step::CallCounted; 8],
        "imports" => &[Step::CallImport, Step::CallImport],
        "futures" => &[Step::DriveFuture],
        "panics" => &[Step::Catch, Step::Panic],
        "coroutines" => &[Step::SwitchStacks],
        "steps" => &[Step::StepClock],
        other => panic!("no kind {other}"),
    }
}

thread_local! {
    static RANDOM: Cell<u64> = const { Cell::new(0) };
    static STEPS: Cell<&'static [Step]> = const { Cell::new(&[]) };
    static STEPS_LEFT: Cell<u32> = const { Cell::new(STEPS_PER_RUN) };
    static PLACE: Cell<Place> = const { Cell::new(Place::OUTERMOST) };
    /// The coroutines that are not running.
    static SUSPENDED: [Cell<Option<Coroutine<(), (), ()>>>; 2] = const { [const { Cell::new(None) }; 2] };
}

/// What surrounds the running step.
#[derive(Clone, Copy)]
struct Place {
    depth: u32,
    is_in_catch: bool,
    /// Null on the thread's own stack.
    yielder: *const Yielder<(), ()>,
}

impl Place {
    const OUTERMOST: Self = Self { depth: 0, is_in_catch: false, yielder: std::ptr::null() };
}

/// SplitMix64.
fn random() -> u64 {
    RANDOM.set(RANDOM.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
    let mixed = (RANDOM.get() ^ RANDOM.get() >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

fn below(limit: u64) -> u64 {
    random() % limit
}

/// A word of any magnitude and either sign.
fn random_word() -> u64 {
    let word = random() >> below(64);
    if below(4) == 0 { !word } else { word }
}

/// A C string, which may be longer than a value can be.
fn random_text() -> &'static str {
    const TEXT: &str = "Sphinx of black quartz, judge my vow. Pack my box with five dozen liquor jugs. \
                        How vexingly quick daft zebras jump. The five boxing wizards jump quickly.\0";
    &TEXT[below(TEXT.len() as u64) as usize..]
}

/// Mostly little or no time passes. Longer waits lie on either side of one of the recorder's limits.
fn pass_time() {
    let ns = match below(256) {
        0 => (1 << 32) - 1 + below(3),
        1 => CHECKED_NS - 1 + below(3),
        2..24 => LONG_NS - 1 + below(3),
        24..128 => below(200),
        _ => 0,
    };
    clock::NOW_NS.fetch_add(ns, Relaxed);
    if ns >= CHECKED_NS {
        clock::WAITED_NS.fetch_add(ns / 3, Relaxed);
    }
}

/// The body of every traced function: some time, and some more steps.
#[inline(never)]
extern "C-unwind" fn body() -> u64 {
    let place = PLACE.get();
    pass_time();
    for _ in 0..below(if place.depth < 12 { 3 } else { 2 }) {
        if STEPS_LEFT.get() > 0 {
            PLACE.set(Place { depth: place.depth + 1, ..place });
            take_step();
            pass_time();
        }
    }
    PLACE.set(place);
    random_word()
}

fn take_step() {
    STEPS_LEFT.set(STEPS_LEFT.get() - 1);
    let place = PLACE.get();
    match STEPS.get()[below(STEPS.get().len() as u64) as usize] {
        Step::Call => _ = [plain_traced, inlined_traced, large_frame_traced][below(3) as usize](),
        Step::Recurse => recursive_traced(if below(500) == 0 && place.depth < 4 { 700 } else { below(4) }),
        Step::CallWithWords => {
            let bits = random_word();
            let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
            words_traced(bits as u8, bits as i16, bits, single, double, bits & 1 != 0, char::from(bits as u8), bits as _);
        }
        Step::CallWithAnyValues => {
            let depth = if below(300) == 0 && place.depth < 4 { 300 } else { 0 };
            let (number, text) = (random_word(), random_text());
            _ = any_values_traced(depth, (number & 1 != 0).then_some(number), number.into(), -i128::from(number), text, text.as_bytes());
        }
        Step::CallCompiled => _ = [compiled_traced, tail_calling_traced][below(2) as usize](),
        Step::CallCounted => _ = [compiled_traced, tail_calling_traced, other_compiled_traced][below(3) as usize](),
        Step::CallImport => call_import(),
        Step::DriveFuture => match below(3) {
            0 => drive(future_traced()),
            1 => drive(future_with_values_traced(random_word())),
            _ => drive(outer_future_traced()),
        },
        Step::Catch => {
            PLACE.set(Place { is_in_catch: true, ..place });
            _ = catch_unwind(|| body());
        }
        Step::Panic if place.is_in_catch => resume_unwind(Box::new(())),
        Step::SwitchStacks if below(4) == 0 => switch_stacks(),
        Step::StepClock if below(8) == 0 => {
            let error = [0, 0, -1, -(LONG_NS as i64), -(1 << 40), 1 << 45][below(6) as usize];
            clock::COUNTER_ERROR.store(error, Relaxed);
        }
        Step::Panic | Step::SwitchStacks | Step::StepClock => _ = body(),
    }
}

#[instrument_sled]
#[inline(never)]
fn plain_traced() -> u64 {
    body()
}

/// An optimised build gives both calls one stack pointer.
#[instrument_sled]
#[inline(never)]
fn inlined_traced() -> u64 {
    #[instrument_sled]
    #[inline(always)]
    fn inner_traced() -> u64 {
        body()
    }
    inner_traced()
}

/// An optimised build may pass one sled before it makes room for the array, and the other after.
#[instrument_sled]
#[inline(never)]
fn large_frame_traced() -> u64 {
    black_box(&[0u64; 600])[7] ^ body()
}

#[instrument_sled]
#[inline(never)]
fn recursive_traced(depth: u64) {
    if depth == 0 {
        body();
    } else {
        recursive_traced(depth - 1);
    }
    pass_time();
}

#[instrument_sled(args(byte, short, word, single, double, flag, letter, pointer), ret)]
#[inline(never)]
fn words_traced(byte: u8, short: i16, word: u64, single: f32, double: f64, flag: bool, letter: char, pointer: *const u8) -> u64 {
    black_box((byte, short, word, single, double, flag, letter, pointer));
    body()
}

#[instrument_sled(args(depth, maybe, wide, signed, text, bytes, unit = ()), ret)]
#[inline(never)]
fn any_values_traced(depth: u32, maybe: Option<u64>, wide: u128, signed: i128, text: &str, bytes: &[u8]) -> Result<u64, ()> {
    if depth > 0 {
        return black_box(any_values_traced(depth - 1, maybe, wide, signed, text, bytes));
    }
    Some(body()).filter(|word| word & 1 != 0).ok_or(())
}

#[inline(never)]
extern "C-unwind" fn compiled_traced() -> u64 {
    black_box(body())
}

#[inline(never)]
extern "C-unwind" fn other_compiled_traced() -> u64 {
    black_box(body()) ^ 1
}

#[inline(never)]
extern "C-unwind" fn tail_calling_traced() -> u64 {
    pass_time();
    compiled_traced()
}

type Callback = extern "C-unwind" fn() -> u64;

/// How the recording sees the functions of `relay.c`. Narrow types must ignore the rest of their registers.
const IMPORTS: [&str; 6] = [
    "relay_bare()",
    "relay_by_jump(callback: ptr) -> ptr",
    "relay_narrow(callback: ptr, a: u8, b: i8, c: u16, d: i16, e: u32, f: i32, g: bool) -> i32",
    "relay_wide(callback: ptr, a: u64, b: i64, c: ptr) -> u64",
    "relay_text(callback: ptr, text: str) -> i64",
    "relay_floats(callback: ptr, a: f64, b: f32) -> f64",
];

unsafe extern "C-unwind" {
    safe fn relay_bare(callback: Callback);
    safe fn relay_by_jump(callback: Callback);
    safe fn relay_narrow(callback: Callback, a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64);
    safe fn relay_wide(callback: Callback, a: u64, b: u64, c: u64);
    safe fn relay_text(callback: Callback, text: *const c_char);
    safe fn relay_floats(callback: extern "C-unwind" fn() -> f64, a: f64, b: f64);
}

fn call_import() {
    extern "C-unwind" fn float_body() -> f64 {
        f64::from_bits(body())
    }
    let word = random_word;
    match below(12) {
        0 | 1 => relay_bare(body),
        2 | 3 => relay_by_jump(compiled_traced),
        4..7 => relay_narrow(body, word(), word(), word(), word(), word(), word(), word()),
        7..9 => relay_wide(body, word(), word(), word()),
        9 => relay_text(body, random_text().as_ptr().cast()),
        _ => relay_floats(float_body, f64::from_bits(word()), f64::from_bits(word())),
    }
}

fn random_polls() -> impl Future<Output = u64> {
    std::future::poll_fn(|_| if body() & 1 == 0 { Poll::Pending } else { Poll::Ready(random_word()) })
}

#[instrument_sled]
async fn future_traced() -> u64 {
    random_polls().await
}

#[instrument_sled(args(word), ret)]
async fn future_with_values_traced(word: u64) -> u64 {
    random_polls().await ^ word
}

#[instrument_sled]
async fn outer_future_traced() -> u64 {
    future_traced().await ^ future_with_values_traced(random_word()).await
}

/// Polls `future` a few times, and so cancels it if that is not enough.
fn drive(future: impl Future) {
    let mut future = std::pin::pin!(future);
    // The first waker's table can be redirected, and the second's cannot.
    let waker = if below(4) == 0 { Waker::noop().clone() } else { unsafe { Waker::new(below(9) as *const (), &WAKER_TABLE) } };
    for _ in 0..below(5) {
        if future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            return;
        }
        for _ in 0..below(3) {
            pass_time();
            black_box(&waker).wake_by_ref();
        }
        body();
    }
}

static WAKER_TABLE: RawWakerVTable = RawWakerVTable::new(clone_waker, wake_task, wake_task, drop_waker);

fn clone_waker(data: *const ()) -> RawWaker {
    RawWaker::new(data, &WAKER_TABLE)
}

fn wake_task(data: *const ()) {
    black_box(data);
}

fn drop_waker(_: *const ()) {}

/// Suspends the running coroutine, or resumes one from the thread's own stack.
fn switch_stacks() {
    if let Some(yielder) = unsafe { PLACE.get().yielder.as_ref() } {
        return yielder.suspend(());
    }
    SUSPENDED.with(|all| {
        let slot = &all[below(2) as usize];
        let mut coroutine = slot.take().unwrap();
        coroutine.resume(());
        slot.set(Some(coroutine));
    });
}

fn new_coroutine() -> Coroutine<(), (), ()> {
    Coroutine::with_stack(DefaultStack::new(8 << 20).unwrap(), |yielder: &Yielder<(), ()>, ()| {
        loop {
            PLACE.set(Place { yielder, ..Place::OUTERMOST });
            plain_traced();
            yielder.suspend(());
        }
    })
}

/// The snapshot is taken in here, so its checkpoint has an entry that no block has yet.
#[instrument_sled(args(word))]
fn open_at_the_end_traced(word: u64, inside: &dyn Fn()) {
    black_box(word);
    inside();
}

fn run_script() {
    while STEPS_LEFT.get() > 0 {
        PLACE.set(Place::OUTERMOST);
        take_step();
    }
}

fn record(run: &str, min_duration: Option<Duration>) -> ! {
    luge::__private::FORCE_RUST_PATHS.store(run == "rust", Relaxed);
    clock::take_over();
    let mut builder = luge::Recording::builder().all_wakers().only("*_traced").budget(100);
    builder = IMPORTS.into_iter().fold(builder, luge::Builder::import);
    builder = min_duration.into_iter().fold(builder, luge::Builder::min_duration);
    let recording = builder.flight().unwrap();

    if STEPS.get().iter().any(|step| matches!(step, Step::CallCounted)) {
        // A script is too short for its calls to prove hot.
        use luge::__private::timing::{self, Counting};
        (0..1000).filter(|&id| timing::of(id) == Counting::WhenHot).for_each(|id| timing::set(id, Counting::Always));
    }

    clock::IS_SCRIPTED.store(true, Relaxed);
    // This recursion uses up the room for values.
    if STEPS.get().iter().any(|step| matches!(step, Step::CallWithWords)) {
        let text = "x".repeat(128 + below(2) as usize);
        _ = any_values_traced(2400, None, 0, 0, &text, &text.as_bytes()[below(128) as usize..]);
    }
    // Even a script of counted calls has this timed one.
    plain_traced();
    // Only Rust makes a new context, so the fast paths get most of their work in the later runs.
    let seed = RANDOM.get();
    for _ in 0..3 {
        RANDOM.set(seed);
        STEPS_LEFT.set(STEPS_PER_RUN / 2);
        run_script();
    }
    clock::COUNTER_ERROR.store(0, Relaxed);
    open_at_the_end_traced(random(), &|| {
        clock::IS_SCRIPTED.store(false, Relaxed);
        recording.snapshot(format!("{run}.luge")).unwrap();
    });
    clock::print_readers(run);
    unsafe { libc::_exit(0) }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [seed, min_duration_ns, kinds @ ..] = &arguments[..] else { panic!("too few arguments") };
    RANDOM.set(seed.parse().unwrap());
    STEPS.set(Vec::from_iter(kinds.iter().flat_map(|kind| steps_of_kind(kind)).copied()).leak());
    let coroutines = [new_coroutine(), new_coroutine()];
    SUSPENDED.with(|all| all.iter().zip(coroutines).for_each(|(slot, it)| slot.set(Some(it))));
    if min_duration_ns == "outside" {
        run_script();
        open_at_the_end_traced(0, &|| ());
    }
    for run in ["fast", "rust"].into_iter().filter(|_| min_duration_ns != "outside") {
        let (child, mut status) = (unsafe { libc::fork() }, 0);
        if child == 0 {
            record(run, min_duration_ns.parse().ok().map(Duration::from_nanos));
        }
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        assert_eq!(status, 0, "the {run} run failed");
    }
    // Dropping a coroutine would unwind it.
    SUSPENDED.with(|all| all.iter().for_each(|slot| std::mem::forget(slot.take())));
}
