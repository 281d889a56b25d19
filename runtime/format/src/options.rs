//! The options of a recording, as `LUGE_OPTIONS`, the builder and the command all name them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Budget;
use crate::import::Import;
use crate::message::{Route, Rule};

/// The environment variable that starts a recording before `main`.
pub const VARIABLE: &str = "LUGE_OPTIONS";
/// The sizes that `buffer` may have.
pub const BUFFER_BYTES: std::ops::RangeInclusive<u64> = 64_000..=64 << 30;
/// The least that `max_size` may be.
const LEAST_MAX_SIZE: u64 = 64_000;
/// What `max_size` is by default on a disk with plenty of room.
const DEFAULT_MAX_SIZE: u64 = 4 << 30;

/// The first so many keys need no value.
const FLAGS: usize = 4;
const KEYS: [&str; 27] = [
    "switches",
    "append",
    "proc_mem",
    "listen",
    "mode",
    "output",
    "only",
    "skip",
    "import",
    "min_duration",
    "buffer",
    "on_full",
    "max_size",
    "budget",
    "label",
    "trigger",
    "snapshot_dir",
    "keep",
    "cooldown",
    "notify",
    "query",
    "ring_file",
    "crash_dump",
    "dump_signal",
    "print",
    "copy",
    "forward",
];

/// Where events go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// To a file, as they happen.
    Stream,
    /// To a ring in memory, over the oldest.
    Flight,
}

/// What a thread does when a stream's buffer is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFull {
    /// Throw events away and count them. The program never waits.
    #[default]
    Drop,
    /// Wait for the writer, so that the trace is whole. The trace says for how long.
    Wait,
}

/// Everything that can be asked of a recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// `None` starts nothing.
    pub mode: Option<Mode>,
    /// The stream's file, or where a flight recorder is saved at exit.
    pub output: Option<String>,
    /// Add to the stream's file instead of replacing it.
    pub append: bool,
    /// Globs of functions to trace; all if empty.
    pub only: Vec<String>,
    /// Globs of functions to leave out.
    pub skip: Vec<String>,
    /// The imported functions to trace too.
    pub imports: Vec<Import>,
    /// Whether to record context switches.
    pub switches: bool,
    /// Shorter calls are counted but not stored. `None` is the default, which stores all of an import's.
    pub min_duration: Option<Duration>,
    /// Bytes of events to hold; `None` for the mode's default.
    pub buffer_bytes: Option<u64>,
    /// What to do when they run out.
    pub on_full: OnFull,
    /// The most bytes that a stream writes; `None` for the [default](default_max_size).
    pub max_size: Option<u64>,
    /// The most of a thread's time that tracing may take; `None` for the mode's default.
    pub budget: Option<Budget>,
    /// Whether to write code through `/proc/self/mem`.
    pub proc_mem: bool,
    /// Keys and values to store in the trace.
    pub labels: Vec<(String, String)>,
    /// Globs, each with how long a call of a function that matches must take to cause a snapshot.
    pub triggers: Vec<(String, Duration)>,
    /// Where those snapshots go.
    pub snapshot_dir: Option<PathBuf>,
    /// How many of them stay there, and how many old ring files and crash dumps stay.
    pub keep: usize,
    /// The least time between two.
    pub cooldown: Duration,
    /// Whether to take clients, and at which path if not the default.
    pub listen: Option<Option<String>>,
    /// The socket on which `luge record` takes [notices](crate::notice).
    pub notify: Option<String>,
    /// The socket on which `luge query` waits for its command's processes.
    pub query: Option<String>,
    /// The file to keep the rings in.
    pub ring_file: Option<PathBuf>,
    /// Where to write a trace if the process crashes.
    pub crash_dump: Option<PathBuf>,
    /// The number of a signal that causes a snapshot.
    pub dump_signal: Option<i32>,
    /// Where messages also go. A later rule overrides an earlier one.
    pub rules: Vec<Rule>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mode: None,
            output: None,
            append: false,
            only: Vec::new(),
            skip: Vec::new(),
            imports: Vec::new(),
            switches: false,
            min_duration: None,
            buffer_bytes: None,
            on_full: OnFull::default(),
            max_size: None,
            budget: None,
            proc_mem: false,
            labels: Vec::new(),
            triggers: Vec::new(),
            snapshot_dir: None,
            keep: 10,
            cooldown: Duration::from_secs(5),
            listen: None,
            notify: None,
            query: None,
            ring_file: None,
            crash_dump: None,
            dump_signal: None,
            rules: Vec::new(),
        }
    }
}

