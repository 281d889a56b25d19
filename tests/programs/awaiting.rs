//! Async bodies whose `.await`, `return` and `?` the attribute rewrites, and some where it cannot.
//! It must print the same with the attributes removed, and prints how often each future was polled.

use std::fmt::Debug;
use std::future::{Future, IntoFuture, Ready, poll_fn, ready};
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, Location, RefUnwindSafe, UnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

/// Pending once, and then ready with `value`.
async fn later<T>(value: T) -> T {
    let mut is_first = true;
    poll_fn(move |context| {
        if !std::mem::take(&mut is_first) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
    value
}

struct Loud(&'static str);

impl Loud {
    async fn len(&self) -> usize {
        later(self.0.len()).await
    }
}

impl Drop for Loud {
    fn drop(&mut self) {
        println!("dropped {}", self.0);
    }
}

struct Request(u8);

impl IntoFuture for Request {
    type Output = u8;
    type IntoFuture = Ready<u8>;

    fn into_future(self) -> Ready<u8> {
        ready(self.0)
    }
}

/// The line and column of the `?` that made it.
#[derive(Debug)]
struct Located(#[allow(dead_code)] (u32, u32));

impl From<std::num::ParseIntError> for Located {
    #[track_caller]
    fn from(_: std::num::ParseIntError) -> Self {
        Self((Location::caller().line(), Location::caller().column()))
    }
}

macro_rules! hides_an_await {
    () => {
        later(1).await
    };
}

macro_rules! doubled {
    ($name:ident, $value:expr) => {
        #[luge::instrument_sled(ret)]
        async fn $name() -> u8 {
            $value * 2 + [$value * 2][0]
        }
    };
}
doubled!(keeps_precedence, later(1).await + 2);

#[luge::instrument_sled]
async fn in_every_position(mut total: u8) -> u8 {
    later(later(())).await.await;
    #[cfg(any())]
    later(()).await;
    let Some(first) = later(Some(1)).await else { return later(0).await };
    while later(total < 3).await {
        total += later(first).await + Request(0).await;
    }
    for step in 0..3 {
        total += later(if step == 1 { continue } else { step }).await;
    }
    match later(total).await {
        0 => 0,
        found if later(found > 1).await => -later(-1_i8).await as u8 + found,
        _ => total,
    }
}

#[luge::instrument_sled]
async fn drops_in_order(_first: Loud, _: Loud) -> usize {
    let _local = Loud("local");
    let len = Loud("temporary").len().await + later(Loud("output")).await.0.len();
    println!("between");
    len + later(Loud("last output")).await.0.len()
}

#[luge::instrument_sled]
async fn ends_each_borrow_at_its_await(mut text: String) -> String {
    async fn len(text: &mut String) -> usize {
        later(text.len()).await
    }
    match len(&mut text).await {
        0 => text.push('a'),
        _ => text.clear(),
    }
    text
}

#[luge::instrument_sled(ret)]
async fn leaves_inner_bodies_alone() -> Option<u8> {
    let closure = |text: &str| Some(text.parse::<u8>().ok()? + 1);
    let block = async { Some(later(None::<u8>).await? + 1) };
    Some(closure("x").or(block.await).unwrap_or(7))
}

#[luge::instrument_sled]
async fn awaits_in_macros() -> u8 {
    assert_eq!(later(1).await, 1);
    hides_an_await!()
}

#[luge::instrument_sled]
async fn awaits_in_a_macro_in_a_macro() -> String {
    format!("{}", hides_an_await!())
}

#[luge::instrument_sled(ret)]
async fn converts_errors(text: &str) -> Result<u8, Located> {
    let _local = Loud("local");
    for word in text.split(' ') {
        if word.is_empty() {
            return Ok(99);
        }
        let _: u8 = later(word).await.parse()?;
    }
    Ok(later(text.parse::<u8>()?).await)
}

#[luge::instrument_sled(ret(is_ok = ret.is_ok()))]
async fn coerces(text: &str) -> Result<Box<dyn Debug>, Box<dyn std::error::Error>> {
    if later(text.parse::<u8>()?).await == 0 {
        return Ok(Box::new("zero"));
    }
    Err("not zero")?
}

#[luge::instrument_sled(ret(is_break = ret.is_break()))]
async fn breaks() -> ControlFlow<u8, impl Debug> {
    later(ControlFlow::<u8, ()>::Break(4)).await?;
    ControlFlow::Continue(5)
}

#[luge::instrument_sled(ret)]
async fn tries_a_stream(text: &str) -> Result<bool, Located> {
    let first = Poll::Ready("1".parse::<u8>())?;
    let next = Poll::Ready(Some(text.parse::<u8>()))?;
    Ok(next == first.map(Some))
}

#[luge::instrument_sled(args(len))]
fn ends_in_a_block(len: usize, owned: Loud) -> impl Future<Output = usize> {
    async move { owned.len().await + len }
}

#[luge::instrument_sled]
async fn panics() {
    later(()).await;
    std::panic::resume_unwind(Box::new(()));
}

#[luge::instrument_sled]
async fn has_every_auto_trait() -> u8 {
    ready(1).await
}

#[luge::instrument_sled(ret)]
async fn shares_room_between_awaits() -> u8 {
    let first = later([1_u8; 1000]).await[0];
    let second = {
        let kept = [first; 1000];
        later(0).await + kept[0]
    };
    later([second; 1000]).await[0]
}

struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Polls `future` to its end, with a new waker each time, which a pending poll must wake once.
fn run(name: &str, future: impl Future<Output: Debug>) {
    let mut future = pin!(future);
    for polls in 1.. {
        let wakes = Arc::new(Wakes(AtomicUsize::new(0)));
        let waker = Waker::from(wakes.clone());
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return println!("polled {name} {polls} {output:?}"),
            Poll::Pending => assert_eq!(wakes.0.load(Relaxed), 1),
        }
    }
}

fn main() {
    macro_rules! run {
        ($($name:ident $arguments:tt;)*) => { $(run(stringify!($name), $name $arguments);)* };
    }
    fn has_auto_traits(_: &(impl Send + Sync + UnwindSafe + RefUnwindSafe)) {}
    has_auto_traits(&has_every_auto_trait());
    assert!(size_of_val(&shares_room_between_awaits()) <= size_of_val(&later([0_u8; 1000])) + 32);
    run! {
        shares_room_between_awaits();
        keeps_precedence();
        in_every_position(0);
        drops_in_order(Loud("first"), Loud("second"));
        ends_each_borrow_at_its_await(String::new());
        leaves_inner_bodies_alone();
        awaits_in_macros();
        awaits_in_a_macro_in_a_macro();
        converts_errors("1");
        converts_errors("1 x");
        converts_errors("1 ");
        coerces("0");
        coerces("1");
        coerces("x");
        breaks();
        tries_a_stream("1");
        tries_a_stream("x");
        ends_in_a_block(1, Loud("captured"));
        has_every_auto_trait();
    }
    catch_unwind(AssertUnwindSafe(|| run("panics", panics()))).unwrap_err();
    println!("polled panics 2");
}
