//! With default settings, luge neither kills a confined program nor costs it more than it may.

mod costs;
mod limits;
mod seccomp;

use std::sync::LazyLock;

use luge_tests::{Built, Program};

/// A copy of its own for each test, which writes files beside it.
fn copy_of(program: &LazyLock<Built>) -> Built {
    Built::by_script("program", &format!("cp '{}' program", program.path.display()))
}

fn sandboxed() -> Built {
    static PROGRAM: LazyLock<Built> =
        LazyLock::new(|| Program::new("sandboxed").release().kept().build());
    copy_of(&PROGRAM)
}

fn costly() -> Built {
    static PROGRAM: LazyLock<Built> =
        LazyLock::new(|| Program::new("costly").release().kept().build());
    copy_of(&PROGRAM)
}
