//! Gives each task the sleds of an async function. `luge build` compiles this module into tokio, with the
//! files beside it as its submodules.
#![allow(warnings, clippy::all)]

use core::any::TypeId;
use core::future::Future;
use core::marker::PhantomData;

use self::future::{Nothing, PollSleds, Traced, traced};

/// Every table of sleds lists a constructor. The runtime that `luge build` links has its own.
pub(crate) extern "C" fn init() {}

/// The symbol of this function names the tasks of `F`. Its result keeps its instances from being merged.
fn task<F: 'static>() -> TypeId {
    TypeId::of::<F>()
}

pub(crate) struct TaskSleds<F>(PhantomData<fn() -> F>);

/// A sled of an async function with no file and no line, whose kind is `task`.
macro_rules! task_sled {
    ($future:ty, $role:literal, $life:expr, $end:expr) => {
        crate::__sled!(task::<$future>, "\\037\\037\\037\\037\\037task", 16 | $role, $life, $end)
    };
}

impl<F: 'static> PollSleds for TaskSleds<F> {
    #[inline(always)]
    fn enter(life: &mut u64) {
        task_sled!(F, 5, life, 0usize);
    }

    #[inline(always)]
    fn exit(life: &mut u64, end: u64) {
        task_sled!(F, 6, life, end);
    }

    #[inline(always)]
    fn cancel(life: &mut u64) {
        task_sled!(F, 7, life, 0usize);
    }

    fn note_await(_: u64) {}
}

/// The `future` of a task, with sleds around each poll.
#[inline(always)]
pub(crate) fn with_sleds<F: Future + 'static>(future: F) -> Traced<TaskSleds<F>, F, Nothing> {
    traced(TaskSleds(PhantomData), future)
}
