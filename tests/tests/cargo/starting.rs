//! The runtime starts before `main`, and must not disturb what the program does then.

use luge_tests::{Project, Run, luge, tool};

use crate::{looping, names};

/// An allocator that aborts unless `set_up` has been called.
const LATE_ALLOCATOR: &str = r#"
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    static IS_READY: AtomicBool = AtomicBool::new(false);
    struct Late;
    unsafe impl GlobalAlloc for Late {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            if !IS_READY.load(SeqCst) { std::process::abort() }
            System.alloc(layout)
        }
        unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) { System.dealloc(pointer, layout) }
    }
    #[global_allocator] static ALLOCATOR: Late = Late;
    #[inline(never)] pub extern "C" fn set_up() { IS_READY.store(true, SeqCst) }
"#;
const CONSTRUCTOR: &str =
    r#"#[used] #[link_section = ".init_array"] static SET_UP: extern "C" fn() = set_up;"#;

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_with_a_constructor_keep_their_allocator_and_their_overflow_message() {
    let project = Project::new("constructed", "early = { path = \"early\" }");
    project.package("early", "early", "");
    project.write("early/src/lib.rs", &format!("{LATE_ALLOCATOR}{CONSTRUCTOR}"));
    project.write(
        "src/main.rs",
        "use early as _;
         #[inline(never)] fn deep(depth: u64) -> u64 {
             let room = std::hint::black_box([depth; 512]);
             if room[0] == u64::MAX { 0 } else { deep(depth + 1) + room[1] }
         }
         fn main() { deep(0); }",
    );
    for arguments in [&["build"][..], &["build", "--min-instructions", "1"]] {
        let program = project.inside(luge(arguments)).succeeds().stdout;
        let options = "crash_dump=crash.luge import=malloc";
        let ran = project.inside(tool(program.trim())).env("LUGE_OPTIONS", options).run();
        assert!(ran.stderr.contains("has overflowed its stack"), "{ran}");
        let stacks = project.inside(luge(&["stacks", "crash.luge"])).succeeds().stdout;
        assert!(stacks.contains("constructed::deep"), "{stacks}");
        std::fs::remove_file(project.path().join("crash.luge")).unwrap();
    }
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_of_libraries_for_c_leave_the_allocator_to_their_host() {
    let project = Project::new("guest", "[lib]\ncrate-type = [\"cdylib\", \"staticlib\"]");
    let entry =
        "#[no_mangle] pub extern \"C\" fn enter() { set_up(); works(); panic!(\"no cheese\") }";
    project.write("host.c", "void enter(void); int main(void) { enter(); }");
    project.write("src/lib.rs", LATE_ALLOCATOR);
    project.inside(luge(&["build"])).succeeds();
    // Each of two libraries has its own runtime. The one that is linked last starts first, and records.
    let built = project.built("luge/debug");
    std::fs::copy(built.join("libguest.so"), project.path().join("libtwin.so")).unwrap();
    project.write("src/lib.rs", &format!("{LATE_ALLOCATOR}{}{entry}", looping("works")));
    project.inside(luge(&["build"])).succeeds();
    let twin = ["-Wl,--no-as-needed", "./libtwin.so"];
    for (first, library, flags) in [
        (&[][..], "libguest.so", &[][..]),
        (&[], "libguest.a", &["-Wl,-u,luge_rust_start"]),
        (&twin, "libguest.so", &[]),
    ] {
        let (library, options) = (built.join(library), "crash_dump=trace.luge import=malloc");
        project
            .inside(tool("cc"))
            .args(["host.c", "-o", "host"])
            .args(first)
            .arg(library)
            .args(flags)
            .succeeds();
        let ran = project.inside(tool("./host")).env("LUGE_OPTIONS", options).run();
        assert!(ran.stderr.contains("no cheese"), "{ran}");
        assert_eq!(names(&project), ["guest::works"]);
        let stacks = project.inside(luge(&["stacks", "trace.luge"])).succeeds().stdout;
        assert!(stacks.contains("panicked at"), "{stacks}");
        std::fs::remove_file(project.path().join("trace.luge")).unwrap();
    }
}
