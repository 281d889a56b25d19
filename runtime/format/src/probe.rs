//! Plans for *probes*, which trace functions that have no sleds.
//!
//! The command decodes a process's files and makes the plans, so that the process needs no disassembler. The process
//! only checks that its code is what a plan expects, and applies the plan. Plans are never stored.

use std::ops::Range;

use crate::import::{Import, Signature};
use crate::wire::{Cursor, Sink};

/// The variable that names the socket from which a launched process reads its [`Plans`].
pub const VARIABLE: &str = "LUGE_PROBES";
/// On x86-64, the length of a jump that reaches a stub, and of one that reaches only nearby padding.
pub const JUMP_BYTES: usize = 5;
#[allow(missing_docs)]
pub const SHORT_JUMP_BYTES: usize = 2;
/// A processor fetches at least this much code at once, from an aligned address.
pub const FETCH_BYTES: u64 = 16;
/// [`Detour::moved`] is assembled as if it lay this far above its function, so that all its jumps are long.
pub const NOMINAL_DISTANCE: u64 = 1 << 24;

/// Whether a processor sees a change of the `len` bytes at `address` whole or not at all.
pub fn is_atomic(address: u64, len: usize) -> bool {
    address % FETCH_BYTES + len as u64 <= FETCH_BYTES
}

/// How to send the calls of one function through a stub. Addresses are link addresses.
///
/// ```text
/// entry:  push rbx             stub:  undo:   lea rsp, [rsp+8]
/// site:   jmp stub                            (the trampoline, which calls `moved`)
///         …                           moved:  push rbx
///                                             the instruction that was at `site`
///                                             jmp to the one after that
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Detour {
    /// The function's first byte.
    pub entry: u64,
    /// Where the jump goes.
    pub site: u64,
    /// The length of that jump.
    pub jump_bytes: usize,
    /// What the code holds from the entry to the end of what the jump replaces.
    pub original: Vec<u8>,
    /// If the site has room only for a short jump, the padding that this leads to, and what it holds.
    pub padding: Option<(u64, [u8; JUMP_BYTES])>,
    /// Whether the jump replaces several instructions, between which another thread might stand.
    pub replaces_several: bool,
    /// Whether the function has a loop that begins at its entry.
    pub loops_to_entry: bool,
    /// Code that takes back what the function has done before the site.
    pub undo: Vec<u8>,
    /// The function's first instructions.
    pub moved: Vec<u8>,
    /// The offsets in `moved` of the displacements, or on AArch64 of the instructions, which change with its address.
    pub displacements: Vec<usize>,
}

/// Why a function is in a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// The function was asked for.
    #[default]
    Probe,
    /// The function is the only definition of an import, whose slots can then be left alone.
    Import,
    /// The same, if the loader chooses this one among several definitions.
    ImportIfChosen,
}

/// One function to probe.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    /// The name that reports show.
    pub name: String,
    /// The function's symbol, or that of the import which it stands for.
    pub symbol: String,
    /// See [`Named::identity`](crate::symbol::Named::identity).
    pub identity: u64,
    /// `None` if the function records no values.
    pub signature: Option<Signature>,
    #[allow(missing_docs)]
    pub purpose: Purpose,
    #[allow(missing_docs)]
    pub detour: Detour,
}

/// The probes of one program or library.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObjectPlan {
    /// Where the process has mapped the object's code.
    pub code: Range<u64>,
    /// The object's file, as the process knows it.
    pub path: String,
    #[allow(missing_docs)]
    pub build_id: Vec<u8>,
    #[allow(missing_docs)]
    pub probes: Vec<Probe>,
}

/// All probes that one recording or query asks of one process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plans {
    #[allow(missing_docs)]
    pub objects: Vec<ObjectPlan>,
    /// Whether nothing was named, so that the probes take the place of sleds and `only` globs apply to them.
    pub are_implied: bool,
    /// For each glob of probes, why it takes nothing; empty if it takes something.
    pub misses: Vec<String>,
    /// What the user is to be told of the functions that cannot be probed.
    pub warnings: Vec<String>,
    /// The path of a preloaded runtime that is to leave this process alone; otherwise empty.
    pub idle_runtime: String,
}

