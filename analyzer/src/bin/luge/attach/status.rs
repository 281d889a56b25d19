//! Reads what the kernel says of a process or thread.

use std::io;

/// The text of `/proc/PID/status`.
pub struct Status(String);

impl Status {
    pub fn of(process: impl std::fmt::Display) -> io::Result<Self> {
        Ok(Self(String::from_utf8_lossy(&std::fs::read(format!("/proc/{process}/status"))?).into()))
    }

    pub fn field(&self, name: &str) -> &str {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
            .unwrap_or_default()
            .trim()
    }
}