impl Options {
    /// Reads `key=value` words, split as a shell would. The error names the cause and remedy.
    pub fn parse_settings(text: &str) -> Result<Self, String> {
        Self::read(text).map(|(options, _)| options)
    }

    /// Also says whether any key makes sense only for a recording.
    fn read(text: &str) -> Result<(Self, bool), String> {
        // The value may come from a file with any system's line ends.
        let words = shlex::split(&text.replace("\r\n", "\n").replace('\r', "\n"))
            .ok_or("a quote is not closed, or a backslash ends the text")?;
        let (mut options, mut describes_recording) = (Self::default(), false);
        for word in &words {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            options.set(key, value)?;
            describes_recording |=
                !["listen", "proc_mem", "proc-mem", "print", "copy", "forward", "query"]
                    .contains(&key);
        }
        Ok((options, describes_recording))
    }

    /// Reads `LUGE_OPTIONS`, which must also say what to do.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut options, describes_recording) = Self::read(text)?;
        if options.takes_snapshots() {
            options.mode.get_or_insert(Mode::Flight);
        }
        if options.output.is_some() {
            options.mode.get_or_insert(Mode::Stream);
        }
        if options.ring_file.is_some() || options.crash_dump.is_some() {
            options.mode.get_or_insert(Mode::Flight);
        }
        options.check_files_differ()?;

