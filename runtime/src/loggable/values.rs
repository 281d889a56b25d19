//! The types that a message can hold.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use core::num::NonZero;
use core::ptr::NonNull;
use core::time::Duration;

use super::statement::Statement;

/// A copy of `luge_format::message::Code`.
pub(crate) enum Code {
    Unsigned = 1,
    I8,
    I16,
    I32,
    I64,
    I128,
    U128,
    F32,
    F64,
    Bool,
    Char,
    Pointer,
    Str,
    Bytes,
    Compound,
}

/// Measures or stores values.
#[doc(hidden)]
pub trait Pen {
    fn word(&mut self, word: u64);
    fn text(&mut self, bytes: &[u8]);
    /// Begins a compound value whose fields have these types. Returns whether the caller should go on to put
    /// the fields.
    fn compound(&mut self, shape: &'static Statement, codes: &[u8]) -> bool;
}

/// A type whose values [`log!`](crate::log) can copy now and format later.
///
/// Such types are numbers, `bool`, `char`, thin pointers, strings, bytes, `Duration`, IP and socket
/// addresses; `Option`s, `Result`s, tuples, references and boxes of them; and what has
/// `#[derive(luge::Loggable)]`. The derive is the only way to implement the trait.
#[diagnostic::on_unimplemented(
    message = "luge cannot log a value of type `{Self}`",
    label = "not a number, bool, char, pointer, string or byte slice",
    note = "put `#[derive(luge::Loggable)]` on a struct or enum of your own, or log a part of it"
)]
pub trait Loggable {
    #[doc(hidden)]
    const CODE: u8 = Code::Compound as u8;

    #[doc(hidden)]
    fn put(&self, pen: &mut impl Pen);

    /// The word that a USDT probe receives for this value.
    #[doc(hidden)]
    #[inline(always)]
    fn probed(&self) -> u64 {
        core::ptr::from_ref(self).addr() as u64
    }
}

/// A type whose every kind of formatting the reader knows.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "luge cannot run the formatting code of `{Self}` later",
    label = "only `{{:?}}` can log this",
    note = "write `{{:?}}` for a type with `#[derive(luge::Loggable)]`, or log its `.to_string()`"
)]
pub trait Plain {}

/// A type for `{:p}`.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "luge cannot log the address of `{Self}`",
    note = "cast it to a thin raw pointer, as with `.as_ptr()`"
)]
pub trait Address {
    fn address(&self) -> *const ();
}

/// A type for a counter.
#[doc(hidden)]
#[diagnostic::on_unimplemented(message = "a counter takes an integer of up to 64 bits, or a float")]
pub trait Number {}

/// A message's values: references, nested as in `(first, (second, ()))`.
#[doc(hidden)]
pub trait Values: Copy {
    const CODES: u64;

    fn put(self, pen: &mut impl Pen);
}

impl Values for () {
    const CODES: u64 = 0;

    #[inline(always)]
    fn put(self, _: &mut impl Pen) {}
}

impl<T: Loggable + ?Sized, Rest: Values> Values for (&T, Rest) {
    const CODES: u64 = Rest::CODES << 4 | T::CODE as u64 & 15;

    #[inline(always)]
    fn put(self, pen: &mut impl Pen) {
        self.0.put(pen);
        self.1.put(pen);
    }
}

#[doc(hidden)]
#[inline(always)]
pub fn loggable<T: Loggable + ?Sized>(value: &T) -> &T {
    value
}

#[doc(hidden)]
pub fn require_plain<T: Plain + ?Sized>(_: &T) {}

#[doc(hidden)]
#[inline(always)]
pub fn code_of<T: Loggable + ?Sized>(_: &T) -> u8 {
    T::CODE
}

macro_rules! loggable {
    ($([$($generics:tt)*] $type:ty: $code:expr, |$it:ident, $pen:ident| $put:expr $(, $probed:expr)?;)*) => {$(
        impl<$($generics)*> Loggable for $type {
            const CODE: u8 = $code as u8;

            #[inline(always)]
            fn put(&self, $pen: &mut impl Pen) {
                let $it = self;
                $put
            }

            $(#[inline(always)]
            fn probed(&self) -> u64 {
                let $it = self;
                $probed
            })?
        }
    )*};
}

macro_rules! mark {
    ($trait:ident: $($type:ty),*) => {$(impl $trait for $type {})*};
}

macro_rules! words {
    ($([$($generics:tt)*] $type:ty: $code:ident, |$it:ident| $word:expr;)*) => {
        loggable! { $([$($generics)*] $type: Code::$code, |$it, pen| pen.word($word), $word;)* }
    };
}

macro_rules! integers {
    ($($type:ty: $code:ident),*) => {$(
        words! {
            [] $type: $code, |it| *it as u64;
            [] NonZero<$type>: $code, |it| it.get() as u64;
        }
        mark!(Plain: $type, NonZero<$type>);
        mark!(Number: $type);
    )*};
}

integers!(u8: Unsigned, u16: Unsigned, u32: Unsigned, u64: Unsigned, usize: Unsigned);
integers!(i8: I8, i16: I16, i32: I32, i64: I64, isize: I64);

