//! The table of the sleds that LLVM inserts, in a section of 32-byte entries.

use crate::sites::Role;

/// The section's name.
pub const SECTION: &str = "xray_instr_map";
/// The size of an entry.
pub const ENTRY_BYTES: usize = 32;
/// A byte of an entry that LLVM leaves zero. `luge build` sets it for a function that is the
/// attribute's to trace, or not to.
pub const LEFT_OUT_OFFSET: usize = 31;

/// Where a sled stands in its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Before the prologue.
    Entry,
    /// It is the `ret`.
    Return,
    /// After the epilogue, before a jump to another function.
    TailCall,
}

impl Kind {
    /// What passing it means.
    pub fn role(self) -> Role {
        if self == Self::Entry { Role::Enter } else { Role::Exit }
    }
}

/// One entry or exit.
#[derive(Clone, Copy, Debug)]
pub struct Sled {
    /// Its place in the table.
    pub index: usize,
    /// Where it is.
    pub address: u64,
    /// Where its function starts.
    pub function: u64,
    /// What it is for.
    pub kind: Kind,
}

/// The entries and exits in a `table` that lies at `address`, less those that are left out. Entries
/// from before LLVM 11, which are not relative, are left out too.
pub fn sleds(table: &[u8], address: u64) -> impl Iterator<Item = Sled> {
    table.as_chunks::<ENTRY_BYTES>().0.iter().enumerate().filter_map(move |(index, entry)| {
        let follow = |field: usize| {
            let at = address.wrapping_add((index * ENTRY_BYTES + field * 8) as u64);
            at.wrapping_add(u64::from_le_bytes(entry.as_chunks().0[field]))
        };
        let kind = match (entry[16], entry[18], entry[LEFT_OUT_OFFSET]) {
            (0 | 3, 2, 0) => Kind::Entry,
            (1, 2, 0) => Kind::Return,
            (2, 2, 0) => Kind::TailCall,
            _ => return None,
        };
        Some(Sled { index, address: follow(0), function: follow(1), kind })
    })
}

/// What a build is known by: its build id, or if it has none the name of its `file`.
pub fn identity(build_id: &[u8], file: &str) -> String {
    if build_id.is_empty() { file.into() } else { crate::binary::hex(build_id) }
}

/// The name of a function that has no symbol, by its link address in the file called `file`.
pub fn address_name(file: &str, address: u64) -> String {
    format!("{file}+{address:#x}")
}

/// What stands for its symbol, so that the same build can name it later.
pub fn address_symbol(build_id: &[u8], file: &str, address: u64) -> String {
    address_name(&identity(build_id, file), address)
}

/// The [`identity`] and the address that such a symbol holds.
pub fn split_address_symbol(symbol: &[u8]) -> Option<(&str, u64)> {
    let (identity, address) = str::from_utf8(symbol).ok()?.rsplit_once("+0x")?;
    Some((identity, u64::from_str_radix(address, 16).ok()?))
}
