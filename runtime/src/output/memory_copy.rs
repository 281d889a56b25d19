//! A snapshot in memory, on its way to a client.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use luge_format::Sink;

use luge_sys::buffer::MappedBuffer;
use luge_sys::lock::Lock;

/// The copy is kept in pieces of about this size, because freeing all of it in one go would hold up any
/// thread of the program that maps memory.
const PIECE_BYTES: usize = 1 << 20;

/// A snapshot's bytes. A clone is another handle to the same bytes.
#[derive(Clone)]
pub struct MemoryCopy(Arc<Lock<VecDeque<MappedBuffer>>>);

impl MemoryCopy {
    pub fn new() -> Self {
        Self(Arc::new(Lock::new(VecDeque::new())))
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let mut pieces = self.0.lock();
        let mut piece = pieces.pop_back().unwrap_or_default();
        if piece.written().len() + bytes.len() >= PIECE_BYTES {
            pieces.push_back(std::mem::take(&mut piece));
        }
        piece.put(bytes);
        piece.bytes()?;
        pieces.push_back(piece);
        Ok(())
    }

    pub fn take_first_piece(&self) -> Option<MappedBuffer> {
        self.0.lock().pop_front()
    }
}
