//! `luge clib`: the runtime for C and C++ programs.

use std::fs;
use std::path::Path;

use crate::private::Mode;
use crate::rust_tools::runtime::{SHARED_LIBRARY, STATIC_LIBRARY};
use crate::rust_tools::{self, sources};
use crate::{Result, output};

pub fn clib(folder: &Path) -> Result {
    fs::create_dir_all(folder).map_err(|cause| output::cannot_write(folder, &cause))?;
    let temporary = tempfile::tempdir_in(folder)?;
    let write = |name: &str, bytes: &[u8]| {
        output::write_with_mode(&folder.join(name), Mode::PUBLIC, |out| {
            Ok(out.write_all(bytes).and_then(|()| out.flush())?)
        })
    };
    let runtime = rust_tools::c_runtime(temporary.path())?;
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
