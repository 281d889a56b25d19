//! `luge demo`: a small search engine, traced as any program would be.
//!
//! Two threads each write, index and archive a shard of documents. Then two answer queries.

mod archive;
mod corpus;
mod index;
mod query;

use std::path::Path;
use std::thread;

use luge::{OnFull, Recording, instrument_sled};

use self::corpus::Random;
use self::index::Index;
use crate::cli::{Flame, Report, Traces};
use crate::{Result, output, private, views};

pub const TRACE_NAME: &str = "demo.luge";
pub const FLAME_NAME: &str = "demo.svg";
const THREADS: u64 = 2;
const DOCUMENTS_PER_SHARD: u32 = 1000;
const QUERIES_PER_THREAD: usize = 600;

pub fn run(folder: &Path) -> Result {
    private::create_folder(folder).map_err(|cause| output::cannot_write(folder, &cause))?;
    let (trace, flame) = (folder.join(TRACE_NAME), folder.join(FLAME_NAME));
    // The recording fills a file that it finds, so give it a new and private one.
    output::write_file(&trace, &[], |_| Ok(()))?;
    let path =
        trace.to_str().map_or_else(|| trace.clone(), |it| luge_format::path::escape(it).into());

    let recording = Recording::builder().on_full(OnFull::Wait).stream(path)?;
    let shards = on_threads("indexer", build_shard);
    let hits: usize = on_threads("searcher", |seed| serve(&shards, seed)).into_iter().sum();
    recording.stop()?;

    let (documents, queries) =
        (THREADS * u64::from(DOCUMENTS_PER_SHARD), THREADS as usize * QUERIES_PER_THREAD);
    output::note(format_args!(
        "indexed {documents} documents, and found {hits} hits for {queries} queries"
    ));
    let traces = || Traces { files: vec![trace.clone()], ..Traces::default() };
    let title = Some("luge demo: a small search engine".into());
    views::flame(&Flame { traces: traces(), output: flame, title, ..Flame::default() }, &[])?;
    views::report(&Report { traces: traces(), ..Report::default() })?;
    let trace = trace.display();
    output::note(format_args!("now try: luge tree {trace} --slowest 1 '*::search'"));
    Ok(())
}

fn on_threads<T: Send>(name: &str, work: impl Fn(u64) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let spawn = |seed| {
            let thread = thread::Builder::new().name(format!("{name}-{seed}"));
            thread.spawn_scoped(scope, move || work(seed)).expect("a thread can be started")
        };
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().expect("the demo does not panic")).collect()
    })
}

#[instrument_sled(args(shard))]
fn build_shard(shard: u64) -> Index {
    let mut random = Random::new(shard);
    let documents: Vec<_> =
        (0..DOCUMENTS_PER_SHARD).map(|_| corpus::document(&mut random)).collect();
    std::hint::black_box(archive::store(&documents));
    Index::build(&documents)
}

#[instrument_sled]
fn serve(shards: &[Index], seed: u64) -> usize {
    let mut random = Random::new(THREADS + seed);
    (0..QUERIES_PER_THREAD).map(|_| query::search(shards, &corpus::query(&mut random))).sum()
}
