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
//! An area holds the code of all its stubs, then the addresses that each one reads.

use super::sled::{self, displacement};

/// A power of two, so that no stub straddles a cache line.
const CODE_BYTES: usize = 32;

/// What one stub is to do.
pub(crate) struct Stub {
    pub site: u64,
    pub trampoline: u64,
    pub argument: u32,
}

/// The room that `stubs` stubs and the addresses of `trampolines` trampolines need.
pub(crate) fn area_bytes(stubs: usize, trampolines: usize) -> usize {
    stubs * (CODE_BYTES + 8) + trampolines * 8
}

/// The address of stub number `index`.
pub(crate) fn address(area: u64, index: usize) -> u64 {
    area + (index * CODE_BYTES) as u64
}

/// Fills `area`, which lies at `base`, within reach of every site. `trampolines` lists each
/// trampoline of `stubs` once.
pub(crate) fn assemble(base: u64, area: &mut [u8], stubs: &[Stub], trampolines: &[u64]) {
    let (code, data) = area.split_at_mut(stubs.len() * CODE_BYTES);
    let datum = |index: usize| address(base, stubs.len()) + index as u64 * 8;
    let site_ends = stubs.iter().map(|stub| stub.site + sled::BYTES as u64);
    for (slot, word) in data.chunks_exact_mut(8).zip(site_ends.chain(trampolines.iter().copied())) {
        slot.copy_from_slice(&word.to_le_bytes());
    }

    for (index, (code, stub)) in code.chunks_exact_mut(CODE_BYTES).zip(stubs).enumerate() {
        let to = |end: u64, target| displacement(address(base, index) + end, target);
        let near = |end, target| to(end, target).unwrap_or_default();
        code.copy_from_slice(
            b"\x48\x8d\x64\x24\x80\xff\x35....\x68....\x40\xe8....\xe9....\xcc\xcc\xcc\xcc\xcc",
        );
        code[7..11].copy_from_slice(&near(11, datum(index)));
        code[12..16].copy_from_slice(&stub.argument.to_le_bytes());
        // A direct call has an empty prefix, to be as long as the indirect one that a site in
        // another object needs.
        let operand = to(22, stub.trampoline).unwrap_or_else(|| {
            code[16..18].copy_from_slice(b"\xff\x15");
            let slot = trampolines.iter().take_while(|&&it| it != stub.trampoline).count();
            near(22, datum(stubs.len() + slot))
        });
        code[18..22].copy_from_slice(&operand);
        code[23..27].copy_from_slice(&near(27, stub.site + sled::BYTES as u64));
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Decoder, DecoderOptions};

    use super::*;

    #[test]
    fn a_disassembler_reads_what_was_meant() {
        let (base, near, far) = (0x10_0000, 0x30_0000, 0x7f00_0000_0000);
        let stubs = [(0x20_0000, near), (0x20_0040, far)].map(|(site, trampoline)| Stub {
            site,
            trampoline,
            argument: 0x1234,
        });
        let mut area = vec![0; area_bytes(2, 2)];
        assemble(base, &mut area, &stubs, &[near, far]);
        let word =
            |at: u64| u64::from_le_bytes(*area[(at - base) as usize..].first_chunk().unwrap());

        for (index, stub) in stubs.iter().enumerate() {
            let (code, ip) = (&area[index * CODE_BYTES..], address(base, index));
            let mut decoder = Decoder::with_ip(64, code, ip, DecoderOptions::NONE);
            let [lea, site_end, argument, call, back] = [(); 5].map(|()| decoder.decode());
            assert_eq!(lea.memory_displacement64().cast_signed(), -128);
            assert_eq!(word(site_end.ip_rel_memory_address()), stub.site + 6);
            assert_eq!((argument.code(), argument.immediate(0)), (Code::Pushq_imm32, 0x1234));
            let callee = match call.code() {
                Code::Call_rel32_64 => call.near_branch_target(),
                _ => word(call.ip_rel_memory_address()),
            };
            assert_eq!(callee, stub.trampoline);
            assert_eq!(back.near_branch_target(), stub.site + 6);
        }
    }
}
