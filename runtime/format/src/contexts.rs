//! A thread's tree of *calling contexts*. A context is a function, as reached through one chain of callers.
//!
//! A *timed* call reads the clock. The time between two timed events belongs to the innermost timed call,
//! which is its *owner*. A *counted* call reads no clock, so its time lies in its owner's, and samples say
//! how much of that it was.

use crate::Ticks;
#[cfg(feature = "std")]
use crate::wire::Cursor;
use crate::wire::Sink;

/// The number of the context outside all traced calls.
pub const ROOT: u32 = 0;
/// The number of the context whose callees stand for functions, whatever their callers, once a tree is full.
pub const BY_FUNCTION: u32 = 1;
/// A tree has at most this many contexts, of which a quarter are kept for [`BY_FUNCTION`].
pub const MAX_CONTEXTS: usize = 1 << 16;

/// The sequence number in the header of a thread's last tree, once the thread has ended.
pub const OF_ENDED_THREAD: u64 = 1;

/// What a thread was doing around a sample. That tells which samples its time off the processor lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The thread had passed no sled since the sample before.
    Stalled,
    /// The thread passed no sled in the next microseconds.
    Paused,
    /// The thread passed a sled right after the sample, so it was running.
    Moving,
}

/// The ticks that some samples stand for, by [`Activity`].
pub type Sampled = [u64; 3];

/// The samples of one context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Samples {
    /// A timed call of the context was the innermost call.
    pub timed: Sampled,
    /// A timed call of the context owned the time of a counted call.
    pub owned: Sampled,
    /// A counted call of the context was the innermost call.
    pub counted: Sampled,
    /// A timed call of the context owned the time, and the thread was in luge's code that counts a call.
    pub counting: u64,
}

impl Samples {
    fn numbers(&mut self) -> impl Iterator<Item = &mut u64> {
        let by_activity = self.timed.iter_mut().chain(&mut self.owned).chain(&mut self.counted);
        by_activity.chain([&mut self.counting])
    }
}

/// One context's totals since the recording began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// The function's id; zero for [`ROOT`] and [`BY_FUNCTION`].
    pub id: u32,
    /// The number of the caller's context, which comes earlier in the tree.
    pub caller: u32,
    /// Whether the context also stands for deeper, recursive calls of its function.
    pub is_folded: bool,
    /// Whether the end of any of its calls was guessed.
    pub is_guessed: bool,
    /// The timed calls that have begun.
    pub timed: u64,
    /// The counted calls that have begun.
    pub counted: u64,
    /// The time that its timed calls have owned.
    pub own: Ticks,
    /// The part of that time which the thread spent off its processor.
    pub waited: Ticks,
    /// The least mean duration of a run of its timed calls; zero if its calls were never counted after one.
    pub least_mean: Ticks,
    /// Where a sampler found the thread.
    pub samples: Samples,
}

const IS_FOLDED: u64 = 1;
const IS_GUESSED: u64 = 2;
const HAS_SAMPLES: u64 = 4;
const LEAST_MEAN_SHIFT: u32 = 3;

impl Context {
    /// Replaces each of this context's totals with what `combine` makes of it and of `other`'s.
    pub fn combine(&mut self, mut other: Self, combine: fn(u64, u64) -> u64) {
        self.is_folded |= other.is_folded;
        self.is_guessed |= other.is_guessed;
        let means = [self.least_mean, other.least_mean].into_iter().filter(|mean| mean.0 != 0);
        self.least_mean = means.min().unwrap_or_default();
        self.timed = combine(self.timed, other.timed);
        self.counted = combine(self.counted, other.counted);
        self.own.0 = combine(self.own.0, other.own.0);
        self.waited.0 = combine(self.waited.0, other.waited.0);
        for (own, other) in self.samples.numbers().zip(other.samples.numbers()) {
            *own = combine(*own, *other);
        }
    }

    /// Appends the context.
    pub fn encode(mut self, out: &mut impl Sink) {
        let has_samples = self.samples != Samples::default();
        let flags = (u64::from(self.is_folded) * IS_FOLDED)
            | (u64::from(self.is_guessed) * IS_GUESSED)
            | (u64::from(has_samples) * HAS_SAMPLES)
            | (self.least_mean.0 << LEAST_MEAN_SHIFT);
        let Self { id, caller, timed, counted, own, waited, .. } = self;
        for number in [id.into(), caller.into(), flags, timed, counted, own.0, waited.0] {
            out.put_number(number);
        }
        if has_samples {
            self.samples.numbers().for_each(|number| out.put_number(*number));
        }
    }

