//! Why futures waited.
//!
//! A poll that leaves its future pending names its task, and a wake names the task that it wakes. So the time
//! between two polls has two parts: the future is *not ready* until the wake, and *ready* from then on.

mod causes;
mod explanation;
mod pauses;
mod timeline;
mod wake_sources;

pub(crate) use causes::Explainer;
pub use explanation::{Activity, Await, Party, Wait, Waker, WakerKind};
pub(crate) use pauses::Pause;
pub(crate) use timeline::{CallIndex, Interest, Timeline};
