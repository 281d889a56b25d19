//! How the forked children of a launched process reach its `luge query`. Nothing here waits or allocates.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use luge_query::protocol::socket_for_children;
use luge_sys::descriptor::{Watched, wait_to_read};
use luge_sys::lock::Lock;
use luge_sys::memory::Mapping;
use luge_sys::{OnlyThread, socket};

use crate::features::client::{Client, stream_of};

pub fn connect(path: &Path) -> io::Result<Client> {
    socket::connect_now(path).map(Watched::new)
}

/// Sends what the client's socket has room for.
pub fn send_now(client: &Client, bytes: &[u8]) -> io::Result<usize> {
    socket::send_now(stream_of(client)?, bytes)
}

/// A client ends its query by closing its side.
pub fn is_asked_to_end(client: &Client) -> bool {
    client.get().is_none_or(|stream| wait_to_read(stream, Duration::ZERO))
}

/// A launched process and its forked children.
pub struct Family {
    /// The number by which the client knows which query a child has.
    pub number: u64,
    socket: PathBuf,
    /// The connection of the launched process, which its server owns.
    parent: Weak<Client>,
    /// In a child, its own connection.
    own: Lock<Option<Client>>,
    /// One word, which the whole family shares.
    shared: Mapping,
}

impl Family {
    /// `socket` is where `parent` is connected to.
    pub fn new(number: u64, socket: &Path, parent: &Arc<Client>) -> io::Result<Self> {
        let shared = Mapping::shared_with_children(size_of::<AtomicU64>())?;
        let (socket, parent) = (socket_for_children(socket), Arc::downgrade(parent));
        Ok(Self { number, socket, parent, own: Lock::new(None), shared })
    }

    /// Closes this child's copy of the parent's connection. If it `connects`, it first makes one of its
    /// own, so that the client never finds the whole family gone while this child runs.
    pub fn leave_parent(&self, only_thread: OnlyThread, connects: bool) {
        let new = if connects { connect(&self.socket).ok() } else { None };
        if let Some(parent) = self.parent.upgrade() {
            parent.close_in_child(only_thread);
            std::mem::forget(parent);
        }
        *self.own.lock_or_reset(only_thread) = new;
    }

    /// Makes a new connection, and returns whether it could.
    pub fn connect(&self) -> bool {
        let mut own = self.own.lock();
        *own = connect(&self.socket).ok();
        own.is_some()
    }

    /// The program may have closed the descriptor.
    pub fn is_connected(&self) -> bool {
        self.own.lock().as_ref().is_some_and(|own| own.get().is_some())
    }

    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        send_now(self.own.lock().as_ref().ok_or(io::ErrorKind::NotConnected)?, bytes)
    }

    pub fn is_asked_to_end(&self) -> bool {
        self.own.lock().as_ref().is_none_or(is_asked_to_end)
    }

    /// How many children could not connect.
    pub fn unreachable(&self) -> &AtomicU64 {
        &self.shared.words()[0]
    }
}
