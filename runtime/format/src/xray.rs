//! The table of the sleds that LLVM inserts, in a section of 32-byte entries.

/// The section's name.
pub const SECTION: &str = "xray_instr_map";
/// The size of an entry.
pub const ENTRY_BYTES: usize = 32;
/// A byte of an entry that LLVM leaves zero. `luge build` sets it for a function that is the
/// attribute's to trace, or not to.
pub const LEFT_OUT_OFFSET: usize = 31;
/// Another such byte. `luge build` sets it to the function's [`Body`], in each of the function's entries.
pub const BODY_OFFSET: usize = 30;
/// The version of an entry since LLVM 11, whose addresses are relative to their own fields. In versions
/// 0 and 1 they are absolute.
pub const RELATIVE_VERSION: u8 = 2;

const SLED_OFFSET: usize = 0;
const FUNCTION_OFFSET: usize = 8;
const KIND_OFFSET: usize = 16;
const VERSION_OFFSET: usize = 18;

/// Where a sled stands in its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Before the prologue.
    Entry,
    /// In place of the `ret`.
    Return,
    /// After the epilogue, before a jump to another function.
    TailCall,
}

/// What a function is the body of. Its symbol calls anything async a closure, and only the debug
/// information knows better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Body {
    /// An ordinary function or closure.
    #[default]
    Plain = 0,
    /// An `async fn`. Its calls are polls.
    AsyncFn = 1,
    /// An async block. Its calls are polls.
    AsyncBlock = 2,
}

/// One entry or exit.
#[derive(Clone, Copy, Debug)]
pub struct Sled {
    /// The sled's place in the table.
    pub index: usize,
    /// The sled's address.
    pub address: u64,
    /// The address of the sled's function.
    pub function: u64,
    /// Where the sled stands in its function.
    pub kind: Kind,
    /// What the sled's function is the body of.
    pub body: Body,
}

/// One entry of the table, of any version and kind.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    bytes: &'a [u8; ENTRY_BYTES],
    /// Where the entry itself lies.
    address: u64,
}

impl Entry<'_> {
    /// The version of its layout.
    pub fn version(self) -> u8 {
        self.bytes[VERSION_OFFSET]
    }

    /// The address of the function. Before [`RELATIVE_VERSION`], a position-independent file may hold zero
    /// instead, and a relocation of the [`function_field`](Self::function_field).
    pub fn function(self) -> u64 {
        self.follow(FUNCTION_OFFSET)
    }

    /// The kind of its sled, unless that is for an event.
    pub fn kind(self) -> Option<Kind> {
        match self.bytes[KIND_OFFSET] {
            0 | 3 => Some(Kind::Entry),
            1 => Some(Kind::Return),
            2 => Some(Kind::TailCall),
            _ => None,
        }
    }

    /// The address of the entry's sled.
    pub fn sled_address(self) -> u64 {
        self.follow(SLED_OFFSET)
    }

    /// The address of the field that says where its function starts.
    pub fn function_field(self) -> u64 {
        self.address.wrapping_add(FUNCTION_OFFSET as u64)
    }

    /// The address that the field at `offset` leads to.
    fn follow(self, offset: usize) -> u64 {
        let field = u64::from_le_bytes(self.bytes.as_chunks().0[offset / 8]);
        if self.version() < RELATIVE_VERSION {
            return field;
        }
        self.address.wrapping_add(offset as u64).wrapping_add(field)
    }
}

/// All entries of a `table` that lies at `address`.
pub fn entries(table: &[u8], address: u64) -> impl Iterator<Item = Entry<'_>> {
    table.as_chunks().0.iter().enumerate().map(move |(index, bytes)| Entry {
        bytes,
        address: address.wrapping_add((index * ENTRY_BYTES) as u64),
    })
}

/// The entries and exits in a `table` that lies at `address`, less those that are left out. Only those of
/// [`RELATIVE_VERSION`] can be traced.
pub fn sleds(table: &[u8], address: u64) -> impl Iterator<Item = Sled> {
    entries(table, address).enumerate().filter_map(|(index, entry)| {
        if entry.version() != RELATIVE_VERSION || entry.bytes[LEFT_OUT_OFFSET] != 0 {
            return None;
        }
        let kind = entry.kind()?;
        let body = match entry.bytes[BODY_OFFSET] {
            1 => Body::AsyncFn,
            2 => Body::AsyncBlock,
            _ => Body::Plain,
        };
        let (address, function) = (entry.follow(SLED_OFFSET), entry.function());
        Some(Sled { index, address, function, kind, body })
    })
}

/// A function that has sleds.
#[derive(Clone, Copy, Debug)]
pub struct Instrumented {
    /// The function's link address.
    pub start: u64,
    /// What the function is the body of.
    pub body: Body,
}

/// The functions that have [`sleds`] in a `table` whose link address is `address`, in order of address.
pub fn functions(table: &[u8], address: u64) -> Vec<Instrumented> {
    let function = |sled: Sled| Instrumented { start: sled.function, body: sled.body };
    let mut functions: Vec<_> = sleds(table, address).map(function).collect();
    functions.sort_unstable_by_key(|function| function.start);
    functions.dedup_by_key(|function| function.start);
    functions
}

/// What a build is known by: its build id, or if it has none the name of its `file`.
pub fn identity(build_id: &[u8], file: &str) -> String {
    if build_id.is_empty() { file.into() } else { crate::text::hex(build_id) }
}

/// The name of a function that has no symbol, by its link address in the file called `file`.
pub fn address_name(file: &str, address: u64) -> String {
    format!("{file}+{address:#x}")
}

/// What stands for the symbol of a function that has none, so that the same build can name it later.
pub fn address_symbol(build_id: &[u8], file: &str, address: u64) -> String {
    address_name(&identity(build_id, file), address)
}

/// The [`identity`] and the address that such a symbol holds.
pub fn split_address_symbol(symbol: &[u8]) -> Option<(&str, u64)> {
    let (identity, address) = str::from_utf8(symbol).ok()?.rsplit_once("+0x")?;
    Some((identity, u64::from_str_radix(address, 16).ok()?))
}
