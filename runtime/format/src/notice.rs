//! The datagrams by which a launched process tells `luge record` how it fared.

use crate::wire::{Cursor, Sink};

/// No notice is longer.
pub const MAX_BYTES: usize = 60_000;
/// To keep a notice that short, misses beyond these bytes have no explanation, and beyond this count are left out.
const EXPLANATION_BYTES: usize = 16_000;
const MAX_MISSES: usize = 10_000;

/// One message from a launched process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The process has applied the filter, at its start or to a library that it loaded.
    Started {
        /// How many functions have sleds.
        available: u64,
        /// How many functions the process traces.
        functions: u64,
        /// The place and explanation of each `only` glob that matched nothing there. If there
        /// are very many, the later explanations are empty.
        misses: Vec<(usize, String)>,
    },
    /// The process's trace is missing or cut short, for this reason.
    Failed(String),
}

impl Notice {
    /// The datagram from process `pid`.
    pub fn encode(&self, pid: u32) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_number(pid.into());
        match self {
            Self::Started { available, functions, misses } => {
                let misses = &misses[..misses.len().min(MAX_MISSES)];
                [0, *available, *functions, misses.len() as u64]
                    .into_iter()
                    .for_each(|it| out.put_number(it));
                for (index, explanation) in misses {
                    out.put_number(*index as u64);
                    let has_room = out.len() + explanation.len() < EXPLANATION_BYTES;
                    out.put_bytes(if has_room { explanation.as_bytes() } else { b"" });
                }
            }
            Self::Failed(text) => {
                out.put_number(1);
                out.put_bytes(text.as_bytes());
            }
        }
        out
    }

    /// The sender's process id and notice.
    pub fn decode(datagram: &[u8]) -> Option<(u32, Self)> {
        let from = &mut Cursor(datagram);
        let pid = from.small()?;
        let notice = match from.number()? {
            0 => Self::Started {
                available: from.number()?,
                functions: from.number()?,
                misses: from.list(|from| Some((from.small()?, from.text()?)))?,
            },
            1 => Self::Failed(from.text()?),
            _ => return None,
        };
        Some((pid, notice))
    }
}
