//! The source of a function.
//!
//! A trace may come from anyone, and may name any path. So a file is shown only if it lies in a folder that the
//! user has chosen, has the extension of source code, and mentions the function.

use std::io::Read;
use std::path::{Component, Path, PathBuf};

use luge_format::symbol::own_name;
use serde::Serialize;

use crate::Trace;

const EXTENSIONS: [&str; 10] = ["rs", "c", "h", "cc", "cpp", "cxx", "hh", "hpp", "hxx", "inl"];
const MAX_FILE_BYTES: u64 = 16 << 20;
const LINES_BEFORE: usize = 6;
const LINES_AFTER: usize = 120;
const MAX_LINE_CHARACTERS: usize = 500;
/// Cargo's downloads have the same path below this on every machine.
const DOWNLOADS: [&str; 2] = ["registry/src/", "git/checkouts/"];

/// The folders whose files may be shown, without links in their paths.
#[derive(Default)]
pub struct SourceFolders(Vec<PathBuf>);

#[derive(Serialize)]
#[serde(untagged)]
pub enum Excerpt {
    Found { path: String, first_line: usize, lines: Vec<String> },
    Missing { why: String },
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

impl SourceFolders {
    pub fn new(folders: &[PathBuf]) -> Self {
        Self(folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect())
    }

    /// Where the `file` that a trace names may be, if it was recorded here or on a machine with other folders.
    fn candidates(&self, file: &str) -> Vec<PathBuf> {
        let mut paths = Vec::from_iter(Path::new(file).is_absolute().then(|| PathBuf::from(file)));
        let downloaded = DOWNLOADS.iter().find_map(|part| Some(file.split_once(part)?.1));
        let ends =
            file.match_indices('/').map(|(at, _)| &file[at + 1..]).filter(|end| end.contains('/'));
        let ends = match (downloaded, paths.is_empty()) {
            (Some(below), _) => vec![below],
            (None, true) => vec![file],
            (None, false) => ends.collect(),
        };
        paths.extend(ends.iter().flat_map(|end| self.0.iter().map(move |folder| folder.join(end))));
        paths
    }

    /// The text at `path`, if that may be shown.
    fn read(&self, path: &Path) -> Option<(PathBuf, String)> {
        let path = path.canonicalize().ok()?;
        let is_hidden = |part: Component| part.as_os_str().as_encoded_bytes().starts_with(b".");
        let mut below_folders = self.0.iter().filter_map(|folder| path.strip_prefix(folder).ok());
        let is_allowed = below_folders.any(|below| !below.components().any(is_hidden))
            && path.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known))
            && path.is_file();
        let mut bytes = Vec::new();
        let file = is_allowed.then(|| std::fs::File::open(&path).ok())??;
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        Some((path, encoding_rs::UTF_8.decode(&bytes).0.into()))
    }

    pub fn excerpt(&self, trace: &Trace, function: usize) -> Excerpt {
        let Some(source) = trace.definition(function).source() else {
            return Excerpt::Missing {
                why: "The trace does not say where this function was written.".into(),
            };
        };
        let names = trace.names();
        let own = own_name(&names.functions[function]);
        let word = words(own).next();
        let has_chosen_name =
            names.symbols().iter().any(|it| it.function == function && it.has_chosen_name);
        let line = source.line as usize;
        let is_its_file = |text: &str| {
            (words(text).any(|it| Some(it) == word)
                || (has_chosen_name && text.contains(&names.functions[function])))
                && text.lines().count() >= line
        };
        let mut files =
            self.candidates(&source.file).into_iter().filter_map(|path| self.read(&path));
        let Some((path, text)) = files.find(|(_, text)| is_its_file(text)) else {
            let remedy = "Run `luge view` in the project that was traced, or give `--source DIR`.";
            return Excerpt::Missing { why: format!("{source} is not at hand. {remedy}") };
        };
        let skipped = line.saturating_sub(1 + LINES_BEFORE);
        let lines = text.lines().skip(skipped).take(LINES_BEFORE + LINES_AFTER);
        Excerpt::Found {
            path: path.to_string_lossy().into(),
            first_line: skipped + 1,
            lines: lines.map(|line| line.chars().take(MAX_LINE_CHARACTERS).collect()).collect(),
        }
    }
}
