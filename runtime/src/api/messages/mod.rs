//! Channels, and the macros that log to them. This module needs only `core`.

#[macro_use]
#[cfg_attr(
    not(all(
        feature = "messages",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_endian = "little",
        target_os = "linux",
        not(miri),
        not(luge_off)
    )),
    path = "off.rs"
)]
pub(crate) mod on;

#[cfg(feature = "log")]
pub(crate) mod from_log;
#[cfg(feature = "tracing")]
pub(crate) mod from_tracing;

use core::fmt;

use crate::loggable::Level;
use crate::loggable::values::{Loggable, Number};

/// Declares a [`Channel`], as a `static`.
///
/// ```
/// luge::channel!(NET);
/// luge::channel!(pub DISK, size = 16 << 20, values(queue = "requests", temperature = "°C"));
///
/// luge::log!(NET, "listening");
/// DISK.queue.set(3);
/// ```
///
/// `size` is the size of the channel's ring in bytes. The default is 1 MiB, which holds some 30,000 short
/// messages. The size is rounded up to at least 64 KiB, and may be up to 4 GiB. Pages cost nothing until they
/// are used.
///
/// Each of `values` is a [`Counter`] with that name and unit.
#[macro_export]
macro_rules! channel {
    ($(#[$attribute:meta])* $visible:vis $name:ident $(, size = $bytes:expr)? $(,)?) => {
        $(#[$attribute])*
        $visible static $name: $crate::Channel = {
            $crate::__register!(&$name, register);
            $crate::__channel!($name $(, $bytes)?)
        };
    };
    (
        $(#[$attribute:meta])* $visible:vis $name:ident $(, size = $bytes:expr)?,
        values($($value:ident = $unit:literal),+ $(,)?) $(,)?
    ) => {
        $(#[$attribute])*
        ///
        /// This is the type of the channel of the same name, which has counters.
        #[$crate::__private::__unlinted_names]
        #[derive(::core::fmt::Debug)]
        #[non_exhaustive]
        $visible struct $name {
            #[doc(hidden)]
            pub luge_channel: $crate::Channel,
            $(
                #[doc = ::core::concat!("A counter in `", $unit, "`.")]
                pub $value: $crate::Counter,
            )+
        }

        impl ::core::ops::Deref for $name {
            type Target = $crate::Channel;

            fn deref(&self) -> &$crate::Channel {
                &self.luge_channel
            }
        }

        $(#[$attribute])*
        $visible static $name: $name = {
            $crate::__register!(&$name, register);
            $name {
                luge_channel: $crate::__channel!($name $(, $bytes)?),
                $($value: $crate::Counter::__new(
                    $crate::__counter!(&$name.luge_channel, ::core::stringify!($value), $unit),
                ),)+
            }
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __channel {
    ($name:ident) => {
        $crate::__channel!($name, 1 << 20)
    };
    ($name:ident, $bytes:expr) => {
        $crate::Channel::__new(::core::stringify!($name), $bytes)
    };
}

/// Keeps a message in a channel's ring, to be formatted only if somebody reads it.
///
/// ```
/// luge::channel!(NET);
///
/// let (peer, len) = ("10.0.0.7", 512);
/// luge::log!(NET, "peer {} sent {len:#x} bytes", peer);
/// luge::log!(NET, Warn, "{:>8.1}% full", 97.25);
/// ```
///
/// The macro takes the syntax of `format!`, with up to 10 values that are [`Loggable`](trait@Loggable).
/// Before the text may stand a constant [`Level`]; the default is `Info`.
///
/// The macro copies the values and returns: it does not format, allocate or wait, unless its channel
/// [prints](Channel::print) or a crash dump is being written. So it may be used anywhere, even in a signal
/// handler or an allocator. Only in a library from `dlopen` may a thread's first message make the C library
/// allocate its thread-locals.
#[macro_export]
macro_rules! log {
    ($($input:tt)*) => {
        $crate::__private::__log!($crate $($input)*)
    };
}

/// A ring of messages, which no other channel's messages can push out. See [`channel!`](crate::channel).
pub struct Channel(pub(crate) on::ChannelRing);

// Methods that call into `core` are inline. Otherwise a `no_std` library would need a personality routine in
// order to load.
impl Channel {
    #[doc(hidden)]
    #[inline]
    pub const fn __new(name: &'static str, bytes: u64) -> Self {
        assert!(bytes <= 4 << 30, "a channel's size is at most 4 GiB");
        Self(on::ChannelRing::new(name, bytes))
    }

    /// Also writes each message of at least `level` to standard error, from the thread that logs
    /// it. `None` switches that off.
    pub fn print(&'static self, level: impl Into<Option<Level>>) {
        on::print(&self.0, level.into());
    }

    /// Makes a background thread append each later message of at least `level` to the file at `path`, within
    /// some 20 ms. `None` switches that off.
    ///
    /// # Errors
    /// If the file cannot be opened, or the thread cannot be started.
    #[cfg(feature = "record")]
    pub fn copy(
        &'static self,
        level: impl Into<Option<Level>>,
        path: impl AsRef<std::path::Path>,
    ) -> Result<(), crate::error::Error> {
        on::copy(&self.0, level.into(), path.as_ref())
    }

    /// Makes a background thread pass each later message of at least `level` to the logger of the `log`
    /// crate, with the channel's name as its target. `None` switches that off.
    ///
    /// # Errors
    /// If the thread cannot be made.
    #[cfg(feature = "log")]
    pub fn forward(
        &'static self,
        level: impl Into<Option<Level>>,
    ) -> Result<(), crate::error::Error> {
        on::forward(&self.0, level.into())
    }
}

impl fmt::Debug for Channel {
    #[inline]
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Channel").finish_non_exhaustive()
    }
}

/// A number with a name and a unit, which exports draw over time. See [`channel!`](crate::channel).
pub struct Counter(on::Counter);

impl Counter {
    #[doc(hidden)]
    pub const fn __new(counter: on::Counter) -> Self {
        Self(counter)
    }

    /// Logs the counter's present value, an integer of up to 64 bits or a float, at [`Level::Info`].
    #[inline]
    pub fn set(&'static self, value: impl Number + Loggable) {
        self.0.set(&value);
    }
}

impl fmt::Debug for Counter {
    #[inline]
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Counter").finish_non_exhaustive()
    }
}
