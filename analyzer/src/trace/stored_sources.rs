//! The blocks in which a trace keeps the lines of its functions.

use std::collections::BTreeSet;
use std::sync::Arc;

use luge_format::Ticks;
use luge_format::block::{Header, Kind, Source};
use luge_format::sources::{FunctionSource, Sources};
use rustc_hash::FxHashMap;

use super::encode_block;
use crate::binary::{LinesByBuild, SourceLine};

/// This many functions fit a block even if each has a file of its own, with the longest of paths.
const FUNCTIONS_PER_BLOCK: usize = 4000;

/// The blocks of sources that the files of a trace hold. They are decoded only for a view that shows lines.
#[derive(Default)]
pub(crate) struct StoredSources {
    /// The traces of a fleet repeat the same ones.
    payloads: BTreeSet<Vec<u8>>,
    /// The numbers of the files that had any.
    files: BTreeSet<u32>,
}

impl StoredSources {
    pub fn add(&mut self, file: u32, payload: &[u8]) {
        self.payloads.insert(payload.into());
        self.files.insert(file);
    }

    pub fn files_with_sources(&self) -> usize {
        self.files.len()
    }

    pub fn lines(&self) -> LinesByBuild {
        let mut lines = LinesByBuild::new();
        for sources in self.payloads.iter().filter_map(|payload| Sources::decode(payload)) {
            let files: Vec<Arc<str>> = sources.files.iter().map(|&file| file.into()).collect();
            let of_build = lines.entry(sources.build_id.into()).or_default();
            for FunctionSource { address, file, line } in sources.functions {
                of_build.insert(address, SourceLine { file: files[file].clone(), line });
            }
        }
        lines
    }
}

/// The whole blocks that store `lines`.
pub(crate) fn blocks(lines: &LinesByBuild) -> Vec<Vec<u8>> {
    let mut blocks = Vec::new();
    for (build_id, of_build) in lines {
        // In order of file, a path is seldom needed by two blocks.
        let mut functions = Vec::from_iter(of_build);
        functions.sort_by_key(|&(address, source)| (&source.file, address));
        for functions in functions.chunks(FUNCTIONS_PER_BLOCK) {
            let mut sources = Sources { build_id, ..Sources::default() };
            let mut file_indexes = FxHashMap::default();
            for &(&address, source) in functions {
                let file = *file_indexes.entry(&source.file).or_insert_with(|| {
                    sources.files.push(&source.file);
                    sources.files.len() - 1
                });
                sources.functions.push(FunctionSource { address, file, line: source.line });
            }
            let header = Header::new(Kind::Sources, Source::default(), 0, Ticks(0));
            blocks.push(encode_block(header, |out| sources.encode(out)));
        }
    }
    blocks
}
