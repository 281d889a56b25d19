//! What a function id stands for.

pub use crate::sled::{MAX_IDS, Origin};
use crate::wire::{Cursor, Sink};
use crate::{Ticks, symbol, text, xray};

/// A function as its provider described it. One of the attribute's is kept raw, so that a recording
/// starts without demangling it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function<'a> {
    /// For an annotated function, the mangled name of a static declared inside it. For any other, its name.
    pub symbol: &'a [u8],
    /// File, chosen name, argument names and result names, split by [`Function::FIELD_END`]. For one of the
    /// compiler's, the path and the build id of its [object](Function::object) follow. For an async function with
    /// the attribute, its [awaits](Function::awaits) and its [kind](Function::kind) do.
    pub detail: &'a [u8],
    /// The line of an annotated function's name.
    pub line: u32,
    /// The link address of one copy of a function with the compiler's sleds; zero if none is known.
    pub address: u64,
    /// Whether the function has the attribute's sleds for a future, which tell of its polls and its whole life.
    pub is_async: bool,
    /// Whether the function has the compiler's sleds and is an async body, so that its calls are polls.
    pub counts_polls: bool,
    /// How the function comes to be traced.
    pub origin: Origin,
    /// Whether the function is probed though its origin is the compiler. This is not stored.
    pub is_probed: bool,
}

/// What a function stands for. Spans and tasks are described as async functions with the attribute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FunctionKind {
    /// A function of the source.
    #[default]
    Function,
    /// A span of the `tracing` crate. Each time that the span is entered is a poll which leaves it pending. Its
    /// end is stored as a cancellation, at the time of its last exit.
    Span,
    /// The tasks that an executor makes of one type of future. The symbol has that type as its argument.
    Task,
}

/// The program or library that a function of the compiler's lies in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectFile {
    /// Where the file was when the function was first traced.
    pub path: String,
    /// The file's GNU build id in hexadecimal; empty if the file has none.
    pub build_id: String,
}

impl ObjectFile {
    /// The file at `path`, which has that `build_id`.
    pub fn new(path: &std::path::Path, build_id: &[u8]) -> Self {
        Self { path: path.to_string_lossy().into(), build_id: text::hex(build_id) }
    }

    /// The file's name, without its folder.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The [`Function::detail`] that all its functions share.
    pub fn detail(&self) -> String {
        let end = char::from(Function::FIELD_END);
        let [name, path] = [self.file_name(), &self.path].map(|it| it.replace(end, " "));
        format!("{name}{end}{end}{end}{end}{path}{end}{}", self.build_id)
    }
}

impl<'a> Function<'a> {
    /// Ends each field of `detail` but the last.
    pub const FIELD_END: u8 = 0x1f;

    fn raw_field(&self, index: usize) -> &[u8] {
        self.detail.split(|&byte| byte == Self::FIELD_END).nth(index).unwrap_or_default()
    }

    fn field(&self, index: usize) -> String {
        String::from_utf8_lossy(self.raw_field(index)).into_owned()
    }

    /// The [`Function::detail`] of a span called `name` in `file`, which has those `fields`.
    pub fn span_detail(file: &str, name: &str, fields: &[String]) -> String {
        let end = char::from(Self::FIELD_END);
        let [file, name] = [file, name].map(|it| it.replace(end, " "));
        format!("{file}{end}{name}{end}{}{end}{end}{end}span", fields.join(","))
    }

    /// What the function stands for.
    pub fn kind(&self) -> FunctionKind {
        match self.raw_field(5) {
            b"span" if self.is_async => FunctionKind::Span,
            b"task" if self.is_async => FunctionKind::Task,
            _ => FunctionKind::Function,
        }
    }

    /// An annotated function's source file, a compiled one's program or library, or an import's signature.
    pub fn file(&self) -> String {
        self.field(0)
    }

    /// The name that users see and select it by.
    pub fn name(&self) -> String {
        let (chosen, symbol) = (self.field(1), String::from_utf8_lossy(self.symbol));
        match self.origin {
            _ if !chosen.is_empty() => chosen,
            _ if self.kind() == FunctionKind::Task => symbol::task_name(&symbol),
            Origin::Attribute => symbol::function_name(&symbol),
            Origin::Compiler => match xray::split_address_symbol(self.symbol) {
                Some((_, address)) => xray::address_name(&self.file(), address),
                None => symbol.into(),
            },
            Origin::Import => symbol.into(),
        }
    }

