//! Imports point one way, and `unsafe` stays in a few modules, in every crate of the product.
//!
//! At each level of a crate's module tree, no two sibling modules may reach each other. A module
//! includes its submodules, and a name that is re-exported counts for the module that defines it.
//!
//! Each item that the parent defines, with the parent's `impl` blocks for it, is one more node of that
//! level. So a child may use its parent's type, even if the type uses that child in turn. But two
//! children may not both do that: they would reach each other through the type, which then belongs in a
//! module of its own.
//!
//! Only paths are seen, in macros too. Calls of methods are not, and `#[cfg(test)]` code is left out. So are
//! the paths of an exported macro, which is code of the crate that calls it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use luge_tests::{Package, root, workspace_packages};
use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::Visit;
use syn::{Attribute, Item, ItemMod, ItemUse, UseTree};

/// The modules of each package that may say `unsafe`. A name covers the module's submodules, but `crate`
/// covers only the root.
const UNSAFE_MODULES: &[(&str, &[&str])] = &[
    ("luge-analyzer", &["crate::sys"]),
    ("luge-c", &["crate"]),
    ("luge-patcher", &["crate::arch", "crate::code", "crate::loader"]),
    (
        "luge-sys",
        &[
            "crate::address_space",
            "crate::arch",
            "crate::barrier",
            "crate::buffer",
            "crate::clock",
            "crate::descriptor",
            "crate::errno",
            "crate::liveness",
            "crate::lock",
            "crate::memory",
            "crate::own_code",
            "crate::peek",
            "crate::perf",
            "crate::proc_status",
            "crate::process",
            "crate::seccomp",
            "crate::shared_file",
            "crate::signal_chain",
            "crate::signals",
            "crate::socket",
            "crate::spare_stack",
            "crate::thread",
            "crate::trial",
            "crate::wait",
        ],
    ),
    (
        "luge-recorder",
        &[
            "crate::arch",
            "crate::record::recorder",
            "crate::ring",
            "crate::shared",
            "crate::thread",
            "crate::thread_list",
            "crate::value",
            "crate::wakers",
        ],
    ),
    (
        "luge",
        &[
            "crate::api::constructor",
            "crate::api::handler",
            "crate::api::messages::on",
            "crate::features::crashes::faults",
            "crate::features::crashes::ring_file",
            "crate::features::crashes::truncation",
            "crate::features::handlers",
            "crate::features::imports",
            "crate::features::messages::channel_ring",
            "crate::features::messages::journal",
            "crate::features::messages::slot",
            "crate::features::queries::child",
            "crate::features::queries::memory",
            "crate::features::queries::statics",
            "crate::features::queries::thread",
            "crate::features::queries::turn",
            "crate::features::spans::clones",
            "crate::output::arena",
            "crate::output::byte_queue",
            "crate::output::drainer",
            "crate::output::files::directory",
            "crate::recording::catalog",
            "crate::recording::collection",
            "crate::recording::lifecycle",
            "crate::sites::selection",
            "crate::sites::wakes",
            "crate::sleds",
        ],
    ),
];

/// The names that lead to a module, starting with `crate`.
type ModulePath = Vec<String>;

/// A path as the source spells it.
struct Mention {
    segments: Vec<String>,
    /// The item that holds the path; `None` for a `use` of the module itself.
    item: Option<String>,
    /// The file and line.
    location: String,
}

/// A name that a `use` brings in. That of a glob is `*`.
struct Import {
    name: String,
    segments: Vec<String>,
}

#[derive(Default)]
struct Module {
    items: BTreeSet<String>,
    imports: Vec<Import>,
    mentions: Vec<Mention>,
    /// The file and line of each `unsafe`.
    unsafe_locations: Vec<String>,
}

/// A module, or an item that it defines.
#[derive(Clone)]
struct Definition {
    module: ModulePath,
    item: Option<String>,
}

/// A node of the graph of one level.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    Child(String),
    ParentItem(String),
}

/// For each node, the nodes that it uses, each with the file and line of one use.
type Graph = BTreeMap<Node, BTreeMap<Node, String>>;

