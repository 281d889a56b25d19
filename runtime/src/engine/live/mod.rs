//! Lets the `luge` command reach this process. Until a client asks, nothing is patched or mapped.
//!
//! The process opens no path on a client's word. A trace goes back over the socket, or into a
//! folder of the client's own that it passed as a descriptor.

mod questions;
mod requests;
mod socket;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use luge_format::control::send_reply;

pub use self::questions::answer_query_at;
pub use self::socket::close_in_child;
use self::socket::{Socket, Watched};
use super::os::{self, OwnThread};
use crate::{Error, ErrorKind};

const MAX_CLIENTS: usize = 8;
/// How often the listener checks whether it alone keeps the process alive.
const IDLE_CHECK: Duration = Duration::from_secs(1);

/// The process that listens. A forked child has no listener until it asks for its own.
static LISTENING: AtomicU32 = AtomicU32::new(0);
static CLIENTS: AtomicUsize = AtomicUsize::new(0);

pub fn is_listening() -> bool {
    LISTENING.load(Relaxed) != 0
}

pub fn listen(path: Option<&Path>) -> Result<(), Error> {
    let _own = os::OwnCode::new();
    if LISTENING.swap(std::process::id(), Relaxed) == std::process::id() {
        return Ok(());
    }
    CLIENTS.store(0, Relaxed);
    luge_patcher::pin_object_at((accept_all as *const ()).addr());
    super::lifecycle::prepare();
    let listening = Socket::bind(path).and_then(|socket| spawn(move || accept_all(socket)));
    listening.map_err(|cause| {
        LISTENING.store(0, Relaxed);
        let place =
            path.map_or("in a temporary folder".into(), |it| format!("at `{}`", it.display()));
        let remedy = "Give a path that is free and writable, as in `LUGE_OPTIONS=listen=PATH`";
        Error::new(ErrorKind::Io, format!("cannot listen {place}: {cause}. {remedy}"))
    })
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    OwnThread::spawn_detached(c"luge-control", Box::new(work))
}

fn accept_all(mut socket: Socket) {
    while socket.is_ours() {
        match socket.accept(IDLE_CHECK) {
            Ok(Some(client)) => admit(client),
            Ok(None) if os::has_program_ended() => return,
            Ok(None) => {}
            // The process is out of descriptors, for now.
            Err(_) => std::thread::sleep(IDLE_CHECK),
        }
    }
    LISTENING.store(0, Relaxed);
}

/// One of the [`MAX_CLIENTS`].
struct Seat;

impl Drop for Seat {
    fn drop(&mut self) {
        CLIENTS.fetch_sub(1, Relaxed);
    }
}

fn admit(client: UnixStream) {
    let user = socket::trusted_user(&client);
    let refusal = if user.is_none() {
        "only the process's own user and root may control it; try `sudo`"
    } else if CLIENTS.load(Relaxed) >= MAX_CLIENTS {
        "the process has as many clients as it takes; try again in a few seconds"
    } else {
        CLIENTS.fetch_add(1, Relaxed);
        let seat = Seat;
        // Without a thread, the connection just closes.
        return drop(spawn(move || {
            let _seat = seat;
            requests::serve(&Watched::new(client), user.unwrap_or(u32::MAX));
        }));
    };
    // It fits in the socket's empty buffer, so this does not wait.
    let _ = send_reply(&client, &Err(refusal.into()));
}
