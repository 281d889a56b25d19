//! Where luge cannot trace, a sled is nothing at all.

#[doc(hidden)]
#[macro_export]
macro_rules! __sled {
    ($name:ident, $detail:literal, $place:expr $(, $operand:expr)*) => {
        let _ = (&$name, $(&$operand),*);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __gate {
    ($name:ident, $place:expr) => {
        false
    };
}
