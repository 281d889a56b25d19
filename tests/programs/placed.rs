//! Functions whose lines a test looks up. Each is declared on the line that ends in its name.

use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

/// Its first instruction belongs to the standard library.
#[inline(never)]
#[rustfmt::skip]
fn starts_inlined(number: u64) -> u64 { // placed::starts_inlined
    number.swap_bytes()
}

struct Table(u64);

impl Table {
    #[inline(never)]
    #[rustfmt::skip]
    fn get<K: Into<u64>>(&self, key: K) -> u64 { // placed::Table::get
        black_box(self.0 + key.into())
    }

    #[inline(never)]
    #[rustfmt::skip]
    async fn fetch<K: Into<u64>>(&self, key: K) -> u64 { // placed::Table::fetch
        PendingTimes(2).await;
        self.get(key)
    }
}

#[inline(never)]
#[rustfmt::skip]
fn never_called() { // placed::never_called
    black_box(());
}

struct PendingTimes(u32);

impl Future for PendingTimes {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        let Some(left) = self.0.checked_sub(1) else { return Poll::Ready(()) };
        self.0 = left;
        Poll::Pending
    }
}

#[inline(never)]
fn block_on(future: impl Future) {
    let mut future = pin!(future);
    while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
}

fn with_block() {
    block_on(async { PendingTimes(4).await });
}

fn call_once(closure: impl AsyncFnOnce()) -> impl Future {
    closure()
}

fn with_async_closure() {
    let closure = async |times| PendingTimes(times).await;
    block_on(closure(6));
    let text = String::new();
    block_on(call_once(async move || PendingTimes(8 + text.len() as u32).await));
}

fn with_plain_closure() {
    let closure = || black_box(1);
    black_box(&closure as &dyn Fn() -> i32)();
}

fn main() {
    if std::env::args().any(|argument| argument == "listen") {
        luge::listen().unwrap();
        println!("listening");
        std::io::stdin().lines().next();
    }
    let table = Table(starts_inlined(black_box(1)) % 7);
    table.get(1u8);
    table.get(1u16);
    block_on(table.fetch(1u8));
    with_block();
    with_async_closure();
    with_plain_closure();
    if black_box(false) {
        never_called();
    }
}
