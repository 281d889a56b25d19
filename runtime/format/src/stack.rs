//! Telling from the stack pointer which open calls have been left without an exit.
//!
//! A frame keeps the low half of the stack pointer at its entry. The compiler's sleds and imports
//! stand at a function's edge, where that is the address of the return address. Their frames keep one
//! less, which marks them as *exact*: the call is over once the stack pointer has been above that.

/// Stack pointers that are further apart than this may be of different stacks.
pub const SAME_STACK_BYTES: u32 = 16 << 10;

/// Whether a frame that keeps `stack` is exact.
#[inline]
pub fn is_exact(stack: u32) -> bool {
    stack & 1 != 0
}

/// Whether the two are surely of one stack.
#[inline]
pub fn is_near(stack: u32, other: u32) -> bool {
    stack.wrapping_sub(other).cast_signed().unsigned_abs() <= SAME_STACK_BYTES
}

/// Whether an exit at `stack` fits the frame that keeps `of_frame`.
#[inline]
pub fn fits(of_frame: u32, stack: u32) -> bool {
    of_frame == stack || (!is_exact(stack) && is_near(of_frame, stack))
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
        is_this_stack |= is_near(of_frame, stack);
        if !is_above(stack, of_frame) {
            break;
        }
        count += 1;
    }
    if is_this_stack { count } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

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
