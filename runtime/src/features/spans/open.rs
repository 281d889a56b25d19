//! What is kept of each open span, which any thread may enter or close.
//!
//! The subscriber's own place for such data is behind a lock that another layer's panic can poison, and taking
//! it would then panic too.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use luge_recorder::record::SpanLife;
use luge_sys::OnlyThread;
use luge_sys::lock::Lock;
use rustc_hash::FxBuildHasher;

use super::fields::Fields;

const SHARDS: usize = 64;

/// Tells a span from all others that are open.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpanId {
    /// The number of the layer, since each subscriber numbers its spans by itself.
    pub layer: u64,
    pub span: u64,
}

#[derive(Default)]
pub struct OpenSpan {
    /// The key of the span's function.
    pub key: u32,
    pub recorded: SpanLife,
    pub fields: Fields,
    /// Whether there are fields that no poll has had yet.
    pub has_new_fields: bool,
    /// The task that the span was last known to be in.
    pub task: Option<u64>,
}

type Spans = HashMap<SpanId, Box<OpenSpan>, FxBuildHasher>;

struct Shard {
    spans: Lock<Spans>,
    /// How many spans there are, so that a span which is not traced takes no lock.
    count: AtomicUsize,
}

static ALL: [CachePadded<Shard>; SHARDS] = [const {
    let spans = Lock::new(HashMap::with_hasher(FxBuildHasher));
    CachePadded::new(Shard { spans, count: AtomicUsize::new(0) })
}; SHARDS];

fn shard_of(id: SpanId) -> &'static Shard {
    // The table within a shard goes by the highest and the lowest bits.
    &ALL[(FxBuildHasher.hash_one(id) >> 32) as usize % SHARDS]
}

pub fn insert(id: SpanId, span: OpenSpan) {
    let (shard, span) = (shard_of(id), Box::new(span));
    let mut spans = shard.spans.lock();
    spans.entry(id).or_insert(span);
    shard.count.store(spans.len(), Relaxed);
}

/// Lets `change` have the span `id`, if that is kept.
pub fn with<T>(id: SpanId, change: impl FnOnce(&mut OpenSpan) -> T) -> Option<T> {
    let shard = Some(shard_of(id)).filter(|shard| shard.count.load(Relaxed) > 0)?;
    shard.spans.lock().get_mut(&id).map(|span| change(span))
}

pub fn remove(id: SpanId) -> Option<Box<OpenSpan>> {
    let shard = Some(shard_of(id)).filter(|shard| shard.count.load(Relaxed) > 0)?;
    let mut spans = shard.spans.lock();
    let span = spans.remove(&id);
    shard.count.store(spans.len(), Relaxed);
    span
}

/// Forgets the spans of any shard that another thread had when this child was forked.
pub fn begin_in_child(only_thread: OnlyThread) {
    ALL.iter().for_each(|shard| drop(shard.spans.lock_or_reset(only_thread)));
}
