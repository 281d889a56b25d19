//! `luge export`.

use std::io::Write;
use std::path::{Path, PathBuf};

use luge_analyzer::{CallTree, Clock, Error, Log, LogFilter, Trace, export, text};

use crate::cli::{Format, Traces, misuse};
use crate::reading::Sources;
use crate::views::{NONE_STORED, one_tree};
use crate::{Result, output, private, reading};

/// The two files of a CTF folder.
pub const CTF_STREAM: &str = "calls";
pub const CTF_METADATA: &str = "metadata";

/// Where the names of the XRay log at `log` go.
pub fn xray_map_path(log: &Path) -> PathBuf {
    let mut map = log.to_owned();
    map.as_mut_os_string().push(".map");
    map
}

pub fn run(traces: &Traces, format: Format, path: &Path) -> Result {
    let is_stdout = path == Path::new("-");
    match format {
        Format::Folded => {}
        _ if traces.by.is_some() => {
            misuse("only `folded` takes `--by`; other formats name each call's process themselves")
        }
        Format::Ctf if is_stdout => misuse("CTF is a folder; name one with `-o`"),
        Format::Ctf => check_ctf_folder(path)?,
        Format::Chrome | Format::Csv => {}
        _ => output::refuse_terminal(path)?,
    }
    let sources = match format {
        Format::Perfetto | Format::Pprof => Sources::Shown,
        _ => Sources::Unused,
    };
    let trace = reading::open(&traces.files, &traces.reading, sources)?;
    let is_profile = matches!(format, Format::Folded | Format::Pprof);
    if trace.clock() == Clock::Cpu && !is_profile {
        misuse("only `folded` and `pprof` take `--clock cpu`; single calls keep their timestamps");
    }
    let trace = if is_profile { trace.for_graph() } else { trace };
    let tree = is_profile.then(|| one_tree(&trace, traces, CallTree::of)).transpose()?;
    let health = match (&tree, format) {
        (Some(tree), _) => tree.health.clone(),
        (_, Format::Perfetto | Format::Chrome | Format::Ctf) => export::timeline_health(&trace),
        _ => trace.health().of_stored_calls(),
    };
    health.warnings.iter().for_each(output::warn);
    let write = |export: fn(&Trace, &mut (dyn Write + Send)) -> Result<(), Error>| {
        output::write_file(path, &traces.files, |out| export(&trace, out))
    };
    match format {
        Format::Folded => tree.map_or(Ok(()), |tree| write_folded(&tree, path, &traces.files)),
        Format::Perfetto => write(|trace, out| export::perfetto(trace, out)),
        Format::Chrome => write(|trace, out| export::chrome(trace, out)),
        Format::Pprof => write(|trace, out| export::pprof(trace, out)),
        Format::Csv => write(|trace, out| export::csv(trace, out)),
        Format::Parquet => write(|trace, out| export::parquet(trace, out)),
        Format::Xray => {
            write(|trace, out| export::xray(trace, out))?;
            write_names(&trace, path, &traces.files)
        }
        Format::Ctf => write_ctf(&trace, path, &traces.files),
    }
}

fn write_folded(tree: &CallTree, path: &Path, sources: &[PathBuf]) -> Result {
    if tree.rows.is_empty() {
        output::warn(NONE_STORED);
    } else if tree.clock == Clock::Cpu {
        output::note(text::waiting_left_out(tree.off_cpu_ns));
    }
    output::write_file(path, sources, |out| export::folded(tree, out))
}

pub fn counters(traces: &Traces, format: Format, path: &Path) -> Result {
    if format != Format::Csv || traces.by.is_some() {
        misuse("`--counters` goes with `--to csv` and no `--by`; timelines hold them anyway")
    }
    let (trace, mut rows) = (reading::open(&traces.files, &traces.reading, Sources::Unused)?, 0);
    Log::of(&trace, &LogFilter::default())?.health.warnings.iter().for_each(output::warn);
    output::write_file(path, &traces.files, |out| {
        export::counters(&trace, out).map(|it| rows = it)
    })?;
    if rows == 0 {
        output::warn("no counter was set; declare one with `values(…)` in `luge::channel!`");
    }
    Ok(())
}

/// A reader of CTF takes every file of the folder for a stream, so the folder must be new, empty, or
/// that of an earlier export.
fn check_ctf_folder(folder: &Path) -> Result {
    if !folder.exists() {
        return Ok(());
    }
    let entries = folder.read_dir().map_err(|cause| output::cannot_write(folder, &cause))?;
    let is_earlier_export = folder.join(CTF_STREAM).exists();
    for entry in entries.flatten() {
        let name = entry.file_name();
        if !is_earlier_export || (name != CTF_STREAM && name != CTF_METADATA) {
            let folder = folder.display();
            return Err(format!("`{folder}` holds other files; choose a new folder").into());
        }
    }
    Ok(())
}

fn write_ctf(trace: &Trace, folder: &Path, sources: &[PathBuf]) -> Result {
    private::create_folder(folder).map_err(|cause| output::cannot_write(folder, &cause))?;
    let mut metadata = Vec::new();
    output::write_file(&folder.join(CTF_STREAM), sources, |out| {
        export::ctf(trace, &mut metadata, out)
    })?;
    output::write_bytes(&folder.join(CTF_METADATA), sources, &metadata)
}

fn write_names(trace: &Trace, log: &Path, sources: &[PathBuf]) -> Result {
    if !matches!(private::OutputKind::of(log), Ok(private::OutputKind::File(_))) {
        output::warn("the log has no names; write it to a file, and they go beside it");
        return Ok(());
    }
    let map = xray_map_path(log);
    output::write_file(&map, sources, |out| export::xray_instr_map(trace, out))?;
    let (log, map) = (log.display(), map.display());
    output::note(format_args!("now try: llvm-xray account {log} --instr_map={map}"));
    Ok(())
}
