//! What `#[instrument_sled]` expands to. This module needs only `core`.

#[cfg(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(miri),
    not(luge_off)
))]
pub(crate) mod arch;
#[cfg(not(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(miri),
    not(luge_off)
)))]
#[path = "arch/none.rs"]
pub(crate) mod arch;
pub(crate) mod awaiting;
pub(crate) mod future;
pub(crate) mod value;

/// Passes the entry sled of a function, and gives a guard whose drop passes the exit sled.
///
/// `$detail` is the function's `luge_format::function::Function::detail`, escaped for the
/// assembler. The items are in a block of their own, so the function's body cannot see them.
#[doc(hidden)]
#[macro_export]
macro_rules! __enter {
    ($detail:literal, $line:literal $(, $values:ident)?) => {{
        // The static's mangled name is the full path of the function.
        static LUGE: () = ();
        struct Guard;
        impl ::core::ops::Drop for Guard {
            #[inline(always)]
            fn drop(&mut self) {
                $crate::__sled!(LUGE, $detail, $line << 5 | 1);
            }
        }
        $($crate::__values!($values, Guard, $detail, $line << 5);)?
        $crate::__sled!(LUGE, $detail, $line << 5);
        Guard
    }};
}

/// Declares `$sleds`, the [`PollSleds`](future::PollSleds) of an async function. `$sleds` is a type and not a
/// variable, so that a future need not capture it.
#[doc(hidden)]
#[macro_export]
macro_rules! __polls {
    ($sleds:ident, $detail:literal, $line:literal $(, $values:ident)?) => {
        struct $sleds;
        {
            static LUGE: () = ();
            impl $crate::__private::PollSleds for $sleds {
                #[inline(always)]
                fn enter(life: &mut ::core::primitive::u64) {
                    $crate::__sled!(LUGE, $detail, $line << 5 | 16 | 5, life, 0usize);
                }
                #[inline(always)]
                fn exit(life: &mut ::core::primitive::u64, end: ::core::primitive::u64) {
                    $crate::__sled!(LUGE, $detail, $line << 5 | 16 | 6, life, end);
                }
                #[inline(always)]
                fn cancel(life: &mut ::core::primitive::u64) {
                    $crate::__sled!(LUGE, $detail, $line << 5 | 16 | 7, life, 0usize);
                }
                #[inline(always)]
                fn note_await(number: ::core::primitive::u64) {
                    $crate::__sled!(LUGE, $detail, $line << 5 | 16 | 8, number, 0usize);
                }
            }
            $($crate::__values!($values, $sleds, $detail, $line << 5 | 16);)?
        }
    };
}

/// Gives `$sleds` the methods that record values.
#[doc(hidden)]
#[macro_export]
macro_rules! __values {
    (values, $sleds:ident, $detail:literal, $place:expr) => {
        impl $sleds {
            #[inline(always)]
            fn wants_values(&self) -> ::core::primitive::bool {
                $crate::__gate!(LUGE, $place | 2)
            }
            #[inline(always)]
            fn arguments(&self, values: &[$crate::__private::Value<'_>]) {
                $crate::__sled!(LUGE, $detail, $place | 3, values.as_ptr(), values.len());
            }
            #[inline(always)]
            fn results(&self, values: &[$crate::__private::Value<'_>]) {
                $crate::__sled!(LUGE, $detail, $place | 4, values.as_ptr(), values.len());
            }
        }
    };
}

/// The never type, where stable Rust will not let it be spelt `!`.
pub type Never = <fn() -> ! as Returns>::Output;

#[doc(hidden)]
pub trait Returns {
    type Output;
}

impl<T> Returns for fn() -> T {
    type Output = T;
}

/// Runs a body as `FnOnce`, which lets it return a `&mut` that it captured.
#[doc(hidden)]
#[inline(always)]
pub fn call_once<R>(body: impl FnOnce() -> R) -> R {
    body()
}