    #[cfg(feature = "std")]
    fn decode(from: &mut Cursor) -> Option<Self> {
        let (id, caller, flags) = (from.small()?, from.small()?, from.number()?);
        let mut context = Self {
            id,
            caller,
            is_folded: flags & IS_FOLDED != 0,
            is_guessed: flags & IS_GUESSED != 0,
            timed: from.number()?,
            counted: from.number()?,
            own: Ticks(from.number()?),
            waited: Ticks(from.number()?),
            least_mean: Ticks(flags >> LEAST_MEAN_SHIFT),
            samples: Samples::default(),
        };
        if flags & HAS_SAMPLES != 0 {
            for number in context.samples.numbers() {
                *number = from.number()?;
            }
        }
        Some(context)
    }
}

/// What a thousand traced calls cost, as measured when the recording began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calibration {
    /// The part of timed calls' cost that lies between their two reads of the clock.
    pub timed_inside: Ticks,
    /// The rest of their cost, which lies in their callers' time.
    pub timed_outside: Ticks,
    /// The whole cost of counted calls, where samples do not show it.
    pub counted: Ticks,
}

/// What a tree says besides its contexts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TreeSummary {
    /// What luge's fast paths cost.
    pub calibration: Calibration,
    /// The time in luge's slow paths, which is in no context.
    pub slow_paths: Ticks,
    /// Time off the processor that is in no context's `waited`, as it came in stretches too short to place.
    pub unplaced_waits: Ticks,
    /// How many samples were taken.
    pub sample_count: u64,
    /// The number of the context of the innermost timed call that is open.
    pub owner: u32,
    /// The time from the thread's last timed event to the block's, which is in no context yet.
    pub open: Ticks,
    /// The part of that time which the thread spent off its processor.
    pub open_waited: Ticks,
}

impl TreeSummary {
    /// Replaces each total with what `combine` makes of it and of `other`'s.
    pub fn combine(&mut self, other: Self, combine: fn(u64, u64) -> u64) {
        self.slow_paths.0 = combine(self.slow_paths.0, other.slow_paths.0);
        self.unplaced_waits.0 = combine(self.unplaced_waits.0, other.unplaced_waits.0);
        self.sample_count = combine(self.sample_count, other.sample_count);
    }

    /// Appends the start of a payload. The caller appends the contexts next, in order.
    pub fn encode(&self, out: &mut impl Sink) {
        let Calibration { timed_inside, timed_outside, counted } = self.calibration;
        for ticks in [timed_inside, timed_outside, counted, self.slow_paths, self.unplaced_waits] {
            out.put_number(ticks.0);
        }
        for number in [self.sample_count, self.owner.into(), self.open.0, self.open_waited.0] {
            out.put_number(number);
        }
    }

    /// Takes a summary off the start of a payload.
    #[cfg(feature = "std")]
    pub fn decode(from: &mut Cursor) -> Option<Self> {
        let mut ticks = || from.number().map(Ticks);
        Some(Self {
            calibration: Calibration {
                timed_inside: ticks()?,
                timed_outside: ticks()?,
                counted: ticks()?,
            },
            slow_paths: ticks()?,
            unplaced_waits: ticks()?,
            sample_count: from.number()?,
            owner: from.small()?,
            open: Ticks(from.number()?),
            open_waited: Ticks(from.number()?),
        })
    }
}

/// A decoded block of contexts.
#[cfg(feature = "std")]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContextTree {
    /// The totals of the whole thread.
    pub summary: TreeSummary,
    /// The contexts, by number. A context keeps its number in later blocks.
    pub contexts: Vec<Context>,
}

#[cfg(feature = "std")]
impl ContextTree {
    /// Reads a payload.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let mut from = Cursor(payload);
        let mut tree = Self { summary: TreeSummary::decode(&mut from)?, contexts: Vec::new() };
        while !from.0.is_empty() {
            let (context, number) = (Context::decode(&mut from)?, tree.contexts.len());
            if context.caller as usize >= number.max(1) || number >= MAX_CONTEXTS {
                return None;
            }
            tree.contexts.push(context);
        }
        ((tree.summary.owner as usize) < tree.contexts.len()).then_some(tree)
    }
}