words! {
    [] f32: F32, |it| it.to_bits().into();
    [] f64: F64, |it| it.to_bits();
    [] bool: Bool, |it| (*it).into();
    [] char: Char, |it| (*it).into();
    [T] *const T: Pointer, |it| it.addr() as u64;
    [T] *mut T: Pointer, |it| it.addr() as u64;
    [T] NonNull<T>: Pointer, |it| it.addr().get() as u64;
}

loggable! {
    [] u128: Code::U128, |it, pen| [*it, it >> 64].into_iter().for_each(|half| pen.word(half as u64));
    [] i128: Code::I128, |it, pen| it.cast_unsigned().put(pen);
    [] str: Code::Str, |it, pen| pen.text(it.as_bytes());
    [] [u8]: Code::Bytes, |it, pen| pen.text(it);
    [const N: usize] [u8; N]: Code::Bytes, |it, pen| pen.text(it);
}

macro_rules! compounds {
    ($([$($generics:tt)*] $type:ty: |$it:ident, $pen:ident| $put:expr;)*) => {$(
        impl<$($generics)*> Loggable for $type {
            #[inline]
            fn put(&self, $pen: &mut impl Pen) {
                let $it = self;
                $put
            }
        }
    )*};
}

compounds! {
    [] (): |_it, pen| __compound!(pen, TUPLE, b"", "");
    [A: Loggable] (A,): |it, pen| __compound!(pen, TUPLE, b"", "", &it.0);
    [A: Loggable, B: Loggable] (A, B): |it, pen| __compound!(pen, TUPLE, b"", "", &it.0, &it.1);
    [A: Loggable, B: Loggable, C: Loggable] (A, B, C): |it, pen| {
        __compound!(pen, TUPLE, b"", "", &it.0, &it.1, &it.2);
    };
    [A: Loggable, B: Loggable, C: Loggable, D: Loggable] (A, B, C, D): |it, pen| {
        __compound!(pen, TUPLE, b"", "", &it.0, &it.1, &it.2, &it.3);
    };
    [T: Loggable] Option<T>: |it, pen| match it {
        Some(value) => __compound!(pen, TUPLE, b"Some", "", value),
        None => __compound!(pen, TUPLE, b"None", ""),
    };
    [T: Loggable, E: Loggable] Result<T, E>: |it, pen| match it {
        Ok(value) => __compound!(pen, TUPLE, b"Ok", "", value),
        Err(error) => __compound!(pen, TUPLE, b"Err", "", error),
    };
    [] Duration: |it, pen| __compound!(pen, DURATION, b"", "", &it.as_secs(), &it.subsec_nanos());
    [] Ipv4Addr: |it, pen| __compound!(pen, ADDRESS, b"4", "", &it.to_bits());
    [] Ipv6Addr: |it, pen| __compound!(pen, ADDRESS, b"6", "", &it.to_bits());
    [] SocketAddrV4: |it, pen| __compound!(pen, ADDRESS, b"4", "", &it.ip().to_bits(), &it.port());
    [] SocketAddrV6: |it, pen| {
        __compound!(pen, ADDRESS, b"6", "", &it.ip().to_bits(), &it.port(), &it.scope_id());
    };
    [] IpAddr: |it, pen| match it {
        IpAddr::V4(address) => address.put(pen),
        IpAddr::V6(address) => address.put(pen),
    };
    [] SocketAddr: |it, pen| match it {
        SocketAddr::V4(address) => address.put(pen),
        SocketAddr::V6(address) => address.put(pen),
    };
}

mark!(Number: f32, f64);
mark!(Plain: u128, i128, f32, f64, bool, char, str);
mark!(Plain: IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6);

macro_rules! addresses {
    ($($type:ty: |$it:ident| $address:expr;)*) => {$(
        impl<T> Address for $type {
            #[inline(always)]
            fn address(&self) -> *const () {
                let $it = self;
                $address as *const T as *const ()
            }
        }
    )*};
}

addresses! {
    *const T: |it| *it;
    *mut T: |it| *it;
    NonNull<T>: |it| it.as_ptr();
}

/// Types that are formatted as what they point at, but for `{:p}`.
macro_rules! pointers {
    ($($type:ty),*) => {$(
        loggable! {
            [T: Loggable + ?Sized] $type: T::CODE, |it, pen| T::put(it, pen), T::probed(it);
        }
        impl<T: Plain + ?Sized> Plain for $type {}
        addresses! { $type: |it| &**it; }
    )*};
}

pointers!(&T, &mut T);

#[cfg(feature = "alloc")]
mod owned {
    use alloc::borrow::{Cow, ToOwned};
    use alloc::{boxed::Box, rc::Rc, string::String, vec::Vec};

    use super::*;

    pointers!(Box<T>, Rc<T>);
    #[cfg(target_has_atomic = "ptr")]
    pointers!(alloc::sync::Arc<T>);
    mark!(Plain: String, Cow<'_, str>);
    loggable! {
        [] String: Code::Str, |it, pen| pen.text(it.as_bytes()), it.as_str().probed();
        [] Vec<u8>: Code::Bytes, |it, pen| pen.text(it), it.as_slice().probed();
        [T: Loggable + ToOwned + ?Sized] Cow<'_, T>: T::CODE, |it, pen| T::put(it, pen), T::probed(it);
    }
}
