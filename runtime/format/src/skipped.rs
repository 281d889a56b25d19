//! Functions that were to be traced and could not be, and why.

use crate::first_few;
use crate::wire::{Cursor, Sink};

/// Why a function cannot be traced. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Obstacle {
    /// A sled has a breakpoint, and no debugger is attached.
    Uprobe = 1,
    /// A sled or a back edge holds something that luge did not put there.
    Overwritten = 2,
    /// The function's code could not be searched for back edges to its entry sled.
    UnknownCode = 3,
    /// A jump table leads back to the function's entry sled.
    JumpTable = 4,
    /// Another thread could see half of the change to a back edge.
    SplitJump = 5,
    /// The function's import slot leads to another tool.
    Redirected = 6,
    /// The function is an import that is being traced with other arguments.
    OtherDescription = 7,
    /// The jump of a probe would replace several instructions, or could be seen in halves.
    OtherThreads = 8,
    /// A probed function's code is not what its file has.
    OtherCode = 9,
    /// No free addresses lie within a jump's reach of the function.
    OutOfReach = 10,
    /// `malloc` may call the function, and a thread's first traced call would call `malloc`.
    InAllocator = 11,
}

impl Obstacle {
    /// The one with that number.
    pub fn from_number(number: u8) -> Option<Self> {
        let all = [
            Self::Uprobe,
            Self::Overwritten,
            Self::UnknownCode,
            Self::JumpTable,
            Self::SplitJump,
            Self::Redirected,
            Self::OtherDescription,
            Self::OtherThreads,
            Self::OtherCode,
            Self::OutOfReach,
            Self::InAllocator,
        ];
        all.into_iter().find(|obstacle| *obstacle as u8 == number)
    }

    /// A word for it, for programs.
    pub fn word(self) -> &'static str {
        match self {
            Self::Uprobe => "uprobe",
            Self::Overwritten => "overwritten",
            Self::UnknownCode => "unknown_code",
            Self::JumpTable => "jump_table",
            Self::SplitJump => "split_jump",
            Self::Redirected => "redirected",
            Self::OtherDescription => "other_description",
            Self::OtherThreads => "other_threads",
            Self::OtherCode => "other_code",
            Self::OutOfReach => "out_of_reach",
            Self::InAllocator => "in_allocator",
        }
    }

    /// The cause and a remedy, for people.
    fn explanation(self) -> &'static str {
        match self {
            Self::Uprobe => {
                "a uprobe is on a sled, and the kernel then runs the sled from the file, where it is \
                 off. Remove the uprobe, which `perf probe` or `bpftrace` may have set, and start again"
            }
            Self::Overwritten => {
                "a debugger, a uprobe or another tool has changed a sled, which cannot be patched then. \
                 Detach that, and start again"
            }
            Self::UnknownCode => {
                "luge cannot follow the code far enough to rule out a loop through the entry sled. Keep \
                 the symbols or unwind tables, or use the attribute"
            }
            Self::JumpTable => {
                "a jump table loops back through the entry sled, so iterations would count as calls. \
                 Compile with `-fno-jump-tables`, or use the attribute"
            }
            Self::SplitJump => {
                "a loop leads back through the entry sled, by a jump that cannot be changed while other \
                 threads run. Trace it from the program's start, or use the attribute"
            }
            Self::Redirected => {
                "another tool has redirected the import. Detach that, and start again"
            }
            Self::OtherDescription => {
                "the function is in use with another description. Give it the same one"
            }
            Self::OtherThreads => {
                "the first instructions cannot be changed while other threads run. Probe it from the \
                 program's start, with `luge record -- PROGRAM`"
            }
            Self::OtherCode => {
                "a debugger, a uprobe or another tool has changed the first instructions. Detach that, \
                 and start again"
            }
            Self::OutOfReach => {
                "no free addresses lie within a jump's reach of the code, as in the middle of a very large program. \
                 Make that smaller, as optimising does. For a library, record from the program's start"
            }
            Self::InAllocator => {
                "a call from inside `malloc` could deadlock, as luge is in a library whose thread-locals have no \
                 fixed place. Start the program with `GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384`"
            }
        }
    }
}

/// One warning for each obstacle among the `skipped` functions, with their count and a few names.
/// `is_midway` says that they were traced until then.
pub fn warnings<Function: Copy>(
    skipped: &[(Function, Obstacle)],
    is_midway: bool,
    name: &dyn Fn(Function) -> String,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for obstacle in (1..).map_while(Obstacle::from_number) {
        let functions =
            skipped.iter().filter(|(_, of)| *of == obstacle).map(|(function, _)| *function);
        let count = functions.clone().count();
        let names = first_few(functions.map(|function| Quoted(function, name)));
        let subject = match (count, is_midway) {
            (0, _) => continue,
            (1, false) => format!("{names} is not traced"),
            (1, true) => format!("{names} has calls that are not counted"),
            (_, false) => format!("{count} functions ({names}) are not traced"),
            (_, true) => format!("{count} functions ({names}) have calls that are not counted"),
        };
        warnings.push(format!("{subject}: {}", obstacle.explanation()));
    }
    warnings
}

/// A function's name, which is worked out only if it is shown.
struct Quoted<'a, Function>(Function, &'a dyn Fn(Function) -> String);

impl<Function: Copy> std::fmt::Display for Quoted<'_, Function> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "`{}`", self.1(self.0))
    }
}

/// One entry of a skipped block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Skipped {
    /// The function's id.
    pub id: u32,
    /// Why some or all of its calls are missing.
    pub obstacle: Obstacle,
    /// Whether the obstacle appeared while the function was being traced. No warning block tells of such a one.
    pub is_midway: bool,
}

impl Skipped {
    /// Appends it to a payload.
    pub fn encode(&self, out: &mut impl Sink) {
        out.put_number(self.id.into());
        out.put_number((self.obstacle as u64) << 1 | u64::from(self.is_midway));
    }

    /// Reads a payload. An obstacle from a later release is read as [`Obstacle::Overwritten`].
    pub fn decode_all(payload: &[u8]) -> Option<Vec<Self>> {
        let (mut from, mut all) = (Cursor(payload), Vec::new());
        while !from.0.is_empty() {
            let (id, cause): (u32, u8) = (from.small()?, from.small()?);
            let obstacle = Obstacle::from_number(cause >> 1).unwrap_or(Obstacle::Overwritten);
            all.push(Self { id, obstacle, is_midway: cause & 1 != 0 });
        }
        Some(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_functions_make_one_short_warning_for_each_cause() {
        let mut skipped: Vec<_> = (0..162_343).map(|id| (id, Obstacle::Overwritten)).collect();
        skipped.push((7, Obstacle::Uprobe));
        let [uprobe, overwritten] = &warnings(&skipped, false, &|id| format!("f{id}"))[..] else {
            panic!()
        };
        assert!(uprobe.starts_with("`f7` is not traced: a uprobe"), "{uprobe}");
        let start = "162343 functions (`f0`, `f1`, `f2` and 162340 more) are not traced: ";
        assert!(overwritten.starts_with(start) && overwritten.len() < 300, "{overwritten}");
    }
}
