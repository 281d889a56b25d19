//! Every macro of luge's. `tests/lints.rs` compares what lints say of it with and without them.

use core::sync::atomic::AtomicUsize;

luge::channel!(PLAIN);
luge::channel!(#[doc = "Has counters."] pub COUNTED, size = 0x1_0000, values(queue = "requests"));
luge::channel!(NEVER_READ, values(queue = "requests", heat = "degrees"));

static QUEUED: AtomicUsize = AtomicUsize::new(0);
luge::expose!(QUEUED);

/// Documented.
#[derive(Debug)]
#[derive(luge::Loggable)]
pub struct Peer<T> {
    /// Documented.
    pub port: u16,
    /// Documented.
    pub extra: T,
}

/// Documented.
#[derive(Debug)]
#[derive(luge::Loggable)]
pub enum State {
    #[doc(hidden)]
    Idle,
    #[doc(hidden)]
    Busy(u32, bool),
    #[doc(hidden)]
    Failed { code: i32 },
}

/// Documented.
#[derive(Debug)]
#[derive(luge::Loggable)]
pub enum Impossible {}

/// Documented.
pub fn logs(peer: &Peer<u8>, state: &State, name: &str, len: usize) {
    luge::log!(PLAIN, "no values");
    luge::log!(PLAIN, Warn, "{name} sent {len:#x} bytes at {:p}", name.as_ptr());
    luge::log!(COUNTED, Debug, "{peer:?} is {:?} {total:>len$}", state, total = len);
    luge::log!(NEVER_READ, "{len}");
    // SAFETY: the pointer is to a parameter.
    unsafe {
        luge::log!(PLAIN, "inside an unsafe block");
        core::ptr::read_volatile(&raw const len);
    }
}

/// Documented.
#[luge::instrument_sled]
pub fn plain(len: usize) -> usize {
    len.count_ones().try_into().unwrap_or(len)
}

/// Documented.
#[luge::instrument_sled(never)]
pub fn untraced(len: usize) -> usize {
    plain(len)
}

/// Documented.
#[luge::instrument_sled]
pub unsafe fn reads(place: *const u8) -> u8 {
    // SAFETY: the caller's promise.
    unsafe { place.read() }
}

/// Documented.
#[luge::instrument_sled(args(text, len = text.len()), ret)]
pub fn values(text: &str, _unused: u8, (left, right): (u8, u8)) -> Option<u8> {
    let first = text.bytes().next()?;
    Some(first.max(left).min(right))
}

/// Documented.
#[luge::instrument_sled]
pub async fn awaits(len: usize) -> usize {
    let first = core::future::ready(len).await;
    core::future::ready(()).await;
    plain(core::future::ready(first).await);
    if core::future::ready(len == 0).await {
        return (core::future::ready(first).await);
    }
    core::future::ready(first).await.max(len)
}

/// Documented.
#[luge::instrument_sled(args(text), ret)]
pub async fn awaits_with_values(text: String) -> Result<usize, core::num::ParseIntError> {
    if text.is_empty() {
        return Ok(0);
    }
    let len = text.parse()?;
    Ok(awaits(len).await)
}

/// Documented.
#[luge::instrument_sled(ret(len = ret.len()))]
pub async fn awaits_in_a_macro(len: usize) -> String {
    format!("{}", awaits(len).await)
}

/// Documented.
#[luge::instrument_sled(ret)]
pub async fn returns_nothing() {
    awaits(1).await;
}

/// Documented.
#[luge::instrument_sled(args(len))]
pub fn ends_in_a_future(len: usize) -> impl core::future::Future<Output = usize> {
    let bits = plain(len);
    async move { awaits(bits).await }
}

/// Documented.
#[luge::instrument_sled(args(len), ret)]
pub fn ends_in_a_box(len: usize) -> core::pin::Pin<Box<dyn core::future::Future<Output = usize>>> {
    Box::pin(async move { awaits(len).await.max(len) })
}

/// Documented.
#[luge::instrument_sled(always)]
pub mod container {
    /// Documented.
    pub struct Counter(pub usize);

    impl Counter {
        /// Documented.
        pub async fn consumes(self) -> usize {
            super::awaits(self.0).await
        }

        /// Documented.
        pub async fn borrows(&mut self) {
            self.0 = super::awaits(self.0).await;
        }

        /// Documented.
        #[luge::instrument_sled(args(self.0), ret)]
        pub fn reads(&self) -> usize {
            super::plain(self.0)
        }
    }
}

/// Documented.
#[luge::instrument_sled(args(len), ret)]
pub async fn returns_explicitly(len: usize) -> Option<usize> {
    return Some(awaits(len.checked_sub(1)?).await);
}

/// Documented.
#[luge::instrument_sled]
pub fn does_nothing() {}

/// Documented.
#[luge::instrument_sled(ret)]
pub fn ends_in_a_statement(items: &mut Vec<u8>) {
    items.clear();
}

/// Documented.
#[luge::instrument_sled]
pub async fn never_ends(mut count: usize) -> ! {
    loop {
        count = awaits(count).await;
    }
}
