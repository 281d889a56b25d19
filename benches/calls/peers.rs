//! The same leaf under other tracers, each at its cheapest: only the calling thread's time counts,
//! and nothing is written out.

use std::sync::Once;
use std::time::Instant;

use fastrace::collector::{Config, Reporter, SpanContext, SpanRecord};
use luge_tests::{Run, tool};
use tempfile::TempDir;
use tracing_subscriber::{layer::Identity, prelude::*};

use crate::{CALLS_PER_ROUND, best, best_of, mix, time};

/// Few enough for the buffers of a root span or a frame.
const CALLS_PER_BATCH: u32 = 5_000;

/// Rounds as long as everyone else's, each made of batches with their opening and closing.
fn best_in_batches(batch: impl Fn()) -> f64 {
    best_of(|| {
        let began = Instant::now();
        (0..CALLS_PER_ROUND / CALLS_PER_BATCH).for_each(|_| batch());
        began.elapsed().as_nanos() as f64 / f64::from(CALLS_PER_ROUND)
    })
}

pub fn tracing() -> f64 {
    #[tracing::instrument(skip_all)]
    #[inline(never)]
    fn leaf(x: u64) -> u64 {
        mix(x)
    }
    // A registry with no layer at all never frees its spans.
    let registry = tracing_subscriber::registry().with(Identity::new());
    tracing::subscriber::with_default(registry, || best(leaf))
}

/// With `is_collected`, each batch also waits for the work that fastrace leaves to its own thread.
pub fn fastrace(is_collected: bool) -> f64 {
    #[fastrace::trace]
    #[inline(never)]
    fn leaf(x: u64) -> u64 {
        mix(x)
    }
    struct Discard;
    impl Reporter for Discard {
        fn report(&mut self, _: Vec<SpanRecord>) {}
    }
    static REPORTER: Once = Once::new();
    REPORTER.call_once(|| fastrace::set_reporter(Discard, Config::default()));
    let ns = best_in_batches(|| {
        let root = fastrace::Span::root("round", SpanContext::random());
        let parent = root.set_local_parent();
        time(CALLS_PER_BATCH, leaf);
        drop((parent, root));
        if is_collected {
            fastrace::flush();
        }
    });
    fastrace::flush();
    ns
}

pub fn puffin() -> f64 {
    #[inline(never)]
    fn leaf(x: u64) -> u64 {
        puffin::profile_function!();
        mix(x)
    }
    puffin::set_scopes_on(true);
    best_in_batches(|| {
        puffin::GlobalProfiler::lock().new_frame();
        puffin::profile_scope!("round");
        time(CALLS_PER_BATCH, leaf);
    })
}

/// A C program that times the leaf under LLVM XRay. It needs `clang-19` and its runtime library.
pub struct XRay(TempDir);

impl XRay {
    pub fn build() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/calls/xray.c");
        tool("clang-19").current_dir(&folder).args(["-O2", "-fxray-instrument", source]).succeeds();
        Self(folder)
    }

    /// The nanoseconds that it adds to a call.
    pub fn added(&self) -> f64 {
        tool("./a.out").current_dir(&self.0).succeeds().stdout.trim().parse().unwrap()
    }
}
