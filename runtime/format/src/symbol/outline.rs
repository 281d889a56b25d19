//! Spells one node of a parsed symbol, and leaves a *hole* for each of its generic arguments.

use std::fmt::Write;

use super::hash::ByHash;
use super::v0::{Kind, Node, NodeId, Tree};
use crate::xray::Body;

/// Stands for what is left out.
pub(super) const ELISION: &str = "..";

/// What is spelt beyond these limits is left out, whatever the symbol.
const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 128;
pub(super) const MAX_FUNCTION_BYTES: usize = 1024;
const MAX_ARGUMENT_BYTES: usize = 160;

/// What the other functions of the file say about how to spell one.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    /// The [`Body`] of each closure that is really async, by [`Node::definition`].
    pub bodies: &'a ByHash,
    /// The hashes of the type names that need their paths, as they stand for several types.
    pub ambiguous: &'a ByHash,
}

/// A place in [`Outlines::text`] where an argument belongs.
#[derive(Clone, Copy)]
pub(super) struct Hole {
    pub offset: usize,
    pub argument: NodeId,
}

/// The outlines of the nodes of one symbol, one after the other.
pub(super) struct Outlines<'a> {
    tree: &'a Tree<'a>,
    context: Context<'a>,
    pub text: String,
    pub holes: Vec<Hole>,
    /// In the last outline, the number of an item that is not the first of its name in its function.
    pub namesake: u64,
    /// In the last outline, the first item that it names, and whether that is code and not a type.
    pub subject: Option<NodeId>,
    pub is_code: bool,
    /// Whether the last outline is of an argument, whose types go without their paths.
    is_argument: bool,
    /// The length of `text` at which that outline is full, and how many more nodes it may have.
    text_limit: usize,
    nodes_left: usize,
}

fn basic_type(letter: u8) -> &'static str {
    const FROM_A: &str = "i8 bool char f64 str f32 ? u8 isize usize ? i32 u32 i128 u128 _ ? ? i16 u16 \
                          () ... ? i64 u64 !";
    FROM_A.split(' ').nth(letter.wrapping_sub(b'a').into()).unwrap_or("?")
}

impl<'a> Outlines<'a> {
    pub fn new(tree: &'a Tree<'a>, context: Context<'a>) -> Self {
        Self {
            tree,
            context,
            text: String::with_capacity(256),
            holes: Vec::new(),
            namesake: 0,
            subject: None,
            is_code: false,
            is_argument: false,
            text_limit: 0,
            nodes_left: 0,
        }
    }

    /// Appends the outline of `id`, which is the function itself or an argument.
    pub fn add(&mut self, id: NodeId) {
        self.is_argument = id != self.tree.root();
        let max_bytes = if self.is_argument { MAX_ARGUMENT_BYTES } else { MAX_FUNCTION_BYTES };
        (self.text_limit, self.nodes_left) = (self.text.len() + max_bytes, MAX_NODES);
        (self.namesake, self.subject, self.is_code) = (0, None, false);
        self.node(id, 0, !self.is_argument);
    }

    fn is_full(&self) -> bool {
        self.nodes_left == 0 || self.text.len() >= self.text_limit
    }

