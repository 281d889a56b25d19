//! The thread that copies messages out of their rings, to files and to the `log` crate. The thread runs only
//! while some channel has such a route. A thread that logs does nothing for it.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use luge_format::Sink;
use luge_format::block::HEADER_BYTES;
use luge_format::message::{Message, Messages, Route};

use luge_sys::buffer::MappedBuffer;
use luge_sys::lock::Lock;
use luge_sys::thread::OwnThread;
use luge_sys::{OnlyThread, OwnCode, process, wait};

use super::channel_ring::ChannelRing;
use super::forward::forward;
use super::{journal, print};
use crate::error::{Error, ErrorKind};
use crate::loggable::Level;
use crate::output::{Output, StallPolicy, Target};
use crate::recording::message_store::{FILLING, Follower};
use crate::recording::{lifecycle, ring_file};

const INTERVAL: Duration = Duration::from_millis(20);
/// How long another thread waits for a round. The waiting thread may hold a lock that the program's logger
/// needs.
const TIMEOUT: Duration = Duration::from_secs(2);

/// A file that some channels are copied to.
pub struct Destination {
    out: Lock<Output>,
    /// The lines that have been left out since the file reached its size limit.
    lines_left_out: AtomicU64,
}

impl Destination {
    pub fn open(target: Target) -> Result<Arc<Self>, Error> {
        let out = Lock::new(Output::open(target, true, StallPolicy::Limited)?);
        Ok(Arc::new(Self { out, lines_left_out: AtomicU64::new(0) }))
    }

    /// Adds `lines`, unless the file has reached its size limit. Copying resumes once there is room.
    fn write(&self, lines: &str) {
        let mut out = self.out.lock();
        if let Some(limit) = out.reached_default_limit() {
            if self.lines_left_out.fetch_add(lines.lines().count() as u64, Relaxed) == 0 {
                let notice = format!(
                    "luge: this file has reached its limit of {limit} bytes; messages are left out until it is truncated\n"
                );
                out.write(Ok(notice.as_bytes()));
            }
            return;
        }
        if let count @ 1.. = self.lines_left_out.swap(0, Relaxed) {
            let notice = format!("luge: {count} lines were left out while this file was full\n");
            out.write(Ok(notice.as_bytes()));
        }
        out.write(Ok(lines.as_bytes()));
    }

    fn failure(&self) -> Option<Error> {
        let count = self.lines_left_out.load(Relaxed);
        let cause = format!("its file is full, and lacks {count} lines. Truncate it to go on");
        let full = (count > 0).then(|| Error::new(ErrorKind::Io, cause));
        self.out.lock().result().err().or(full)
    }
}

struct Followed {
    ring: &'static ChannelRing,
    file: Option<Arc<Destination>>,
    /// For each slot, how many of its messages have been passed.
    passed: Vec<u64>,
}

#[derive(Default)]
struct Copier {
    followed: Vec<Followed>,
}

static COPIER: Lock<Copier> = Lock::new(Copier { followed: Vec::new() });
/// The process in which the copier's thread runs, if any: a forked child has no such thread. The value
/// changes only under the lock of [`COPIER`].
static THREAD_IN: AtomicU32 = AtomicU32::new(0);
/// How many rounds have ended.
static ROUNDS: AtomicU64 = AtomicU64::new(0);
/// The value of [`ROUNDS`] that some thread is waiting for.
static AWAITED: AtomicU64 = AtomicU64::new(0);

impl Followed {
    fn level(&self, route: Route) -> u8 {
        self.ring.levels[route as usize].load(Relaxed)
    }

    /// The payloads of the blocks that have grown, each with how many of its messages are old, and
    /// how many messages were overwritten unseen.
    fn take_news(&mut self) -> (Vec<(Vec<u8>, usize)>, u64) {
        let (mut block, mut news, mut lost) = (MappedBuffer::new(), Vec::new(), 0u64);
        for (slot, passed) in self.ring.used().iter().zip(&mut self.passed) {
            // A slot counts from zero again once its ring file has been truncated.
            if slot.messages() < passed.saturating_sub(1) {
                *passed = 0;
            }
            let is_news = slot.messages() > *passed && slot.copy(&mut block);
            let payload =
                block.written().get(HEADER_BYTES..).filter(|_| is_news).unwrap_or_default();
            if let Some((opening, messages)) = Messages::of_block(payload) {
                lost = lost.saturating_add(opening.before.saturating_sub(*passed));
                news.push((payload.to_vec(), passed.saturating_sub(opening.before) as usize));
                *passed = opening.before.saturating_add(messages.count() as u64);
            }
        }
        (news, lost)
    }
}