#[derive(Default)]
struct Crate {
    modules: BTreeMap<ModulePath, Module>,
}

/// Where a list of items was written.
struct Source<'a> {
    file: &'a Path,
    /// The folder of the submodules' files, and the folder that a `#[path]` starts from.
    children_folder: PathBuf,
    path_folder: PathBuf,
}

impl Source<'_> {
    fn location(&self, span: proc_macro2::Span) -> String {
        let file = self.file.strip_prefix(root()).unwrap_or(self.file);
        format!("{}:{}", file.display(), span.start().line)
    }
}

fn joined(path: &[String], name: impl ToString) -> Vec<String> {
    [path, &[name.to_string()]].concat()
}

fn is_test_only(item: &Item) -> bool {
    let attributes = |input: syn::parse::ParseStream| {
        let attributes = input.call(Attribute::parse_outer)?;
        input.parse::<TokenStream>().map(|_rest| attributes)
    };
    let attributes = syn::parse::Parser::parse2(attributes, item.to_token_stream()).unwrap();
    attributes.iter().any(|it| it.meta.to_token_stream().to_string() == "cfg (test)")
}

/// The name that `item` defines, or the type that it implements.
fn item_name(item: &Item) -> Option<String> {
    let ident = match item {
        Item::Const(syn::ItemConst { ident, .. })
        | Item::Enum(syn::ItemEnum { ident, .. })
        | Item::Fn(syn::ItemFn { sig: syn::Signature { ident, .. }, .. })
        | Item::Macro(syn::ItemMacro { ident: Some(ident), .. })
        | Item::Static(syn::ItemStatic { ident, .. })
        | Item::Struct(syn::ItemStruct { ident, .. })
        | Item::Trait(syn::ItemTrait { ident, .. })
        | Item::Type(syn::ItemType { ident, .. })
        | Item::Union(syn::ItemUnion { ident, .. }) => ident,
        Item::Impl(block) => match &*block.self_ty {
            syn::Type::Path(of) => &of.path.segments.last().unwrap().ident,
            _ => return None,
        },
        _ => return None,
    };
    Some(ident.to_string())
}

/// The files that `#[path]` and `#[cfg_attr(…, path = …)]` name.
fn path_attributes(attributes: &[Attribute]) -> Vec<String> {
    let mut files = Vec::new();
    for attribute in attributes.iter().filter(|it| !it.path().is_ident("doc")) {
        let text = attribute.to_token_stream().to_string();
        let after = text.split_once("path = \"").map(|(_, after)| after);
        files.extend(after.and_then(|after| after.split('"').next()).map(String::from));
    }
    files
}

/// Collects the paths in one item.
struct Collector<'a> {
    module: &'a mut Module,
    source: &'a Source<'a>,
    item: Option<String>,
}

