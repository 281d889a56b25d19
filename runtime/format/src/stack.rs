//! Telling from the stack pointer which open call an exit ends, and which have been left without one.
//!
//! A frame keeps the low half of the stack pointer at its entry. The compiler's sleds and imports
//! stand at a function's edge, where that is the address of the return address. Their frames keep one
//! less, which marks them as *exact*: the call is over once the stack pointer has been above that.
//!
//! The attribute's entry and exit usually have the same stack pointer too. They differ in three cases:
//!
//! | The optimiser has put | The exit lies | And then |
//! |---|---|---|
//! | The exit in the guard's `drop`, not inlined | A little below | |
//! | The entry before the prologue | Any distance below | The entry is at the function's edge |
//! | The exit after the epilogue | Any distance above | The exit is at the function's edge |
//!
//! Any other difference means that the two are on different stacks, however close those are.
//!
//! On AArch64 a call pushes nothing. There a site at a function's edge passes the stack pointer less eight, so
//! that the same rules hold.

/// A stack on which calls are traced needs this much room below them, for luge's own code. So stack
/// pointers that are no further apart are of one stack.
pub const SAME_STACK_BYTES: u32 = 1 << 10;
/// A thread follows at most this many open calls. Deeper ones are only counted.
pub const MAX_OPEN_CALLS: usize = (1 << 17) - 1;
/// An exit looks for its entry among this many of the innermost open calls.
pub const SEARCHED_FRAMES: usize = 4096;
/// A call shows that calls below it are over only if one of them is this near.
const UNWOUND_BYTES: u32 = 16 << 10;

/// Whether a frame that keeps `stack` is exact.
#[inline]
pub fn is_exact(stack: u32) -> bool {
    stack & 1 != 0
}

/// How far `stack` lies below `other`. It is negative if it lies above.
#[inline]
fn distance_below(stack: u32, other: u32) -> i32 {
    other.wrapping_sub(stack).cast_signed()
}

/// Whether `stack` is aligned as at a function's edge. Within a function that makes calls, the ABI has
/// it at a multiple of 16.
#[inline]
fn is_at_edge(stack: u32) -> bool {
    stack % 16 == 8
}

/// Whether an exit at `stack` may end the frame that keeps `of_frame`, going by the table above.
#[inline]
fn may_end(of_frame: u32, stack: u32) -> bool {
    let distance = distance_below(stack, of_frame);
    if is_exact(of_frame) || is_exact(stack) {
        return distance == 0;
    }
    match (distance >= 0, distance.unsigned_abs() <= SAME_STACK_BYTES) {
        (true, true) => true,
        (true, false) => is_at_edge(of_frame),
        // On AArch64, an entry may have been taken for one at the edge without being there.
        (false, true) => is_at_edge(stack) || distance == -8,
        (false, false) => is_at_edge(stack) && !is_at_edge(of_frame),
    }
}

/// Whether an exit at `stack` may end the frame that keeps `of_frame`, and both are on one stack.
#[inline]
pub fn fits(of_frame: u32, stack: u32) -> bool {
    of_frame == stack
        || (distance_below(stack, of_frame).unsigned_abs() <= SAME_STACK_BYTES
            && may_end(of_frame, stack))
}

/// The last four distances, other than none, at which a function's exits have lain below its entries.
/// Each is an `i16` that counts eight-byte words, and the latest is in the lowest bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExitDistances(pub u64);

impl ExitDistances {
    /// A larger frame is looked for anew each time, as its size may be that of a coroutine's stack.
    const LARGEST_BYTES: u32 = 16 << 10;

    /// Whether an exit at `stack` lies at one of these distances from the frame that keeps `of_frame`.
    pub fn contains(self, of_frame: u32, stack: u32) -> bool {
        let distance = distance_below(stack, of_frame);
        (0..4).any(|slot| i32::from((self.0 >> (16 * slot)) as i16) * 8 == distance)
    }

    /// These, and the distance of an exit at `stack` that has ended the frame which keeps `of_frame`.
    pub fn with(self, of_frame: u32, stack: u32) -> Self {
        let distance = distance_below(stack, of_frame);
        if distance == 0
            || distance.unsigned_abs() > Self::LARGEST_BYTES
            || self.contains(of_frame, stack)
        {
            return self;
        }
        Self(self.0 << 16 | u64::from((distance / 8) as u16))
    }
}

/// An open call of the function whose exit has been passed.
#[derive(Clone, Copy, Debug)]
pub struct OpenCall<Place> {
    /// Where its frame is kept.
    pub place: Place,
    /// The stack pointer that its frame keeps.
    pub stack: u32,
    /// Whether a call of the same function has been abandoned since this one began. The exit of that
    /// call may lie just below this one.
    pub may_have_lost_callee: bool,
}

/// The place of the call that an exit at `stack` ends, among the `open` ones, which come innermost first.
/// `has_abandoned` says whether the exit may be that of an abandoned call, on any stack.
pub fn find_entry<Place>(
    open: impl Iterator<Item = OpenCall<Place>>,
    stack: u32,
    known: ExitDistances,
    has_abandoned: bool,
) -> Option<Place> {
    let mut nearest: Option<(u32, Place)> = None;
    for call in open.filter(|call| may_end(call.stack, stack)) {
        let distance = distance_below(stack, call.stack).unsigned_abs();
        if distance == 0 || known.contains(call.stack, stack) {
            return Some(call.place);
        }
        if distance <= SAME_STACK_BYTES {
            return (!call.may_have_lost_callee).then_some(call.place);
        }
        // No other stack lies between the two ends of a frame, so the nearest call is the right one.
        if !has_abandoned && nearest.as_ref().is_none_or(|(least, _)| distance < *least) {
            nearest = Some((distance, call.place));
        }
    }
    nearest.map(|(_, place)| place)
}