        match (options.mode, &options.output) {
            (Some(Mode::Stream), None) => Err("`mode=stream` needs `output=FILE`".into()),
            (None, _) if describes_recording => {
                Err("nothing says where to record; add `output=FILE` or `mode=flight`".into())
            }
            _ => Ok(options),
        }
    }

    /// Refuses one path for two kinds of file.
    fn check_files_differ(&self) -> Result<(), String> {
        let mut files = Vec::new();
        files.extend(self.output.iter().map(|path| ("output", Path::new(path))));
        files.extend(self.ring_file.iter().map(|path| ("ring_file", path.as_path())));
        files.extend(self.crash_dump.iter().map(|path| ("crash_dump", path.as_path())));
        let copies = self.rules.iter().filter_map(|rule| rule.file.as_ref());
        files.extend(copies.map(|path| ("copy", Path::new(path))));
        let here = Path::new(".");
        for (index, &(key, path)) in files.iter().enumerate() {
            for &(other_key, other_path) in &files[..index] {
                if key != other_key && here.join(path) == here.join(other_path) {
                    let path = path.display();
                    return Err(format!(
                        "`{other_key}` and `{key}` both name `{path}`; give each its own file"
                    ));
                }
            }
        }
        Ok(())
    }

    /// The minimum duration of calls other than imports'.
    pub fn min_duration(&self) -> Duration {
        self.min_duration.unwrap_or(Duration::from_micros(1))
    }

    /// Whether they ask for snapshots that are taken unattended.
    pub fn takes_snapshots(&self) -> bool {
        !self.triggers.is_empty() || self.snapshot_dir.is_some() || self.dump_signal.is_some()
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let name = key.replace('-', "_");
        if !KEYS.contains(&name.as_str()) {
            let near = KEYS.into_iter().min_by_key(|it| strsim::osa_distance(it, key));
            Err(format!("`{key}` is not an option; did you mean `{}`?", near.unwrap_or_default()))
        } else if value.is_empty() && !KEYS[..FLAGS].contains(&name.as_str()) {
            Err(format!("`{key}` needs a value: write `{key}=VALUE`, with no spaces"))
        } else {
            self.set_known(&name, value).map_err(|cause| format!("`{key}`: {cause}"))
        }
    }

    #[cold]
    fn set_known(&mut self, key: &str, value: &str) -> Result<(), String> {
        match (key, value) {
            ("append", _) => self.append = parse_flag(value)?,
            ("proc_mem", _) => self.proc_mem = parse_flag(value)?,
            ("listen", "" | "true") => self.listen = Some(None),
            ("listen", "false") => self.listen = None,
            ("listen", _) => self.listen = Some(Some(value.into())),
            ("mode", "stream") => self.mode = Some(Mode::Stream),
            ("mode", "flight") => self.mode = Some(Mode::Flight),
            ("mode", _) => return Err(format!("`{value}` is not `stream` or `flight`")),
            ("output", _) => self.output = Some(value.into()),
            ("only", _) => self.only.push(value.into()),
            ("skip", _) => self.skip.push(value.into()),
            ("import", _) => self.imports.push(Import::parse(value)?),
            ("switches", _) => self.switches = parse_flag(value)?,
            ("min_duration", _) => self.min_duration = Some(parse_duration(value)?),
            ("buffer", _) => self.buffer_bytes = Some(parse_buffer(value)?),
            ("on_full", _) => self.on_full = parse_on_full(value)?,
            ("max_size", _) => self.max_size = Some(parse_max_size(value)?),
            ("budget", _) => self.budget = Some(parse_budget(value)?),
            ("label", _) => self.labels.push(parse_label(value)?),
            ("trigger", _) => self.triggers.push(parse_trigger(value)?),
            ("snapshot_dir", _) => self.snapshot_dir = Some(value.into()),
            ("keep", _) => self.keep = parse_keep(value)?,
            ("cooldown", _) => self.cooldown = parse_duration(value)?,
            ("notify", _) => self.notify = Some(value.into()),
            ("query", _) => self.query = Some(value.into()),
            ("ring_file", _) => self.ring_file = Some(value.into()),
            ("crash_dump", _) => self.crash_dump = Some(value.into()),
            ("dump_signal", _) => self.dump_signal = Some(parse_signal(value)?),
            ("print", _) => self.rules.push(Rule::parse(Route::Print, value)?),
            ("copy", _) => self.rules.push(Rule::parse(Route::Copy, value)?),
            ("forward", _) => self.rules.push(Rule::parse(Route::Forward, value)?),
            _ => {}
        }
        Ok(())
    }

    /// The text that [`Options::parse`] reads back; `None` if a value holds a NUL.
    pub fn to_text(&self) -> Option<String> {
        let mut words =
            Vec::from_iter(self.min_duration.map(|it| format!("min_duration={}ns", it.as_nanos())));
        words.extend(self.switches.then(|| "switches".into()));
        words.extend(self.imports.iter().map(|import| format!("import={import}")));
        words.extend(self.mode.map(|mode| format!("mode={mode:?}").to_ascii_lowercase()));
        words.push(format!("on_full={:?}", self.on_full).to_ascii_lowercase());
        words.extend(self.append.then(|| "append".into()));
        words.extend(self.proc_mem.then(|| "proc_mem".into()));
        words.extend(
            self.budget
                .map(Budget::millionths)
                .map(|it| format!("budget={}.{:04}", it / Budget::PERCENT, it % Budget::PERCENT)),
        );
        words.extend(self.buffer_bytes.map(|bytes| format!("buffer={bytes}")));
        words.extend(self.max_size.map(|bytes| format!("max_size={bytes}")));
        words.extend(self.output.iter().map(|path| format!("output={path}")));
        words.extend(self.query.iter().map(|path| format!("query={path}")));
        words.extend(self.notify.iter().map(|path| format!("notify={path}")));
        words.extend(
            self.listen.iter().map(|path| format!("listen={}", path.as_deref().unwrap_or(""))),
        );
        words.extend(self.labels.iter().map(|(key, value)| format!("label={key}={value}")));
        words.extend(
            self.triggers.iter().map(|(glob, it)| format!("trigger={glob}>{}ns", it.as_nanos())),
        );
        for (key, path) in [
            ("snapshot_dir", &self.snapshot_dir),
            ("ring_file", &self.ring_file),
            ("crash_dump", &self.crash_dump),
        ] {
            words.extend(path.iter().map(|path| format!("{key}={}", path.display())));
        }
        words.extend(self.dump_signal.map(|number| format!("dump_signal={number}")));
        words.extend(self.rules.iter().map(|rule| format!("{}={rule}", rule.route.key())));
        words.extend([
            format!("keep={}", self.keep),
            format!("cooldown={}ns", self.cooldown.as_nanos()),
        ]);
        words.extend(self.only.iter().map(|glob| format!("only={glob}")));
        words.extend(self.skip.iter().map(|glob| format!("skip={glob}")));
        shlex::try_join(words.iter().map(String::as_str)).ok()
    }
}

/// Reads a duration such as `0`, `500ns` or `1.5ms`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // The Greek letter and the micro sign look alike, and keyboards offer either.
    humantime::parse_duration(&text.replace('μ', "µ")).map_err(|_| {
        format!("`{text}` is not a duration; give a number and a unit, such as `500ns` or `2ms`")
    })
}