impl Collector<'_> {
    fn mention(&mut self, segments: Vec<String>, span: proc_macro2::Span) {
        let (item, location) = (self.item.clone(), self.source.location(span));
        self.module.mentions.push(Mention { segments, item, location });
    }

    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let (original, name, span) = match tree {
            UseTree::Path(path) => return self.add_use(&joined(prefix, &path.ident), &path.tree),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(prefix, tree));
            }
            UseTree::Name(it) => (it.ident.to_string(), None, it.ident.span()),
            UseTree::Rename(it) => {
                (it.ident.to_string(), Some(it.rename.to_string()), it.ident.span())
            }
            UseTree::Glob(it) => ("self".into(), Some("*".into()), it.star_token.span),
        };
        let segments = if original == "self" { prefix.to_vec() } else { joined(prefix, original) };
        if self.item.is_none() {
            let name = name.or(segments.last().cloned()).unwrap_or_default();
            self.module.imports.push(Import { name, segments: segments.clone() });
        }
        self.mention(segments, span);
    }

    /// Finds paths among tokens and not in a syntax tree, so that those in macros are found too.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let is_colons = |at: usize| match tokens.get(at..at + 2) {
            Some([TokenTree::Punct(a), TokenTree::Punct(b)]) => {
                (a.as_char(), a.spacing(), b.as_char()) == (':', Spacing::Joint, ':')
            }
            _ => false,
        };
        let text_before =
            |at: usize, distance: usize| match at.checked_sub(distance).map(|it| &tokens[it]) {
                None | Some(TokenTree::Group(_)) => String::new(),
                Some(token) => token.to_string(),
            };
        for (start, token) in tokens.iter().enumerate() {
            let first = match token {
                TokenTree::Ident(first) => first,
                TokenTree::Group(group) => {
                    self.add_tokens(group.stream());
                    continue;
                }
                _ => continue,
            };
            if first == "unsafe" {
                self.module.unsafe_locations.push(self.source.location(first.span()));
            }
            let is_member = text_before(start, 1) == "." && text_before(start, 2) != ".";
            if is_member || text_before(start, 1) == "fn" || (start >= 2 && is_colons(start - 2)) {
                continue;
            }
            let (mut segments, mut end) = (vec![first.to_string()], start + 1);
            while let Some(TokenTree::Ident(next)) = tokens.get(end + 2).filter(|_| is_colons(end))
            {
                segments.push(next.to_string());
                end += 3;
            }
            // A single word in lower case is a variable, unless it is called.
            let is_called = is_colons(end)
                || matches!(tokens.get(end), Some(TokenTree::Group(it)) if it.delimiter() == Delimiter::Parenthesis);
            if segments.len() > 1 || is_called || segments[0].starts_with(char::is_uppercase) {
                self.mention(segments, first.span());
            }
        }
    }
}

impl Visit<'_> for Collector<'_> {
    fn visit_item_use(&mut self, item: &ItemUse) {
        if item.leading_colon.is_none() {
            self.add_use(&[], &item.tree);
        }
    }
}

fn is_exported_macro(item: &Item) -> bool {
    let is_export = |attribute: &Attribute| attribute.path().is_ident("macro_export");
    matches!(item, Item::Macro(definition) if definition.attrs.iter().any(is_export))
}

impl Crate {
    fn read(root_file: &Path) -> Self {
        let mut found = Self::default();
        found.add_file(&["crate".into()], root_file, root_file.parent().unwrap());
        found
    }

    fn add_file(&mut self, module: &[String], file: &Path, children_folder: &Path) {
        let text = fs::read_to_string(file).unwrap_or_else(|cause| panic!("{file:?}: {cause}"));
        let path_folder = file.parent().unwrap().to_owned();
        let source = Source { file, children_folder: children_folder.into(), path_folder };
        self.add_items(module, &syn::parse_file(&text).unwrap().items, &source);
    }

    fn add_items(&mut self, path: &[String], items: &[Item], source: &Source) {
        self.modules.entry(path.to_vec()).or_default();
        for item in items.iter().filter(|item| !is_test_only(item)) {
            if let Item::Mod(child) = item {
                self.add_child(path, child, source);
            } else if let Item::Macro(call) = item
                && let Ok(inner) = call.mac.parse_body::<syn::File>()
            {
                self.add_items(path, &inner.items, source);
            } else {
                let module = self.modules.get_mut(path).unwrap();
                let known = module.mentions.len();
                module.add_item(item, source);
                if is_exported_macro(item) {
                    module.mentions.truncate(known);
                }
            }
        }
    }

    /// Where `cfg` chooses among several files for one module, the module has them all.
    fn add_child(&mut self, parent: &[String], child: &ItemMod, source: &Source) {
        let path = joined(parent, &child.ident);
        let folder = source.children_folder.join(child.ident.to_string());
        if let Some((_, items)) = &child.content {
            let inner = Source { children_folder: folder.clone(), path_folder: folder, ..*source };
            return self.add_items(&path, items, &inner);
        }
        let chosen = path_attributes(&child.attrs);
        for file in chosen.iter().map(|file| source.path_folder.join(file)) {
            self.add_file(&path, &file, file.parent().unwrap());
        }
        let usual = [folder.with_extension("rs"), folder.join("mod.rs")];
        match usual.iter().find(|file| file.exists()) {
            Some(file) => self.add_file(&path, file, &folder),
            None => assert!(!chosen.is_empty(), "no file for `{}`", path.join("::")),
        }
    }

