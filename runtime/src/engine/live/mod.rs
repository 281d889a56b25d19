//! Lets the `luge` command reach this process. Until a client asks, nothing is patched or mapped.
//!
//! The process opens no file on a client's word: every trace goes back over the socket.

mod requests;
mod socket;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use luge_format::control::send_reply;

use self::socket::Socket;
use super::arch::tls;
use super::os::{self, signals::Blocked};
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
    if LISTENING.swap(std::process::id(), Relaxed) == std::process::id() {
        return Ok(());
    }
    CLIENTS.store(0, Relaxed);
    luge_patcher::pin_object_at((accept_all as *const ()).addr());
    let listening = Socket::bind(path).and_then(|socket| spawn(move || accept_all(socket)));
    listening.map_err(|cause| {
        LISTENING.store(0, Relaxed);
        let place =
            path.map_or("in a temporary folder".into(), |it| format!("at `{}`", it.display()));
        let remedy = "Give a path that is free and writable, as in `LUGE_OPTIONS=listen=PATH`";
        Error::new(ErrorKind::Io, format!("cannot listen {place}: {cause}. {remedy}"))
    })
}

/// Starts a thread that takes no signal and is not traced.
fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let _blocked = Blocked::all();
    let untraced = || {
        tls::make_untraced();
        work();
    };
    std::thread::Builder::new().name("luge-control".into()).spawn(untraced).map(drop)
}

fn accept_all(mut socket: Socket) {
    while socket.is_ours() {
        match socket.accept(IDLE_CHECK) {
            Ok(Some(client)) => admit(client),
            Ok(None) if os::is_last_thread() => return,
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
    let refusal = if !socket::is_trusted(&client) {
        "only the process's own user and root may control it; try `sudo`"
    } else if CLIENTS.load(Relaxed) >= MAX_CLIENTS {
        "the process has as many clients as it takes; try again in a few seconds"
    } else {
        CLIENTS.fetch_add(1, Relaxed);
        let seat = Seat;
        // Without a thread, the connection just closes.
        return drop(spawn(move || {
            let _seat = seat;
            requests::serve(&client);
        }));
    };
    // It fits in the socket's empty buffer, so this does not wait.
    let _ = send_reply(&client, &Err(refusal.into()));
}
