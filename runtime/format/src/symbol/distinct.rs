//! Names all the compiled functions of one file, so that no two get the same name.
//!
//! Each function first gets a short name that depends on no other's. Only names that collide are lengthened,
//! so most names stay the same when the program changes.

use super::forms::{with_note, with_tag};
use super::harness::{Harness, ModuleItem};
use super::hash::{self, ByHash};
use super::native::NativeNames;
use super::outline::Context;
use super::shorten::short_name;
use super::tidy::{is_legacy_rust, legacy_name};
use super::v0::{Kind, Tree};
use super::{Compiled, CppDemangler, Named, compiled_name};
use crate::xray::Body;

/// How many bytes of generic arguments a name has at first.
const USUAL_ROOM: usize = 56;
/// A tag has this many bits of a hash, unless that is not enough.
const SHORT_TAG_BITS: u32 = 24;

/// A way to tell apart Rust functions that have one name.
#[derive(Clone, Copy)]
enum Remedy {
    /// Notes which of several crates of one name each is from.
    CrateNote,
    /// Gives the arguments so many bytes, and perhaps their paths to types that have one name.
    Lengthen { room: usize, with_paths: bool },
    /// Adds a tag that another compiler or version of the crate would give too.
    PortableTag,
    /// Adds a tag of so many bits of the function's identity.
    ExactTag(u32),
}

/// In the order in which they are tried.
const REMEDIES: [Remedy; 8] = [
    Remedy::CrateNote,
    Remedy::Lengthen { room: USUAL_ROOM, with_paths: true },
    Remedy::Lengthen { room: 90, with_paths: false },
    Remedy::Lengthen { room: 140, with_paths: false },
    Remedy::Lengthen { room: 140, with_paths: true },
    Remedy::PortableTag,
    Remedy::ExactTag(SHORT_TAG_BITS),
    Remedy::ExactTag(u64::BITS),
];

/// One Rust function, which stands for all its copies.
struct Instance<'a> {
    symbol: &'a str,
    name: String,
    identity: u64,
    /// See [`Node::portable`](super::v0::Node::portable).
    portable: u64,
    /// The number that tells its crate from others of that name.
    crate_number: u64,
    module_item: Option<ModuleItem>,
}

/// The Rust functions of one file.
#[derive(Default)]
struct RustNames<'a> {
    instances: Vec<Instance<'a>>,
    /// Places in `instances`.
    by_identity: ByHash,
    /// See [`Context::bodies`].
    bodies: ByHash,
    /// The definitions of the `async fn`s among those. Such a function itself only makes the future.
    constructors: ByHash,
}

impl<'a> RustNames<'a> {
    /// Takes note of the body of something async. This comes before any function is named.
    fn add_body(&mut self, function: &Compiled) {
        let Some(tree) = Tree::parse(function.symbol) else { return };
        let body = tree.item(tree.root());
        if let (true, &[parent]) = (tree.is_closure(body), tree.children(body)) {
            self.bodies.insert(tree.nodes[body].definition, function.body as usize);
            if function.body == Body::AsyncFn {
                self.constructors.insert(tree.nodes[parent].definition, 0);
            }
        }
    }

    fn spell(&self, tree: &Tree, room: usize, ambiguous: &ByHash) -> String {
        let name = short_name(tree, Context { bodies: &self.bodies, ambiguous }, room);
        let is_constructor = self.constructors.contains_key(&tree.nodes[tree.root()].definition);
        if is_constructor { with_note(&name, "constructor") } else { name }
    }

    /// The place of the instance that `symbol` is a copy of; `None` if it is not Rust's.
    fn add(&mut self, symbol: &'a str) -> Option<usize> {
        let tree = Tree::parse(symbol);
        let (identity, portable, crate_number) = match &tree {
            Some(tree) => {
                let root = &tree.nodes[tree.root()];
                (root.exact, root.portable, tree.home(tree.root()).number)
            }
            // The legacy mangling has a hash in place of most arguments.
            None if is_legacy_rust(symbol) => {
                let identity = hash::of_text(symbol.split(".llvm.").next().unwrap_or(symbol));
                (identity, identity, 0)
            }
            None => return None,
        };
        let place = *self.by_identity.entry(identity).or_insert(self.instances.len());
        if place == self.instances.len() {
            let name = match &tree {
                Some(tree) => self.spell(tree, USUAL_ROOM, &ByHash::new()),
                None => compiled_name(symbol, &|_| None),
            };
            let module_item = tree.as_ref().and_then(ModuleItem::of);
            let instance = Instance { symbol, name, identity, portable, crate_number, module_item };
            self.instances.push(instance);
        }
        Some(place)
    }

    /// Gives a note to the test harness's functions, so that the user's own keep their plain names.
    fn note_harness(&mut self) {
        let mut harness = Harness::default();
        for item in self.instances.iter().filter_map(|it| it.module_item) {
            harness.add(item);
        }
        for instance in &mut self.instances {
            if instance.module_item.is_some_and(|item| harness.has_written(item)) {
                instance.name = with_note(&instance.name, "test harness");
            }
        }
    }