    /// Adds to `passed` each module and item that `segments` lead through, from inside `module`.
    /// Returns what they end at. `trail` has the look-ups under way, as globs may import each other.
    fn resolve(
        &self,
        module: &[String],
        segments: &[String],
        passed: &mut Vec<Definition>,
        trail: &mut Vec<Vec<String>>,
    ) -> Vec<Definition> {
        let mut reached = vec![Definition { module: module.to_vec(), item: None }];
        for name in segments {
            let mut next = Vec::new();
            for definition in reached {
                match definition.item {
                    Some(_) => next.push(definition),
                    None => next.extend(self.look_up(&definition.module, name, passed, trail)),
                }
            }
            passed.extend(next.iter().cloned());
            reached = next;
        }
        reached
    }

    /// All that `name` may mean in the module at `path`.
    fn look_up(
        &self,
        path: &[String],
        name: &String,
        passed: &mut Vec<Definition>,
        trail: &mut Vec<Vec<String>>,
    ) -> Vec<Definition> {
        let whole = |module: &[String]| Definition { module: module.to_vec(), item: None };
        match name.as_str() {
            "crate" => return vec![whole(&path[..1])],
            "self" => return vec![whole(path)],
            "super" if path.len() > 1 => return vec![whole(&path[..path.len() - 1])],
            _ => {}
        }
        let (module, child, mut found) = (&self.modules[path], joined(path, name), Vec::new());
        if self.modules.contains_key(&child) {
            found.push(whole(&child));
        }
        if module.items.contains(name) {
            found.push(Definition { module: path.to_vec(), item: Some(name.clone()) });
        }
        if trail.contains(&child) {
            return found;
        }
        trail.push(child);
        let mut is_explicit = !found.is_empty();
        for import in module.imports.iter().filter(|import| import.name == *name) {
            found.extend(self.resolve(path, &import.segments, passed, trail));
            is_explicit = true;
        }
        for glob in module.imports.iter().filter(|import| !is_explicit && import.name == "*") {
            for source in self.resolve(path, &glob.segments, &mut Vec::new(), trail) {
                if source.item.is_none() {
                    found.extend(self.look_up(&source.module, name, passed, trail));
                }
            }
        }
        trail.pop();
        found
    }

    /// The graph of each level, by the level's parent.
    fn graphs(&self) -> BTreeMap<ModulePath, Graph> {
        let mut graphs = BTreeMap::<_, Graph>::new();
        for (path, module) in &self.modules {
            let mut seen = BTreeSet::new();
            for mention in module.mentions.iter().filter(|it| seen.insert((&it.item, &it.segments)))
            {
                let user = Definition { module: path.clone(), item: mention.item.clone() };
                let mut passed = Vec::new();
                self.resolve(path, &mention.segments, &mut passed, &mut Vec::new());
                for used in passed {
                    let depth = path.iter().zip(&used.module).take_while(|(a, b)| a == b).count();
                    if let (Some(from), Some(to)) = (user.node_at(depth), used.node_at(depth)) {
                        let edges = graphs.entry(path[..depth].to_vec()).or_default().entry(from);
                        edges.or_default().entry(to).or_insert(mention.location.clone());
                    }
                }
            }
        }
        graphs
    }

    /// One cycle for each group of siblings that reach each other, with a line for each edge.
    fn cycles(&self) -> Vec<String> {
        let mut cycles = Vec::new();
        for (parent, graph) in self.graphs() {
            let mut children =
                Vec::from_iter(graph.keys().filter(|it| matches!(it, Node::Child(_))));
            while let Some(child) = children.pop() {
                let mut round_trips = Vec::new();
                children.retain(|other| {
                    let trip = route(&graph, other, child).zip(route(&graph, child, other));
                    round_trips.extend(trip.clone().map(|(out, back)| [out, back].concat()));
                    trip.is_none()
                });
                if let Some(shortest) = round_trips.into_iter().min_by_key(Vec::len) {
                    cycles.push(format!(
                        "a cycle in `{}`:\n{}",
                        parent.join("::"),
                        shortest.concat()
                    ));
                }
            }
        }
        cycles
    }

