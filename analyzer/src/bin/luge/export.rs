//! `luge export`.

use std::path::{Path, PathBuf};

use luge_analyzer::{CallTree, Log, LogFilter, Trace, export};

use crate::cli::{Format, Traces, misuse};
use crate::views::{NONE_STORED, one_tree};
use crate::{Result, output, reading};

pub fn run(traces: &Traces, format: Format, path: &Path) -> Result {
    let is_stdout = path == Path::new("-");
    match format {
        Format::Folded => {}
        _ if traces.by.is_some() => {
            misuse("only `folded` takes `--by`; other formats name each call's process themselves")
        }
        Format::Ctf if is_stdout => misuse("CTF is a folder; name one with `-o`"),
        Format::Chrome | Format::Csv => {}
        _ => output::refuse_terminal(path)?,
    }
    let (trace, inputs) =
        (reading::open(&traces.files, &traces.reading)?, traces.inputs().collect::<Vec<_>>());
    let health = match format {
        Format::Perfetto | Format::Chrome | Format::Ctf => export::timeline_health(&trace),
        _ => trace.health().of_stored_calls(),
    };
    health.warnings.iter().for_each(output::warn);
    output::write_file(&stream_path(format, path)?, &inputs, |out| match format {
        Format::Folded => {
            let tree = one_tree(&trace, traces, CallTree::of)?;
            tree.rows.is_empty().then(|| output::warn(NONE_STORED));
            export::folded(&tree, out)
        }
        Format::Perfetto => export::perfetto(&trace, out),
        Format::Chrome => export::chrome(&trace, out),
        Format::Pprof => export::pprof(&trace, out),
        Format::Csv => export::csv(&trace, out),
        Format::Parquet => export::parquet(&trace, out),
        Format::Xray => export::xray(&trace, out),
        Format::Ctf => export::ctf(&trace, std::fs::File::create(path.join("metadata"))?, out),
    })?;
    if format == Format::Xray { write_names(&trace, path, &inputs) } else { Ok(()) }
}

pub fn counters(traces: &Traces, format: Format, path: &Path) -> Result {
    if format != Format::Csv || traces.by.is_some() {
        misuse("`--counters` goes with `--to csv` and no `--by`; timelines hold them anyway")
    }
    let (trace, mut rows) = (reading::open(&traces.files, &traces.reading)?, 0);
    Log::of(&trace, &LogFilter::default())?.health.warnings.iter().for_each(output::warn);
    output::write_file(path, &Vec::from_iter(traces.inputs()), |out| {
        export::counters(&trace, out).map(|it| rows = it)
    })?;
    if rows == 0 {
        output::warn("no counter was set; declare one with `values(…)` in `luge::channel!`");
    }
    Ok(())
}

/// Where the events go. A reader of CTF takes every file of the folder for a stream.
fn stream_path(format: Format, path: &Path) -> Result<PathBuf> {
    if format != Format::Ctf {
        return Ok(path.into());
    }
    let entries = std::fs::create_dir_all(path).and_then(|()| path.read_dir());
    let mut entries = entries.map_err(|cause| output::cannot_write(path, &cause))?.flatten();
    let is_ours = path.join("calls").exists();
    if entries
        .any(|it| !is_ours || !["metadata", "calls"].iter().any(|name| it.file_name() == *name))
    {
        return Err(format!("`{}` holds other files; choose a new folder", path.display()).into());
    }
    Ok(path.join("calls"))
}

fn write_names(trace: &Trace, log: &Path, inputs: &[PathBuf]) -> Result {
    if log == Path::new("-") || !log.is_file() {
        output::warn("the log has no names; write it to a file, and they go beside it");
        return Ok(());
    }
    let mut map = log.to_owned();
    map.as_mut_os_string().push(".map");
    output::write_file(&map, inputs, |out| export::xray_instr_map(trace, out))?;
    output::tell(
        "",
        format_args!("now try: llvm-xray account {} --instr_map={}", log.display(), map.display()),
    );
    Ok(())
}
