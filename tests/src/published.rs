//! Published crates, fetched from the registry and annotated by script.

use std::fs;
use std::path::{Path, PathBuf};

use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Item, Signature, parse_quote};

use crate::{Project, Run, root, tool};

pub const CRATES: [(&str, &str); 2] = [("pulldown-cmark", "0.13.0"), ("serde_json", "1.0.140")];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Annotate {
    Nothing,
    /// The attribute on every `impl` block, trait and inline module, and their choice applied to
    /// the functions outside them.
    Containers,
    /// The attribute on every function that is not `const`, nested ones included.
    EveryFunction,
}

impl Annotate {
    fn function(self, signature: &Signature, attributes: &mut Vec<Attribute>) {
        if self == Self::EveryFunction && signature.constness.is_none() {
            attributes.push(parse_quote!(#[::luge::instrument_sled]));
        }
    }
}

impl VisitMut for Annotate {
    fn visit_file_mut(&mut self, file: &mut syn::File) {
        if *self != Self::Containers {
            return visit_mut::visit_file_mut(self, file);
        }
        for item in &mut file.items {
            match item {
                Item::Impl(syn::ItemImpl { attrs, .. })
                | Item::Trait(syn::ItemTrait { attrs, .. })
                | Item::Mod(syn::ItemMod { attrs, content: Some(_), .. }) => {
                    attrs.push(parse_quote!(#[::luge::instrument_sled]));
                }
                Item::Fn(function) if function.sig.constness.is_none() => {
                    function.attrs.push(parse_quote!(#[::luge::instrument_sled(auto)]));
                }
                _ => {}
            }
        }
    }

    fn visit_item_fn_mut(&mut self, node: &mut syn::ItemFn) {
        self.function(&node.sig, &mut node.attrs);
        visit_mut::visit_item_fn_mut(self, node);
    }

    fn visit_impl_item_fn_mut(&mut self, node: &mut syn::ImplItemFn) {
        self.function(&node.sig, &mut node.attrs);
        visit_mut::visit_impl_item_fn_mut(self, node);
    }

    fn visit_trait_item_fn_mut(&mut self, node: &mut syn::TraitItemFn) {
        if node.default.is_some() {
            self.function(&node.sig, &mut node.attrs);
        }
        visit_mut::visit_trait_item_fn_mut(self, node);
    }
}

fn annotate_folder(folder: &Path, mut how: Annotate) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            annotate_folder(&path, how);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let mut file = syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap();
            how.visit_file_mut(&mut file);
            fs::write(path, prettyplease::unparse(&file)).unwrap();
        }
    }
}

/// A project that runs real work through both crates, and its built program.
pub fn build(name: &str, how: Annotate) -> (Project, PathBuf) {
    let [(_, markdown), (_, json)] = CRATES;
    let dependencies = format!(
        "luge = {{ path = LUGE }}\nserde_json = \"={json}\"\n\
         pulldown-cmark = {{ version = \"={markdown}\", default-features = false, features = [\"html\"] }}"
    );
    let project = Project::new(name, &dependencies);
    project.write("src/main.rs", include_str!("../programs/published.rs"));
    let metadata = project.cargo(&["metadata", "--format-version=1"]).json();

    let mut patches = String::new();
    for (name, _) in CRATES {
        let package = metadata["packages"].as_array().unwrap().iter().find(|it| it["name"] == name);
        let source =
            Path::new(package.unwrap()["manifest_path"].as_str().unwrap()).parent().unwrap();
        let copy = project.path().join(name);
        tool("cp").arg("-r").arg(source).arg(&copy).succeeds();
        annotate_folder(&copy.join("src"), how);
        let manifest = fs::read_to_string(copy.join("Cargo.toml")).unwrap();
        let luge = format!(
            "[dependencies.luge]\npath = {:?}\ndefault-features = false\n",
            root().join("runtime")
        );
        fs::write(copy.join("Cargo.toml"), format!("{manifest}\n{luge}")).unwrap();
        patches += &format!("{name} = {{ path = \"{name}\" }}\n");
    }
    let excluded = CRATES.map(|(name, _)| name);
    project.package(
        ".",
        name,
        &format!("{dependencies}\n[patch.crates-io]\n{patches}[workspace]\nexclude = {excluded:?}"),
    );
    project.cargo(&["build", "--release"]);
    let program = project.built(&format!("release/{name}"));
    (project, program)
}
