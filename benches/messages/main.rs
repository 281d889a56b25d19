//! What one message costs, beside one bare read of the clock and beside other loggers, and how long
//! `luge recover` takes. Give `messages` or `recover` to run only that part.

mod recover;
#[path = "../table.rs"]
mod table;

use std::hint::black_box;
use std::io::Write;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use table::Target::{self, AtLeast, AtMost};

luge::channel!(BENCH);

/// Few enough that no peer's queue fills, which would have it drop messages.
const BURST: u64 = 5_000;
const ROUNDS: usize = 30;
const TURNS: usize = 8;

/// How many lines the peers' threads have written.
static LINES: AtomicU64 = AtomicU64::new(0);

/// A file that counts its lines.
struct Counted(std::fs::File);

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write_all(bytes)?;
        LINES.fetch_add(bytes.iter().filter(|&&it| it == b'\n').count() as u64, Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn file() -> Counted {
    Counted(tempfile::tempfile().unwrap())
}

/// Nanoseconds for each message.
#[inline(never)]
fn time(count: u64, log: impl Fn(u64, u64)) -> f64 {
    let (began, other) = (Instant::now(), black_box(7));
    (0..count).for_each(|number| log(number, other));
    began.elapsed().as_nanos() as f64 / count as f64
}

/// The best of some bursts. After each, the logger's thread gets time to write `lines`.
fn best(lines: u64, log: impl Fn(u64, u64)) -> f64 {
    let round = |_| {
        let (wanted, ns, began) = (LINES.load(Relaxed) + lines, time(BURST, &log), Instant::now());
        while LINES.load(Relaxed) < wanted {
            assert!(began.elapsed() < Duration::from_secs(10), "messages were dropped");
            std::hint::spin_loop();
        }
        ns
    };
    (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
}

fn read_clock(_: u64, _: u64) {
    // SAFETY: every x86-64 processor has the instruction.
    #[allow(unsafe_code)]
    unsafe {
        std::arch::asm!("rdtsc", out("rax") _, out("rdx") _, options(nomem, nostack));
    }
}

#[inline(always)]
fn ours(a: u64, b: u64) {
    luge::log!(BENCH, "peer {} sent {} bytes", a, b);
}

/// From the first thread's start to the last one's end, over the messages of all.
fn on_threads(threads: u64) -> f64 {
    const COUNT: u64 = 200_000;
    let round = |_| {
        let ready = Barrier::new(threads as usize);
        let run = || (ready.wait(), Instant::now(), time(COUNT, ours), Instant::now());
        let spans: Vec<_> = std::thread::scope(|scope| {
            let running: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
            running.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let took =
            spans.iter().map(|it| it.3).max().unwrap() - spans.iter().map(|it| it.1).min().unwrap();
        took.as_nanos() as f64 / (COUNT * threads) as f64
    };
    (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
}

fn in_turns<const N: usize>(cases: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let mut times = [f64::INFINITY; N];
    for _ in 0..TURNS {
        times.iter_mut().zip(cases).for_each(|(best, case)| *best = best.min(case()));
    }
    times
}

#[allow(missing_docs, reason = "a peer's macro exports others")]
fn messages() {
    // Before the peers' threads want a core.
    let [one, two] = in_turns([&|| on_threads(1), &|| on_threads(2)]);
    let (appender, _guard) = tracing_appender::non_blocking(file());
    tracing_subscriber::fmt().with_writer(appender).init();
    let _guard = ticklog::configure! { sink: ticklog::WriterSink::new(file()) }.unwrap();
    let inqjet = inqjet::InqJetBuilder::default().with_writer(file()).with_buffer_size(1 << 20);
    let _guard = inqjet.with_log_level(inqjet::LevelFilter::Info).build().unwrap();
    let [floor, integers, text, tracing, ticklog, inqjet] = in_turns([
        &|| best(0, read_clock),
        &|| best(0, ours),
        &|| best(0, |a, _| luge::log!(BENCH, "{} asked for {a}", black_box("/search/green/oak"))),
        &|| best(BURST, |a, b| tracing::info!("peer {} sent {} bytes", a, b)),
        &|| best(BURST, |a, b| ticklog::info!("peer {} sent {} bytes", a, b)),
        &|| best(BURST, |a, b| inqjet::info!("peer {} sent {} bytes", a, b)),
    ]);
    for (measure, ns, target) in [
        ("The floor: one `rdtsc`", floor, Target::None),
        ("A message with two integers", integers, AtMost(2.0)),
        ("The same, over many laps of the ring", one, Target::None),
        ("A message with a 17-byte string and an integer", text, Target::None),
    ] {
        table::row(measure, &format!("{ns:.1} ns"), ns / floor, "× floor", target);
    }
    let rates = format!("{:.0} against {:.0} M messages/s", 1e3 / two, 1e3 / one);
    table::row(
        "Two threads on one channel against one",
        &rates,
        one / two,
        "× the messages",
        AtLeast(1.7),
    );
    for (peer, ns, least) in [
        ("`tracing`, non-blocking file appender", tracing, 10.0),
        ("`ticklog`", ticklog, 1.0),
        ("`inqjet`", inqjet, 1.0),
    ] {
        table::row(peer, &format!("{ns:.1} ns"), ns / integers, "× luge", AtLeast(least));
    }
}

fn main() {
    table::run_parts(&[("messages", messages), ("recover", recover::run)]);
}
