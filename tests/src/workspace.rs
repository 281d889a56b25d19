//! The packages of this workspace, as Cargo lists them.

use std::path::PathBuf;

use serde_json::Value;

use crate::{Run, root, tool};

pub struct Package {
    pub name: String,
    pub is_published: bool,
    /// The root files of the package's library and commands.
    pub crate_roots: Vec<PathBuf>,
}

pub fn workspace_packages() -> Vec<Package> {
    let arguments = ["metadata", "--no-deps", "--format-version=1"];
    let metadata = tool("cargo").current_dir(root()).args(arguments).succeeds().json();
    metadata["packages"].as_array().unwrap().iter().map(package).collect()
}

fn package(metadata: &Value) -> Package {
    let mut crate_roots = Vec::new();
    for target in metadata["targets"].as_array().unwrap() {
        let kind = target["kind"][0].as_str().unwrap();
        if !["test", "bench", "example", "custom-build"].contains(&kind) {
            crate_roots.push(target["src_path"].as_str().unwrap().into());
        }
    }
    let name = metadata["name"].as_str().unwrap().to_owned();
    Package { name, is_published: metadata["publish"].is_null(), crate_roots }
}
