//! The files that each command reads and writes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use luge_analyzer::FileKind;

use crate::cli::{self, Command, Format, Live, Settings, Traces, View};
use crate::private::OutputKind;
use crate::{demo, export, reading};

const TRACE: &str = "the trace itself";
const BINARY: &str = "the program that names the trace's functions";
const CONFIG: &str = "the command's configuration";

/// What an output holds, which decides what it may replace.
#[derive(Clone, Copy)]
pub enum Content {
    Trace,
    Rings,
    XRayLog,
    /// A picture, a table or text.
    Other,
}

pub struct Input {
    pub path: PathBuf,
    /// What the file is to the command, to follow "is" in a message.
    pub role: &'static str,
}

pub struct Output {
    pub path: PathBuf,
    /// The option that names the file.
    pub flag: &'static str,
    pub content: Content,
}

impl Output {
    fn names_a_file(&self) -> bool {
        self.path != Path::new("-") && matches!(OutputKind::of(&self.path), Ok(OutputKind::File(_)))
    }
}

/// The inputs and outputs of one command.
#[derive(Default)]
pub struct FileUses {
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
}

impl FileUses {
    pub fn of(command: Command) -> Self {
        let mut uses = Self::default();
        match command {
            Command::Demo { output } => {
                uses.writes(output.join(demo::TRACE_NAME), "-o", Content::Trace);
                uses.writes(output.join(demo::FLAME_NAME), "-o", Content::Other);
            }
            Command::Run(run) | Command::Test(run) | Command::Bench(run) => {
                uses.writes(expand(&run.output, None), "-o", Content::Trace);
                uses.writes(run.flame, "--flame", Content::Other);
                uses.records_with(run.settings, None);
                uses.passes_arguments(&run.build.cargo);
                uses.runs_cargo();
            }
            Command::Record(record) => {
                uses.writes(expand(&record.output, record.target.pid), "-o", Content::Trace);
                uses.records_with(record.settings, record.target.pid);
                uses.runs(&record.command);
            }
            Command::Live(Live::Start { target, settings, .. }) => {
                uses.records_with(settings, target.pid);
            }
            Command::Live(Live::Snapshot { target, output, .. }) => {
                uses.writes(expand(&output, target.pid), "-o", Content::Trace);
            }
            Command::Live(Live::Channels(channels)) => {
                if let Some(file) = channels.copy.and_then(|rule| rule.file) {
                    let path = expand(file.as_ref(), channels.target.pid);
                    uses.writes(path, "--copy", Content::Other);
                }
            }
            Command::View(View::Flame(flame)) => {
                uses.writes(flame.output, "-o", Content::Other);
                uses.reads_traces(&flame.traces);
                uses.reads(&flame.diff, "the trace to compare with");
            }
            Command::View(View::View(viewing)) => {
                viewing.output.into_iter().for_each(|page| uses.writes(page, "-o", Content::Other));
                uses.reads_traces(&viewing.traces);
                uses.reads(&viewing.diff, "the trace to compare with");
            }
            Command::View(View::Export { to, output, traces, .. }) => {
                uses.exports(to, output);
                uses.reads_traces(&traces);
            }
            Command::Query(query) => uses.queries(query),
            Command::Recover(recover) => {
                uses.writes(recover.output, "-o", Content::Trace);
                uses.reads([recover.file], "the file to recover from");
            }
            // The other commands write only to standard output, or to a folder of build products.
            _ => {}
        }
        uses
    }

    fn reads(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>, role: &'static str) {
        for path in paths {
            self.inputs.push(Input { path: reading::source(path.as_ref()).into(), role });
        }
    }

    fn writes(&mut self, path: PathBuf, flag: &'static str, content: Content) {
        self.outputs.push(Output { path, flag, content });
    }

    fn reads_traces(&mut self, traces: &Traces) {
        self.reads(&traces.files, TRACE);
        self.reads(&traces.reading.instr_map, BINARY);
        self.reads(&traces.reading.symbols, BINARY);
    }

    fn exports(&mut self, format: Format, path: PathBuf) {
        match format {
            Format::Xray => {
                let map = export::xray_map_path(&path);
                self.writes(path, "-o", Content::XRayLog);
                self.writes(map, "-o", Content::Other);
            }
            Format::Ctf => {
                for name in [export::CTF_STREAM, export::CTF_METADATA] {
                    self.writes(path.join(name), "-o", Content::Other);
                }
                self.writes(path, "-o", Content::Other);
            }
            _ => self.writes(path, "-o", Content::Other),
        }
    }

