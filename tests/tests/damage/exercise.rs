//! Takes every view of a file. The tests of damage and the fuzzer share this.

use std::io::sink;
use std::path::Path;
use std::time::Duration;

use luge_analyzer::{
    By, CallTree, Diff, FlameGraph, Histogram, Report, Selection, Slowest, Split, Stacks, Trace,
    export,
};
use luge_format::block::{HEADER_BYTES, Header, MAGIC};

/// `bytes`, with the checksum of each block made right.
pub fn resealed(mut bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    while !bytes.is_empty() {
        let block = Header::parse(bytes)
            .and_then(|it| Some((it, bytes.get(HEADER_BYTES..HEADER_BYTES + it.payload_bytes())?)));
        let len =
            block.map_or(MAGIC.len().min(bytes.len()), |(_, payload)| HEADER_BYTES + payload.len());
        match block {
            Some((header, payload)) => header.write(&mut out, |out| out.extend(payload)),
            None => out.extend(&bytes[..len]),
        }
        bytes = &bytes[len..];
    }
    out
}

pub const VIEWS: [fn(&Trace); 15] = [
    |trace| {
        let report = Report::of(trace).unwrap();
        let _ = report
            .functions
            .first()
            .map(|it| Histogram::of(trace, &it.name).map(|it| it.to_string()));
        let mut diff = Diff::between(report.clone(), report);
        let _ = (diff.check(&"*:p99>+1%".parse().unwrap()), diff.to_string());
    },
    |trace| _ = format!("{:40}", Split::of(trace, &By::Thread, Report::of).unwrap()),
    |trace| _ = Stacks::of(trace).unwrap().to_string(),
    |trace| _ = CallTree::callers(trace, "*").map(|it| format!("{it:40}")),
    |trace| {
        let _ = Slowest::of(trace, 3, "*", &[]).map(|it| it.to_string());
        let _ = Slowest::of(trace, 3, "*", &["n>0".parse().unwrap()]).map(|it| it.to_string());
    },
    |trace| {
        let (tree, inverted) = (CallTree::of(trace).unwrap(), CallTree::inverted(trace).unwrap());
        let _ = FlameGraph::of_change(&inverted, &tree).write(sink());
        export::folded(&tree, sink()).unwrap();
    },
    |trace| {
        let weights = ["write.count*fd", "usleep.usec"].map(|it| it.parse().unwrap());
        let _ = FlameGraph::weighted(trace, &weights).map(|it| it.write(sink()));
    },
    |trace| _ = FlameGraph::in_time_order(trace).unwrap().write(sink()),
    |trace| {
        let mut json = Vec::new();
        export::chrome(trace, &mut json).unwrap();
        serde_json::from_slice::<serde_json::Value>(&json).unwrap();
    },
    |trace| export::perfetto(trace, sink()).unwrap(),
    |trace| export::csv(trace, sink()).unwrap(),
    |trace| export::pprof(trace, sink()).unwrap(),
    |trace| export::parquet(trace, sink()).unwrap(),
    |trace| export::xray(trace, sink()).unwrap(),
    |trace| export::ctf(trace, sink(), sink()).unwrap(),
];

/// Writes `bytes` to `path`. If they open at all, takes `views` of them, whole and filtered.
pub fn take_views(path: &Path, bytes: &[u8], views: &[fn(&Trace)]) -> Option<Trace> {
    std::fs::write(path, bytes).unwrap();
    let whole = Trace::open([path]).ok()?;
    let window =
        Selection::default().since(Duration::from_micros(9)).max_duration(Duration::from_secs(1));
    let later = whole.select(&Selection::default().since(Duration::from_millis(30))).unwrap();
    for trace in [&whole.select(&window).unwrap(), &later.for_graph(), &whole] {
        views.iter().for_each(|view| view(trace));
    }
    Some(whole)
}
