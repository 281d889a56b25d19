//! The table of sleds that the attribute leaves in a program, and the ELF notes that lead to it.
//!
//! One reader serves a live process and a file: the caller passes in the memory.

use std::ffi::CStr;

use crate::function::{Function, Origin};
pub use crate::sled::Role;
use crate::xray;

/// The type of the note that finds the site table. A new table layout takes a new number.
const SITES_NOTE: u32 = 2;
/// The type of the note by which copies of luge find each other. It leads to a word that is zero
/// until its object's constructors have begun.
pub const CLAIM_NOTE: u32 = 0x100;

const ENTRY_BYTES: usize = 16;

/// One program or library, at link addresses or at live ones.
pub trait Image<'a> {
    /// The bytes from `address` to the end of its segment.
    fn bytes_at(&self, address: u64) -> Option<&'a [u8]>;
}

/// A note owned by `luge`.
#[derive(Clone, Copy, Debug)]
pub struct Note<'a> {
    /// That of a site table, [`CLAIM_NOTE`], or one from a later release.
    pub kind: u32,
    address: u64,
    body: &'a [u8],
}

impl Note<'_> {
    /// Where the note's `index`th self-relative offset points.
    pub fn pointer(&self, index: usize) -> Option<u64> {
        follow(self.body, self.address, index)
    }

    /// Whether the note leads to a site table that this release can read. Each type only adds to those before it.
    pub fn is_known_table(&self) -> bool {
        (1..=SITES_NOTE).contains(&self.kind)
    }

    /// Whether the note leads to a site table that this release cannot read.
    pub fn is_newer_table(&self) -> bool {
        self.kind > SITES_NOTE && self.kind < CLAIM_NOTE
    }
}

fn field(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

fn follow(bytes: &[u8], address: u64, index: usize) -> Option<u64> {
    let offset = field(bytes, index)?.cast_signed();
    Some(address.wrapping_add(index as u64 * 4).wrapping_add_signed(offset.into()))
}

/// Luge's notes in a `PT_NOTE` segment that lies at `address`.
pub fn notes(segment: &[u8], address: u64) -> impl Iterator<Item = Note<'_>> {
    // Linkers mix notes of 4- and 8-byte alignment in one segment, so try every word.
    (0..segment.len()).step_by(4).filter_map(move |at| {
        let note = &segment[at..];
        if field(note, 0)? != 5 || note.get(12..17)? != b"luge\0" {
            return None;
        }
        let body = note.get(20..)?.get(..field(note, 1)? as usize)?;
        Some(Note { kind: field(note, 2)?, address: address.wrapping_add(at as u64 + 20), body })
    })
}

/// The GNU build id in a `PT_NOTE` segment.
pub fn build_id(segment: &[u8]) -> Option<&[u8]> {
    (0..segment.len()).step_by(4).map(|at| &segment[at..]).find_map(|note| {
        let is_it = field(note, 0)? == 4 && note.get(8..16)? == b"\x03\0\0\0GNU\0";
        note.get(16..)?.get(..field(note, 1)? as usize).filter(|_| is_it)
    })
}

impl xray::Kind {
    /// What passing a sled of this kind means.
    pub fn role(self) -> Role {
        if self == Self::Entry { Role::Enter } else { Role::Exit }
    }
}

/// One sled.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// The sled's address.
    pub address: u64,
    /// What passing the sled means.
    pub role: Role,
    /// The address of the function's symbol. Sites that agree on this address share a function.
    pub symbol_address: u64,
    detail_address: u64,
    place: u32,
}

impl Site {
    /// Where a [`Role::Gate`] leads.
    pub fn gate_target(&self) -> Option<u64> {
        (self.role == Role::Gate).then_some(self.detail_address)
    }

    /// The function that it is in. The `detail` is empty for a gate.
    pub fn function<'a>(&self, image: &impl Image<'a>) -> Option<Function<'a>> {
        let text = |at| Some(CStr::from_bytes_until_nul(image.bytes_at(at)?).ok()?.to_bytes());
        let symbol = text(self.symbol_address)?;
        // ThinLTO gives some uses of a symbol a `.llvm.NUMBER` suffix and others none.
        let digits = symbol.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let symbol = symbol[..symbol.len() - digits].strip_suffix(b".llvm.").unwrap_or(symbol);
        let is_gate = self.role == Role::Gate;
        let detail = if is_gate { b"" } else { text(self.detail_address)? };
        let (line, is_async) = (self.place >> 5, self.place & 16 != 0);
        Some(Function {
            symbol,
            detail,
            line,
            is_async,
            origin: Origin::Attribute,
            ..Function::default()
        })
    }
}

/// The entries of the table that a note leads to; `None` for any that is unreadable.
pub fn table<'a>(
    note: &Note,
    image: &impl Image<'a>,
) -> Option<impl ExactSizeIterator<Item = Option<Site>> + 'a> {
    let start = note.pointer(0)?;
    let len = usize::try_from(note.pointer(1)?.checked_sub(start)?).ok()?;
    let entries = if len == 0 { &[] } else { image.bytes_at(start)?.get(..len)? };
    Some(entries.chunks_exact(ENTRY_BYTES).enumerate().map(move |(index, entry)| {
        let pointer = |field| follow(entry, start + (index * ENTRY_BYTES) as u64, field);
        let (detail_address, place) = (pointer(2)?, field(entry, 3)?);
        let role = match place & 15 {
            0 => Role::Enter,
            1 => Role::Exit,
            2 => Role::Gate,
            3 => Role::Arguments,
            4 => Role::Results,
            5 => Role::PollEnter,
            6 => Role::PollExit,
            7 => Role::Cancel,
            8 => Role::Await,
            _ => return None,
        };
        Some(Site {
            address: pointer(0)?,
            role,
            symbol_address: pointer(1)?,
            detail_address,
            place,
        })
    }))
}