    fn queries(&mut self, query: cli::Query) {
        if let Some(flame) = query.flame {
            self.writes(flame, "--flame", Content::Other);
        }
        // Without `-f`, the first word is the program's text.
        self.reads(query.words.iter().skip(usize::from(query.file.is_none())), TRACE);
        self.reads(&query.file, "the query's program");
        self.reads(&query.config, CONFIG);
        self.reads(query.instr_map.iter().chain(&query.symbols), BINARY);
        self.runs(&query.command);
    }

    /// Adds the configuration of a recording, and the files that it has the process `pid` write.
    fn records_with(&mut self, mut settings: Settings, pid: Option<u32>) {
        self.reads(&settings.config, CONFIG);
        // A pipe can be read only once, and that is for the command itself to do.
        settings.config.take_if(|path| !path.is_file());
        // The command itself reports what is wrong with its settings.
        #[cfg(target_os = "linux")]
        if let Ok(options) = crate::settings::resolve(settings, luge_format::options::OnFull::Drop)
        {
            if let Some(path) = &options.ring_file {
                self.writes(expand(path, pid), "--ring-file", Content::Rings);
            }
            if let Some(path) = &options.crash_dump {
                self.writes(expand(path, pid), "--crash-dump", Content::Trace);
            }
        }
        #[cfg(not(target_os = "linux"))]
        let _ = (pid, Content::Rings);
    }

    /// Adds the program that `command` runs, if it is not empty, and the files that it may read.
    fn runs(&mut self, command: &[OsString]) {
        let Some((program, arguments)) = command.split_first() else { return };
        self.reads(find_program(program.as_ref()), "the program to run");
        self.passes_arguments(arguments);
    }

    /// Adds the files that a program may use: its standard streams, and those that `arguments` name.
    fn passes_arguments(&mut self, arguments: &[OsString]) {
        const ROLE: &str = "named among the command's arguments";
        self.reads(["-"], "the command's standard input");
        // An output that names a descriptor, as `-o /dev/stdout` does, means that very file.
        if self.outputs.iter().all(Output::names_a_file) {
            self.reads(["/dev/stdout", "/dev/stderr"], "where the command's own output goes");
        }
        self.reads(arguments, ROLE);
        for argument in arguments.iter().filter_map(|argument| argument.to_str()) {
            // The value in `--input=FILE` and in `-iFILE`.
            self.reads(argument.split_once('=').map(|(_, value)| value), ROLE);
            self.reads(argument.get(2..).filter(|_| argument.starts_with('-')), ROLE);
            // The words of a list, or of a script for `sh -c`. A script may well mention the trace that
            // is being recorded, so an earlier trace or an empty file does not count here.
            let is_separator = |it: char| it.is_whitespace() || ",:;=@<>|&()'\"".contains(it);
            let words = argument.split(is_separator).map(Path::new);
            let holds_data = |word: &&Path| word.metadata().is_ok_and(|it| it.len() > 0);
            let is_no_trace = |word: &&Path| FileKind::of(word) != Some(FileKind::Trace);
            self.reads(words.filter(holds_data).filter(is_no_trace), ROLE);
        }
    }

    /// Adds the files by which Cargo finds and configures the project.
    fn runs_cargo(&mut self) {
        let Ok(here) = std::env::current_dir() else { return };
        for folder in here.ancestors() {
            let names = ["Cargo.toml", "Cargo.lock", ".cargo/config.toml", ".cargo/config"];
            self.reads(names.map(|name| folder.join(name)), "Cargo's configuration");
        }
    }
}

/// The file that running `program` executes.
fn find_program(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return Some(program.into());
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// `path` with its `%` codes replaced. A process that has yet to start gets an id that none has.
#[cfg(target_os = "linux")]
fn expand(path: &Path, pid: Option<u32>) -> PathBuf {
    crate::settings::expand(path, pid.unwrap_or(u32::MAX))
}

/// Only the commands that trace a process take `%` codes, and those run only on Linux.
#[cfg(not(target_os = "linux"))]
fn expand(path: &Path, _: Option<u32>) -> PathBuf {
    path.into()
}
