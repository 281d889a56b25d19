//! Functions with and without the attribute, for `luge build`.

use std::future::Future;
use std::task::{Context, Waker};

use luge::instrument_sled;

fn plain() {}

#[instrument_sled(never)]
fn hidden<T>(_: T) {
    (|| plain())();
}

#[instrument_sled(never)]
mod quiet {
    pub const fn constant() {}
}

struct Store<T>(T);

#[instrument_sled(always)]
impl<T> Store<T> {
    fn get(&self) {
        plain();
    }

    #[instrument_sled(never)]
    fn skipped(&self) {}
}

#[instrument_sled(name = "renamed", args(x), ret)]
fn with_values(x: u32) -> u32 {
    plain();
    x
}

#[instrument_sled]
async fn waits() {
    plain();
}

trait Speak {
    #[instrument_sled]
    fn provided(&self) {
        plain();
    }
}

impl Speak for u8 {}

impl Speak for u16 {
    fn provided(&self) {
        plain();
    }
}

fn main() {
    hidden(1u8);
    quiet::constant();
    Store(1u8).get();
    Store("").get();
    Store(()).skipped();
    with_values(1);
    assert!(Box::pin(waits()).as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
    1u8.provided();
    1u16.provided();
}