    /// The file and line of each `unsafe` outside the `allowed` modules. Adds the others' names to `used`.
    fn stray_unsafe<'a>(&self, allowed: &[&'a str], used: &mut BTreeSet<&'a str>) -> Vec<String> {
        let mut stray = Vec::new();
        for (path, module) in self.modules.iter().filter(|(_, it)| !it.unsafe_locations.is_empty())
        {
            let path = path.join("::");
            let covers = |name: &&&str| {
                **name == path || (**name != "crate" && path.starts_with(&format!("{name}::")))
            };
            match allowed.iter().find(covers) {
                Some(name) => _ = used.insert(name),
                None => stray.extend(
                    module
                        .unsafe_locations
                        .iter()
                        .map(|at| format!("`unsafe` in `{path}` at {at}")),
                ),
            }
        }
        stray
    }
}

impl Module {
    fn add_item(&mut self, item: &Item, source: &Source) {
        let name = item_name(item);
        if !matches!(item, Item::Impl(_)) {
            self.items.extend(name.clone());
        }
        let is_use = matches!(item, Item::Use(_));
        let holder = (!is_use).then(|| name.unwrap_or_default());
        let mut collector = Collector { module: self, source, item: holder };
        collector.visit_item(item);
        if !is_use {
            collector.add_tokens(item.to_token_stream());
        }
    }
}

impl Definition {
    /// The node that holds this definition, in the graph of its ancestor whose path has `depth` names.
    fn node_at(&self, depth: usize) -> Option<Node> {
        match self.module.get(depth) {
            Some(child) => Some(Node::Child(child.clone())),
            None => self.item.clone().map(Node::ParentItem),
        }
    }
}

impl std::fmt::Display for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Child(name) => write!(f, "{name}"),
            Self::ParentItem(name) => write!(f, "super::{name}"),
        }
    }
}

/// A line for each edge of the shortest way from `start` to `goal`.
fn route(graph: &Graph, start: &Node, goal: &Node) -> Option<Vec<String>> {
    let (mut queue, mut seen) = (VecDeque::from([(start, Vec::new())]), BTreeSet::from([start]));
    while let Some((node, lines)) = queue.pop_front() {
        if node == goal {
            return Some(lines);
        }
        for (next, location) in graph.get(node).into_iter().flatten() {
            if seen.insert(next) {
                queue.push_back((
                    next,
                    joined(&lines, format!("  {node} uses {next} at {location}\n")),
                ));
            }
        }
    }
    None
}

/// All packages but tests, benchmarks and examples.
fn product() -> Vec<Package> {
    let is_tool = |file: &PathBuf| {
        ["tests", "benches", "examples"].iter().any(|it| file.starts_with(root().join(it)))
    };
    let mut packages = workspace_packages();
    packages.retain(|it| !it.crate_roots.iter().any(is_tool));
    assert!(packages.iter().any(|it| it.name == "luge-analyzer" && it.crate_roots.len() == 2));
    packages
}

#[test]
fn imports_point_one_way() {
    let roots = product().into_iter().flat_map(|package| package.crate_roots);
    let cycles = Vec::from_iter(roots.flat_map(|file| Crate::read(&file).cycles()));
    assert!(cycles.is_empty(), "\n{}", cycles.join("\n"));
}

#[test]
fn unsafe_stays_in_the_listed_modules() {
    let mut problems = Vec::new();
    for Package { name, crate_roots, .. } in product() {
        let listed = UNSAFE_MODULES.iter().find(|(package, _)| *package == name);
        let (allowed, mut used) = (listed.map_or(&[][..], |(_, all)| all), BTreeSet::new());
        for file in crate_roots {
            problems.extend(Crate::read(&file).stray_unsafe(allowed, &mut used));
        }
        let unused = allowed.iter().filter(|module| !used.contains(*module));
        problems.extend(
            unused.map(|module| format!("`{module}` of {name} no longer needs to be listed")),
        );
    }
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

/// The crate that has these files, the first of which is its root.
fn crate_of(files: &[(&str, &str)]) -> Crate {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), text).unwrap();
    }
    Crate::read(&folder.path().join(files[0].0))
}

