//! The forms that a site's code may have. The patcher sees each as the [`Sled`] that would do the same.
//!
//! Each of XRay's sleds is a `b` over seven nops, which stands before the prologue, the `ret` or the tail call. Only
//! the `b` is changed.

use luge_format::aarch64::INSTRUCTION_BYTES;
use luge_format::xray::Kind;

use super::sled::{self, Sled};

/// The size of an XRay sled.
pub(crate) const XRAY_BYTES: usize = 32;
/// `b .+32`.
const SKIP: Sled = [8, 0, 0, 0x14];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// The attribute's nop, where its function has taken stack.
    Nop,
    /// The attribute's nop, where the stack pointer is as the caller left it.
    NopAtEdge,
    Skip,
}

/// Whether the instruction that leaves the function follows a sled of this `kind`, and is not a part of it.
pub(crate) fn precedes_exit(kind: Kind) -> bool {
    kind != Kind::Entry
}

impl Form {
    /// Whether the site's stub returns from the function.
    pub fn is_return(self) -> bool {
        false
    }

    pub fn has_live_flags(self) -> bool {
        false
    }

    /// The distance from the site to where the program resumes.
    pub fn len(self) -> u64 {
        (if self == Self::Skip { XRAY_BYTES } else { INSTRUCTION_BYTES }) as u64
    }

    /// How far below the site's stack pointer lies the one that a frame keeps; see `luge_format::stack`.
    pub(super) fn stack_offset(self) -> u32 {
        match self {
            Self::Nop => 0,
            Self::NopAtEdge => 8,
            Self::Skip => 9,
        }
    }

    /// The sled that would do the same as the instruction `found` at a site, or `None` if that is foreign.
    pub(super) fn as_sled(self, found: Sled) -> Option<Sled> {
        match (self, found) {
            (Self::Skip, SKIP) => Some(sled::NOP),
            (Self::Skip, sled::NOP) => None,
            _ => Some(found),
        }
    }

    /// The instruction that makes a site do the same as `sled`.
    pub(super) fn instruction_for(self, sled: Sled) -> Sled {
        if self == Self::Skip && sled == sled::NOP { SKIP } else { sled }
    }
}
