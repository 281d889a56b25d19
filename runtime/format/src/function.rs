//! What a function id stands for.

use crate::wire::{Cursor, Sink};
use crate::{Ticks, symbol};

/// Ids are below this.
pub const MAX_IDS: usize = 1 << 18;

/// How a function comes to be traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origin {
    /// It has the attribute.
    #[default]
    Attribute,
    /// The compiler gave it XRay's sleds.
    Compiler,
    /// It is called through the global offset table.
    Import,
}

/// A function as its provider described it. One of the attribute's is kept raw, so that a recording
/// starts without demangling it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function<'a> {
    /// With the attribute, the mangled name of a static declared inside it. Else its name.
    pub symbol: &'a [u8],
    /// File, chosen name, argument names and result names, split by [`Function::FIELD_END`].
    pub detail: &'a [u8],
    /// The line of the function's name.
    pub line: u32,
    /// Whether its calls are polls of a future.
    pub is_async: bool,
    /// Its provider.
    pub origin: Origin,
}

impl<'a> Function<'a> {
    /// Ends each field of `detail` but the last.
    pub const FIELD_END: u8 = 0x1f;

    fn field(&self, index: usize) -> String {
        let field = self.detail.split(|&byte| byte == Self::FIELD_END).nth(index);
        String::from_utf8_lossy(field.unwrap_or_default()).into_owned()
    }

    /// Its source file; for one of the compiler's its program or library, and for an import its signature.
    pub fn file(&self) -> String {
        self.field(0)
    }

    /// The name that users see and select it by.
    pub fn name(&self) -> String {
        let (chosen, symbol) = (self.field(1), String::from_utf8_lossy(self.symbol));
        match self.origin {
            _ if !chosen.is_empty() => chosen,
            Origin::Attribute => symbol::function_name(&symbol),
            Origin::Compiler | Origin::Import => symbol.into(),
        }
    }

    /// The names of the values recorded on entry, then of those recorded on return.
    pub fn value_names(&self) -> [Vec<String>; 2] {
        [2, 3].map(|index| self.field(index).split_terminator(',').map(String::from).collect())
    }

    /// Whether it records any.
    pub fn has_values(&self) -> bool {
        self.detail.split(|&byte| byte == Self::FIELD_END).skip(2).any(|it| !it.is_empty())
    }

    /// How many consecutive ids it takes; see [`Counts`](crate::checkpoint::Counts).
    pub fn ids(&self) -> u32 {
        if self.is_async { 3 } else { 1 }
    }

    /// Appends one entry of a functions block.
    pub fn encode(&self, id: u32, out: &mut impl Sink) {
        out.put_number(id.into());
        out.put_number((self.origin as u64) << 1 | u64::from(self.is_async));
        out.put_number(self.line.into());
        out.put_bytes(self.symbol);
        out.put_bytes(self.detail);
    }

    /// Reads a functions block into ids and functions.
    pub fn decode_all(payload: &'a [u8]) -> Option<Vec<(u32, Self)>> {
        let mut from = Cursor(payload);
        let mut functions = Vec::new();
        while !from.0.is_empty() {
            let id = from.small().filter(|&id: &u32| (id as usize) < MAX_IDS)?;
            let (kind, line) = (from.small::<usize>()?, from.small()?);
            let origin = *[Origin::Attribute, Origin::Compiler, Origin::Import].get(kind >> 1)?;
            let (symbol, detail) = (from.bytes()?, from.bytes()?);
            functions.push((id, Self { symbol, detail, line, is_async: kind & 1 != 0, origin }));
        }
        Some(functions)
    }
}

/// A function that was traced for only a part of the recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partial {
    /// Its id.
    pub id: u32,
    /// When the budget first had it unpatched; `None` if it never did.
    pub shed_at: Option<Ticks>,
}

impl Partial {
    /// Appends one entry of a partial block.
    pub fn encode(&self, out: &mut impl Sink) {
        out.put_number(self.id.into());
        out.put_number(self.shed_at.unwrap_or_default().0);
    }

    /// Reads a partial block.
    pub fn decode_all(payload: &[u8]) -> Option<Vec<Self>> {
        let (mut from, mut all) = (Cursor(payload), Vec::new());
        while !from.0.is_empty() {
            let (id, time) = (from.small()?, from.number()?);
            all.push(Self { id, shed_at: (time != 0).then_some(Ticks(time)) });
        }
        Some(all)
    }
}
