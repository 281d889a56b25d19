//! Parses Rust's v0 mangling into a graph of nodes.
//!
//! A symbol refers back to what it has already spelt, so its text can be exponentially longer than the
//! symbol. Here such a reference is only another edge to the same node. The parser follows a table of the
//! grammar and keeps its own stack, so the depth of a type does not matter either.

use std::ops::Range;

use super::hash::{self, mix};

/// A node's place in [`Tree::nodes`]. Children come before their parents.
pub(super) type NodeId = usize;

/// What a node stands for, and what its children are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    /// The root of a crate. Its number tells apart crates of one name.
    Crate,
    /// An item in its parent. Its letter is its namespace, and its number tells apart items of one name.
    Nested,
    /// `impl Type`: the module that holds it, and the type.
    InherentImpl,
    /// `impl Trait for Type`: the module that holds it, the type and the trait.
    TraitImpl,
    /// A trait's own definition, as it is used for a type: the type and the trait.
    TraitDefinition,
    /// A path, and then its generic arguments.
    Generic,
    /// A built-in type, which its letter names.
    Basic,
    /// A reference or a pointer, as its letter says, and its target.
    Pointer,
    /// A slice or an array, its element, and an array's length.
    Slice,
    /// A tuple, and its elements.
    Tuple,
    /// A function pointer, its parameters and its result. Its name is the mangling of `unsafe` and its ABI.
    FunctionPointer,
    /// A trait object, and its bounds.
    Dyn,
    /// One bound: a trait, and then its bindings.
    Bound,
    /// An associated type's name, and its value.
    Binding,
    /// A constant of the built-in type that its letter names. Its name is its hexadecimal digits.
    Scalar,
    /// A lifetime among generic arguments.
    Lifetime,
    /// A constant or pattern of an unstable feature. It only counts towards the hashes.
    #[default]
    Opaque,
}

/// A path, type or constant.
#[derive(Clone, Debug, Default)]
pub(super) struct Node<'a> {
    pub kind: Kind,
    pub letter: u8,
    pub number: u64,
    pub name: &'a str,
    /// The hash of the name. A node may be used any number of times, and its name may be long.
    pub name_hash: u64,
    /// Whether the name is in Punycode, as one is that is not all ASCII.
    pub is_punycode: bool,
    /// Places in [`Tree::edges`].
    children: Range<usize>,
    /// A hash of the node and all its descendants.
    pub exact: u64,
    /// That hash without what changes from build to build: the numbers of crates and of `impl` blocks.
    pub portable: u64,
    /// For a path, a hash of the item in the source, which is the same for all its instances.
    pub definition: u64,
    /// For a path, the root of the crate whose source has the item.
    pub home: NodeId,
}

/// A parsed symbol.
#[derive(Default)]
pub(super) struct Tree<'a> {
    pub nodes: Vec<Node<'a>>,
    edges: Vec<NodeId>,
}

/// The rules of the grammar that make a node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    Path,
    Type,
    Constant,
    /// A lifetime, a type or a constant.
    Argument,
    /// A type or a constant that has a name.
    Binding,
    Bound,
    Pattern,
    /// A field of a constant struct.
    Field,
}

/// One part of a rule.
#[derive(Clone, Copy)]
enum Part {
    One(Rule),
    /// Any number, up to an `E`.
    List(Rule),
    /// Any number of bindings, each after a `p`.
    Bindings,
    Namespace,
    Name,
    /// A number in base 62, if this letter comes first.
    NumberAfter(u8),
    /// Hexadecimal digits, up to a `_`.
    Digits,
    /// Whether a function pointer is `unsafe`, and its ABI.
    Qualifiers,
    /// A letter that says which kind of fields a constant struct has, and those.
    Fields,
}

