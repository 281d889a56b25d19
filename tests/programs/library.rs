//! A library with sleds, to be built as every kind.

#[luge::instrument_sled]
#[inline]
pub fn generic<T: Copy>(value: T) -> T {
    value
}

pub struct Stack<T>(pub Vec<T>);

#[luge::instrument_sled(always)]
impl<T> Stack<T> {
    #[inline(always)]
    pub fn depth(&self) -> usize {
        self.0.len()
    }
}

impl<T> std::fmt::Display for Stack<T> {
    #[luge::instrument_sled]
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", self.depth())
    }
}

#[luge::instrument_sled]
pub fn never_called() {}

#[luge::instrument_sled(args(n), ret)]
#[unsafe(no_mangle)]
pub extern "C" fn library_work(n: u32) -> u32 {
    (0..n).map(generic).sum()
}

/// Makes the library's thread-locals too large for the loader to give them a fixed place.
#[cfg(large_locals)]
#[unsafe(no_mangle)]
pub extern "C" fn library_locals() -> usize {
    thread_local!(static LARGE: [std::cell::Cell<u8>; 1 << 16] = const { [const { std::cell::Cell::new(0) }; 1 << 16] });
    LARGE.with(|large| large.as_ptr().addr())
}
