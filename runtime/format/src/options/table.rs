//! The one list of options. `LUGE_OPTIONS`, the command's flags, its configuration file and the text that
//! it sends to a process all follow from the table at the end of this file.
#![allow(rustdoc::broken_intra_doc_links, reason = "a help text has its default in brackets")]

use std::path::PathBuf;
use std::time::Duration;

use super::values::*;
use crate::Budget;
use crate::import::Import;
use crate::message::{Route, Rule};

/// What an option applies to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// The option makes sense only if something is recorded.
    Recording,
    Process,
}

/// What reading `LUGE_OPTIONS` needs to know of a key.
pub(super) struct Key {
    pub name: &'static str,
    pub needs_value: bool,
    pub scope: Scope,
}

/// An option that the command takes as a flag, and in its configuration file.
pub struct Flag {
    /// The key in `LUGE_OPTIONS` and in the file. The flag has `-` for each `_`.
    pub key: &'static str,
    /// What the help calls the value; `None` if the flag takes none.
    pub value_name: Option<&'static str>,
    /// Whether each value adds to a list.
    pub repeats: bool,
    /// The text for `--help`.
    pub help: &'static str,
}

/// A field of [`Options`], which holds values of type `T`.
trait Field<T> {
    /// Adds `value` to a list, or else replaces the earlier value.
    fn set(&mut self, value: T);
    fn values(&self) -> &[T];
}

impl<T> Field<T> for T {
    fn set(&mut self, value: T) {
        *self = value;
    }

    fn values(&self) -> &[T] {
        std::slice::from_ref(self)
    }
}

impl<T> Field<T> for Option<T> {
    fn set(&mut self, value: T) {
        *self = Some(value);
    }

    fn values(&self) -> &[T] {
        self.as_slice()
    }
}

impl<T> Field<T> for Vec<T> {
    fn set(&mut self, value: T) {
        self.push(value);
    }

    fn values(&self) -> &[T] {
        self
    }
}

/// Appends a `key=value` word for each value of `field` that `print` has a text for. The parser is here
/// only to say what `T` is.
fn put_words<T, Text: Into<Option<String>>>(
    words: &mut Vec<String>,
    key: &str,
    field: &impl Field<T>,
    _parse: fn(&str) -> Result<T, String>,
    print: fn(&T) -> Text,
) {
    for text in field.values().iter().filter_map(|value| print(value).into()) {
        words.push(if text.is_empty() { key.into() } else { format!("{key}={text}") });
    }
}

macro_rules! first {
    ($first:expr $(, $rest:expr)?) => {
        $first
    };
}

