//! When a thread left its processor, and when it came back.

use crate::Anchor;
#[cfg(feature = "std")]
use crate::wire::Cursor;
use crate::wire::Sink;

/// What a thread does from a switch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The thread has a CPU.
    Running,
    /// The thread gave up its CPU, to wait for something.
    Waiting,
    /// The thread could have run on, but the kernel chose another.
    Preempted,
}

/// A decoded switches block, which has every switch from `since_ns` to `anchor`. Its times are of
/// `CLOCK_MONOTONIC`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Switches {
    /// When the block was written.
    pub anchor: Anchor,
    /// The start of the time that the block covers.
    pub since_ns: u64,
    /// How many switches were overwritten between the block before and this.
    pub lost: u64,
    /// In order.
    #[cfg(feature = "std")]
    pub all: Vec<(u64, State)>,
}

impl Switches {
    /// Appends a payload. `all` are in order, and none is before `since_ns`.
    pub fn encode(
        out: &mut impl Sink,
        anchor: Anchor,
        since_ns: u64,
        lost: u64,
        all: impl Iterator<Item = (u64, State)>,
    ) {
        anchor.encode(out);
        out.put_number(since_ns);
        out.put_number(lost);
        let mut last_ns = since_ns;
        for (ns, state) in all {
            out.put_number(ns.saturating_sub(last_ns) << 2 | state as u64);
            last_ns = last_ns.max(ns);
        }
    }

    /// Reads a payload.
    #[cfg(feature = "std")]
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let mut from = Cursor(payload);
        let (anchor, since_ns, lost) = (Anchor::decode(&mut from)?, from.number()?, from.number()?);
        let (mut all, mut ns) = (Vec::new(), since_ns);
        while !from.0.is_empty() {
            let number = from.number()?;
            ns = ns.checked_add(number >> 2)?;
            let states = [State::Running, State::Waiting, State::Preempted];
            all.push((ns, *states.get(number as usize & 3)?));
        }
        Some(Self { anchor, since_ns, lost, all })
    }
}
