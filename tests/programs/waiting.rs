//! Requests that are slow for known causes. The first argument is the executor, and the others are cases.
//!
//! A decoy keeps starting and ending tasks meanwhile, whose addresses are used again and again.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use luge::instrument_sled;
use tokio::sync::{Mutex, oneshot};

const SLOW: Duration = Duration::from_millis(300);
const BRIEF: Duration = Duration::from_millis(20);

/// The executor, if it is smol's.
static SMOL: OnceLock<async_executor::Executor<'static>> = OnceLock::new();

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Starts a task, and returns what waits for its end.
fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Task {
    match SMOL.get() {
        Some(executor) => Box::pin(executor.spawn(future)),
        None => {
            let handle = tokio::spawn(future);
            Box::pin(async { handle.await.unwrap() })
        }
    }
}

async fn sleep(time: Duration) {
    match SMOL.get() {
        Some(_) => _ = async_io::Timer::after(time).await,
        None => tokio::time::sleep(time).await,
    }
}

async fn readable(socket: UnixStream) {
    socket.set_nonblocking(true).unwrap();
    match SMOL.get() {
        Some(_) => async_io::Async::new(socket).unwrap().readable().await.unwrap(),
        None => tokio::net::UnixStream::from_std(socket).unwrap().readable().await.unwrap(),
    }
}

#[instrument_sled]
fn grind() {
    std::thread::sleep(SLOW);
}

#[instrument_sled]
async fn decoy() {
    sleep(Duration::from_millis(1)).await;
}

#[instrument_sled(args(id))]
async fn holder(id: u32, lock: Arc<Mutex<()>>, has_lock: oneshot::Sender<()>, go: oneshot::Receiver<()>) {
    let _guard = lock.lock().await;
    has_lock.send(()).unwrap();
    go.await.unwrap();
    if id == 7 { grind() } else { sleep(SLOW).await }
}

/// Returns a lock whose holder begins its slow work once it is told to.
async fn held_lock(id: u32) -> (Arc<Mutex<()>>, oneshot::Sender<()>, Task) {
    let (lock, (has_lock, locked), (go, told)) = (Arc::new(Mutex::new(())), oneshot::channel(), oneshot::channel());
    let task = spawn(holder(id, lock.clone(), has_lock, told));
    locked.await.unwrap();
    (lock, go, task)
}

#[instrument_sled]
async fn needs_lock(lock: Arc<Mutex<()>>, go: Option<oneshot::Sender<()>>) {
    go.map(|go| go.send(()));
    let _guard = lock.lock().await;
}

#[instrument_sled]
async fn lock(lock: Arc<Mutex<()>>, go: oneshot::Sender<()>) {
    needs_lock(lock, Some(go)).await;
}

#[instrument_sled]
async fn sender(sent: oneshot::Sender<()>) {
    grind();
    sent.send(()).unwrap();
}

#[instrument_sled]
async fn channel() {
    let (sent, receiver) = oneshot::channel();
    let _task = spawn(sender(sent));
    receiver.await.unwrap();
}

#[instrument_sled]
async fn slow_child() {
    sleep(SLOW).await;
}

#[instrument_sled]
async fn child() {
    spawn(slow_child()).await;
}

#[instrument_sled]
async fn blocking() {
    tokio::task::spawn_blocking(grind).await.unwrap();
}

#[instrument_sled]
async fn thread() {
    let (sent, receiver) = oneshot::channel();
    std::thread::spawn(|| (grind(), sent.send(())));
    receiver.await.unwrap();
}

#[instrument_sled]
async fn hog(sent: oneshot::Sender<()>) {
    _ = sent.send(());
    grind();
}

#[instrument_sled]
async fn ready() {
    let (sent, receiver) = oneshot::channel();
    let _task = spawn(hog(sent));
    receiver.await.unwrap();
}

#[instrument_sled]
async fn late_timer() {
    let _task = spawn(hog(oneshot::channel().0));
    sleep(BRIEF).await;
}

#[instrument_sled]
async fn timer() {
    sleep(SLOW).await;
}

#[instrument_sled]
async fn io() {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    std::thread::spawn(move || (std::thread::sleep(SLOW), theirs.write_all(b"x")));
    readable(ours).await;
}

#[instrument_sled]
async fn nap(time: Duration) {
    sleep(time).await;
}

/// The timer ends the longer pause, but the channel is what the request waits for.
#[instrument_sled]
async fn join() {
    tokio::join!(nap(SLOW * 2 / 3), thread());
}

#[instrument_sled]
async fn select() {
    tokio::select! { () = nap(SLOW * 100) => {} () = thread() => {} }
}

