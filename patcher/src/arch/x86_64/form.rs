//! The forms that a site's code may have. The patcher sees each as the [`Sled`] that would do the same.
//!
//! XRay's two forms each hold bytes that no thread runs while they are off. Those bytes are written first,
//! and then one byte switches the site. They are never put back, because a thread may be about to
//! run them, and a debugger may restore the byte that leads there.
//!
//! ```text
//! EB 09 .. .. .. .. .. .. .. .. ..   Skip, off:  jmp over nine bytes
//! EB 09 .. E9 <rel32> .. .. ..       Operand:    placed so that one aligned store changes it
//! EB 01 .. E9 <rel32> .. .. ..       Arm:        jmp to the jump to the stub
//!
//! C3 .. .. .. .. .. .. .. .. .. ..   Return, off: ret
//! C3 <rel32> .. .. .. .. .. ..       Operand
//! E9 <rel32> .. .. .. .. .. ..       Arm:        jmp stub, which does the ret
//! ```

use luge_format::xray::Kind;

use super::sled::{self, BREAKPOINT, JUMP, Sled, Step};

/// The size of an XRay sled, which no other form exceeds.
pub(crate) const XRAY_BYTES: usize = 11;
const SHORT_JUMP: u8 = 0xeb;
const SKIP_ALL: u8 = XRAY_BYTES as u8 - 2;
const RETURN: u8 = 0xc3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// The attribute's six-byte nop.
    Nop,
    /// XRay's jump over nine bytes, at an entry or a tail call.
    Skip,
    /// A `Skip` before a conditional tail call, with the call's condition code. LLVM 19 emits none.
    SkipIf(u8),
    /// XRay's `ret` and padding, at an exit.
    Return,
}

/// Some bytes to store at an offset in a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Store {
    Byte(usize, u8),
    Operand(usize, [u8; 4]),
}

/// Whether the instruction that leaves the function follows a sled of this `kind`, and is not a part of it.
pub(crate) fn precedes_exit(kind: Kind) -> bool {
    kind == Kind::TailCall
}

/// Where the jump to the stub lies in a `Skip` site at `address`.
fn jump_offset(address: u64) -> usize {
    ((address + 3).next_multiple_of(4) - 1 - address) as usize
}

impl Form {
    /// The form of an XRay sled. `next` is the start of the instruction that follows the sled.
    pub fn of(kind: Kind, next: Option<[u8; 2]>) -> Self {
        match (kind, next) {
            (Kind::Return, _) => Self::Return,
            (Kind::TailCall, Some([opcode @ 0x70..=0x7f, _] | [0x0f, opcode @ 0x80..=0x8f])) => {
                Self::SkipIf(opcode & 15)
            }
            _ => Self::Skip,
        }
    }

    /// Whether the site's stub returns from the function.
    pub fn is_return(self) -> bool {
        self == Self::Return
    }

    pub fn has_live_flags(self) -> bool {
        matches!(self, Self::SkipIf(_))
    }

    /// The distance from the site to where the program resumes. For a `ret`, only backtraces use it.
    pub fn len(self) -> u64 {
        match self {
            Self::Nop => sled::BYTES as u64,
            Self::Skip | Self::SkipIf(_) => XRAY_BYTES as u64,
            Self::Return => 1,
        }
    }

    /// The sled that would do the same as an XRay site, or `None` if the bytes `found` there are foreign.
    pub fn as_sled(self, address: u64, found: [u8; XRAY_BYTES]) -> Option<Sled> {
        let at = match (self == Self::Return, found) {
            (true, [RETURN, ..]) | (false, [SHORT_JUMP | BREAKPOINT, SKIP_ALL, ..]) => {
                return Some(sled::NOP);
            }
            (true, _) => 0,
            (false, [SHORT_JUMP | BREAKPOINT, skipped, ..]) => usize::from(skipped) + 2,
            _ => return None,
        };
        let [JUMP, operand @ ..] = *found.get(at..)?.first_chunk::<5>()? else { return None };
        let end = address + at as u64 + 5;
        sled::jump(address, end.wrapping_add_signed(i32::from_le_bytes(operand).into()))
    }

