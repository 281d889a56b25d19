//! The numbers by which the recorder knows functions, and tables with an entry for each.
//!
//! A *key* is an id shifted left by `luge_format::record::ID_SHIFT`, which leaves room for a record's tag.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use luge_format::sled::MAX_IDS;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// The number of ids in use: every sled's id is lower. The number only grows, and does so before the epoch is
/// bumped and sleds are patched. So a thread has mapped a counter for every sled that it passes.
#[inline]
pub fn in_use() -> usize {
    IN_USE.load(SeqCst)
}

/// Raises [`in_use`]. Returns whether that changed it, in which case the caller bumps the epoch.
pub fn set_in_use(count: usize) -> bool {
    IN_USE.fetch_max(count, SeqCst) < count
}

/// An entry for each id. As a static of zeros it costs no memory until entries are written.
#[derive(zerocopy::FromZeros)]
#[repr(transparent)]
pub struct ById<T>(pub [T; MAX_IDS]);

impl<T> ById<T> {
    /// The entry of `id`.
    #[inline(always)]
    pub fn of(&self, id: u32) -> &T {
        &self.0[id as usize % MAX_IDS]
    }

    /// The entries of the ids that are [`in_use`].
    pub fn used(&self) -> &[T] {
        self.0.get(..in_use()).unwrap_or(&self.0)
    }
}

/// A [`ById`] for a static, all of whose entries are `$entry`.
#[macro_export]
macro_rules! by_id {
    ($entry:expr) => {
        $crate::ids::ById([const { $entry }; _])
    };
}