    /// Whether the attribute gave it a name in place of its path.
    pub fn has_chosen_name(&self) -> bool {
        !self.raw_field(1).is_empty() && self.kind() == FunctionKind::Function
    }

    /// The file that its [`address`](Self::address) is in, if it is one of the compiler's and that is known.
    pub fn object(&self) -> Option<ObjectFile> {
        let (path, build_id) = (self.field(4), self.field(5));
        (self.origin == Origin::Compiler && !path.is_empty())
            .then_some(ObjectFile { path, build_id })
    }

    /// The line and the text of each `.await` that the attribute has seen, in order of their numbers.
    pub fn awaits(&self) -> Vec<(u32, String)> {
        let listed = if self.is_async { self.field(4) } else { String::new() };
        let parse = |entry: &str| {
            let (line, text) = entry.split_once(' ').unwrap_or_default();
            (line.parse().unwrap_or(0), text.into())
        };
        listed.lines().map(parse).collect()
    }

    /// The names of the values recorded on entry, then of those recorded on return.
    pub fn value_names(&self) -> [Vec<String>; 2] {
        [2, 3].map(|index| self.field(index).split_terminator(',').map(String::from).collect())
    }

    /// Whether the function records any argument or result.
    pub fn has_values(&self) -> bool {
        let fields = self.detail.split(|&byte| byte == Self::FIELD_END);
        fields.skip(2).take(2).any(|names| !names.is_empty())
    }

    /// Whether the trampoline of imports makes the function's calls, so that it has no sleds.
    pub fn is_diverted(&self) -> bool {
        self.origin == Origin::Import || self.is_probed
    }

    /// How many consecutive ids the function takes; see [`Counts`](crate::checkpoint::Counts).
    pub fn ids(&self) -> u32 {
        if self.is_async { 3 } else { 1 }
    }

    /// Appends one entry of a functions block.
    pub fn encode(&self, id: u32, out: &mut impl Sink) {
        out.put_number(id.into());
        out.put_number((self.origin as u64) << 1 | u64::from(self.is_async));
        out.put_number(match self.origin {
            Origin::Compiler => self.address << 1 | u64::from(self.counts_polls),
            Origin::Attribute | Origin::Import => self.line.into(),
        });
        out.put_bytes(self.symbol);
        out.put_bytes(self.detail);
    }

    /// Appends the entries of a functions block. The compiler's functions of one object all have the same
    /// detail, which only the first of them spells.
    pub fn encode_all(functions: impl Iterator<Item = (u32, Self)>, out: &mut impl Sink) {
        let mut object_detail: &[u8] = &[];
        for (id, mut function) in functions {
            if function.origin == Origin::Compiler
                && std::mem::replace(&mut object_detail, function.detail) == function.detail
            {
                function.detail = &[];
            }
            function.encode(id, out);
        }
    }

    /// Reads a functions block into ids and functions.
    pub fn decode_all(payload: &'a [u8]) -> Option<Vec<(u32, Self)>> {
        let mut from = Cursor(payload);
        let mut functions = Vec::new();
        let mut object_detail: &[u8] = &[];
        while !from.0.is_empty() {
            let id = from.small().filter(|&id: &u32| (id as usize) < MAX_IDS)?;
            let (kind, place) = (from.small::<usize>()?, from.number()?);
            let origin = *[Origin::Attribute, Origin::Compiler, Origin::Import].get(kind >> 1)?;
            let (symbol, detail, is_async) = (from.bytes()?, from.bytes()?, kind & 1 != 0);
            let mut function = Self { symbol, detail, is_async, origin, ..Self::default() };
            if origin == Origin::Compiler {
                if !detail.is_empty() {
                    object_detail = detail;
                }
                function.detail = object_detail;
                (function.address, function.counts_polls) = (place >> 1, place & 1 != 0);
            } else {
                function.line = place.try_into().ok()?;
            }
            functions.push((id, function));
        }
        Some(functions)
    }
}

/// A function that was traced for only a part of the recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partial {
    /// The function's id.
    pub id: u32,
    /// When the budget first had the function unpatched; `None` if it never did.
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