/// The kind and the parts of the node that starts with `letter`, where `rule` is expected.
fn grammar(rule: Rule, letter: u8) -> Option<(Kind, &'static [Part])> {
    use Part::*;
    use Rule::*;
    const DISAMBIGUATOR: Part = NumberAfter(b's');
    const LIFETIME: Part = NumberAfter(b'L');
    const BINDER: Part = NumberAfter(b'G');
    Some(match (rule, letter) {
        (Path | Type, b'C') => (Kind::Crate, &[DISAMBIGUATOR, Name]),
        (Path | Type, b'N') => (Kind::Nested, &[Namespace, One(Path), DISAMBIGUATOR, Name]),
        (Path | Type, b'M') => (Kind::InherentImpl, &[DISAMBIGUATOR, One(Path), One(Type)]),
        (Path | Type, b'X') => (Kind::TraitImpl, &[DISAMBIGUATOR, One(Path), One(Type), One(Path)]),
        (Path | Type, b'Y') => (Kind::TraitDefinition, &[One(Type), One(Path)]),
        (Path | Type, b'I') => (Kind::Generic, &[One(Path), List(Argument)]),
        (Type, b'a'..=b'z') | (Constant, b'p') => (Kind::Basic, &[]),
        (Type, b'R' | b'Q') => (Kind::Pointer, &[LIFETIME, One(Type)]),
        (Type, b'P' | b'O') => (Kind::Pointer, &[One(Type)]),
        (Type, b'A') => (Kind::Slice, &[One(Type), One(Constant)]),
        (Type, b'S') => (Kind::Slice, &[One(Type)]),
        (Type, b'T') => (Kind::Tuple, &[List(Type)]),
        (Type, b'F') => (Kind::FunctionPointer, &[BINDER, Qualifiers, List(Type), One(Type)]),
        (Type, b'D') => (Kind::Dyn, &[BINDER, List(Bound), LIFETIME]),
        (Type, b'W') => (Kind::Opaque, &[One(Type), One(Pattern)]),
        (Constant, b'e') => (Kind::Opaque, &[Digits]),
        (Constant, b'a'..=b'z') => (Kind::Scalar, &[Digits]),
        (Constant, b'R' | b'Q') => (Kind::Opaque, &[One(Constant)]),
        (Constant, b'A' | b'T') => (Kind::Opaque, &[List(Constant)]),
        (Constant, b'V') => (Kind::Opaque, &[One(Path), Fields]),
        (Pattern, b'R') => (Kind::Opaque, &[One(Constant), One(Constant)]),
        (Pattern, b'O') => (Kind::Opaque, &[List(Pattern)]),
        (Pattern, b'N') => (Kind::Opaque, &[]),
        // The remaining rules start with no letter of their own.
        (Argument, _) => (Kind::Lifetime, &[LIFETIME]),
        (Bound, _) => (Kind::Bound, &[One(Path), Bindings]),
        (Binding, _) => (Kind::Binding, &[Name, One(Argument)]),
        (Field, _) => (Kind::Opaque, &[DISAMBIGUATOR, Name, One(Constant)]),
        _ => return None,
    })
}

/// A node whose end has not been read yet.
struct OpenNode<'a> {
    node: Node<'a>,
    /// Where the node starts in the symbol, if a later node may refer back to it.
    start: Option<usize>,
    unread_parts: &'static [Part],
    /// Where the node's children start in [`Parser::children`].
    first_child: usize,
}

