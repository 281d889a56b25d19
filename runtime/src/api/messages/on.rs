//! Messages, in a build that keeps them.

#[path = "../arch/probe.rs"]
mod probe;
#[cfg_attr(target_arch = "x86_64", path = "../arch/x86_64/probe_options.rs")]
#[cfg_attr(target_arch = "aarch64", path = "../arch/aarch64/probe_options.rs")]
mod probe_options;

use super::Channel;
use crate::features::messages;
pub use crate::features::messages::ChannelRing;
pub use crate::features::messages::routes::{copy, print};
#[cfg(feature = "log")]
pub use crate::features::messages::{is_forwarding, routes::forward};
#[cfg(feature = "tracing")]
pub use crate::features::spans;
use crate::loggable::statement::{Statement, form};
use crate::loggable::values::{Loggable, Values};

/// What the macros below need.
pub mod exported {
    pub use super::{Counter, log, register};
    #[cfg(feature = "queries")]
    pub use crate::features::queries::expose;
    /// No query can read the static.
    #[cfg(not(feature = "queries"))]
    pub fn expose(_: &crate::expose::Exposed) {}
    pub use crate::loggable::statement::{Statement, form};
}

#[cfg(any(feature = "log", feature = "tracing"))]
pub const IS_ON: bool = true;

#[doc(hidden)]
#[inline(always)]
pub fn log(channel: &'static Channel, statement: &'static Statement, values: impl Values) {
    messages::append(&channel.0, statement, values);
}

#[doc(hidden)]
pub fn register(channel: &'static Channel) {
    messages::register(&channel.0);
}

#[doc(hidden)]
pub struct Counter(&'static Channel, Statement);

impl Counter {
    pub const fn new(channel: &'static Channel, name: &'static str, unit: &'static str) -> Self {
        Self(channel, Statement::new(form::COUNTER, name.as_bytes(), unit))
    }

    #[inline(always)]
    pub(super) fn set(&'static self, value: &impl Loggable) {
        log(self.0, &self.1, (value, ()));
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __counter {
    ($channel:expr, $name:expr, $unit:expr) => {
        $crate::__private::Counter::new($channel, $name, $unit)
    };
}

/// Makes a channel or a static known before `main`, and before `LUGE_OPTIONS` is read.
#[doc(hidden)]
#[macro_export]
macro_rules! __register {
    ($item:expr, $function:ident) => {
        #[used]
        #[unsafe(link_section = ".init_array.00150")]
        static __LUGE_REGISTER: extern "C" fn() = {
            extern "C" fn register() {
                $crate::__private::$function($item);
            }
            register
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __message {
    ($channel:expr, $level:expr, $template:expr, $values:expr) => {
        $crate::__private::log(
            $channel,
            {
                static STATEMENT: $crate::__private::Statement =
                    $crate::__private::Statement::message(
                        $level,
                        ::core::file!(),
                        ::core::line!(),
                        $template,
                    );
                &STATEMENT
            },
            $values,
        )
    };
}

/// Puts a struct, a variant or the like, given references to its fields.
#[doc(hidden)]
#[macro_export]
macro_rules! __compound {
    ($pen:ident, $form:ident, $name:expr, $detail:expr $(, $field:expr)*) => {{
        static SHAPE: $crate::__private::Statement =
            $crate::__private::Statement::new($crate::__private::form::$form, $name, $detail);
        if $crate::__private::Pen::compound($pen, &SHAPE, &[$($crate::__private::code_of($field)),*]) {
            $($crate::Loggable::put($field, $pen);)*
        }
    }};
}
