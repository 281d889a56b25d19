//! The black box as a backend of the `log` crate.

// The expansion of `log!` has a probe and a section.
#![allow(unsafe_code)]

use std::borrow::Cow;

use log::{Level, LevelFilter, Log, Metadata, Record, SetLoggerError};

crate::channel!(LOG, size = 4 << 20);

/// A logger for the `log` crate that keeps records in the channel `LOG`, whether or not the
/// program's own logger prints them. It has to format each one.
///
/// ```
/// # struct Mine;
/// # impl log::Log for Mine {
/// #     fn enabled(&self, _: &log::Metadata) -> bool { true }
/// #     fn log(&self, _: &log::Record) {}
/// #     fn flush(&self) {}
/// # }
/// # let my_logger = Mine;
/// use log::LevelFilter::{Debug, Warn};
///
/// luge::Logger::new(Debug).beside(my_logger, Warn).install().unwrap();
/// log::debug!("kept, but not printed");
/// ```
#[must_use = "it does nothing until it is installed"]
pub struct Logger {
    kept: LevelFilter,
    other: Option<(Box<dyn Log>, LevelFilter)>,
}

impl Logger {
    /// Creates a logger that keeps the records that `kept` lets through.
    pub fn new(kept: LevelFilter) -> Self {
        Self { kept, other: None }
    }

    /// Also gives `other` the records that `passed` lets through.
    pub fn beside(self, other: impl Log + 'static, passed: LevelFilter) -> Self {
        Self { other: Some((Box::new(other), passed)), ..self }
    }

    /// Installs this logger as the process's logger, and sets the `log` crate's maximum level to match.
    ///
    /// # Errors
    /// If the process has a logger already.
    pub fn install(self) -> Result<(), SetLoggerError> {
        let greatest = self.kept.max(self.other.as_ref().map_or(LevelFilter::Off, |it| it.1));
        log::set_boxed_logger(Box::new(self)).map(|()| log::set_max_level(greatest))
    }

    fn other(&self, level: Level) -> Option<&dyn Log> {
        self.other.as_ref().filter(|(_, passed)| level <= *passed).map(|(other, _)| &**other)
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= self.kept
            || self.other(metadata.level()).is_some_and(|it| it.enabled(metadata))
    }

    fn log(&self, record: &Record) {
        if super::on::IS_ON && record.level() <= self.kept && !super::on::is_forwarding() {
            let (target, text) = (record.target(), record.args());
            let text = text.as_str().map_or_else(|| Cow::Owned(text.to_string()), Cow::Borrowed);
            match record.level() {
                Level::Error => crate::log!(LOG, Error, "{target}: {text}"),
                Level::Warn => crate::log!(LOG, Warn, "{target}: {text}"),
                Level::Info => crate::log!(LOG, Info, "{target}: {text}"),
                Level::Debug => crate::log!(LOG, Debug, "{target}: {text}"),
                Level::Trace => crate::log!(LOG, Trace, "{target}: {text}"),
            }
        }
        self.other(record.level()).inspect(|other| other.log(record));
    }

    fn flush(&self) {
        self.other.iter().for_each(|(other, _)| other.flush());
    }
}

impl std::fmt::Debug for Logger {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Logger").field("kept", &self.kept).finish_non_exhaustive()
    }
}
