//! Which messages also go somewhere else as they happen.

use super::Level;

/// Where messages also go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// To standard error, from the thread that logs.
    Print,
    /// To a file, from a background thread.
    Copy,
    /// To the `log` crate, from that thread.
    Forward,
}

impl Route {
    /// Every route.
    pub const ALL: [Self; 3] = [Self::Print, Self::Copy, Self::Forward];

    /// The key of the route's option.
    pub fn key(self) -> &'static str {
        ["print", "copy", "forward"][self as usize]
    }
}

/// `GLOB[:LEVEL]`, and for a copy then `>FILE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Where the messages go.
    pub route: Route,
    /// A glob of channels' names.
    pub channels: String,
    /// The least that a message must matter; `None` switches the route off.
    pub level: Option<Level>,
    /// The file of a copy.
    pub file: Option<String>,
}

impl Rule {
    /// Reads the value of the option for `route`.
    pub fn parse(route: Route, text: &str) -> Result<Self, String> {
        let (rule, file) = text.split_once('>').unwrap_or((text, ""));
        let (channels, level) = rule.split_once(':').unwrap_or((rule, "trace"));
        let (channels, level, file) = (channels.trim(), level.trim(), file.trim());
        let level = (!level.eq_ignore_ascii_case("off")).then(|| Level::parse(level));
        let level = level.transpose().map_err(|cause| cause + ", or `off`")?;
        if channels.is_empty() || file.is_empty() == (route == Route::Copy && level.is_some()) {
            let example =
                if route == Route::Copy { "'NET:info>net.log' or NET:off" } else { "NET:info" };
            return Err(format!("`{text}` is not a rule; write it like {example}"));
        }
        let file = (!file.is_empty()).then(|| file.into());
        Ok(Self { route, channels: channels.into(), level, file })
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}", self.channels, self.level.map_or("off", Level::word))?;
        self.file.iter().try_for_each(|file| write!(f, ">{file}"))
    }
}
