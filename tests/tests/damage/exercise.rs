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

/// Writes `bytes` to `path`, and returns their report if they open at all.
pub fn exercise(path: &Path, bytes: &[u8]) -> Option<Report> {
    std::fs::write(path, bytes).unwrap();
    let whole = Trace::open([path]).ok()?;
    let window =
        Selection::default().since(Duration::from_micros(9)).max_duration(Duration::from_secs(1));
    for trace in [whole.select(&window).unwrap(), whole.clone()] {
        let (tree, mut json) = (CallTree::of(&trace).unwrap(), Vec::new());
        let inverted = CallTree::inverted(&trace).unwrap();
        for graph in
            [FlameGraph::of_change(&inverted, &tree), FlameGraph::in_time_order(&trace).unwrap()]
        {
            let _ = graph.write(sink());
        }
        export::folded(&tree, sink()).unwrap();
        export::chrome(&trace, &mut json).unwrap();
        serde_json::from_slice::<serde_json::Value>(&json).unwrap();
        export::perfetto(&trace, sink()).unwrap();
        export::csv(&trace, sink()).unwrap();
        let split = Split::of(&trace, &By::Thread, Report::of).unwrap();
        let _ = format!("{tree:40}{split:40}{}", Stacks::of(&trace).unwrap());
        let _ = CallTree::callers(&trace, "*").map(|it| it.to_string());
        let _ = Slowest::of(&trace, 3, "*", &[]).map(|it| it.to_string());
        let _ = Slowest::of(&trace, 3, "*", &["n>0".parse().unwrap()]).map(|it| it.to_string());
    }
    export::pprof(&whole, sink()).unwrap();
    export::parquet(&whole, sink()).unwrap();
    export::xray(&whole, sink()).unwrap();
    export::ctf(&whole, sink(), sink()).unwrap();
    let report = Report::of(&whole).unwrap();
    let _ =
        report.functions.first().map(|it| Histogram::of(&whole, &it.name).map(|it| it.to_string()));
    let mut diff = Diff::between(report.clone(), report.clone());
    let _ = (diff.check(&"*:p99>+1%".parse().unwrap()), diff.to_string());
    Some(report)
}
