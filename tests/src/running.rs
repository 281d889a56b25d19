//! A program that a test talks to.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

/// It is killed when this is dropped.
pub struct Running(pub Child, BufReader<ChildStdout>);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap());
        Self(child, lines)
    }

    /// Once it has printed a line.
    pub fn ready(command: &mut Command) -> Self {
        let mut running = Self::start(command);
        running.line();
        running
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.1.read_line(&mut line).unwrap() > 0);
        line
    }

    /// Gives it a line, and waits for one back.
    pub fn say(&mut self, line: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.line();
    }

    /// What it prints from here to its end.
    pub fn rest(&mut self) -> String {
        std::io::read_to_string(&mut self.1).unwrap()
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
