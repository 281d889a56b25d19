//! The `%` codes in the paths of output files.

use std::fmt::{self, Display, Write};
use std::time::SystemTime;

/// Shows a time as `%t` does, without allocating.
pub struct Stamp(pub SystemTime);

impl Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        struct WithoutSeparators<'a>(&'a mut dyn Write);
        impl Write for WithoutSeparators<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.split(['-', ':']).try_for_each(|part| self.0.write_str(part))
            }
        }
        write!(WithoutSeparators(f), "{}", humantime::format_rfc3339_seconds(self.0))
    }
}

/// Replaces `%p` with the process id, `%h` with the host, `%t` with the time in UTC and `%%` with
/// `%`. Any other text stays as it is.
pub fn expand(path: &str, pid: u32, host: &str, now: SystemTime) -> String {
    let time = Stamp(now).to_string();
    let pieces = path.split("%%").map(|piece| {
        piece.replace("%p", &pid.to_string()).replace("%t", &time).replace("%h", host)
    });
    pieces.collect::<Vec<_>>().join("%")
}

/// The path that expands to `path`.
pub fn escape(path: &str) -> String {
    path.replace('%', "%%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_each_code_once() {
        let expand = |path: &str| expand(path, 42, "web", SystemTime::UNIX_EPOCH);
        assert_eq!(expand("%h.%p.%t 5% %%p"), "web.42.19700101T000000Z 5% %p");
        assert_eq!(expand(&escape("%p%%%h")), "%p%%%h");
    }
}
