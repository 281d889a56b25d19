//! A connection to the `luge` command, as live control and queries both have it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use luge_format::options::Options;
use luge_sys::descriptor::{Watched, wait_to_read};
use luge_sys::socket;
use luge_sys::thread::OwnThread;

use crate::error::{Error, ErrorKind};
use crate::recording::feature;

/// How long a client has to send its request, and to take each part of a reply.
pub const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PATTERNS: usize = 256;

pub type Client = Watched<UnixStream>;

/// The client's socket, unless the program has closed it.
pub fn stream_of(client: &Client) -> io::Result<&UnixStream> {
    client.get().ok_or(io::ErrorKind::NotConnected.into())
}

/// Starts a thread that listens, or serves one client.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    OwnThread::spawn_detached(c"luge-control", Box::new(work))
}

/// Reads from a client until a deadline, however slowly the bytes drip.
pub struct Reader<'a> {
    client: &'a Client,
    deadline: Instant,
    /// The descriptors that came with the bytes.
    pub passed: Vec<File>,
}

impl<'a> Reader<'a> {
    pub fn of(client: &'a Client) -> Self {
        Self { client, deadline: Instant::now() + TIMEOUT, passed: Vec::new() }
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = self.deadline.saturating_duration_since(Instant::now());
        if !wait_to_read(stream_of(self.client)?, timeout) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        socket::receive(stream_of(self.client)?, buffer, &mut self.passed)
    }
}

/// The options that a client has sent, if this process takes them.
pub fn parse_options(text: &str) -> Result<Options, Error> {
    let invalid = |cause: String| Error::new(ErrorKind::InvalidOption, cause);
    let options = Options::parse_settings(text).map_err(invalid)?;
    // Each pattern is tried on every function, under the control lock. A whole name is looked up.
    let patterns = options.only.iter().chain(&options.skip).filter(|it| it.contains(['*', '?']));
    if patterns.count() + options.triggers.len() > MAX_PATTERNS {
        return Err(invalid(format!(
            "a live process takes at most {MAX_PATTERNS} triggers and globs with `*` or `?`; join some, \
             or give whole names"
        )));
    }
    feature::check_options(&options)?;
    Ok(options)
}