#[test]
fn a_cycle_is_shown_with_the_file_and_line_of_each_edge() {
    let cycles = crate_of(&[
        ("lib.rs", "mod a; mod b; #[path = \"other/file.rs\"] mod c; pub use c::C;"),
        ("a.rs", "mod inner;"),
        ("a/inner.rs", "\nuse crate::{b::{self, B}};"),
        ("b/mod.rs", "pub struct B(crate::C);"),
        ("other/file.rs", "pub struct C;\n\nfn f() { super::a::g() }"),
    ])
    .cycles();
    let [cycle] = &cycles[..] else { panic!("{cycles:?}") };
    let edges =
        [("a uses b", "a/inner.rs:2"), ("b uses c", "b/mod.rs:1"), ("c uses a", "file.rs:3")];
    assert_eq!(cycle.lines().count(), 1 + edges.len(), "{cycle}");
    for (line, (edge, location)) in cycle.lines().skip(1).zip(edges) {
        assert!(line.contains(edge) && line.ends_with(location), "{cycle}");
    }
}

#[test]
fn every_way_of_naming_a_sibling_is_seen() {
    // `a` uses `b`, so any use of `a` by `b` closes a cycle.
    let has_cycle = |parent: &str, b: &str| {
        let a = "use super::b::B; pub struct A; pub fn f() {}";
        let text = format!("mod p {{ {parent} mod a {{ {a} }} mod b {{ pub struct B; {b} }} }}");
        !crate_of(&[("lib.rs", &text)]).cycles().is_empty()
    };
    for (parent, b) in [
        ("", "use super::a::A;"),
        ("", "use crate::p::{a as other};"),
        ("", "use super::a::*;"),
        ("", "fn g() { use super::{a::{A}}; }"),
        ("", "fn g() -> Vec<crate::p::a::A> {}"),
        ("", "fn g() { let _ = 0..super::a::f(); }"),
        ("", "fn g() { println!(\"{}\", super::a::f()) }"),
        ("", "macro_rules! m { () => { $crate::p::a::f() } }"),
        ("", "thread_local! { static S: super::a::A = 0; }"),
        ("", "mod deep { use super::super::a; }"),
        ("", "use super::*; fn g() { a::f() }"),
        ("pub use a::A as Renamed;", "use super::Renamed;"),
        ("pub use self::a::*;", "use super::A;"),
        ("use a::A; struct Hub(A);", "use super::Hub;"),
        ("struct Hub; impl Hub { fn g() { h() } } fn h() { a::f() }", "use super::Hub;"),
    ] {
        assert!(has_cycle(parent, b), "{parent} {b}");
    }
    for (parent, b) in [
        ("", "/// See [`super::a::A`].\nfn g(a: u8) { a.f() }"),
        ("", "#[cfg(test)] mod tests { use crate::p::a::A; }"),
        ("struct Plain; fn run() { a::f() }", "use super::Plain;"),
        ("struct Owner(b::B);", "use super::Owner;"),
        ("pub use a::A; pub use std::fmt;", "use super::fmt;"),
    ] {
        assert!(!has_cycle(parent, b), "{parent} {b}");
    }
}

#[test]
fn unsafe_is_found_in_any_form() {
    let text = "mod sys { mod inner { unsafe fn f() {} } }\n\
                mod system { #[unsafe(no_mangle)] fn f() {} }\n\
                mod other { fn f() { m!(unsafe {}) } }\n\
                /// Nothing here is unsafe.\nfn g() {}";
    let allowed = ["crate", "crate::sys"];
    let mut used = BTreeSet::new();
    let stray = crate_of(&[("lib.rs", text)]).stray_unsafe(&allowed, &mut used);
    assert!(matches!(&stray[..], [a, b] if a.ends_with(":3") && b.ends_with(":2")), "{stray:?}");
    assert_eq!(used, BTreeSet::from(["crate::sys"]));
}
