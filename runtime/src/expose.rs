//! Statics that queries may read. This module needs only `core`.

use core::sync::atomic::{self, AtomicPtr, Ordering::Relaxed};

use crate::sleds::value::{Recordable, Value};

/// Lets queries read an atomic `static`, as `statics.NAME`. Queries can read only the statics that are
/// exposed this way.
///
/// ```
/// use std::sync::atomic::AtomicUsize;
///
/// static QUEUED: AtomicUsize = AtomicUsize::new(0);
/// luge::expose!(QUEUED);
/// ```
#[macro_export]
macro_rules! expose {
    ($($name:ident),+ $(,)?) => {$(
        const _: () = {
            static __LUGE_EXPOSED: $crate::__private::Exposed =
                $crate::__private::Exposed::new(::core::stringify!($name), &$name);
            $crate::__register!(&__LUGE_EXPOSED, expose);
        };
    )+};
}

#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "a query can read only an atomic integer or `AtomicBool`, not `{Self}`"
)]
pub trait Exposable: Sync {
    fn show(&self, to: &mut dyn FnMut(Value));
}

macro_rules! exposable {
    ($($bits:literal: $($type:ident),*;)*) => {$($(
        #[cfg(target_has_atomic = $bits)]
        impl Exposable for atomic::$type {
            fn show(&self, to: &mut dyn FnMut(Value)) {
                to(self.load(Relaxed).value());
            }
        }
    )*)*};
}

exposable! {
    "8": AtomicBool, AtomicU8, AtomicI8;
    "16": AtomicU16, AtomicI16;
    "32": AtomicU32, AtomicI32;
    "64": AtomicU64, AtomicI64;
    "ptr": AtomicUsize, AtomicIsize;
}

#[doc(hidden)]
pub struct Exposed {
    pub name: &'static str,
    pub value: &'static dyn Exposable,
    pub next: AtomicPtr<Exposed>,
}

impl Exposed {
    pub const fn new(name: &'static str, value: &'static dyn Exposable) -> Self {
        Self { name, value, next: AtomicPtr::new(core::ptr::null_mut()) }
    }
}
