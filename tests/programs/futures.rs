//! Async functions under tokio, and what must not change about them.

use std::cell::RefCell;
use std::future::pending;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::time::Duration;

use luge::instrument_sled;
use tokio::task::yield_now;

#[instrument_sled(args(id), ret)]
async fn request(id: u32) -> u32 {
    tokio::time::sleep(Duration::from_millis(20)).await;
    id * 2
}

#[instrument_sled]
async fn yields(times: u32) {
    for _ in 0..times {
        yield_now().await;
    }
}

#[instrument_sled(args(id))]
async fn hangs(id: u32) {
    let _ = id;
    pending().await
}

#[instrument_sled]
async fn recurses(depth: u32) -> u32 {
    if depth == 0 { 0 } else { Box::pin(recurses(depth - 1)).await + 1 }
}

#[instrument_sled]
fn boxed(depth: u32) -> Pin<Box<dyn Future<Output = u32> + Send>> {
    Box::pin(async move { if depth == 0 { 0 } else { boxed(depth - 1).await + 1 } })
}

#[instrument_sled]
#[tracing::instrument]
async fn above_tracing(n: u32) {
    yield_now().await;
}

#[tracing::instrument]
#[instrument_sled]
async fn below_tracing(n: u32) {
    let _ = n;
    yield_now().await;
}

#[instrument_sled(ret)]
#[tracing::instrument(fields(next = n + 1))]
fn plain_above_tracing(n: u32) -> u32 {
    n
}

#[tracing::instrument]
#[instrument_sled]
fn plain_below_tracing(n: u32) -> u32 {
    n
}

trait Native {
    fn get(&self, key: &str) -> impl Future<Output = usize> + Send;
    async fn put(&mut self, key: &str);
}

#[async_trait::async_trait]
trait Dynamic {
    async fn load(&self, key: &str) -> usize;
}

struct Store(usize);
struct Above;
struct Below;

#[instrument_sled(always)]
impl Native for Store {
    async fn get(&self, key: &str) -> usize {
        yield_now().await;
        self.0 + key.len()
    }

    async fn put(&mut self, key: &str) {
        self.0 += key.len();
    }
}

#[async_trait::async_trait]
impl Dynamic for Store {
    #[instrument_sled(args(key, self.0), ret)]
    async fn load(&self, key: &str) -> usize {
        self.get(key).await
    }
}

#[instrument_sled]
#[async_trait::async_trait]
impl Dynamic for Above {
    async fn load(&self, _: &str) -> usize {
        (yield_now().await, 1).1
    }
}

#[async_trait::async_trait]
#[instrument_sled]
impl Dynamic for Below {
    async fn load(&self, _: &str) -> usize {
        (yield_now().await, 2).1
    }
}

/// Polled once on each of two threads.
fn migrate() {
    let poll = |future: Pin<&mut _>| Future::poll(future, &mut Context::from_waker(Waker::noop()));
    #[instrument_sled(name = "migrates", args(trip = 7))]
    async fn migrates() {
        let mut is_first = true;
        let once = |_: &mut Context| if std::mem::take(&mut is_first) { std::task::Poll::Pending } else { ().into() };
        std::future::poll_fn(once).await;
    }
    let mut future = Box::pin(migrates());
    assert!(poll(future.as_mut()).is_pending());
    std::thread::spawn(move || assert!(poll(future.as_mut()).is_ready())).join().unwrap();
}

thread_local!(static DROPPED: RefCell<String> = const { RefCell::new(String::new()) });

struct Loud(char);

impl Drop for Loud {
    fn drop(&mut self) {
        DROPPED.with_borrow_mut(|dropped| dropped.push(self.0));
    }
}

/// The order of drops when a future is dropped after no, one and two polls, and in a plain call;
/// and the size of a chain of 20 futures.
macro_rules! probe {
    ($(#[$attribute:meta])?, $(#[$with_results:meta])?) => {{
        struct Owner(#[allow(dead_code)] Loud);
        impl Owner {
            $(#[$attribute])?
            async fn run(self, _: Loud, _b: Loud, (_c, _): (Loud, Loud), _e: Loud) -> char {
                let _local = Loud('l');
                yield_now().await;
                Loud('t').0
            }

            $(#[$with_results])?
            fn call(self, _: Loud, b: Loud, (_c, _): (Loud, Loud), _e: Loud) -> char {
                let _local = Loud('l');
                b.0
            }
        }
        for polls in 0..3 {
            let mut future = pin!(Owner(Loud('s')).run(Loud('a'), Loud('b'), (Loud('c'), Loud('d')), Loud('e')));
            (0..polls).for_each(|_| _ = future.as_mut().poll(&mut Context::from_waker(Waker::noop())));
        }
        Owner(Loud('s')).call(Loud('a'), Loud('b'), (Loud('c'), Loud('d')), Loud('e'));
        chain!([$(#[$attribute])?] a b c d e f g h i j k l m n o p q r s t);
        (DROPPED.take(), size_of_val(&a([0; 100])))
    }};
}

macro_rules! chain {
    ([$($attribute:tt)*] $last:ident) => { $($attribute)* async fn $last(_: [u8; 100]) {} };
    ([$($attribute:tt)*] $first:ident $next:ident $($rest:ident)*) => {
        $($attribute)* async fn $first(data: [u8; 100]) { $next(data).await }
        chain!([$($attribute)*] $next $($rest)*);
    };
}

#[instrument_sled]
#[tokio::main(worker_threads = 2)]
async fn main() {
    let requests = [1, 2, 3].map(|id| tokio::spawn(request(id)));
    for (task, doubled) in requests.into_iter().zip([2, 4, 6]) {
        assert_eq!(task.await.unwrap(), doubled);
    }
    tokio::spawn(yields(9)).await.unwrap();
    drop(yields(1));
    assert!(tokio::time::timeout(Duration::from_millis(10), hangs(7)).await.is_err());
    let mut leaked = Box::pin(hangs(8));
    let _ = leaked.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    std::mem::forget(leaked);
    assert_eq!((recurses(4).await, tokio::spawn(boxed(5)).await.unwrap()), (4, 5));
    (above_tracing(1).await, below_tracing(1).await, plain_above_tracing(1), plain_below_tracing(1));
    let mut store = Store(0);
    store.put("ab").await;
    for (store, loaded) in [(&store as &dyn Dynamic, 3), (&Above, 1), (&Below, 2)] {
        assert_eq!(store.load("k").await, loaded);
    }
    migrate();

    let (plain_order, plain_size) = probe!(,);
    let (order, size) = probe!(#[instrument_sled(name = "probe")], #[instrument_sled(name = "probe::call", ret)]);
    assert_eq!(order, plain_order);
    assert!(size <= plain_size + 20 * 16, "{size} against {plain_size}");
}
