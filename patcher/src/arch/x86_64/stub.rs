//! The code between a sled and a trampoline.
//!
//! ```text
//! lea  rsp, [rsp-128]      step over the red zone
//! push [rip+site_end]      so that a backtrace finds the traced function
//! push ARGUMENT
//! call trampoline          which returns with `ret 144`, undoing all of the above
//! jmp  site_end
//! ```
//!
//! So a trampoline finds its argument at `[rsp+8]` and the end of the sled at `[rsp+16]`. An import's
//! trampoline instead finds a `Link` at `[rsp]`, and above that the call as the program made it.
//!
//! The stub of a `ret` ends with `ret` in place of the `jmp`. The stub of a conditional tail call starts
//! by skipping to its `jmp` unless the condition holds.
//!
//! At a function's edge the red zone is free, so the compiler's sleds may have a shorter stub. That of a `ret`
//! jumps to its trampoline, which returns from the function.
//!
//! ```text
//! mov  qword ptr [rsp-24], ARGUMENT
//! call trampoline
//! jmp  site_end
//! ```
//!
//! An area holds the code of all its stubs, then the addresses that each one reads.

use super::form::Form;
use super::sled::{self, displacement};
use crate::stub_target::{Convention, Target};

/// The size of a stub's code is a power of two, so that no stub straddles a cache line.
const CODE_BYTES: usize = 32;

/// The bytes that `stubs` stubs and the addresses of `trampolines` trampolines need.
pub(crate) fn area_bytes(stubs: usize, trampolines: usize) -> usize {
    stubs * (CODE_BYTES + 8) + trampolines * 8
}

/// The address of stub number `index`.
pub(crate) fn address(area: u64, index: usize) -> u64 {
    area + (index * CODE_BYTES) as u64
}

/// Memory for stubs, within reach of all their sites.
pub(crate) struct Area<'a> {
    base: u64,
    bytes: &'a mut [u8],
    stubs: usize,
    trampolines: &'a [Target],
}

impl<'a> Area<'a> {
    /// `bytes` lie at `base`, and are at least [`area_bytes`] long.
    pub fn new(base: u64, bytes: &'a mut [u8], stubs: usize, trampolines: &'a [Target]) -> Self {
        let mut area = Self { base, bytes, stubs, trampolines };
        for (index, trampoline) in trampolines.iter().enumerate() {
            area.put_address(stubs + index, trampoline.address);
        }
        area
    }

    /// Stores the `index`th address after the code, and returns where it lies.
    fn put_address(&mut self, index: usize, value: u64) -> u64 {
        let offset = self.stubs * CODE_BYTES + index * 8;
        self.bytes[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
        self.base + offset as u64
    }

    /// Writes stub number `index`, which calls the trampoline whose index is `trampoline`.
    pub fn assemble(
        &mut self,
        index: usize,
        site: u64,
        form: Form,
        trampoline: usize,
        argument: u32,
    ) {
        let test_bytes = if matches!(form, Form::SkipIf(_)) { 2 } else { 0 };
        let (site_end, start) = (site + form.len(), address(self.base, index) + test_bytes);
        let to = |end: usize, target| displacement(start + end as u64, target);
        let near = |end, target| to(end, target).unwrap_or_default();
        let Target { address: target, convention } = self.trampolines[trampoline];
        let mut code = [sled::BREAKPOINT; CODE_BYTES];
        let call = match convention {
            Convention::Anywhere => {
                code[..16].copy_from_slice(b"\x48\x8d\x64\x24\x80\xff\x35....\x68....");
                code[7..11].copy_from_slice(&near(11, self.put_address(index, site_end)));
                16
            }
            Convention::AtEdge => {
                code[..5].copy_from_slice(b"\x48\xc7\x44\x24\xe8");
                9
            }
        };
        code[call - 4..call].copy_from_slice(&argument.to_le_bytes());
        let is_jump = convention == Convention::AtEdge && form == Form::Return;
        let (direct, indirect) =
            if is_jump { (b"\x40\xe9", b"\xff\x25") } else { (b"\x40\xe8", b"\xff\x15") };
        // A direct call has an empty prefix, to be as long as the indirect one that a site in
        // another object needs.
        let (after, slot) =
            (call + 6, address(self.base, self.stubs) + (self.stubs + trampoline) as u64 * 8);
        let (opcode, operand) =
            to(after, target).map_or_else(|| (indirect, near(after, slot)), |it| (direct, it));
        code[call..call + 2].copy_from_slice(opcode);
        code[call + 2..after].copy_from_slice(&operand);
        if form == Form::Return {
            code[after] = 0xc3;
        } else {
            code[after] = sled::JUMP;
            code[after + 1..after + 5].copy_from_slice(&near(after + 5, site_end));
        }
        if let Form::SkipIf(condition) = form {
            code.rotate_right(2);
            code[..2].copy_from_slice(&[0x70 | (condition ^ 1), after as u8]);
        }
        self.bytes[index * CODE_BYTES..][..CODE_BYTES].copy_from_slice(&code);
    }
}

/// The size of a [`import_stub`].
pub(crate) const IMPORT_STUB_BYTES: usize = 32;

/// The stub that a GOT slot points to: `endbr64; push link; jmp trampoline`. It needs no
/// displacement, so it may lie anywhere.
pub(crate) fn import_stub(link: u64, trampoline: u64) -> [u8; IMPORT_STUB_BYTES] {
    let mut code = [0; IMPORT_STUB_BYTES];
    code[..16].copy_from_slice(b"\xf3\x0f\x1e\xfa\xff\x35\x06\0\0\0\xff\x25\x08\0\0\0");
    code[16..24].copy_from_slice(&link.to_le_bytes());
    code[24..].copy_from_slice(&trampoline.to_le_bytes());
    code
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Decoder, DecoderOptions};
    use luge_format::xray::Kind::TailCall;

