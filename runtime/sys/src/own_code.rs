use crate::arch::own_mark;
use crate::errno::Errno;

/// Marks luge's own work on a thread of the program. Until the guard is dropped, imports and the
/// compiler's sleds are not traced on that thread. Dropping it also puts `errno` back.
pub struct OwnCode {
    errno: Errno,
    mark_before: own_mark::Saved,
    hint_before: u8,
}

impl OwnCode {
    /// Marks the calling thread.
    #[inline]
    pub fn enter() -> Self {
        let (hint_before, mark_before) = (own_mark::swap_may_be_marked(1), own_mark::mark());
        Self { errno: Errno::last(), mark_before, hint_before }
    }
}

impl Drop for OwnCode {
    #[inline]
    fn drop(&mut self) {
        self.errno.restore();
        own_mark::restore(self.mark_before);
        own_mark::swap_may_be_marked(self.hint_before);
    }
}

/// Marks the calling thread, which has no mark, or takes that mark off again. This is for a stretch that begins
/// in one callback and ends in another.
pub fn set_own_code(is_own: bool) {
    own_mark::swap_may_be_marked(is_own.into());
    own_mark::set(is_own);
}

/// Does `work` as luge's own, so that its calls are not traced, and the thread is not cancelled in it.
pub fn as_own_code<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: libc::c_int, before: &mut libc::c_int)
        -> libc::c_int;
    }
    const DISABLE: libc::c_int = 1;
    let (_own, mut before) = (OwnCode::enter(), 0);
    pthread_setcancelstate(DISABLE, &mut before);
    let result = work();
    pthread_setcancelstate(before, &mut 0);
    result
}