/// Reads the value of an option that is on if it has none.
pub fn parse_flag(text: &str) -> Result<bool, String> {
    match text {
        "" | "true" => Ok(true),
        "false" => Ok(false),
        _ => Err(format!("`{text}` is not `true` or `false`")),
    }
}

/// A decimal `number` times `scale`. Parsing a float would add 20 KB to every traced program.
fn scaled(number: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
    let digits: u64 = [whole, fraction].concat().parse().ok()?;
    Some(digits.checked_mul(scale)? / 10u64.checked_pow(fraction.len() as u32)?)
}

/// Reads a percentage such as `5`, `0.5` or `5%`.
pub fn parse_budget(text: &str) -> Result<Budget, String> {
    let millionths = scaled(text.strip_suffix('%').unwrap_or(text), Budget::PERCENT);
    Budget::from_millionths(
        millionths
            .ok_or_else(|| format!("`{text}` is not a percentage; write it like `5` or `0.5`"))?,
    )
}

/// Reads a size such as `64MiB`.
fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = || {
        let number = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
        let unit = text[number.len()..].to_ascii_lowercase();
        let mut units = ["", "k", "m", "g", "t"].into_iter().zip(0..);
        let unit = unit.strip_suffix('b').unwrap_or(&unit);
        let (base, prefix) =
            unit.strip_suffix('i').map_or((1000u64, unit), |prefix| (1024, prefix));
        scaled(number, base.pow(units.find(|(it, _)| *it == prefix)?.1))
    };
    bytes().ok_or_else(|| format!("`{text}` is not a size; write it like `512KiB` or `64MiB`"))
}

/// Reads a buffer size such as `64MiB`.
pub fn parse_buffer(text: &str) -> Result<u64, String> {
    check_buffer(parse_size(text)?)
}

/// Reads the most that a stream may write, such as `10GiB`.
pub fn parse_max_size(text: &str) -> Result<u64, String> {
    check_max_size(parse_size(text)?)
}

/// Passes a size limit that leaves room for a trace.
pub fn check_max_size(bytes: u64) -> Result<u64, String> {
    if bytes < LEAST_MAX_SIZE {
        return Err(format!(
            "a limit of {bytes} bytes leaves no room for a trace; give at least 64KB"
        ));
    }
    Ok(bytes)
}

/// The size limit of a file that could grow to `room` bytes before its disk is full, if that is known.
pub fn default_max_size(room: Option<u64>) -> u64 {
    room.map_or(DEFAULT_MAX_SIZE, |room| (room / 4).clamp(LEAST_MAX_SIZE, DEFAULT_MAX_SIZE))
}

/// Passes a buffer size that is within [`BUFFER_BYTES`].
pub fn check_buffer(bytes: u64) -> Result<u64, String> {
    if BUFFER_BYTES.contains(&bytes) {
        Ok(bytes)
    } else {
        Err(format!("a buffer of {bytes} bytes is out of range; choose from 64KB to 64GiB"))
    }
}

/// Reads `GLOB>DURATION`.
pub fn parse_trigger(text: &str) -> Result<(String, Duration), String> {
    let parts = text.rsplit_once('>').filter(|(glob, _)| !glob.trim().is_empty());
    let (glob, duration) = parts.ok_or_else(|| {
        format!("`{text}` is not a trigger; write it in quotes, like 'app::handle>50ms'")
    })?;
    Ok((glob.trim().into(), parse_duration(duration.trim())?))
}

/// Reads how many snapshots to keep.
pub fn parse_keep(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("`{text}` is not a count; give 1 or more"))
}

/// Reads `KEY=VALUE`.
pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let label = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let label =
        label.ok_or_else(|| format!("`{text}` is not a label; write it like `region=eu`"))?;
    Ok((label.0.into(), label.1.into()))
}

/// Reads the name or number of a signal that a program may give a meaning of its own, on Linux.
pub fn parse_signal(text: &str) -> Result<i32, String> {
    const NAMES: [(&str, i32); 7] = [
        ("HUP", 1),
        ("QUIT", 3),
        ("USR1", 10),
        ("USR2", 12),
        ("URG", 23),
        ("WINCH", 28),
        ("PWR", 30),
    ];
    let name = text.to_ascii_uppercase();
    let (name, number) = (name.strip_prefix("SIG").unwrap_or(&name), text.parse().ok());
    let named = NAMES.into_iter().find(|it| it.0 == name || Some(it.1) == number).map(|it| it.1);
    named.or(number.filter(|it| (35..=64).contains(it))).ok_or_else(|| {
        format!("`{text}` is not a spare signal; give one such as `USR2`, `HUP`, or 35 to 64")
    })
}