struct Parser<'a> {
    /// The symbol without its `_R`.
    text: &'a str,
    position: usize,
    tree: Tree<'a>,
    /// The finished node that starts at each position.
    node_at: Vec<Option<u32>>,
    open: Vec<OpenNode<'a>>,
    /// The finished children of all open nodes.
    children: Vec<NodeId>,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.position).copied()
    }

    fn next(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.position += 1)
    }

    fn skip(&mut self, letter: u8) -> bool {
        let is_there = self.peek() == Some(letter);
        self.position += usize::from(is_there);
        is_there
    }

    /// Reads a number in base 62. A lone `_` is zero, and digits before it are one less than the number.
    fn number(&mut self) -> Option<u64> {
        let mut number: Option<u64> = None;
        loop {
            let digit = match self.next()? {
                b'_' => return number.map_or(Some(0), |it| it.checked_add(1)),
                digit @ b'0'..=b'9' => digit - b'0',
                digit @ b'a'..=b'z' => digit - b'a' + 10,
                digit @ b'A'..=b'Z' => digit - b'A' + 36,
                _ => return None,
            };
            number = Some(number.unwrap_or(0).checked_mul(62)?.checked_add(digit.into())?);
        }
    }

    /// Reads a decimal length, and a name of that length.
    fn name(&mut self) -> Option<&'a str> {
        let mut len = usize::from(self.next().filter(u8::is_ascii_digit)? - b'0');
        while let Some(digit) = self.peek().filter(|it| len != 0 && it.is_ascii_digit()) {
            len = len.checked_mul(10)?.checked_add((digit - b'0').into())?;
            self.position += 1;
        }
        self.skip(b'_');
        let name = self.text.get(self.position..)?.get(..len)?;
        self.position += len;
        Some(name)
    }

    /// Opens the node that `rule` makes of the text here, or takes the one that the text refers back to.
    fn begin(&mut self, mut rule: Rule) -> Option<()> {
        if rule == Rule::Argument && self.peek() != Some(b'L') {
            rule = if self.skip(b'K') { Rule::Constant } else { Rule::Type };
        }
        let has_letter = matches!(rule, Rule::Path | Rule::Type | Rule::Constant | Rule::Pattern);
        let start = has_letter.then_some(self.position);
        let letter = if has_letter { self.next()? } else { 0 };
        if letter == b'B' {
            let target = usize::try_from(self.number()?).ok()?;
            let id = (*self.node_at.get(target)?)?;
            // A type that is spelt as a reference to a path can be referred to in turn.
            self.node_at[start?] = Some(id);
            self.children.push(id as NodeId);
            return Some(());
        }
        let (kind, unread_parts) = grammar(rule, letter)?;
        let (node, first_child) = (Node { kind, letter, ..Node::default() }, self.children.len());
        self.open.push(OpenNode { node, start, unread_parts, first_child });
        Some(())
    }

    /// Reads the next part of the innermost open node, or finishes that node.
    fn step(&mut self) -> Option<()> {
        let mut open = self.open.pop()?;
        let Some((&part, later_parts)) = open.unread_parts.split_first() else {
            return self.finish(open);
        };
        let (start, node) = (self.position, &mut open.node);
        let (mut child, mut next_parts) = (None, later_parts);
        match part {
            Part::One(rule) => child = Some(rule),
            Part::List(_) if self.skip(b'E') => {}
            Part::List(rule) => (child, next_parts) = (Some(rule), open.unread_parts),
            Part::Bindings if !self.skip(b'p') => {}
            Part::Bindings => (child, next_parts) = (Some(Rule::Binding), open.unread_parts),
            Part::Namespace => node.letter = self.next().filter(u8::is_ascii_alphabetic)?,
            Part::Name => (node.is_punycode, node.name) = (self.skip(b'u'), self.name()?),
            Part::NumberAfter(letter) if !self.skip(letter) => {}
            Part::NumberAfter(_) => node.number = self.number()?.checked_add(1)?,
            Part::Digits => {
                node.name = self.text.get(start..)?.split_once('_')?.0;
                self.position += node.name.len() + 1;
            }
            Part::Qualifiers => {
                self.skip(b'U');
                if self.skip(b'K') && !self.skip(b'C') {
                    self.name()?;
                }
                node.name = self.text.get(start..self.position)?;
            }
            Part::Fields => match self.next()? {
                b'U' => {}
                b'T' => next_parts = &[Part::List(Rule::Constant)],
                b'S' => next_parts = &[Part::List(Rule::Field)],
                _ => return None,
            },
        }
        open.unread_parts = next_parts;
        self.open.push(open);
        child.map_or(Some(()), |rule| self.begin(rule))
    }

    /// Adds a node that has been read to the tree, as a child of the innermost open one.
    fn finish(
        &mut self,
        OpenNode { mut node, start, first_child, .. }: OpenNode<'a>,
    ) -> Option<()> {
        let Tree { nodes, edges } = &mut self.tree;
        let (id, children) = (nodes.len(), &self.children[first_child..]);
        let is_impl = matches!(node.kind, Kind::InherentImpl | Kind::TraitImpl);
        node.name_hash = hash::of_text(node.name);
        let label = mix(node.name_hash, (node.kind as u64) << 8 | u64::from(node.letter));
        let numbered = mix(label, node.number);
        node.exact = numbered;
        node.portable = if is_impl || node.kind == Kind::Crate { label } else { numbered };
        for (place, &child) in children.iter().enumerate() {
            node.exact = mix(node.exact, nodes[child].exact);
            if !(is_impl && place == 0) {
                node.portable = mix(node.portable, nodes[child].portable);
            }
        }
        (node.definition, node.home) = match (node.kind, children) {
            (Kind::Generic, &[item, ..]) | (Kind::TraitDefinition, &[_, item]) => {
                (nodes[item].definition, nodes[item].home)
            }
            (Kind::Nested | Kind::InherentImpl | Kind::TraitImpl, &[parent, ..]) => {
                (mix(numbered, nodes[parent].definition), nodes[parent].home)
            }
            _ => (numbered, id),
        };
        node.children = edges.len()..edges.len() + children.len();
        edges.extend_from_slice(children);
        nodes.push(node);
        if let Some(start) = start {
            self.node_at[start] = Some(id.try_into().ok()?);
        }
        self.children.truncate(first_child);
        self.children.push(id);
        Some(())
    }
}