macro_rules! options {
    ($(
        $(#[doc = $help:literal])+
        $field:ident: $type:ty $(= $default:expr)?,
        $([$key:literal $(= $value_name:literal)?, $scope:ident, $parse:expr, $print:expr $(, $flag:ident)?])+;
    )*) => {
        /// Everything that can be asked of a recording. A field that is `None` has its default.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct Options {
            $($(#[doc = $help])+ pub $field: $type,)*
        }

        impl Default for Options {
            fn default() -> Self {
                Self { $($field: first!($($default,)? Default::default()),)* }
            }
        }

        pub(super) const KEYS: &[Key] = &[$($(
            Key { name: $key, needs_value: first!($(!$value_name.is_empty(),)? false), scope: Scope::$scope },
        )+)*];

        impl Options {
            /// Gives `value` to the option `key`, which is spelt with `_`. An unknown key is ignored.
            #[cold]
            pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
                match key {
                    $($($key => self.$field.set($parse(value)?),)+)*
                    _ => {}
                }
                Ok(())
            }

            /// The text that [`Options::parse`] reads back; `None` if a value holds a NUL.
            #[inline]
            pub fn to_text(&self) -> Option<String> {
                let mut words = Vec::new();
                $($(put_words(&mut words, $key, &self.$field, $parse, $print);)+)*
                shlex::try_join(words.iter().map(String::as_str)).ok()
            }

            /// The options that are also flags. Being inline, this leaves no help text in a traced program.
            #[inline]
            pub fn flags() -> Vec<Flag> {
                let mut flags = Vec::new();
                $(
                    let help = concat!($($help),+).trim();
                    let repeats = stringify!($type).starts_with("Vec");
                    $(if stringify!($($flag)?) == "flag" {
                        let value_name = first!($(Some($value_name),)? None);
                        flags.push(Flag { key: $key, value_name, repeats, help });
                    })+
                )*
                flags
            }
        }
    };
}

// Each entry is a help text, a field with any default, and then the keys that set the field:
//
//     [KEY = VALUE NAME, SCOPE, PARSER, PRINTER, flag]
//
// A key without a value name needs no value. A key without `flag` is for `LUGE_OPTIONS` alone.
options! {
    /// Only functions whose whole name matches; `*` spans `::`. Repeatable
    only: Vec<String>, ["only" = "GLOB", Recording, parse_text, String::clone, flag];
    /// Leave out functions that match. Repeatable
    skip: Vec<String>, ["skip" = "GLOB", Recording, parse_text, String::clone, flag];
    /// Also trace this function of a shared library, or a glob of them. A description may follow, as
    /// in 'crc32(crc: u64, buf: ptr, len: u32) -> u64'. Repeatable
    imports: Vec<Import>, ["import" = "SYMBOL", Recording, Import::parse, Import::to_string, flag];
    /// Also trace these functions, which have a symbol and no sleds. A description may follow, as for
    /// `--import`. Repeatable
    probes: Vec<Import>, ["probe" = "GLOB", Recording, Import::parse_probe, Import::to_string, flag];
    /// Also record when each traced thread is off its processor
    switches: bool, ["switches", Recording, parse_flag, print_flag, flag];
    /// Do not record what async functions wait for, so that no waker is redirected and no short poll is stored
    no_waits: bool, ["no_waits", Recording, parse_flag, print_flag, flag];
    /// Record the wakes of any executor, even in a stripped program. This breaks one that compares wakers' tables with `==`
    all_wakers: bool, ["all_wakers", Recording, parse_flag, print_flag, flag];
    /// Count and time shorter calls, but do not store them; 0 stores every call [default: 1us; 0 for imports]
    min_duration: Option<Duration>,
        ["min_duration" = "DUR", Recording, parse_duration, print_duration, flag];
    /// Whether hot, short calls may be counted without reading the clock, and get their time from samples
    /// [default: auto; all with a minimum duration of 0]
    timing: Timing, ["timing" = "auto|all", Recording, parse_timing, print_variant, flag];
    /// Memory for events, in each process [default: 64MiB; 16MiB for a flight recorder]
    buffer_bytes: Option<u64>, ["buffer" = "SIZE", Recording, parse_buffer, u64::to_string, flag];
    /// What a stream does when that runs out [default: wait for a command, drop for a process]
    on_full: OnFull, ["on_full" = "wait|drop", Recording, parse_on_full, print_variant, flag];
    /// The most that a stream writes. Past it, single calls are left out and counting goes on
    /// [default: 4GiB, or a quarter of the disk's free space if that is less]
    max_size: Option<u64>, ["max_size" = "SIZE", Recording, parse_max_size, u64::to_string, flag];
    /// The most of a thread's time that tracing may take; hotter functions are unpatched
    /// [default: 5 for a process, 100 for a command]
    budget: Option<Budget>, ["budget" = "PERCENT", Recording, parse_budget, print_budget, flag];
    /// Write code through `/proc/self/mem`, which goes round a ban on writable code
    proc_mem: bool, ["proc_mem", Process, parse_flag, print_flag, flag];
    /// Have a flight recorder take a snapshot when such a call is that slow. Repeatable
    triggers: Vec<(String, Duration)>,
        ["trigger" = "GLOB>DUR", Recording, parse_trigger, print_trigger, flag];
    /// Where those snapshots go [default: the working directory]
    snapshot_dir: Option<PathBuf>, ["snapshot_dir" = "DIR", Recording, parse_path, print_path, flag];
    /// How many of the program's snapshots stay there, and how many old ring files and crash dumps [default: 10]
    keep: usize = 10, ["keep" = "N", Recording, parse_keep, usize::to_string, flag];
    /// The least time between two [default: 5s]
    cooldown: Duration = Duration::from_secs(5),
        ["cooldown" = "DUR", Recording, parse_duration, print_duration, flag];
    /// Have a flight recorder take a snapshot on this signal, such as USR2
    dump_signal: Option<i32>, ["dump_signal" = "SIGNAL", Recording, parse_signal, i32::to_string, flag];
    /// Keep the rings in this file, where they outlive SIGKILL
    ring_file: Option<PathBuf>, ["ring_file" = "FILE", Recording, parse_path, print_path, flag];
    /// Write a trace here if the process crashes
    crash_dump: Option<PathBuf>, ["crash_dump" = "FILE", Recording, parse_path, print_path, flag];
    /// Stored in the trace. Repeatable
    labels: Vec<(String, String)>, ["label" = "KEY=VALUE", Recording, parse_label, print_label, flag];

    /// Where events go. With no mode, nothing is recorded.
    mode: Option<Mode>, ["mode" = "stream|flight", Recording, parse_mode, print_variant];
    /// The stream's file, or where a flight recorder is saved at exit.
    output: Option<String>, ["output" = "FILE", Recording, parse_text, String::clone];
    /// Add to the stream's file instead of replacing it.
    append: bool, ["append", Recording, parse_flag, print_flag];
    /// Whether to take clients, and at which path if not the default.
    listen: Option<Option<String>>, ["listen", Process, parse_listen, print_listen];
    /// The socket on which `luge record` takes [notices](crate::notice).
    notify: Option<String>, ["notify" = "PATH", Recording, parse_text, String::clone];
    /// The socket on which `luge query` waits for its command's processes.
    query: Option<String>, ["query" = "PATH", Process, parse_text, String::clone];
    /// The number that the process has given to the command's [plans](crate::probe::Plans).
    plans: Option<u64>, ["plans" = "N", Process, |text: &str| text.parse::<u64>().map_err(|it| it.to_string()), u64::to_string];
    /// Where messages also go. A later rule overrides an earlier one of the same route.
    rules: Vec<Rule>,
        ["print" = "RULE", Process, |text| Rule::parse(Route::Print, text), |rule| print_rule(Route::Print, rule)]
        ["copy" = "RULE", Process, |text| Rule::parse(Route::Copy, text), |rule| print_rule(Route::Copy, rule)]
        ["forward" = "RULE", Process, |text| Rule::parse(Route::Forward, text), |rule| print_rule(Route::Forward, rule)];
}