    /// Spells `id`. It `is_prefix` if it is the start of a path that is being spelt in full.
    fn node(&mut self, id: NodeId, depth: usize, is_prefix: bool) {
        if depth > MAX_DEPTH || self.is_full() {
            return self.text.push_str(ELISION);
        }
        self.nodes_left -= 1;
        let (node, depth) = (&self.tree.nodes[id], depth + 1);
        match (node.kind, self.tree.children(id)) {
            (Kind::Crate, _) => self.identifier(node),
            (Kind::Nested, &[parent]) => self.nested(id, parent, depth, is_prefix),
            (Kind::InherentImpl, &[_, owner]) => self.qualifier(owner, None, depth),
            (Kind::TraitImpl, &[_, owner, of]) | (Kind::TraitDefinition, &[owner, of]) => {
                self.qualifier(owner, Some(of), depth);
            }
            (Kind::Generic, &[path, ref arguments @ ..]) => {
                self.node(path, depth, is_prefix);
                // The body of an async closure has an argument that only the compiler has a use for.
                if !self.tree.is_closure(path) {
                    self.arguments(arguments, &[]);
                }
            }
            (Kind::Basic, _) => self.text += basic_type(node.letter),
            (Kind::Pointer, &[target]) => {
                self.text += match node.letter {
                    b'R' => "&",
                    b'Q' => "&mut ",
                    b'P' => "*const ",
                    _ => "*mut ",
                };
                self.node(target, depth, is_prefix);
            }
            (Kind::Slice, element_and_length) => {
                self.text.push('[');
                self.joined(element_and_length, "; ", depth, is_prefix);
                self.text.push(']');
            }
            (Kind::Tuple, elements) => {
                self.parenthesized(elements, depth);
                if elements.len() == 1 {
                    // Outside arguments a name is spelt as the attribute's are, which have the space.
                    let comma = if self.is_argument { "," } else { ", " };
                    self.text.insert_str(self.text.len() - 1, comma);
                }
            }
            (Kind::FunctionPointer, &[ref parameters @ .., result]) => {
                self.text += if node.name.starts_with('U') { "unsafe fn" } else { "fn" };
                self.parenthesized(parameters, depth);
                let result_node = &self.tree.nodes[result];
                if (result_node.kind, result_node.letter) != (Kind::Basic, b'u') {
                    self.text += " -> ";
                    self.node(result, depth, false);
                }
            }
            (Kind::Dyn, bounds) => {
                self.text += "dyn ";
                self.joined(bounds, " + ", depth, is_prefix);
            }
            (Kind::Bound, &[of, ref bindings @ ..]) => {
                let (path, arguments) = match (self.tree.nodes[of].kind, self.tree.children(of)) {
                    (Kind::Generic, &[path, ref arguments @ ..]) => (path, arguments),
                    _ => (of, &[][..]),
                };
                self.node(path, depth, is_prefix);
                self.arguments(arguments, bindings);
            }
            (Kind::Binding, &[value]) => {
                self.identifier(node);
                self.text += " = ";
                self.node(value, depth, false);
            }
            (Kind::Scalar, _) => self.scalar(node),
            _ => self.text.push('_'),
        }
    }

    fn identifier(&mut self, node: &Node) {
        // The function's own name comes last, and is spelt even if its type has filled the outline.
        let room = match self.is_argument {
            true => self.text_limit.saturating_sub(self.text.len()),
            false => MAX_FUNCTION_BYTES,
        };
        if node.name.len() > room {
            self.text.extend([&node.name[..room], ELISION]);
        } else if node.is_punycode {
            // The demangler has the decoder, so it is given a crate of that name.
            let symbol = format!("_RCu{}_{}", node.name.len(), node.name);
            _ = write!(self.text, "{:#}", rustc_demangle::demangle(&symbol));
        } else {
            self.text += node.name;
        }
    }

    /// Spells the item `id` of `parent`.
    fn nested(&mut self, id: NodeId, parent: NodeId, depth: usize, is_prefix: bool) {
        let node = &self.tree.nodes[id];
        let is_type = node.letter == b't';
        if self.subject.is_none() {
            (self.subject, self.is_code) = (Some(id), !is_type);
        }
        // A type that is declared inside a function, such as a `Guard`, says little by itself.
        let is_in_module = self.tree.is_module(parent);
        let is_ambiguous = || self.context.ambiguous.contains_key(&node.name_hash);
        if self.is_argument && !is_prefix && is_type && is_in_module && !is_ambiguous() {
            return self.identifier(node);
        }
        self.node(parent, depth, true);

        if node.letter.is_ascii_lowercase() {
            if !node.name.is_empty() {
                // In a module, the test harness is the only source of namesakes; see `harness`.
                if !self.tree.is_module_value(id) {
                    self.namesake = self.namesake.max(node.number);
                }
                self.text += "::";
                self.identifier(node);
            }
            return;
        }
        let body = self.context.bodies.get(&node.definition).copied();
        match node.letter {
            _ if body == Some(Body::AsyncFn as usize) => return,
            _ if body == Some(Body::AsyncBlock as usize) => self.text += "::{async_block",
            b'C' => self.text += "::{closure",
            b'S' => self.text += "::{shim",
            letter => _ = write!(self.text, "::{{{}", char::from(letter)),
        }
        if !node.name.is_empty() {
            self.text.push(':');
            self.identifier(node);
        }
        _ = write!(self.text, "#{}}}", node.number);
    }