impl<'a> Tree<'a> {
    /// Parses the path that `symbol` starts with; `None` if it is not of this mangling. What follows the
    /// path differs only among copies: the crate that instantiated it, and a suffix such as `.llvm.123`.
    pub fn parse(symbol: &'a str) -> Option<Self> {
        let text = symbol.strip_prefix("_R").filter(|it| it.is_ascii())?;
        let mut parser = Parser {
            text,
            position: 0,
            tree: Self { nodes: Vec::with_capacity(32), edges: Vec::with_capacity(32) },
            node_at: vec![None; text.len()],
            open: Vec::with_capacity(8),
            children: Vec::with_capacity(8),
        };
        parser.begin(Rule::Path)?;
        while !parser.open.is_empty() {
            parser.step()?;
        }
        Some(parser.tree)
    }

    /// The function that the symbol is of.
    pub fn root(&self) -> NodeId {
        self.nodes.len() - 1
    }

    /// The item that `id` is an instance of, or else `id` itself.
    pub fn item(&self, id: NodeId) -> NodeId {
        match (self.nodes[id].kind, self.children(id)) {
            (Kind::Generic, &[item, ..]) => item,
            _ => id,
        }
    }

    pub fn is_closure(&self, id: NodeId) -> bool {
        (self.nodes[id].kind, self.nodes[id].letter) == (Kind::Nested, b'C')
    }

    /// Whether `id` is a crate, a module or a type, and so holds items without being code.
    pub fn is_module(&self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        node.kind == Kind::Crate || (node.kind, node.letter) == (Kind::Nested, b't')
    }

    /// Whether `id` is a named function, constant or static that stands directly in a module.
    pub fn is_module_value(&self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        let is_named_value = (node.kind, node.letter) == (Kind::Nested, b'v') && node.name != "_";
        is_named_value && self.is_module(self.children(id)[0])
    }

    pub fn children(&self, id: NodeId) -> &[NodeId] {
        &self.edges[self.nodes[id].children.clone()]
    }

    /// The root of the crate whose source has the item `id`.
    pub fn home(&self, id: NodeId) -> &Node<'a> {
        &self.nodes[self.nodes[id].home]
    }
}