impl Copier {
    /// Passes on all that is new, in order of time.
    fn round(&mut self) {
        ring_file::check();
        let news: Vec<_> = self.followed.iter_mut().map(Followed::take_news).collect();
        let (mut messages, mut lines) = (Vec::<(Message, &Followed)>::new(), Lines::default());
        for ((blocks, lost), followed) in news.iter().zip(&self.followed) {
            let decoded =
                blocks.iter().filter_map(|(it, old)| Some(Messages::of_block(it)?.1.skip(*old)));
            messages.extend(decoded.flatten().map(|message| (message, followed)));
            if *lost > 0 {
                let text = format!(
                    "luge: {lost} messages of {} were overwritten before they could be copied",
                    followed.ring.name
                );
                followed.file.iter().for_each(|file| *lines.of(file) += &format!("{text}\n"));
                if followed.level(Route::Forward) != 0 {
                    forward(followed.ring.name, Level::Warn as u8, None, format_args!("{text}"));
                }
            }
        }
        messages.sort_by_key(|(message, _)| message.time);
        for (message, followed) in &messages {
            let statement = journal::statement(message.statement);
            let level = statement.map_or(Level::Info as u8, |it| it.level as u8);
            if let Some(file) =
                followed.file.as_ref().filter(|_| level <= followed.level(Route::Copy))
            {
                let _ = print::write_line(lines.of(file), followed.ring, message);
            }
            if level <= followed.level(Route::Forward) {
                let text = luge_format::message::Text(message, &journal::statement);
                forward(
                    followed.ring.name,
                    level,
                    statement.map(|it| (it.file, it.line)),
                    format_args!("{text}"),
                );
            }
        }
        lines.flush();
    }
}

/// Lines on their way to one file.
#[derive(Default)]
struct Lines<'a> {
    file: Option<&'a Destination>,
    text: String,
}

impl<'a> Lines<'a> {
    const BATCH_BYTES: usize = 64 << 10;

    fn of(&mut self, file: &'a Destination) -> &mut String {
        if self.text.len() > Self::BATCH_BYTES || self.file.is_none_or(|it| !ptr::eq(it, file)) {
            self.flush();
            self.file = Some(file);
        }
        &mut self.text
    }

    fn flush(&mut self) {
        if let Some(file) = self.file.filter(|_| !self.text.is_empty()) {
            file.write(&self.text);
        }
        self.text.clear();
    }
}

fn has_thread() -> bool {
    THREAD_IN.load(Acquire) == std::process::id()
}

fn run() {
    let _follower = Follower::start();
    loop {
        let (is_last, rings, mut copier) =
            (luge_sys::thread::has_program_ended(), FILLING.count(), COPIER.lock());
        copier.round();
        let rounds = ROUNDS.fetch_add(1, Release) + 1;
        if is_last || copier.followed.is_empty() {
            return THREAD_IN.store(0, Release);
        }
        drop(copier);
        // Whoever waits for the lock gets it now, even in a flood.
        std::thread::sleep(Duration::from_micros(100));
        if rounds >= AWAITED.load(Relaxed) {
            FILLING.wait(rings, INTERVAL);
        }
    }
}

/// Waits until what has been logged is passed on. Only the copier's thread may run the program's logger.
pub fn catch_up() {
    if !has_thread() {
        return;
    }
    let _own = OwnCode::enter();
    // A round may be under way already, so wait for two to end.
    let wanted = ROUNDS.load(Acquire) + 2;
    AWAITED.fetch_max(wanted, Relaxed);
    FILLING.wake();
    wait::wait_until(TIMEOUT, &mut || !has_thread() || ROUNDS.load(Acquire) >= wanted);
}

/// Gives a route of `ring` that level, where zero is off. What was logged before is not affected.
pub fn set(
    ring: &'static ChannelRing,
    route: Route,
    level: u8,
    file: Option<Arc<Destination>>,
) -> Result<(), Error> {
    catch_up();
    let mut copier = COPIER.lock_within(TIMEOUT).ok_or_else(|| {
        Error::new(ErrorKind::Io, "the copy of earlier messages is held up; try again when their file or logger takes them")
    })?;
    if level != 0 && !has_thread() {
        process::pin_library_at((run as *const ()).addr());
        lifecycle::prepare();
        let thread = OwnThread::spawn_detached(c"luge-copier", Box::new(run));
        thread.map_err(|cause| Error::lacking("a thread", cause))?;
        THREAD_IN.store(std::process::id(), Relaxed);
    }
    let known = copier.followed.iter().position(|it| ptr::eq(it.ring, ring));
    let mut followed = known.map(|at| copier.followed.swap_remove(at)).unwrap_or_else(|| {
        let mut passed: Vec<_> = ring.used().iter().map(|slot| slot.messages()).collect();
        passed.resize(ring.opened().slots.len(), 0);
        Followed { ring, file: None, passed }
    });
    ring.levels[route as usize].store(level, Relaxed);
    if route == Route::Copy {
        followed.file = file;
    }
    if followed.level(Route::Copy) | followed.level(Route::Forward) != 0 {
        copier.followed.push(followed);
    }
    Ok(())
}

/// Why the copy of `ring` has stopped, if it has.
pub fn failure(ring: &ChannelRing) -> Option<Error> {
    let copier = COPIER.lock_within(TIMEOUT)?;
    copier.followed.iter().find(|it| ptr::eq(it.ring, ring))?.file.as_ref()?.failure()
}

/// Leaks what the parent's thread may have been changing.
pub fn forget(only_thread: OnlyThread) {
    COPIER.reset(only_thread, Copier::default());
}
