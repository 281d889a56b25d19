//! Whether a stopped thread may call `pthread_create`, which takes locks of the allocator and the loader.
//!
//! It may if its whole stack can be unwound, and shows it in the program's own code or in a wait of the program's.

use luge_analyzer::probes::{Caller, LoadedFile, Registers};

use super::waits::Interruption;

const MOST_FRAMES: usize = 500;
/// The C library starts every thread by so many functions.
const STARTING_FRAMES: usize = 2;

type Read<'a> = &'a dyn Fn(u64) -> Option<u64>;
type Unwinder<'a> = Box<dyn Fn(u64, Registers, Read) -> (u64, Caller) + 'a>;

/// A thread's innermost frame.
#[derive(Clone, Copy)]
pub struct Frame {
    pub registers: Registers,
    /// The bits of a return address that may hold a signature.
    pub signature_bits: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Program,
    CLibrary,
    /// The loader, or a library that replaces `malloc`.
    Locking,
}

pub struct SafePoints<'a> {
    files: Vec<(&'a LoadedFile, Owner, Unwinder<'a>)>,
    /// Whether the program's own file replaces `malloc`, so that any of its code may hold the allocator's locks.
    has_own_allocator: bool,
}

impl<'a> SafePoints<'a> {
    pub fn new(files: &'a [LoadedFile]) -> Self {
        let exports = |it: &LoadedFile, symbol: &str| it.file.code.exports.contains_key(symbol);
        let owner = |it: &LoadedFile| match () {
            () if it.is_program => Owner::Program,
            () if exports(it, "gnu_get_libc_version") || exports(it, "pthread_create") => {
                Owner::CLibrary
            }
            () if exports(it, "_dl_allocate_tls") || exports(it, "malloc") => Owner::Locking,
            () => Owner::Program,
        };
        Self {
            files: files
                .iter()
                .map(|it| (it, owner(it), Box::new(it.file.code.unwinder()) as Unwinder))
                .collect(),
            has_own_allocator: files.iter().any(|it| it.is_program && exports(it, "malloc")),
        }
    }

    /// Whose each frame is, innermost first, and whether the innermost is `syscall`. `None` if any is unknown.
    fn owners(&self, frame: Frame, read: Read) -> Option<(Vec<Owner>, bool)> {
        let Frame { mut registers, signature_bits } = frame;
        let (mut owners, mut is_in_syscall) = (Vec::new(), false);
        for _ in 0..MOST_FRAMES {
            // A return address may lie just past its function.
            let address = (registers.instruction & !signature_bits)
                .wrapping_sub(u64::from(!owners.is_empty()));
            let (loaded, owner, unwind) =
                self.files.iter().find(|(it, ..)| it.code.contains(&address))?;
            let (function, caller) = unwind(address.wrapping_sub(loaded.bias), registers, read);
            is_in_syscall |= owners.is_empty()
                && loaded.file.code.exports.get("syscall").is_some_and(|it| it.contains(&function));
            match caller {
                Caller::Function(outer) => registers = outer,
                // The first thread's outermost frame is the program's `_start`, which does not count.
                Caller::None if *owner == Owner::Program => return Some((owners, is_in_syscall)),
                Caller::None => return Some(([&owners[..], &[*owner]].concat(), is_in_syscall)),
                Caller::Unknown => return None,
            }
            // A forked child may still be in calls that were probed in its parent.
            if !loaded.file.code.is_luges_library() {
                owners.push(*owner);
            } else if owners.is_empty() {
                return None;
            }
        }
        None
    }

    pub fn has(&self, frame: Frame, interruption: Interruption, read: Read) -> bool {
        let Some((owners, is_in_syscall)) = self.owners(frame, read) else { return false };
        let runs = Vec::from_iter(owners.chunk_by(Owner::eq).map(|run| (run[0], run.len())));
        match runs[..] {
            [(Owner::Program, _), (Owner::CLibrary, ..=STARTING_FRAMES)] => {
                !self.has_own_allocator || interruption.is_programs_wait()
            }
            [(Owner::CLibrary, _), (Owner::Program, _), (Owner::CLibrary, ..=STARTING_FRAMES)] => {
                interruption.is_programs_wait()
                    || (interruption.is_plain_futex() && is_in_syscall && !self.has_own_allocator)
            }
            _ => false,
        }
    }
}
