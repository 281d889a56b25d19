//! A recording's options, from flags and a TOML file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use luge_format::options::{self, OnFull, Options};
use toml::{Spanned, Value};

use crate::Result;
use crate::cli::{Query, Settings};

/// Applies one key of the file. Numbers and text mean what they would after a flag.
fn set(options: &mut Options, key: &str, value: &Value) -> Result<(), String> {
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        other => Err(format!("expected text in quotes, not a {}", other.type_str())),
    };
    let (key, flags) = (key.replace('-', "_"), Options::flags());
    let Some(flag) = flags.iter().find(|flag| flag.key == key) else {
        let keys = Vec::from_iter(flags.iter().map(|flag| flag.key));
        return Err(format!("expected one of `{}`", keys.join("`, `")));
    };
    match value {
        Value::Array(items) if flag.repeats => {
            items.iter().try_for_each(|item| options.set(&key, &text(item)?))
        }
        Value::Table(pairs) if flag.value_name == Some("KEY=VALUE") => pairs
            .iter()
            .try_for_each(|(name, item)| options.set(&key, &format!("{name}={}", text(item)?))),
        single => options.set(&key, &text(single)?),
    }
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
    for (key, value) in &flags.options.0 {
        options.set(key, value)?;
    }
    Ok(options)
}

/// The options that offer a query the imports and probes of its flags and of its configuration file.
pub fn of_query(query: &Query) -> Result<Options> {
    let mut in_file = Options::default();
    query.config.as_deref().map(|path| read(path, &mut in_file)).transpose()?;
    Ok(Options {
        imports: [&in_file.imports[..], &query.import].concat(),
        probes: [&in_file.probes[..], &query.probe].concat(),
        ..Options::default()
    })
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
