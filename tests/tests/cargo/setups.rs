//! Projects as their users have set them up.

use std::collections::BTreeMap;
use std::fs;

use luge_tests::{Project, Run, luge, report, tool};

use crate::{looping, names, write_script};

/// It passes on what it sees, and fails if its compiler or one that it runs takes unstable code.
const BUILD_SCRIPT: &str = r##"
    use std::env::{var, var_os};
    fn main() {
        builder::builds();
        println!("cargo::rerun-if-changed=build.rs");
        assert!(cfg!(users_flag) && option_env!("RUSTC_BOOTSTRAP").is_none() && var_os("RUSTC_BOOTSTRAP").is_none());
        assert_eq!(var("CARGO_ENCODED_RUSTFLAGS").unwrap(), "--cfg=users_flag");
        let own = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        let section: Vec<_> = std::hint::black_box(b"pam_rtsni_yarx").iter().rev().copied().collect();
        assert!(!own.windows(section.len()).any(|it| it == section));
        let probe = var("OUT_DIR").unwrap() + "/probe.rs";
        std::fs::write(&probe, "#![feature(never_type)] fn main() {}").unwrap();
        let mut rustc = std::process::Command::new(var("RUSTC_WRAPPER").unwrap());
        rustc.args([&var("RUSTC").unwrap(), &probe, "--target", &var("TARGET").unwrap(), "--out-dir", &var("OUT_DIR").unwrap()]);
        assert!(String::from_utf8(rustc.output().unwrap().stderr).unwrap().contains("E0554"));
    }"##;

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_a_project_unchanged_and_as_its_user_has_set_it_up() {
    let manifest = "helper = { path = \"helper\" }\n[build-dependencies]\nbuilder = { path = \"builder\" }\n\
                    [profile.release]\nlto = \"thin\"\nstrip = true\npanic = \"abort\"";
    let project = Project::new("plain-app", manifest);
    project.package("helper", "helper", "").write("helper/src/lib.rs", &looping("helps"));
    project.package("builder", "builder", "").write("builder/src/lib.rs", &looping("builds"));
    project.write("build.rs", BUILD_SCRIPT).write(
        "src/main.rs",
        &(looping("works")
            + "fn main() { assert!(cfg!(users_flag)); works(); helper::helps(); println!(\"{:?}\", std::env::args().nth(1)); \
               std::process::exit(std::env::args().count() as i32 - 1) }"),
    );
    project.write(
        ".cargo/config.toml",
        "[build]\nrustflags = [\"--cfg=users_flag\"]\nrustc-wrapper = \"./wrap\"",
    );
    write_script(&project.path().join("wrap"), "echo \"$@\" >> \"${0%wrap}.log\"; exec \"$@\"");
    let run = |arguments: &[&str]| project.inside(luge(arguments));

    let ran = run(&["run", "--", "--crates"]).ends_saying(1, &["flame.svg", "plain_app::works"]);
    assert_eq!(ran.stdout, "Some(\"--crates\")\n");
    assert!(
        fs::read_to_string(project.path().join("flame.svg")).unwrap().contains("plain_app::works")
    );
    assert_eq!(names(&project), ["helper::helps", "plain_app::works"]);
    assert!(fs::read_to_string(project.path().join(".log")).unwrap().contains("-Zinstrument-xray"));

    // Dormant until it is asked, and built again when the choice of crates changes.
    for (profile, folder, glob, expected) in [
        ("dev", "debug", "help*", "helper::helps"),
        ("dev", "debug", "plain-app", "plain_app::works"),
        ("release", "release", "plain-app", "plain_app::works"),
    ] {
        let program = project.built(&format!("luge/{folder}/plain-app"));
        run(&["build", "--profile", profile, "--crates", glob]).succeeds();
        assert_eq!(tool(program.to_str().unwrap()).succeeds().stdout, "None\n");
        run(&["record", "--"]).arg(&program).succeeds();
        assert_eq!(names(&project), [expected]);
    }
    assert!(
        !run(&["build", "--crates=plain-app", "--release"]).succeeds().stderr.contains("Compiling")
    );
    run(&["build", "--crates", "halper"]).ends_saying(1, &["matches no crate"]);
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_honour_the_attribute_and_count_nothing_twice() {
    let project = Project::new("annotated", "luge = { path = LUGE }");
    project.write("src/main.rs", include_str!("../../programs/mixed.rs"));
    project.inside(luge(&["run", "--min-instructions", "1", "--min-duration", "0"])).succeeds();
    let report = report(&project.path().join("trace.luge"));
    report.assert_whole();
    let is_own = |name: &str| {
        let function = luge_format::symbol::bare_name(name);
        function.contains("annotated::") || function.contains("luge") || name == "renamed"
    };
    let own = report.calls().into_iter().filter(|it| is_own(it.0));
    let expected = [
        ("annotated::main", 1),
        ("annotated::plain", 7),
        ("annotated::Store::get", 2),
        ("annotated::waits", 1),
        ("annotated::Speak::provided", 1),
        ("<u16 as annotated::Speak>::provided", 1),
        ("renamed", 1),
    ];
    assert_eq!(BTreeMap::from_iter(own), expected.into());
    assert_eq!(report.0["warnings"], serde_json::json!([]));
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_a_cdylib_that_a_macro_and_a_documentation_test_also_use() {
    let manifest = "both = { path = \"both\" }\nsame = { path = \"same\" }";
    let project = Project::new("sharing", manifest);
    project.package("both", "both", "[lib]\ncrate-type = [\"cdylib\", \"rlib\"]");
    project.write(
        "both/src/lib.rs",
        &(looping("works") + "#[no_mangle] pub extern \"C\" fn enter() { works() }"),
    );
    project.package("same", "same", "both = { path = \"../both\" }\n[lib]\nproc-macro = true");
    project.write(
        "same/src/lib.rs",
        "use proc_macro::TokenStream;
         #[proc_macro] pub fn same(input: TokenStream) -> TokenStream { both::works(); input }",
    );
    project.write("src/main.rs", "fn main() { same::same!(both::works()); }");
    let ran = project.inside(luge(&["run"])).succeeds();
    assert!(!ran.stderr.contains("collision"), "{ran}");
    assert_eq!(report(&project.path().join("trace.luge")).number("both::works", "calls"), 1);
    project.write(
        "src/lib.rs",
        "//! ```\n//! both::works();\n//! ```\n#[test] fn tests() { both::works() }",
    );
    let ran = project.inside(luge(&["test"])).succeeds();
    assert_eq!(ran.stdout.matches("test result: ok. 1 passed").count(), 2, "{ran}");

    // The shared library has the runtime, so that a host with none can be recorded.
    let built = project.inside(luge(&["build", "-p", "both"])).succeeds().stdout;
    let library = built.lines().find(|path| path.ends_with("libboth.so")).unwrap();
    let host = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).enter()";
    project.inside(luge(&["record", "--", "python3", "-c", host, library])).succeeds();
    assert_eq!(names(&project), ["both::works"]);
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_a_workspace_with_no_std_members() {
    let project = Project::new("hosted", "");
    let manifest = fs::read_to_string(project.path().join("Cargo.toml")).unwrap();
    project.write(
        "Cargo.toml",
        &(manifest + "members = [\"guest\", \"bare\"]\n[profile.release]\npanic = \"abort\""),
    );
    let no_std =
        "#![no_std]\n#[panic_handler] fn halt(_: &core::panic::PanicInfo) -> ! { loop {} }\n";
    project.package("guest", "guest", "[lib]\ncrate-type = [\"staticlib\", \"cdylib\"]");
    project.write(
        "guest/src/lib.rs",
        &format!("{no_std}#[no_mangle] pub extern \"C\" fn one() -> u32 {{ 1 }}"),
    );
    project.package("bare", "bare", "").write(
        "bare/src/main.rs",
        &format!("#![no_main]\n{no_std}#[link(name = \"c\")] extern \"C\" {{}}\n#[no_mangle] extern \"C\" fn main() -> i32 {{ 0 }}"),
    );
    project.write("src/main.rs", &(looping("works") + "fn main() { works() }"));
    let run = |arguments: &[&str]| project.inside(luge(arguments));

    let expected = ["bare", "hosted", "libguest.a", "libguest.so"];
    let expected =
        expected.map(|name| format!("{}\n", project.built("luge/release").join(name).display()));
    assert_eq!(run(&["build", "--release", "--workspace"]).succeeds().stdout, expected.concat());
    run(&["run", "--release", "-p", "hosted"]).succeeds();
    assert_eq!(names(&project), ["hosted::works"]);
    run(&["run", "--release", "-p", "bare"]).ends_saying(125, &["bare` is `no_std`"]);
}

#[test]
#[ignore = "interop: needs the registry and mold"]
fn cargo_builds_keep_their_symbols_with_any_linker() {
    let project = Project::new("linked", "");
    project.write("src/main.rs", &(looping("works") + "fn main() { works() }"));
    for flags in
        ["-Clink-arg=-fuse-ld=mold", "-C link-arg=-s", "-Cstrip=symbols -Clink-arg=-fuse-ld=bfd"]
    {
        project.inside(luge(&["run", "--release"])).env("RUSTFLAGS", flags).succeeds();
        assert_eq!(names(&project), ["linked::works"]);
    }
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_that_keep_metadata_apart_find_the_runtime_of_a_dependency() {
    let project = Project::new("apart", "inner = { path = \"inner\" }");
    project.package("inner", "inner", "luge = { path = LUGE }");
    project.write("inner/src/lib.rs", "#[luge::instrument_sled] pub fn helps() {}");
    project.write("src/main.rs", &(looping("works") + "fn main() { works(); inner::helps() }"));
    // Cargo has renamed the flag.
    let known = tool("cargo").args(["-Z", "help"]).succeeds().stdout;
    let flag = if known.contains("no-embed-metadata") {
        "-Zno-embed-metadata"
    } else {
        "-Zembed-metadata=no"
    };
    let mut run = project.inside(luge(&[flag, "run", "--target-dir"]));
    run.arg(project.built("apart")).env("RUSTC_BOOTSTRAP", "1").succeeds();
    assert_eq!(names(&project), ["apart::works", "inner::helps"]);
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_have_their_panics_dumped_and_their_allocator_left_alone() {
    let project = Project::new("panicking", "[profile.release]\nlto = true\npanic = \"abort\"");
    project.write(
        "src/main.rs",
        r#"use std::alloc::{GlobalAlloc, Layout, System};
        static CALLS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        struct Counting;
        unsafe impl GlobalAlloc for Counting {
            unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
                CALLS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                System.alloc(layout)
            }
            unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) { System.dealloc(pointer, layout) }
        }
        #[global_allocator] static ALLOCATOR: Counting = Counting;
        #[inline(never)] fn fails() { panic!("out of {}", std::hint::black_box("cheese")) }
        fn main() { println!("{CALLS:?}"); fails() }"#,
    );
    for profile in ["dev", "release"] {
        let program = project.inside(luge(&["build", "--profile", profile])).succeeds().stdout;
        let run = |options| project.inside(tool(program.trim())).env("LUGE_OPTIONS", options).run();
        assert_eq!(run("output=stream.luge").stdout, run("").stdout);

        assert_eq!(run("crash_dump=crash.luge").status, run("").status);
        let stacks = project.inside(luge(&["stacks", "crash.luge"])).succeeds().stdout;
        assert!(
            stacks.contains("out of cheese") && stacks.contains("panicking::fails"),
            "{stacks}"
        );
        fs::remove_file(project.path().join("crash.luge")).unwrap();
    }
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_on_a_stable_toolchain_stay_stable() {
    let project = Project::new("steady", "");
    let build = || project.inside(luge(&["build"]));
    project.write("src/main.rs", "#![feature(never_type)] fn main() {}");
    build().ends_saying(101, &["never_type"]);
    project.write("src/main.rs", "fn main() { let _ = option_env!(\"RUSTC_BOOTSTRAP\"); }");
    build().ends_saying(0, &["Compiling"]);
    let again = build().succeeds();
    assert!(!again.stderr.contains("Compiling"), "{again}");
}