    /// The stores that take the XRay site at `address` one `step` towards doing what `new` would.
    pub fn stores(self, step: Step, address: u64, new: &Sled) -> [Option<Store>; 2] {
        let at = if self == Self::Return { 0 } else { jump_offset(address) };
        let operand = sled::target(address, new)
            .and_then(|target| sled::displacement(address + at as u64 + 5, target));
        match (step, self == Self::Return, operand) {
            (Step::Disarm, true, _) => [Some(Store::Byte(0, RETURN)), None],
            (Step::Disarm, false, _) => [Some(Store::Byte(1, SKIP_ALL)), None],
            (_, _, None) => [None; 2],
            (Step::Operand, is_return, Some(operand)) => [
                Some(Store::Operand(at + 1, operand)),
                (!is_return).then_some(Store::Byte(at, JUMP)),
            ],
            (Step::Arm, true, _) => [Some(Store::Byte(0, JUMP)), None],
            (Step::Arm, false, _) => [Some(Store::Byte(1, at as u8 - 2)), None],
        }
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Decoder, DecoderOptions};

    use super::*;

    const SKIP: [u8; XRAY_BYTES] = *b"\xeb\x09\x66\x0f\x1f\x84\0\0\x02\0\0";
    const RET: [u8; XRAY_BYTES] = *b"\xc3\x2e\x66\x0f\x1f\x84\0\0\x02\0\0";

    /// Where a processor that enters the site leaves it; zero if it returns.
    fn run(address: u64, bytes: &[u8]) -> u64 {
        let mut at = address;
        while let Some(code @ [_, ..]) = bytes.get(at.wrapping_sub(address) as usize..) {
            let instruction = Decoder::with_ip(64, code, at, DecoderOptions::NONE).decode();
            assert!(matches!(
                instruction.code(),
                Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Retnq
            ));
            at = instruction.near_branch_target();
        }
        at
    }

    #[test]
    fn a_site_is_off_until_its_last_store_and_then_leads_to_its_stub() {
        for address in 0x1000..0x1004 {
            for (form, mut bytes, off) in [(Form::Skip, SKIP, address + 11), (Form::Return, RET, 0)]
            {
                for target in [Some(0x7654_3210), Some(0x20), None] {
                    let new = target.map_or(sled::NOP, |it| sled::jump(address, it).unwrap());
                    for step in sled::STEPS {
                        for store in form.stores(step, address, &new).into_iter().flatten() {
                            match store {
                                Store::Byte(at, byte) => bytes[at] = byte,
                                Store::Operand(at, operand) => {
                                    assert!(
                                        form == Form::Return
                                            || (address as usize + at).is_multiple_of(4)
                                    );
                                    bytes[at..at + 4].copy_from_slice(&operand);
                                }
                            }
                            let expected = target.filter(|_| step == Step::Arm);
                            assert_eq!(run(address, &bytes), expected.unwrap_or(off));
                        }
                    }
                    assert_eq!(form.as_sled(address, bytes), Some(new));
                }
            }
        }
    }

    #[test]
    fn what_others_have_written_is_no_sled() {
        let by_llvm = *b"\x41\xba\x01\0\0\0\xe8\0\0\0\0";
        assert_eq!([Form::Skip, Form::Return].map(|it| it.as_sled(0x1000, by_llvm)), [None; 2]);
        let [mut skip, mut ret] = [SKIP, RET];
        (skip[0], ret[0]) = (BREAKPOINT, BREAKPOINT);
        assert_eq!(Form::Skip.as_sled(0x1000, skip), Some(sled::NOP));
        assert_eq!(Form::Return.as_sled(0x1000, ret), None);
    }
}