/// Reads `wait` or `drop`.
pub fn parse_on_full(text: &str) -> Result<OnFull, String> {
    match text {
        "wait" => Ok(OnFull::Wait),
        "drop" => Ok(OnFull::Drop),
        _ => Err(format!("`{text}` is not `wait` or `drop`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_option_and_writes_it_back() {
        let text = "mode=flight output='my file.luge' trigger='<a>::b > 2ms' snapshot_dir=d keep=3 cooldown=0 \
                    budget=0.5% proc_mem listen label=a=b=c only=app::* only=\"<a as b>::c\" append\r\n\
                    skip=*::len min-duration=1.5μs buffer=1MiB max_size=2GB on_full=wait\rnotify=/s\r \
                    switches import='f(a: u8)' query=q ring_file=r crash_dump=c dump_signal=SIGUSR2 copy='N*:warn > a:b'";
        let options = Options::parse(text).unwrap();
        let expected = Options {
            mode: Some(Mode::Flight),
            output: Some("my file.luge".into()),
            append: true,
            only: vec!["app::*".into(), "<a as b>::c".into()],
            skip: vec!["*::len".into()],
            imports: vec![Import::parse("f(a: u8)").unwrap()],
            switches: true,
            min_duration: Some(Duration::from_nanos(1500)),
            buffer_bytes: Some(1 << 20),
            on_full: OnFull::Wait,
            max_size: Some(2_000_000_000),
            budget: Budget::from_millionths(5_000).ok(),
            proc_mem: true,
            labels: vec![("a".into(), "b=c".into())],
            triggers: vec![("<a>::b".into(), Duration::from_millis(2))],
            snapshot_dir: Some("d".into()),
            keep: 3,
            cooldown: Duration::ZERO,
            listen: Some(None),
            notify: Some("/s".into()),
            ring_file: Some("r".into()),
            crash_dump: Some("c".into()),
            dump_signal: Some(12),
            query: Some("q".into()),
            rules: vec![Rule {
                route: Route::Copy,
                channels: "N*".into(),
                level: Some(crate::message::Level::Warn),
                file: Some("a:b".into()),
            }],
        };
        assert_eq!(options, expected);
        assert_eq!(Options::parse(&options.to_text().unwrap()), Ok(expected));
    }

    #[test]
    fn reads_sizes_in_either_kind_of_unit() {
        let sizes = ["65536", "64KB", "64k", "64 KiB", "1.5mib", "2GB"].map(parse_buffer);
        assert_eq!(sizes, [65_536, 64_000, 64_000, 65_536, 3 << 19, 2_000_000_000].map(Ok));
        assert!(
            ["1,5MiB", "-1MB", "1.2.3MB", "MiB", "99999999999999GB"]
                .iter()
                .all(|it| parse_buffer(it).is_err())
        );
    }

    #[test]
    fn blank_text_starts_nothing() {
        assert_eq!(Options::parse(" \n"), Ok(Options::default()));
    }

    #[test]
    fn each_mistake_names_its_remedy() {
        for (text, remedy) in [
            ("min_duraton=1us", "did you mean `min_duration`"),
            ("mode=fly", "`stream` or `flight`"),
            ("mode = flight", "with no spaces"),
            ("mode=stream", "needs `output=FILE`"),
            ("only=a", "add `output=FILE`"),
            ("min_duration=5", "a number and a unit"),
            ("buffer=lots", "like `512KiB`"),
            ("buffer=64", "from 64KB"),
            ("max_size=100", "at least 64KB"),
            ("output=a ring_file=./a", "its own file"),
            ("output=a copy=NET>a", "its own file"),
            ("budget=0", "from 0.01 to 100"),
            ("budget=1,5", "like `5` or `0.5`"),
            ("output='a", "quote is not closed"),
            ("dump_signal=KILL", "such as `USR2`"),
            ("print=NET:loud", "or `off`"),
            ("copy=NET", "'NET:info>net.log'"),
        ] {
            let error = Options::parse(text).unwrap_err();
            assert!(error.contains(remedy), "{text}: {error}");
        }
    }
}