/// How many calls lie inside the one that an exit of `function` ends, for events that have no stack
/// pointer. `open` has the functions of the open calls, innermost first.
pub fn find_entry_by_function(open: impl Iterator<Item = u32>, function: u32) -> Option<usize> {
    open.take(SEARCHED_FRAMES).position(|of_frame| of_frame == function)
}

/// Whether the frame that keeps `of_frame` lies at `stack`, or at most `largest_gap` bytes below it.
#[inline]
pub fn is_just_below(of_frame: u32, stack: u32, largest_gap: u32) -> bool {
    stack.wrapping_sub(of_frame) <= largest_gap
}

/// How many of the `left` frames, outermost first, lie one just below another from `stack` down, as the
/// frames of one stack do.
pub fn count_nested(left: impl Iterator<Item = u32>, stack: u32, largest_gap: u32) -> usize {
    let (mut count, mut above) = (0, stack);
    for of_frame in left {
        if !is_just_below(of_frame, above, largest_gap) {
            break;
        }
        count += 1;
        // An inlined sled of the attribute's may stand at the very edge of an exact frame.
        above = of_frame.wrapping_add(u32::from(is_exact(of_frame)));
    }
    count
}

/// Whether a call that begins at `stack` cannot be inside the frame that keeps `of_frame`, if both
/// are on one stack.
#[inline]
pub fn is_above(stack: u32, of_frame: u32) -> bool {
    // The attribute's sleds may be inlined where there is no frame, and so stand at the very edge.
    is_exact(of_frame)
        && stack.wrapping_sub(of_frame).cast_signed() >= 2 * i32::from(!is_exact(stack))
}

/// How many of the `open` frames, innermost first, a call that begins at `stack` shows to be over.
pub fn count_unwound(open: impl Iterator<Item = u32>, stack: u32) -> usize {
    let (mut count, mut is_this_stack) = (0, false);
    for of_frame in open {
        is_this_stack |= distance_below(of_frame, stack).unsigned_abs() <= UNWOUND_BYTES;
        if !is_above(stack, of_frame) {
            break;
        }
        count += 1;
    }
    if is_this_stack { count } else { 0 }
}

/// How many of the `open` frames, innermost first, an exit at `stack` shows to be over before its entry is
/// looked for. Only an exact exit shows that, of any number of frames, even if its entry was never seen.
pub fn count_unwound_at_exit(open: impl Iterator<Item = u32>, stack: u32) -> usize {
    // The frame that the exit ends keeps `stack` itself, and must stay.
    if is_exact(stack) { count_unwound(open, stack.wrapping_sub(2)) } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The place among `open`, innermost first, of the call that an exit at `stack` ends.
    fn find(open: &[u32], stack: u32, known: ExitDistances, has_abandoned: bool) -> Option<usize> {
        let calls = open.iter().enumerate().map(|(place, &stack)| OpenCall {
            place,
            stack,
            may_have_lost_callee: has_abandoned,
        });
        find_entry(calls, stack, known, has_abandoned)
    }

    #[test]
    fn an_exit_ends_only_a_call_on_its_own_stack() {
        let first = |open: &[u32], stack| find(open, stack, ExitDistances::default(), false);
        assert_eq!(first(&[0x8_0800, 0x8_0000], 0x8_0000), Some(1), "stacks of 2 KiB");
        assert_eq!(first(&[0x8_0800, 0x8_0000], 0x7_ffe0), Some(1), "the guard's drop");
        assert_eq!(first(&[0x8_4008, 0x8_0008], 0x7_e000), Some(1), "entries before the prologue");
        assert_eq!(first(&[0x8_0000, 0x9_0010], 0x9_0008), Some(1), "the nearer is on this stack");
        assert_eq!(first(&[0x8_0000], 0x9_0008), Some(0), "an exit after the epilogue");
        assert_eq!(first(&[0x8_4000], 0x8_0000), None, "a call from before the recording");
        assert_eq!(
            first(&[0x7_ffd0, 0x8_0000], 0x8_0000),
            Some(1),
            "a `longjmp` out of a recursion"
        );
    }

    #[test]
    fn after_a_call_is_abandoned_only_known_distances_are_trusted() {
        let known = ExitDistances::default().with(0x8_0008, 0x7_e000).with(0x8_0000, 0x8_0018);
        assert_eq!(find(&[0x8_4008], 0x8_2000, known, true), Some(0));
        assert_eq!(find(&[0x8_4000], 0x8_4018, known, true), Some(0));
        assert_eq!(find(&[0x8_4008], 0x7_e000, known, true), None, "another stack's");
        assert_eq!(find(&[0x8_4000], 0x8_3fd0, known, true), None, "an abandoned callee's");
    }

    #[test]
    fn a_call_ends_the_exact_frames_that_it_cannot_be_inside() {
        let count = |open: &[u32], stack| count_unwound(open.iter().copied(), stack);
        let open = [0x1_0007, 0x8_0007, 0x8_0107, 0x8_0207];
        assert_eq!(count(&open, 0xffff), 0, "a callee");
        assert_eq!(count(&open, 0x8_0107), 3, "a second call from the same frame");
        assert_eq!(count(&open, 0x8_0108), 2, "the attribute's sled, inlined into a leaf");
        assert_eq!(count(&open, 0x90_0007), 0, "another stack");
        assert_eq!(count(&[0x8_0008, 0x8_0107], 0x8_0207), 0, "the attribute's frame has an exit");
        assert_eq!(count(&[0xffff_fff7, 0x107], 0x17), 1, "across a multiple of 4 GiB");
    }
}
