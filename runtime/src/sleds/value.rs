//! Arguments and results, as a sled hands them to the runtime.

use core::marker::PhantomData;
use core::num::NonZero;
use core::ptr::NonNull;

/// The codes of `luge_format::record::Type`. They stand here too, so that a library needs no other crate.
pub(crate) mod code {
    pub const UNSIGNED: u64 = 0;
    pub const SIGNED: u64 = 1;
    pub const F32: u64 = 2;
    pub const F64: u64 = 3;
    pub const BOOL: u64 = 4;
    pub const CHAR: u64 = 5;
    pub const POINTER: u64 = 6;
    pub const UNIT: u64 = 7;
    pub const NONE: u64 = 8;
    pub const ERR: u64 = 9;
    pub const STR: u64 = 10;
    pub const BYTES: u64 = 11;
    pub const U128: u64 = 12;
    pub const I128: u64 = 13;

    #[cfg(feature = "record")]
    const _: () = {
        use luge_format::record::Type;
        assert!(UNSIGNED == Type::Unsigned as u64 && SIGNED == Type::Signed as u64);
        assert!(U128 == Type::U128 as u64 && I128 == Type::I128 as u64);
        assert!(F32 == Type::F32 as u64 && F64 == Type::F64 as u64);
        assert!(BOOL == Type::Bool as u64 && CHAR == Type::Char as u64);
        assert!(POINTER == Type::Pointer as u64 && UNIT == Type::Unit as u64);
        assert!(NONE == Type::None as u64 && ERR == Type::Err as u64);
        assert!(STR == Type::Str as u64 && BYTES == Type::Bytes as u64);
    };
}

/// An argument or a result. Its layout is part of the site table's version, as another copy of luge may read
/// it.
#[doc(hidden)]
#[repr(C)]
pub struct Value<'a> {
    pub(crate) code: u64,
    /// The value from its low word up; for text and bytes, their address and length.
    pub(crate) words: [u64; 2],
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub(crate) fn new(code: u64, bits: u128) -> Self {
        Self { code, words: [bits as u64, (bits >> 64) as u64], borrow: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn borrowed(code: u64, bytes: &'a [u8]) -> Self {
        Self { code, words: [bytes.as_ptr() as u64, bytes.len() as u64], borrow: PhantomData }
    }
}

#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "luge cannot record a value of type `{Self}`",
    label = "not an integer, float, bool, char, pointer, string or byte slice",
    note = "record a part of it instead, as in `args(len = items.len())` or `ret(id = ret.id)`"
)]
pub trait Recordable {
    fn value(&self) -> Value<'_>;
}

/// Converts to a [`Value`] by a method call, so that a `String` or a `Box<u32>` is dereferenced down to
/// something recordable.
#[doc(hidden)]
pub trait ToValue {
    fn to_luge_value(&self) -> Value<'_>;
}

impl<T: Recordable + ?Sized> ToValue for T {
    #[inline(always)]
    fn to_luge_value(&self) -> Value<'_> {
        self.value()
    }
}

/// The step before [`ToValue`]: it looks inside an `Option` or `Result`.
#[doc(hidden)]
pub trait RecordableValue {
    type Inner: ?Sized;
    fn luge_value(&self) -> Result<&Self::Inner, Value<'static>>;
}

impl<T: Recordable + ?Sized> RecordableValue for T {
    type Inner = T;

    #[inline(always)]
    fn luge_value(&self) -> Result<&T, Value<'static>> {
        Ok(self)
    }
}

impl<T> RecordableValue for Option<T> {
    type Inner = T;

    #[inline(always)]
    fn luge_value(&self) -> Result<&T, Value<'static>> {
        self.as_ref().ok_or(Value::new(code::NONE, 0))
    }
}

impl<T, E> RecordableValue for Result<T, E> {
    type Inner = T;

    #[inline(always)]
    fn luge_value(&self) -> Result<&T, Value<'static>> {
        self.as_ref().map_err(|_| Value::new(code::ERR, 0))
    }
}

macro_rules! recordable {
    ($([$($generics:tt)*] $type:ty => |$this:ident| $value:expr;)*) => {$(
        impl<$($generics)*> Recordable for $type {
            #[inline(always)]
            fn value(&self) -> Value<'_> {
                let $this = self;
                $value
            }
        }
    )*};
}

macro_rules! integers {
    ($($code:ident: $($type:ty),*;)*) => {$($(recordable! {
        [] $type => |it| Value::new(code::$code, *it as u128);
        [] NonZero<$type> => |it| Value::new(code::$code, it.get() as u128);
    })*)*};
}

integers! {
    UNSIGNED: u8, u16, u32, u64, usize;
    SIGNED: i8, i16, i32, i64, isize;
    U128: u128;
    I128: i128;
}

recordable! {
    [] f32 => |it| Value::new(code::F32, it.to_bits().into());
    [] f64 => |it| Value::new(code::F64, it.to_bits().into());
    [] bool => |it| Value::new(code::BOOL, (*it).into());
    [] char => |it| Value::new(code::CHAR, (*it).into());
    [] () => |_it| Value::new(code::UNIT, 0);
    [] str => |it| Value::borrowed(code::STR, it.as_bytes());
    [] core::ffi::CStr => |it| Value::borrowed(code::STR, it.to_bytes());
    [] [u8] => |it| Value::borrowed(code::BYTES, it);
    [const N: usize] [u8; N] => |it| Value::borrowed(code::BYTES, it);
    [T: ?Sized] *const T => |it| Value::new(code::POINTER, it.addr() as u128);
    [T: ?Sized] *mut T => |it| Value::new(code::POINTER, it.addr() as u128);
    [T: ?Sized] NonNull<T> => |it| Value::new(code::POINTER, it.addr().get() as u128);
}
