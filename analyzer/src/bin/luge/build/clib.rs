//! `luge clib`: the runtime for C and C++ programs.

use std::fs;
use std::path::Path;

use super::cargo::Cargo;
use super::config::Config;
use super::runtime::{Platform, Recipe, SHARED_LIBRARY, STATIC_LIBRARY};
use super::sources;
use super::toolchain::Toolchain;
use crate::private::Mode;
use crate::{Result, output};

pub fn clib(folder: &Path) -> Result {
    fs::create_dir_all(folder).map_err(|cause| output::cannot_write(folder, &cause))?;
    let (cargo, temporary) = (Cargo::new(Vec::new()), tempfile::tempdir_in(folder)?);
    let config = Config::of(&cargo)?;
    let toolchain = Toolchain::find(&cargo, &config)?;
    let recipe = Recipe::new(toolchain, std::path::absolute(&temporary)?, &cargo, &config)?;
    let write = |name: &str, bytes: &[u8]| {
        output::write_with_mode(&folder.join(name), Mode::PUBLIC, |out| {
            Ok(out.write_all(bytes).and_then(|()| out.flush())?)
        })
    };
    let platform = Platform { target: "x86_64-unknown-linux-gnu".into(), sysroot: None };
    let runtime = recipe.find_or_build(&platform, false)?;
    for name in [STATIC_LIBRARY, SHARED_LIBRARY] {
        write(name, &fs::read(runtime.join(name))?)?;
    }
    write("luge.h", sources::c_header())?;
    output::note(format_args!(
        "wrote `luge.h`, `libluge.a` and `libluge.so` in `{}`",
        folder.display()
    ));
    Ok(())
}