    /// The groups of instances that have one name.
    fn collisions(&self, uses: &ByHash) -> Vec<Vec<usize>> {
        let (mut groups, mut by_name) = (Vec::new(), ByHash::new());
        for (place, instance) in self.instances.iter().enumerate() {
            let name = hash::of_text(&instance.name);
            if uses[&name] > 1 {
                let group = *by_name.entry(name).or_insert(groups.len());
                groups.resize(groups.len().max(group + 1), Vec::new());
                groups[group].push(place);
            }
        }
        groups
    }

    /// The hashes of the names that stand for more than one type in the symbols of `group`.
    fn ambiguous_types(&self, group: &[usize]) -> ByHash {
        let (mut first_meanings, mut ambiguous) = (ByHash::new(), ByHash::new());
        for tree in group.iter().filter_map(|&place| Tree::parse(self.instances[place].symbol)) {
            for node in tree.nodes.iter().filter(|it| (it.kind, it.letter) == (Kind::Nested, b't'))
            {
                let (name, meaning) = (node.name_hash, node.portable as usize);
                if *first_meanings.entry(name).or_insert(meaning) != meaning {
                    ambiguous.insert(name, 0);
                }
            }
        }
        ambiguous
    }

    /// The name that `remedy` would give to `instance`, of a group that has several crates or one.
    fn proposal(
        &self,
        instance: &Instance,
        remedy: Remedy,
        ambiguous: &ByHash,
        has_crate_note: bool,
    ) -> String {
        let tagged = |hash: u64, bits: u32| with_tag(&instance.name, hash >> (u64::BITS - bits));
        let name = match remedy {
            Remedy::PortableTag => return tagged(instance.portable, SHORT_TAG_BITS),
            Remedy::ExactTag(bits) => return tagged(instance.identity, bits),
            Remedy::CrateNote => instance.name.clone(),
            Remedy::Lengthen { room, .. } => match Tree::parse(instance.symbol) {
                Some(tree) => self.spell(&tree, room, ambiguous),
                None => legacy_name(instance.symbol, room).unwrap_or(instance.name.clone()),
            },
        };
        if !has_crate_note {
            return name;
        }
        with_note(&name, &format!("crate {:06x}", instance.crate_number % (1 << SHORT_TAG_BITS)))
    }

    /// Changes names until no two are the same.
    fn separate(&mut self) {
        let mut uses = ByHash::new();
        for instance in &self.instances {
            hash::count(&mut uses, hash::of_text(&instance.name));
        }
        let mut has_crate_note = vec![false; self.instances.len()];
        for remedy in REMEDIES {
            let groups = self.collisions(&uses);
            if groups.is_empty() {
                return;
            }
            for group in groups {
                let crate_of = |&place: &usize| self.instances[place].crate_number;
                let mut ambiguous = ByHash::new();
                match remedy {
                    Remedy::CrateNote
                        if group.iter().all(|it| crate_of(it) == crate_of(&group[0])) =>
                    {
                        continue;
                    }
                    Remedy::CrateNote => group.iter().for_each(|&it| has_crate_note[it] = true),
                    Remedy::Lengthen { with_paths: true, .. } => {
                        ambiguous = self.ambiguous_types(&group);
                    }
                    _ => {}
                }
                let propose = |&place: &usize| {
                    self.proposal(&self.instances[place], remedy, &ambiguous, has_crate_note[place])
                };
                let proposals = group.iter().map(propose).collect();
                self.rename(&group, proposals, matches!(remedy, Remedy::CrateNote), &mut uses);
            }
        }
    }

    /// Gives each of `group` its proposal, if no other function has or wants that name, or if it `is_forced`.
    /// A longer name that settles nothing would only be harder to read.
    fn rename(
        &mut self,
        group: &[usize],
        proposals: Vec<String>,
        is_forced: bool,
        uses: &mut ByHash,
    ) {
        let mut wishes = ByHash::new();
        for proposal in &proposals {
            hash::count(&mut wishes, hash::of_text(proposal));
        }
        for (&place, proposal) in group.iter().zip(proposals) {
            let (name, new) = (&mut self.instances[place].name, hash::of_text(&proposal));
            if is_forced || (wishes[&new] == 1 && !uses.contains_key(&new)) {
                *uses.entry(hash::of_text(name)).or_insert(1) -= 1;
                hash::count(uses, new);
                *name = proposal;
            }
        }
    }
}

/// Names the `functions` of one program or library, which come in order of address.
///
/// A name may depend on which other functions there are. So that all of luge agrees, give exactly those
/// that have sleds, as [`Binary::name_functions`](crate::binary::Binary::name_functions) does.
pub fn name_all(functions: &[Compiled], of_cpp: CppDemangler) -> Vec<Named> {
    let (mut rust, mut native) = (RustNames::default(), NativeNames::default());
    for function in functions.iter().filter(|it| it.body != Body::Plain) {
        rust.add_body(function);
    }
    let mut places = Vec::with_capacity(functions.len());
    for function in functions {
        let place = rust.add(function.symbol);
        if place.is_none() {
            native.count(function.symbol);
        }
        places.push(place);
    }
    rust.note_harness();
    rust.separate();
    let named = |(function, place): (&Compiled, Option<usize>)| match place {
        Some(place) => {
            let Instance { name, identity, .. } = &rust.instances[place];
            Named { name: name.clone(), identity: Some(*identity) }
        }
        None => native.name(function, of_cpp),
    };
    functions.iter().zip(places).map(named).collect()
}
