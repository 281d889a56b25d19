//! The user's Cargo and compiler, and the runtime that they compile for luge.

mod archive;
pub mod cargo;
pub mod config;
pub mod constructors;
pub mod runtime;
pub mod sources;
pub mod toolchain;

use std::path::{Path, PathBuf};

use self::cargo::Cargo;
use self::config::Config;
use self::runtime::{Platform, Recipe};
use self::toolchain::Toolchain;
use crate::Result;

/// The folder with the runtime's libraries for C. They go into `spare` if the user's cache cannot be written.
pub fn c_runtime(spare: &Path) -> Result<PathBuf> {
    let cargo = Cargo::new(Vec::new());
    let config = Config::of(&cargo)?;
    let toolchain = Toolchain::find(&cargo, &config)?;
    let recipe = Recipe::new(toolchain, std::path::absolute(spare)?, &cargo, &config)?;
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    recipe.find_or_build(&Platform { target, sysroot: None }, false)
}
