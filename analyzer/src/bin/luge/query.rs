//! `luge query`.

use std::path::{Path, PathBuf};

use luge_analyzer::{Answer, Error, Query};

use crate::cli::{self, Reading, misuse};
use crate::reading::Sources;
use crate::{Result, output, reading};

/// More than a program may have.
const READ_BYTES: u64 = 1 << 20;

fn read(path: &Path) -> Result<String> {
    use std::io::Read;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(reading::source(path))
        .and_then(|it| it.take(READ_BYTES).read_to_end(&mut bytes));
    read.map_err(|cause| {
        format!("cannot read `{}`: {cause}. Check its name and permissions", path.display())
    })?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into()),
        _ => Err(format!("`{}` is not text in UTF-8; save it as that", path.display()).into()),
    }
}

/// Returns the status to exit with.
pub fn run(arguments: cli::Query) -> Result<u8> {
    let cli::Query { words, file, target, command, json, .. } = &arguments;
    let (program, traces) = words.split_at(usize::from(file.is_none()));
    let is_live = target.pid.is_some() || target.socket.is_some() || !command.is_empty();
    if is_live != traces.is_empty() {
        misuse(
            "after the program, in one pair of quotes, give one of `-p PID`, traces, and `-- CMD`",
        )
    } else if !is_live && (arguments.duration.is_some() || arguments.budget.is_some()) {
        misuse("`--for` and `--budget` are for a process or a command")
    } else if !is_live
        && (!arguments.import.is_empty()
            || !arguments.probe.is_empty()
            || arguments.config.is_some())
    {
        misuse(
            "a trace has the functions that were recorded; leave out `--import`, `--probe` and `--config`",
        )
    }
    let query = Query::compile(
        &file.as_ref().map_or_else(|| Ok(program[0].to_string_lossy().into()), |it| read(it))?,
    )?;
    if arguments.flame.is_some() && !query.has_stacks() {
        return Err(
            "`--flame` needs an aggregate with `stack` as a key, as in `@[stack] = sum(duration)`"
                .into(),
        );
    }
    let inputs: Vec<_> = traces.iter().map(PathBuf::from).chain(file.clone()).collect();
    let show = |answer: &Answer| {
        output::print(answer, *json)?;
        let Some(path) = &arguments.flame else { return Ok(()) };
        let graph = answer.flame_graph()?;
        output::write_file(path, &inputs, |out| graph.write(out))
    };
    if is_live {
        #[cfg(target_os = "linux")]
        return crate::live::query(&query, &arguments, &show);
        #[cfg(not(target_os = "linux"))]
        return Err("processes can be traced only on Linux".into());
    }
    let mut reading = Reading::default();
    (reading.instr_map, reading.symbols) = (arguments.instr_map.clone(), arguments.symbols.clone());
    reading.merge_generics = arguments.merge_generics;
    let print = |printed| {
        output::print(&printed, *json).map_err(|it| {
            it.downcast().map_or_else(|it| Error::Write(std::io::Error::other(it)), |it| *it)
        })
    };
    let answer = query.run(&reading::open(traces, &reading, Sources::Unused)?, print)?;
    answer.warnings.iter().for_each(output::warn);
    show(&answer).map(|()| 0)
}
