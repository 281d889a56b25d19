//! Functions of every shape. It must build, lint and run the same with the attributes removed.
#![forbid(unsafe_code)]
#![deny(warnings)]
#![allow(unexpected_cfgs)]

use std::fmt::{Debug, Display};
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// Declares each function twice: as it stands, and in `futures` as an `async fn`.
macro_rules! both {
    ($($(#[$attribute:meta])* fn $name:ident $(<$generic:ident: $bound:path>)? ($($parameters:tt)*) -> $output:ty $body:block)*) => {
        $(
            #[luge::instrument_sled]
            $(#[$attribute])*
            fn $name $(<$generic: $bound>)? ($($parameters)*) -> $output $body
        )*
        #[allow(clippy::unused_async)]
        mod futures {
            use super::{Debug, Display, Point};
            $(
                #[luge::instrument_sled]
                $(#[$attribute])*
                pub(crate) async fn $name $(<$generic: $bound>)? ($($parameters)*) -> $output $body
            )*
        }
    };
}

struct Point {
    x: u32,
    y: u32,
}

both! {
    fn nested_impl(n: u32) -> Result<impl Iterator<Item = u32>, String> {
        if n == 0 {
            return Err("none".into());
        }
        Ok(0..n)
    }

    fn coerced(n: u32) -> Box<dyn Debug> {
        if n == 0 {
            return Box::new("early");
        }
        if n == 1 { Box::new(1u8) } else { Box::new([2u16]) }
    }

    fn patterns(mut a: u32, (b, _): (u32, u8), _: &str, &Point { x, y }: &Point) -> u32 {
        a += b;
        a + x + y
    }

    fn shadowed(text: &str) -> Option<u8> {
        mod inner {
            pub struct Option;
        }
        use inner::*;
        let _: Option = Option;
        text.parse().ok()
    }

    fn borrowed(point: &mut Point) -> &mut u32 {
        if point.x > 0 {
            return &mut point.x;
        }
        &mut point.y
    }

    fn question(text: &str) -> Result<u32, Box<dyn std::error::Error>> {
        Ok(text.parse::<u32>()? + 1)
    }

    fn generic<T: Display>(value: T, other: impl Debug) -> String {
        format!("{value}{other:?}")
    }

    fn r#match(größe: u32) -> u32 {
        größe + 1
    }
}

#[luge::instrument_sled]
fn inner_attribute() -> u32 {
    #![allow(unused_variables)]
    let unused = 1;
    2
}

#[luge::instrument_sled]
async fn inner_attribute_later() -> u32 {
    //! Documented from inside.
    #![allow(unused_variables)]
    let unused = 1;
    std::future::ready(2).await
}

#[luge::instrument_sled]
fn größe() {}

#[luge::instrument_sled]
fn diverges() -> ! {
    std::process::exit(0)
}

#[luge::instrument_sled]
async fn diverges_later() -> ! {
    std::future::ready(()).await;
    diverges()
}

#[luge::instrument_sled]
async fn serves_for_ever() -> std::convert::Infallible {
    loop {
        std::future::ready(()).await;
    }
}

#[luge::instrument_sled]
extern "C" fn foreign(x: f64) -> f64 {
    x * 2.0
}

#[luge::instrument_sled(args(n))]
#[track_caller]
fn caller(n: u32) -> u32 {
    std::panic::Location::caller().column() + n
}

#[luge::instrument_sled(ret)]
fn first_of<'a>(items: &'a mut [u32], _unused: &'a str) -> Option<&'a mut u32> {
    let first = items.first_mut()?;
    *first += 1;
    Some(first)
}

#[luge::instrument_sled(ret(some = ret.is_ok()))]
fn with_results(mut n: u32, (m,): (u32,)) -> Result<impl Debug, Box<dyn Debug>> {
    n += m;
    if n == 0 {
        return Err(Box::new(0));
    }
    Ok(n)
}

#[luge::instrument_sled]
async fn captures<'a>(text: &'a str, other: &u8) -> impl Debug + 'a {
    std::future::ready((text, *other)).await
}

/// Before edition 2024, its output does not borrow `text`.
#[luge::instrument_sled]
async fn captures_nothing(text: &str) -> Option<impl Debug> {
    Some(std::future::ready(text.len()).await)
}

#[luge::instrument_sled]
fn conditional(#[cfg(any())] absent: u32, #[cfg(all())] present: u32) -> u32 {
    present
}

#[luge::instrument_sled]
async fn conditional_later(#[cfg(any())] (absent, _): (u32, u32), present: u32) -> u32 {
    std::future::ready(present).await
}

#[luge::instrument_sled]
fn items_first() -> u8 {
    // Names that the expansion uses itself.
    struct Guard(u8);
    const LUGE: u8 = 3;
    Guard(LUGE).0
}

#[luge::instrument_sled(always)]
impl Point {
    const ORIGIN: Self = Self { x: 0, y: 0 };

    const fn skipped(&self) -> u32 {
        self.x
    }

    fn by_value(mut self) -> Self {
        self.x += 1;
        self
    }

    async fn by_reference(&mut self, step: u32) -> &mut u32 {
        self.y += std::future::ready(step).await;
        &mut self.y
    }

    async fn pinned(self: Pin<&Self>) -> u32 {
        std::future::ready(self.x).await
    }
}

#[luge::instrument_sled(always)]
trait Shape {
    fn required(&self) -> u32;

    fn provided(&self) -> u32 {
        self.required() + 1
    }

    async fn later(&self) -> u32 {
        std::future::ready(self.required()).await
    }
}

#[luge::instrument_sled(always)]
impl<const N: usize> Shape for [u8; N] {
    fn required(&self) -> u32 {
        self.iter().map(|&it| u32::from(it)).sum()
    }
}

#[luge::instrument_sled]
#[test]
fn before_test() {
    assert_eq!(r#match(1), 2);
}

#[test]
#[luge::instrument_sled]
fn after_test() {
    assert_eq!(r#match(2), 3);
}

fn now<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!(),
    }
}

fn main() {
    let mut point = Point::ORIGIN.by_value();
    macro_rules! show {
        ($($name:ident $arguments:tt $(.$then:ident($($with:expr)?))?;)*) => {$(
            println!("{:?}", $name $arguments $(.$then($($with)?))?);
            println!("{:?}", now(futures::$name $arguments) $(.$then($($with)?))?);
        )*};
    }
    show! {
        nested_impl(3).map(Iterator::count);
        coerced(0);
        patterns(1, (2, 3), "", &point);
        shadowed("7");
        borrowed(&mut point);
        question("x");
        generic(1, "a");
        r#match(1);
    }
    größe();
    let text = String::from("text");
    let length = now(captures_nothing(&text));
    #[cfg(not(edition_2024))]
    drop(text);
    println!("{length:?}");
    drop(serves_for_ever());
    println!("{}", inner_attribute() + now(inner_attribute_later()));
    println!("{:?}", (foreign(1.5), caller(0), first_of(&mut [1], ""), with_results(1, (2,))));
    println!("{:?}", (now(captures("a", &1)), conditional(1), now(conditional_later(2)), items_first()));
    println!("{:?}", (point.skipped(), now(Pin::new(&point).pinned()), *now(point.by_reference(2))));
    println!("{:?}", ([1, 2].provided(), now([3].later())));
    now(diverges_later());
}
