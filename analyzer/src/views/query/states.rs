//! The state that a query's machine keeps for each thread of a trace.
//!
//! A [`ThreadState`] has room for the deepest stack, which takes megabytes. So threads take turns with one, and
//! each parks what it needs of that while another runs.

use luge_query::{Parked, ThreadState};
use zerocopy::FromZeros;

use crate::Error;
use crate::trace::{Process, Thread};

/// A part of a machine's state, on the heap, where its pages cost nothing until they are used.
pub fn zeroed<T: FromZeros>() -> Result<Box<T>, Error> {
    T::new_box_zeroed().map_err(|_| {
        Error::Invalid("there is no memory for so many threads; query fewer files".into())
    })
}

/// A thread whose open calls take more than this keeps a [`ThreadState`], rather than copy them at each turn.
const MAX_PARKED_BYTES: usize = 64 << 10;

/// The state of a thread whose turn it is not.
enum Waiting {
    Parked(Box<Parked>),
    Deep(Box<ThreadState>),
}

/// The states of all threads, by the threads' indexes.
pub struct ThreadStates {
    own: Box<ThreadState>,
    /// The index of the thread whose state `own` holds. If there is none, `own` holds a new thread's.
    current: Option<usize>,
    /// A new thread's state, to replace `own` when a deep thread keeps that.
    spare: Option<Box<ThreadState>>,
    /// Where the current thread parks, kept so that a turn allocates nothing.
    parking: Option<Box<Parked>>,
    /// `None` for the current thread, and for those that have not begun or have ended.
    waiting: Vec<Option<Waiting>>,
    /// The thread-local variables that the query uses, as its bytecode has them.
    thread_locals: u64,
}

impl ThreadStates {
    pub fn new(threads: usize, thread_locals: u64) -> Result<Self, Error> {
        let waiting = std::iter::repeat_with(|| None).take(threads).collect();
        Ok(Self {
            own: zeroed()?,
            current: None,
            spare: None,
            parking: None,
            waiting,
            thread_locals,
        })
    }

    /// The state of `thread`, which has this `index`.
    pub fn of(
        &mut self,
        index: usize,
        process: &Process,
        thread: &Thread,
    ) -> Result<&mut ThreadState, Error> {
        if self.current != Some(index) {
            self.switch_to(index)?;
            let own = &mut self.own;
            (own.pid, own.tid, own.name) = (process.pid, thread.tid, Default::default());
            own.name.iter_mut().zip(thread.name.bytes()).for_each(|(to, byte)| *to = byte);
        }
        Ok(&mut self.own)
    }

    fn switch_to(&mut self, index: usize) -> Result<(), Error> {
        if let Some(previous) = self.current.replace(index) {
            self.waiting[previous] = Some(self.suspend()?);
        }
        match self.waiting[index].take() {
            Some(Waiting::Parked(mut parked)) => {
                self.own.resume(self.thread_locals, &mut parked);
                self.parking = Some(parked);
            }
            Some(Waiting::Deep(own)) => self.spare = Some(std::mem::replace(&mut self.own, own)),
            None => {}
        }
        Ok(())
    }

    /// Takes the current thread's state out of `own`, and leaves a new thread's.
    fn suspend(&mut self) -> Result<Waiting, Error> {
        if self.own.stack_bytes() > MAX_PARKED_BYTES {
            let unused = self.spare.take().map_or_else(zeroed, Ok)?;
            return Ok(Waiting::Deep(std::mem::replace(&mut self.own, unused)));
        }
        let mut parked = self.parking.take().unwrap_or_default();
        self.own.park(self.thread_locals, &mut parked);
        Ok(Waiting::Parked(parked))
    }

    /// Frees the state of the thread at `index`.
    pub fn release(&mut self, index: usize) {
        if self.current.take_if(|current| *current == index).is_some() {
            self.own.park(self.thread_locals, &mut Parked::default());
        }
        self.waiting[index] = None;
    }
}