#[instrument_sled]
async fn unordered() {
    let mut all = FuturesUnordered::<Task>::new();
    all.extend([Box::pin(nap(SLOW * 2 / 3)) as Task, Box::pin(thread())]);
    while all.next().await.is_some() {}
}

#[instrument_sled]
async fn hasty(sent: oneshot::Sender<()>) {
    sleep(SLOW * 2).await;
    _ = sent.send(());
}

/// One party ends the longer pause at the macro's `.await`, and another the last.
#[instrument_sled]
async fn both() {
    let ((early, first), (late, second)) = (oneshot::channel(), oneshot::channel());
    let (go, told) = oneshot::channel();
    let _tasks = (spawn(hasty(early)), spawn(async { (told.await, sleep(BRIEF).await, last(late).await).2 }));
    _ = tokio::join!(async { (first.await, go.send(())) }, second);
}

#[instrument_sled]
async fn last(sent: oneshot::Sender<()>) {
    _ = sent.send(());
}

/// The sender is not traced, and an unrelated call has just ended on its worker.
#[instrument_sled]
async fn bystander() {
    let (sent, receiver) = oneshot::channel();
    let _task = spawn(async { (nap(SLOW).await, _ = sent.send(())).1 });
    receiver.await.unwrap();
}

#[instrument_sled(args(id))]
async fn stuck(id: u32) {
    forever().await;
}

#[instrument_sled]
async fn forever() {
    tracing::warn_span!("a macro that gets the function a wrapper");
    std::future::pending::<()>().await;
}

#[instrument_sled]
async fn cancelled() {
    tokio::select! { () = stuck(99) => {} () = sleep(SLOW) => {} }
}

#[instrument_sled]
async fn wakes_itself() {
    let mut has_woken = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_woken, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// The first suspension of a process comes before its wakers are known.
#[instrument_sled]
async fn early_wake() {
    sleep(BRIEF).await;
    wakes_itself().await;
}

#[instrument_sled]
async fn endless() {
    sleep(BRIEF).await;
    grind();
    forever().await;
}

async fn run(case: String) {
    let _decoys = spawn(async {
        loop {
            spawn(decoy()).await;
        }
    });
    match case.as_str() {
        "lock" | "sleeping_holder" => {
            let (held, go, holder) = held_lock(if case == "lock" { 7 } else { 8 }).await;
            lock(held, go).await;
            holder.await;
        }
        "queue" => {
            let (held, go, _holder) = held_lock(7).await;
            let _ahead = Vec::from_iter((0..5).map(|_| spawn(needs_lock(held.clone(), None))));
            sleep(BRIEF).await;
            lock(held, go).await;
        }
        "channel" => channel().await,
        "child" => child().await,
        "blocking" => blocking().await,
        "thread" => thread().await,
        "ready" => ready().await,
        "late_timer" => late_timer().await,
        "timer" => timer().await,
        "io" => io().await,
        "join" => join().await,
        "select" => select().await,
        "unordered" => unordered().await,
        "both" => both().await,
        "bystander" => bystander().await,
        "cancelled" => cancelled().await,
        "early_wake" => early_wake().await,
        "prompted" => {
            let prompt = |text: &str| _ = (println!("{text}"), std::io::stdin().read_line(&mut String::new()));
            luge::listen().unwrap();
            prompt("ready");
            let (held, (go, told)) = (Arc::new(Mutex::new(())), oneshot::channel());
            let guard = held.clone().lock_owned().await;
            std::thread::spawn(move || _ = (told.blocking_recv(), grind(), prompt("waiting"), drop(guard)));
            lock(held, go).await;
            prompt("done");
        }
        "stuck" => {
            let _tasks = ([1, 2, 3].map(|id| spawn(stuck(id))), spawn(endless()));
            cancelled().await;
            sleep(SLOW * 2).await;
            println!("ready");
            _ = std::io::stdin().read_line(&mut String::new());
            std::process::exit(0);
        }
        other => panic!("no case {other}"),
    }
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let (executor, case) = (arguments.next().unwrap(), arguments.next().unwrap());
    let mut builder = match executor.as_str() {
        "smol" => {
            let executor = SMOL.get_or_init(async_executor::Executor::new);
            return async_io::block_on(executor.run(spawn(run(case))));
        }
        "tokio-current" => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    // With a worker to spare, a task that blocks one holds nobody up.
    let workers = if ["ready", "late_timer"].contains(&case.as_str()) { 1 } else { 2 };
    builder.worker_threads(workers).enable_all().build().unwrap().block_on(async { spawn(run(case)).await });
}