    /// Spells what stands before a method's name: its type, and the trait that it is `of`.
    fn qualifier(&mut self, owner: NodeId, of: Option<NodeId>, depth: usize) {
        let is_outermost = self.text.len() + MAX_FUNCTION_BYTES == self.text_limit;
        let is_dyn = self.tree.nodes[owner].kind == Kind::Dyn;
        // In an argument, the type and the method are enough to find the code by.
        if self.is_argument || (of.is_none() && is_outermost && !is_dyn) {
            return self.node(owner, depth, true);
        }
        self.text.push('<');
        self.node(owner, depth, true);
        if let Some(of) = of {
            self.text += " as ";
            self.node(of, depth, true);
        }
        self.text.push('>');
    }

    fn joined(&mut self, ids: &[NodeId], separator: &str, depth: usize, is_prefix: bool) {
        for (place, &id) in ids.iter().enumerate() {
            self.text += if place == 0 { "" } else { separator };
            if self.is_full() {
                return self.text.push_str(ELISION);
            }
            self.node(id, depth, is_prefix);
        }
    }

    /// Spells a tuple, or the parameters of a function pointer. Inside an argument they may be left out.
    fn parenthesized(&mut self, ids: &[NodeId], depth: usize) {
        self.text.push('(');
        if self.is_argument {
            self.add_holes(&mut ids.iter().copied());
        } else {
            self.joined(ids, ", ", depth, true);
        }
        self.text.push(')');
    }

    /// Leaves holes for those generic `arguments` that say something, and for a trait object's `bindings`.
    fn arguments(&mut self, mut arguments: &[NodeId], bindings: &[NodeId]) {
        let tree = self.tree;
        let is_default = |id: NodeId| {
            matches!(
                (tree.home(id).name, tree.nodes[id].name),
                ("alloc" | "allocator_api2", "Global") | ("std", "RandomState")
            )
        };
        arguments = &arguments[..arguments.len().min(MAX_NODES + 1)];
        while let [ref others @ .., last] = *arguments
            && is_default(last)
        {
            arguments = others;
        }
        let all = arguments.iter().chain(bindings).copied();
        let mut shown = all.filter(|&id| tree.nodes[id].kind != Kind::Lifetime).peekable();
        if shown.peek().is_some() {
            self.text.push('<');
            self.add_holes(&mut shown);
            self.text.push('>');
        }
    }

    fn add_holes(&mut self, arguments: &mut dyn Iterator<Item = NodeId>) {
        for (place, argument) in arguments.enumerate() {
            self.text += if place == 0 { "" } else { ", " };
            if self.is_full() {
                return self.text.push_str(ELISION);
            }
            self.nodes_left -= 1;
            self.holes.push(Hole { offset: self.text.len(), argument });
        }
    }

    fn scalar(&mut self, node: &Node) {
        const MAX_DIGITS: usize = 32;
        let digits = node.name.strip_prefix('n').unwrap_or(node.name);
        let sign = if digits.len() < node.name.len() { "-" } else { "" };
        let value = (digits.len() <= MAX_DIGITS).then(|| u64::from_str_radix(digits, 16).ok());
        _ = match (basic_type(node.letter), value.flatten()) {
            (_, None) => write!(self.text, "_"),
            ("bool", Some(value)) => write!(self.text, "{}", value != 0),
            // Punctuation could be taken for a part of the name, so it goes by its number.
            ("char", Some(value @ ..128)) if (value as u8).is_ascii_alphanumeric() => {
                write!(self.text, "'{}'", char::from(value as u8))
            }
            (_, Some(value)) => write!(self.text, "{sign}{value}"),
        };
    }
}
