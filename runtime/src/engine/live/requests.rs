//! Serves one client.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use luge_format::control::{Request, send_reply};
use luge_format::options::Options;

use super::socket::wait_to_read;
use crate::engine::control::{self, require_matches};
use crate::engine::output::Target;
use crate::{Error, ErrorKind};

/// How long a client has to send its request, and to take each part of a reply.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often a stream's server checks whether someone else has stopped it.
const STREAM_CHECK: Duration = Duration::from_millis(100);

/// Reads until a moment, however slowly the bytes drip.
struct Until<'a>(&'a UnixStream, Instant);

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_ready = wait_to_read(self.0, self.1.saturating_duration_since(Instant::now()));
        if is_ready { self.0.read(buffer) } else { Err(io::ErrorKind::TimedOut.into()) }
    }
}

pub fn serve(client: &UnixStream) {
    let reply = match Request::receive(Until(client, Instant::now() + PATIENCE)) {
        Ok(request) => answer(request, client).map_err(|error| error.to_string()).transpose(),
        Err(cause) => Some(Err(cause.to_string())),
    };
    if let (Some(reply), Ok(())) = (reply, client.set_write_timeout(Some(PATIENCE))) {
        let _ = send_reply(client, &reply);
    }
    // A forked child may hold a copy of the descriptor.
    let _ = client.shutdown(Shutdown::Both);
}

/// Only what describes a recording is taken from a client, never a path.
fn parse(text: &str) -> Result<Options, Error> {
    Options::parse_settings(text).map_err(|cause| Error::new(ErrorKind::InvalidOption, cause))
}

/// The body of the reply, or `None` if a trace took its place.
fn answer(request: Request, client: &UnixStream) -> Result<Option<Vec<u8>>, Error> {
    match request {
        Request::Status => Ok(Some(control::lock()?.status().encode())),
        Request::List => Ok(Some(control::lock_with_objects()?.list())),
        Request::Stop => control::lock()?.finish().map(|_| Some(Vec::new())),
        Request::Start(options) => {
            let (options, mut control) = (parse(&options)?, control::lock_with_objects()?);
            let (told, chosen) = if control.running.is_some() {
                (
                    "changed the filter of the recording that is on; its other options stay",
                    control.refilter(&options)?,
                )
            } else {
                ("started a flight recorder", control.start(&options, None, require_matches)?.1)
            };
            let told = format!("{told}. Functions traced: {}", chosen.functions.count());
            Ok(Some([&[told], &chosen.warnings[..]].concat().join("\n").into()))
        }
        Request::Snapshot(last_ns) => {
            let control = control::lock()?;
            control
                .snapshot(None, Target::Client(client), Duration::from_nanos(last_ns))
                .map(|()| None)
        }
        Request::Record(options) => {
            let (options, target) = (parse(&options)?, Some(Target::Client(client)));
            let (id, _) = control::lock_with_objects()?.start(&options, target, require_matches)?;
            while !wait_to_read(client, STREAM_CHECK) && control::lock()?.is_running(id) {}
            // If the stream failed, the client sees that it is cut off.
            let _ = control::stop(id);
            Ok(None)
        }
    }
}
