//! Lets the `luge` command reach this process. Until a client asks, nothing is patched or mapped.
//!
//! The process never opens a path that a client names. A trace goes back over the socket, or into a folder of
//! the client's own that it passed as a descriptor.

mod requests;
mod socket;
mod status;

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use luge_format::control::send_reply;
use luge_format::options::Options;
use luge_sys::OwnCode;
use luge_sys::descriptor::Watched;
use luge_sys::lock::Lock;

use self::socket::Socket;
use super::client::spawn;
use crate::error::{Error, ErrorKind};
use crate::output::files;
use crate::recording::feature::{Child, Feature};
use crate::recording::{lifecycle, writer};

const MAX_CLIENTS: usize = 8;
/// How often the listener checks whether it alone keeps the process alive.
const IDLE_CHECK: Duration = Duration::from_secs(1);

/// The process that listens. A forked child has no listener until it asks for its own.
static LISTENING: AtomicU32 = AtomicU32::new(0);
static CLIENTS: AtomicUsize = AtomicUsize::new(0);
/// The listener's socket, for a forked child to close.
static SOCKET: Lock<Weak<Socket>> = Lock::new(Weak::new());

pub struct Live;

impl Feature for Live {
    fn on_environment(&self, options: &Options) -> Result<(), Error> {
        let Some(path) = &options.listen else { return Ok(()) };
        listen(path.as_deref().map(|path| files::expand(path.as_ref())).as_deref())
    }

    /// A child must not hold its parent's socket open, with nobody to answer.
    fn in_child(&self, child: Child) -> bool {
        if child.was_prepared {
            // The listener's own reference stays for good, so dropping these references frees nothing.
            let socket = std::mem::take(&mut *SOCKET.lock_or_reset(child.only_thread));
            socket.upgrade().inspect(|socket| socket.close_in_child(child.only_thread));
            std::mem::forget(socket);
        }
        false
    }
}

pub fn listen(path: Option<&Path>) -> Result<(), Error> {
    let _own = OwnCode::enter();
    if LISTENING.swap(std::process::id(), Relaxed) == std::process::id() {
        return Ok(());
    }
    CLIENTS.store(0, Relaxed);
    luge_patcher::pin_object_at((accept_all as *const ()).addr());
    lifecycle::prepare();
    writer::ARE_COUNTS_WANTED.store(true, Relaxed);
    let listening = socket::bind(path).map(Arc::new).and_then(|socket| {
        *SOCKET.lock() = Arc::downgrade(&socket);
        spawn(move || accept_all(&socket))
    });
    listening.map_err(|cause| {
        LISTENING.store(0, Relaxed);
        let place =
            path.map_or("in a temporary folder".into(), |it| format!("at `{}`", it.display()));
        let remedy = "Give a path that is free and writable, as in `LUGE_OPTIONS=listen=PATH`";
        Error::new(ErrorKind::Io, format!("cannot listen {place}: {cause}. {remedy}"))
    })
}

fn accept_all(socket: &Socket) {
    while socket.get().is_some() {
        match socket::accept(socket, IDLE_CHECK) {
            Ok(Some(client)) => admit(client),
            Ok(None) if luge_sys::thread::has_program_ended() => return,
            Ok(None) => {}
            // The process is out of descriptors, for now.
            Err(_) => std::thread::sleep(IDLE_CHECK),
        }
    }
    LISTENING.store(0, Relaxed);
}

/// A guard that counts as one of the [`MAX_CLIENTS`] until it is dropped.
struct ClientPlace;

impl Drop for ClientPlace {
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
        let place = ClientPlace;
        // Without a thread, the connection just closes.
        return drop(spawn(move || {
            let _place = place;
            requests::serve(&Watched::new(client), user.unwrap_or(u32::MAX));
        }));
    };
    // The reply fits in the socket's empty buffer, so this does not wait.
    let _ = send_reply(&client, &Err(refusal.into()));
}
