//! The options of a recording, as `LUGE_OPTIONS`, the builder and the command all name them.

mod table;
mod values;

use std::path::Path;
use std::time::Duration;

pub use table::{Flag, Options};
use table::{KEYS, Key, Scope};
pub use values::*;

/// The environment variable that starts a recording before `main`.
pub const VARIABLE: &str = "LUGE_OPTIONS";

impl Options {
    /// Reads `key=value` words, split as a shell would. The error names the cause and remedy.
    pub fn parse_settings(text: &str) -> Result<Self, String> {
        Self::read(text).map(|(options, _)| options)
    }

    /// Returns the options, and whether any of their keys makes sense only for a recording.
    fn read(text: &str) -> Result<(Self, bool), String> {
        // The value may come from a file with any system's line ends.
        let words = shlex::split(&text.replace("\r\n", "\n").replace('\r', "\n"))
            .ok_or("a quote is not closed, or a backslash ends the text")?;
        let (mut options, mut describes_recording) = (Self::default(), false);
        for word in &words {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            let known = find_key(key)?;
            if value.is_empty() && known.needs_value {
                return Err(format!("`{key}` needs a value: write `{key}=VALUE`, with no spaces"));
            }
            options.set(known.name, value).map_err(|cause| format!("`{key}`: {cause}"))?;
            describes_recording |= known.scope == Scope::Recording;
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

    /// Whether any call may be counted without reading the clock.
    pub fn may_count_calls(&self) -> bool {
        self.timing == Timing::Auto && !self.min_duration().is_zero()
    }

    /// Whether the options ask for snapshots that are taken unattended.
    pub fn takes_snapshots(&self) -> bool {
        !self.triggers.is_empty() || self.snapshot_dir.is_some() || self.dump_signal.is_some()
    }
}

/// The key that `text` spells, with `-` or `_`.
fn find_key(text: &str) -> Result<&'static Key, String> {
    let name = text.replace('-', "_");
    KEYS.iter().find(|key| key.name == name).ok_or_else(|| {
        let names = KEYS.iter().map(|key| key.name);
        let nearest = names.min_by_key(|name| strsim::osa_distance(name, text)).unwrap_or_default();
        format!("`{text}` is not an option; did you mean `{nearest}`?")
    })
}

#[cfg(test)]
mod tests {
    use super::values::parse_buffer;
    use super::*;
    use crate::Budget;
    use crate::import::Import;
    use crate::message::{Route, Rule};

    #[test]
    fn reads_every_option_and_writes_it_back() {
        let text = "mode=flight output='my file.luge' trigger='<a>::b > 2ms' snapshot_dir=d keep=3 cooldown=0 \
                    budget=0.5% proc_mem listen label=a=b=c only=app::* only=\"<a as b>::c\" append\r\n\
                    skip=*::len min-duration=1.5μs buffer=1MiB max_size=2GB on_full=wait\rnotify=/s\r \
                    switches no_waits all_wakers timing=all import='f(a: u8)' probe=g* plans=2 query=q ring_file=r crash_dump=c dump_signal=SIGUSR2 copy='N*:warn > a:b'";
        let options = Options::parse(text).unwrap();
        let expected = Options {
            mode: Some(Mode::Flight),
            output: Some("my file.luge".into()),
            append: true,
            only: vec!["app::*".into(), "<a as b>::c".into()],
            skip: vec!["*::len".into()],
            imports: vec![Import::parse("f(a: u8)").unwrap()],
            probes: vec![Import::parse("g*").unwrap()],
            plans: Some(2),
            switches: true,
            no_waits: true,
            all_wakers: true,
            timing: Timing::All,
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
