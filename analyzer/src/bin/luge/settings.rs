//! A recording's options, from flags and a TOML file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use luge_format::import::Import;
use luge_format::options::{self, OnFull, Options};
use toml::{Spanned, Value};

use crate::Result;
use crate::cli::Settings;

/// Applies one key of the file. Numbers and text mean what they would after a flag.
fn set(options: &mut Options, key: &str, value: &Value) -> Result<(), String> {
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        other => Err(format!("expected text in quotes, not a {}", other.type_str())),
    };
    let texts = || match value {
        Value::Array(values) => values.iter().map(text).collect(),
        one => text(one).map(|it| vec![it]),
    };
    match (key.replace('-', "_").as_str(), value) {
        ("only", _) => options.only.extend(texts()?),
        ("skip", _) => options.skip.extend(texts()?),
        ("import", _) => {
            for import in texts()? {
                options.imports.push(Import::parse(&import)?);
            }
        }
        ("switches", _) => options.switches = options::parse_flag(&text(value)?)?,
        ("min_duration", _) => options.min_duration = Some(options::parse_duration(&text(value)?)?),
        ("buffer", _) => options.buffer_bytes = Some(options::parse_buffer(&text(value)?)?),
        ("on_full", _) => options.on_full = options::parse_on_full(&text(value)?)?,
        ("max_size", _) => options.max_size = Some(options::parse_max_size(&text(value)?)?),
        ("budget", _) => options.budget = Some(options::parse_budget(&text(value)?)?),
        ("proc_mem", _) => options.proc_mem = options::parse_flag(&text(value)?)?,
        ("snapshot_dir", _) => options.snapshot_dir = Some(text(value)?.into()),
        ("ring_file", _) => options.ring_file = Some(text(value)?.into()),
        ("crash_dump", _) => options.crash_dump = Some(text(value)?.into()),
        ("dump_signal", _) => options.dump_signal = Some(options::parse_signal(&text(value)?)?),
        ("keep", _) => options.keep = options::parse_keep(&text(value)?)?,
        ("cooldown", _) => options.cooldown = options::parse_duration(&text(value)?)?,
        ("trigger", _) => {
            for trigger in texts()? {
                options.triggers.push(options::parse_trigger(&trigger)?);
            }
        }
        ("label", Value::Table(labels)) => {
            for (key, value) in labels {
                options.labels.push((key.clone(), text(value)?));
            }
        }
        ("label", _) => {
            for label in texts()? {
                options.labels.push(options::parse_label(&label)?);
            }
        }
        _ => {
            return Err("expected `only`, `skip`, `import`, `switches`, `min_duration`, `buffer`, `on_full`, \
                 `max_size`, `label`, `budget`, `proc_mem`, `trigger`, `snapshot_dir`, `keep`, `cooldown`, \
                 `ring_file`, `crash_dump` or `dump_signal`"
                .into());
        }
    }
    Ok(())
}

fn read(path: &Path, options: &mut Options) -> Result {
    let name = path.display();
    let text = std::fs::read_to_string(path);
    let text =
        text.map_err(|cause| format!("cannot read `{name}`: {cause}. It must be TOML, in UTF-8"))?;
    let line = |offset: usize| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let keys: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        let line = line(error.span().map_or(0, |span| span.start));
        let written = text.lines().nth(line - 1).unwrap_or_default().trim();
        format!("`{name}`, line {line}, `{written:.80}`: {}", error.message())
    })?;
    for (key, value) in keys {
        let at = format!("`{name}`, line {}, `{}`", line(key.span().start), key.get_ref());
        set(options, key.get_ref(), &value).map_err(|cause| format!("{at}: {cause}"))?;
    }
    Ok(())
}

pub fn resolve(flags: Settings, on_full: OnFull) -> Result<Options> {
    let mut options = Options { on_full, ..Options::default() };
    flags.config.map(|path| read(&path, &mut options)).transpose()?;
    options.only.extend(flags.filter.only);
    options.skip.extend(flags.filter.skip);
    options.labels.extend(flags.label);
    options.triggers.extend(flags.trigger);
    options.snapshot_dir = flags.snapshot_dir.or(options.snapshot_dir);
    options.ring_file = flags.ring_file.or(options.ring_file);
    options.crash_dump = flags.crash_dump.or(options.crash_dump);
    options.dump_signal = flags.dump_signal.or(options.dump_signal);
    options.keep = flags.keep.unwrap_or(options.keep);
    options.cooldown = flags.cooldown.unwrap_or(options.cooldown);
    options.min_duration = flags.min_duration.or(options.min_duration);
    options.imports.extend(flags.import);
    options.switches |= flags.switches;
    options.buffer_bytes = flags.buffer.or(options.buffer_bytes);
    options.max_size = flags.max_size.or(options.max_size);
    options.budget = flags.budget.or(options.budget);
    options.proc_mem |= flags.proc_mem;
    options.on_full = flags.on_full.unwrap_or(options.on_full);
    Ok(options)
}

/// The options that offer a query the imports of its flags and of the file `config`.
pub fn of_query(imports: &[Import], config: Option<&Path>) -> Result<Options> {
    let mut read_options = Options::default();
    config.map(|path| read(path, &mut read_options)).transpose()?;
    Ok(Options { imports: [&read_options.imports, imports].concat(), ..Options::default() })
}

/// The same as [`resolve`], for a stream.
pub fn resolve_stream(flags: Settings, on_full: OnFull) -> Result<Options> {
    let options = resolve(flags, on_full)?;
    if options.takes_snapshots() {
        return Err(
            "only a flight recorder takes snapshots; use `luge start`, or `LUGE_OPTIONS`".into()
        );
    }
    Ok(options)
}

/// The default size limit of a stream that this command itself writes to `output`. The traced
/// process sees only a pipe or a socket, and so cannot ask how full the disk is.
pub fn default_max_size(output: &Path) -> u64 {
    let is_stdout = output == Path::new("-");
    let file = if is_stdout { Path::new("/dev/stdout") } else { output };
    let is_on_disk = file.metadata().map_or(!is_stdout, |it| it.is_file());
    let file = Path::new(".").join(file);
    let disk = file.ancestors().find_map(|it| rustix::fs::statvfs(it).ok());
    let disk = disk.filter(|it| is_on_disk && it.f_blocks != 0);
    options::default_max_size(disk.map(|it| it.f_bavail.saturating_mul(it.f_frsize)))
}

/// `path`, with its `%` codes replaced for process `pid`.
pub fn expand(path: &Path, pid: u32) -> PathBuf {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let expand = |text| luge_format::path::expand(text, pid, &host, SystemTime::now()).into();
    path.to_str().map_or_else(|| path.into(), expand)
}
