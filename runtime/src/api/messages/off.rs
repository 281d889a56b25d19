//! Messages, in a build that keeps none. Their arguments are still checked and evaluated.

use crate::loggable::Level;
use crate::loggable::values::Loggable;

#[cfg(any(feature = "log", feature = "tracing"))]
pub const IS_ON: bool = false;

/// What the macros below need.
pub mod exported {
    pub use super::Counter;
}

pub struct ChannelRing;

impl ChannelRing {
    pub const fn new(_: &'static str, _: u64) -> Self {
        Self
    }
}

pub fn print(_: &ChannelRing, _: Option<Level>) {}

#[cfg(feature = "record")]
pub fn copy(
    _: &ChannelRing,
    level: Option<Level>,
    _: &std::path::Path,
) -> Result<(), crate::error::Error> {
    // Where luge cannot record at all, a program's calls to luge do nothing.
    let is_left_out = level.is_some() && !cfg!(feature = "messages");
    if is_left_out { Err(crate::error::Error::left_out("messages")) } else { Ok(()) }
}

#[cfg(feature = "log")]
pub fn forward(_: &ChannelRing, _: Option<Level>) -> Result<(), crate::error::Error> {
    Ok(())
}

#[cfg(feature = "log")]
pub fn is_forwarding() -> bool {
    false
}

#[doc(hidden)]
pub struct Counter;

impl Counter {
    #[inline(always)]
    pub(super) fn set(&self, _: &impl Loggable) {}
}

#[doc(hidden)]
#[macro_export]
macro_rules! __counter {
    ($channel:expr, $name:expr, $unit:expr) => {
        $crate::__private::Counter
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __register {
    ($item:expr, $function:ident) => {};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __probe {
    ($($anything:tt)*) => {};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __message {
    ($channel:expr, $level:expr, $template:expr, $values:expr) => {
        if false {
            let _: (&'static $crate::Channel, $crate::Level, _) =
                ($channel, const { $level }, $values);
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __compound {
    ($pen:ident, $form:ident, $name:expr, $detail:expr $(, $field:expr)*) => {{
        let _ = ($pen, $($crate::__private::code_of($field)),*);
    }};
}

/// Takes no span for a call.
#[cfg(feature = "tracing")]
pub mod spans {
    use tracing_core::Metadata;
    use tracing_core::field::Visit;

    pub struct SpanId {
        pub layer: u64,
        pub span: u64,
    }

    pub fn on_callsite(_: &Metadata) {}
    pub fn on_new(_: SpanId, _: &Metadata, _: impl FnOnce(&mut dyn Visit)) {}
    pub fn on_record(_: SpanId, _: impl FnOnce(&mut dyn Visit)) {}
    pub fn on_enter(_: SpanId, _: impl FnOnce() -> Option<&'static Metadata<'static>>) {}
    pub fn on_exit(_: SpanId) {}
    pub fn on_close(_: SpanId) {}
}