fn put_list<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&T, &mut Vec<u8>)) {
    out.put_number(items.len() as u64);
    items.iter().for_each(|item| put(item, out));
}

impl Detour {
    /// Whether the jump can be written while other threads run.
    pub fn is_live(&self) -> bool {
        !self.replaces_several && is_atomic(self.site, self.jump_bytes)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        [self.entry, self.site, self.replaces_several.into(), self.loops_to_entry.into()]
            .into_iter()
            .for_each(|it| out.put_number(it));
        [&self.original, &self.undo, &self.moved].into_iter().for_each(|it| out.put_bytes(it));
        put_list(out, self.padding.as_slice(), |(address, bytes), out| {
            out.put_number(*address);
            out.put_bytes(bytes);
        });
        put_list(out, &self.displacements, |&offset, out| out.put_number(offset as u64));
    }

    fn decode(from: &mut Cursor) -> Option<Self> {
        let detour = Self {
            entry: from.number()?,
            site: from.number()?,
            replaces_several: from.flag()?,
            loops_to_entry: from.flag()?,
            jump_bytes: 0,
            original: from.bytes()?.into(),
            undo: from.bytes()?.into(),
            moved: from.bytes()?.into(),
            padding: from.list(|it| Some((it.number()?, it.bytes()?.try_into().ok()?)))?.pop(),
            displacements: from.list(Cursor::small)?,
        };
        // A plan is for the processor of the process that reads it.
        let jump_bytes = match detour.padding {
            _ if cfg!(target_arch = "aarch64") => crate::aarch64::INSTRUCTION_BYTES,
            Some(_) => SHORT_JUMP_BYTES,
            None => JUMP_BYTES,
        };
        Some(Self { jump_bytes, ..detour })
    }
}

impl Probe {
    fn encode(&self, out: &mut Vec<u8>) {
        let signature = self.signature.as_ref().map(|it| format!("_{it}")).unwrap_or_default();
        [&self.name, &self.symbol, &signature]
            .into_iter()
            .for_each(|it| out.put_bytes(it.as_bytes()));
        out.put_number(self.identity);
        out.put_number(self.purpose as u64);
        self.detour.encode(out);
    }

    fn decode(from: &mut Cursor) -> Option<Self> {
        Some(Self {
            name: from.text()?,
            symbol: from.text()?,
            signature: Import::parse(from.str()?).ok().and_then(|it| it.signature),
            identity: from.number()?,
            purpose: *[Purpose::Probe, Purpose::Import, Purpose::ImportIfChosen]
                .get(from.small::<usize>()?)?,
            detour: Detour::decode(from)?,
        })
    }
}

impl Plans {
    /// Whether there is nothing to probe, and nothing to say.
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.misses.is_empty() && self.warnings.is_empty()
    }

    /// The bytes that [`Plans::decode`] reads.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put_list(&mut out, &self.objects, |object, out| {
            out.put_number(object.code.start);
            out.put_number(object.code.end);
            out.put_bytes(object.path.as_bytes());
            out.put_bytes(&object.build_id);
            put_list(out, &object.probes, Probe::encode);
        });
        out.put_number(self.are_implied.into());
        for texts in [&self.misses, &self.warnings] {
            put_list(&mut out, texts, |text, out| out.put_bytes(text.as_bytes()));
        }
        out.put_bytes(self.idle_runtime.as_bytes());
        out
    }

    /// `None` if the bytes are cut off.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let object = |from: &mut Cursor| {
            Some(ObjectPlan {
                code: from.number()?..from.number()?,
                path: from.text()?,
                build_id: from.bytes()?.into(),
                probes: from.list(Probe::decode)?,
            })
        };
        let mut from = Cursor(bytes);
        Some(Self {
            objects: from.list(object)?,
            are_implied: from.flag()?,
            misses: from.list(Cursor::text)?,
            warnings: from.list(Cursor::text)?,
            idle_runtime: from.text()?,
        })
    }
}
