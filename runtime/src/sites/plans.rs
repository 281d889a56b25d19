//! The plans for probes that the command has sent, until a recording or a query names them by their number.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use luge_format::probe::{Plans, VARIABLE};
use luge_sys::lock::Lock;

use crate::error::{Error, ErrorKind};

/// A client names its plans at once, so only those of a few clients at a time are kept.
const MOST_KEPT: usize = 8;
const KEPT_FOR: Duration = Duration::from_secs(10);
const MAX_BYTES: u64 = 256 << 20;
/// The command may have to decode a very large program first.
const TIMEOUT: Duration = Duration::from_secs(120);

struct Kept {
    number: u64,
    received: Instant,
    plans: Arc<Plans>,
}

/// The last number that was given out, and the plans that nobody has taken yet.
static KEPT: Lock<(u64, Vec<Kept>)> = Lock::new((0, Vec::new()));

/// Reads plans to their end, and returns their number.
pub fn receive(from: impl Read) -> Result<u64, Error> {
    let mut bytes = Vec::new();
    let plans =
        from.take(MAX_BYTES).read_to_end(&mut bytes).ok().and_then(|_| Plans::decode(&bytes));
    let cause = "the plans for probes are cut off, or are from another release of luge";
    let plans = plans.ok_or_else(|| Error::new(ErrorKind::InvalidOption, cause))?;
    let (number, kept) = &mut *KEPT.lock();
    *number += 1;
    // Plans take megabytes, and a user often asks for the same again.
    let same = kept.iter().find(|it| *it.plans == plans).map(|it| it.plans.clone());
    kept.retain(|it| it.received.elapsed() < KEPT_FOR);
    kept.drain(..kept.len().saturating_sub(MOST_KEPT - 1));
    let plans = same.unwrap_or_else(|| Arc::new(plans));
    kept.push(Kept { number: *number, received: Instant::now(), plans });
    Ok(*number)
}

/// Reads the plans of the command that has launched this process, if it has any, and returns their number.
pub fn receive_from_launcher() -> Option<u64> {
    let socket = UnixStream::connect(std::env::var_os(VARIABLE)?).ok()?;
    socket.set_read_timeout(Some(TIMEOUT)).ok()?;
    receive(socket).ok()
}

/// The plans with that `number`.
pub fn get(number: u64) -> Option<Arc<Plans>> {
    let (_, kept) = &*KEPT.lock();
    kept.iter().find(|it| it.number == number).map(|it| it.plans.clone())
}