    use super::*;

    fn anywhere(address: u64) -> Target {
        Target { address, convention: Convention::Anywhere }
    }

    #[test]
    fn a_stub_at_an_edge_stores_its_argument_and_leaves_the_stack_pointer() {
        let decode = |form, address| {
            let (mut area, targets) =
                (vec![0; area_bytes(1, 1)], [Target { address, convention: Convention::AtEdge }]);
            Area::new(0x1000, &mut area, 1, &targets).assemble(0, 0x2000, form, 0, 7);
            Vec::from_iter(Decoder::with_ip(64, &area[..CODE_BYTES], 0x1000, DecoderOptions::NONE))
        };
        let [store, call, back, ..] = decode(Form::Skip, 0x3000)[..] else { panic!() };
        assert_eq!((store.memory_displacement64().cast_signed(), store.immediate(1)), (-24, 7));
        assert_eq!([call, back].map(|it| it.near_branch_target()), [0x3000, 0x200b]);
        assert_eq!(call.code(), Code::Call_rel32_64);
        assert_eq!(decode(Form::Return, 0x3000)[1].code(), Code::Jmp_rel32_64);
        assert_eq!(decode(Form::Return, 0x7f00_0000_0000)[1].code(), Code::Jmp_rm64);
    }

    #[test]
    fn the_stubs_of_xrays_sleds_end_as_their_sites_would() {
        let decode = |form| {
            let mut area = vec![0; area_bytes(1, 1)];
            Area::new(0x1000, &mut area, 1, &[anywhere(0x3000)]).assemble(0, 0x2000, form, 0, 7);
            Vec::from_iter(Decoder::with_ip(64, &area[..CODE_BYTES], 0x1000, DecoderOptions::NONE))
        };
        assert_eq!(decode(Form::Return)[4].code(), Code::Retnq);
        assert_eq!(decode(Form::Skip)[4].near_branch_target(), 0x200b);
        let [test, _, _, _, call, back, ..] = decode(Form::of(TailCall, Some([0x0f, 0x84])))[..]
        else {
            panic!()
        };
        assert_eq!((test.code(), test.near_branch_target()), (Code::Jne_rel8_64, back.ip()));
        assert_eq!([call, back].map(|it| it.near_branch_target()), [0x3000, 0x200b]);
    }

    #[test]
    fn a_disassembler_reads_what_was_meant() {
        let (base, trampolines) = (0x10_0000, [0x30_0000, 0x7f00_0000_0000]);
        let (sites, mut area) = ([0x20_0000, 0x20_0040], vec![0; area_bytes(2, 2)]);
        let targets = trampolines.map(anywhere);
        let mut writer = Area::new(base, &mut area, 2, &targets);
        (0..2).for_each(|index| writer.assemble(index, sites[index], Form::Nop, index, 0x1234));
        let word =
            |at: u64| u64::from_le_bytes(*area[(at - base) as usize..].first_chunk().unwrap());

        for (index, site) in sites.into_iter().enumerate() {
            let (code, ip) = (&area[index * CODE_BYTES..], address(base, index));
            let mut decoder = Decoder::with_ip(64, code, ip, DecoderOptions::NONE);
            let [lea, site_end, argument, call, back] = [(); 5].map(|()| decoder.decode());
            assert_eq!(lea.memory_displacement64().cast_signed(), -128);
            assert_eq!(word(site_end.ip_rel_memory_address()), site + 6);
            assert_eq!((argument.code(), argument.immediate(0)), (Code::Pushq_imm32, 0x1234));
            let callee = match call.code() {
                Code::Call_rel32_64 => call.near_branch_target(),
                _ => word(call.ip_rel_memory_address()),
            };
            assert_eq!(callee, trampolines[index]);
            assert_eq!(back.near_branch_target(), site + 6);
        }
    }
}
