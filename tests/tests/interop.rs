//! Outside tools judge what luge makes, and luge is used from outside its checkout.
//! `.ci/run` installs what these need.

use std::fs;
use std::path::{Path, PathBuf};

use luge_tests::{Program, Project, Run, build_folder, report, root, tool};

/// Runs the demo with the `installed` command, and traces two new projects: one as it is, and one
/// that has `dependency`. Any `patches` stand in for a registry that has luge's crates.
fn check_as_new_user(installed: &Path, dependency: &str, patches: Option<&str>) {
    let project = Project::new("untouched", "");
    project.write("src/main.rs", "fn main() { for _ in 0..100_000 {} }");
    let mut luge = project.inside(tool(installed.to_str().unwrap()));
    if let Some(patches) = patches {
        project.write(".cargo/config.toml", patches);
        // The cache knows a published crate only by its version, so it might hold an older runtime.
        luge.env("XDG_CACHE_HOME", project.path().join("cache"));
    }
    luge.arg("run").succeeds();
    assert_eq!(report(&project.path().join("trace.luge")).number("untouched::main", "calls"), 1);
    let drawn = fs::read_to_string(project.path().join("flame.svg")).unwrap();
    assert!(drawn.contains("untouched::main"));

    let project = Project::new("newcomer", dependency);
    fs::remove_file(project.path().join("Cargo.lock")).unwrap();
    project.write(
        "src/main.rs",
        "#[luge::instrument_sled] fn work() {}\nfn main() { work(); work() }",
    );
    let run = |arguments: &[&str]| {
        project.inside(tool(installed.to_str().unwrap())).args(arguments).succeeds()
    };
    assert!(run(&["demo"]).stdout.contains("0 events lost"));
    run(&["record", "--", "cargo", "run"]);
    report(&project.path().join("trace.luge")).assert_calls(&[("newcomer::work", 2)]);
}

fn install(source: &[&str], into: &Path) -> PathBuf {
    let mut cargo = tool("cargo");
    cargo.current_dir(into).args(["install", "--locked", "--debug", "--root", "."]).args(source);
    cargo
        .env("CARGO_TARGET_DIR", build_folder("installed"))
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .succeeds();
    into.join("bin/luge")
}

#[test]
#[ignore = "interop: needs git and the registry"]
fn it_installs_from_git() {
    let folder = tempfile::tempdir().unwrap();
    let script = "git ls-files -zco --exclude-standard | xargs -0 cp -P --parents -t \"$0\" && cd \"$0\" && git init -q \
                  && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm test";
    tool("sh").current_dir(root()).args(["-c", script]).arg(folder.path()).succeeds();
    let url = format!("file://{}", folder.path().display());
    check_as_new_user(
        &install(&["--git", &url], folder.path()),
        &format!("luge = {{ git = \"{url}\" }}"),
        None,
    );
}

#[test]
#[ignore = "interop: needs the registry"]
fn it_installs_from_its_packages() {
    let packages = luge_tests::workspace_packages();
    let names = Vec::from_iter(packages.iter().filter(|it| it.is_published).map(|it| &*it.name));
    let (folder, packed) = (tempfile::tempdir().unwrap(), build_folder("packed"));
    let mut cargo = tool("cargo");
    cargo.current_dir(root()).args([
        "package",
        "--allow-dirty",
        "--no-verify",
        "--exclude-lockfile",
    ]);
    cargo.args(names.iter().map(|name| format!("-p{name}")));
    cargo.arg("--target-dir").arg(&packed).succeeds();
    let unpacked = |name| folder.path().join(format!("{name}-{}", env!("CARGO_PKG_VERSION")));
    let mut patches = String::from("[patch.crates-io]\n");
    for &name in &names {
        let archive = packed.join(format!("package/{name}-{}.crate", env!("CARGO_PKG_VERSION")));
        tool("tar").current_dir(&folder).arg("xf").arg(archive).succeeds();
        assert!(
            ["LICENSE-MIT", "LICENSE-APACHE"].iter().all(|it| unpacked(name).join(it).is_file())
        );
        if name != "luge-analyzer" {
            patches += &format!("{name} = {{ path = {:?} }}\n", unpacked(name));
        }
    }
    fs::write(folder.path().join("patches.toml"), &patches).unwrap();
    let analyzer = unpacked("luge-analyzer");
    // A published package has its share of our lock file, which Cargo trims to fit.
    fs::copy(root().join("Cargo.lock"), analyzer.join("Cargo.lock")).unwrap();
    let trim = ["update", "--workspace", "--config", "../patches.toml"];
    tool("cargo").current_dir(&analyzer).args(trim).succeeds();
    let installed =
        install(&["--config", "patches.toml", "--path", analyzer.to_str().unwrap()], folder.path());
    let dependency = format!("luge = \"{}\"\n{patches}", env!("CARGO_PKG_VERSION"));
    check_as_new_user(&installed, &dependency, Some(&patches));
}

#[test]
#[ignore = "interop: needs objdump"]
fn a_leaf_is_its_own_code_and_two_nops() {
    let leaf = |attribute, name| {
        format!(
            "{attribute} #[unsafe(no_mangle)] pub fn {name}(x: u64) -> u64 {{ x.wrapping_mul(0x9e3779b97f4a7c15) ^ x >> 29 }}"
        )
    };
    let source = leaf("", "plain") + &leaf("#[luge::instrument_sled]", "traced");
    let library = Program::from_text("leaves", &source).kind("cdylib").release().build();
    let mnemonics = |name| {
        let listing = tool("objdump")
            .arg(format!("--disassemble={name}"))
            .arg(&library.path)
            .succeeds()
            .stdout;
        let mnemonic = |line: &str| Some(line.split('\t').nth(2)?.split(' ').next()?.to_owned());
        listing.lines().filter_map(mnemonic).collect::<Vec<_>>()
    };
    let (mut plain, mut traced) = (mnemonics("plain"), mnemonics("traced"));
    plain.extend(["nopq".into(), "nopq".into()]);
    plain.sort();
    traced.sort();
    assert_eq!(traced, plain);
}

#[test]
#[ignore = "interop: needs gdb"]
fn a_backtrace_from_inside_the_recorder_is_whole() {
    let program = Program::new("api").flags(&["-g"]).build();
    let mut gdb = tool("gdb");
    gdb.current_dir(program.folder()).args([
        "-batch",
        "-nx",
        "-ex",
        "set environment LUGE_OPTIONS output=t",
    ]);
    gdb.args([
        "-ex",
        "rbreak ^luge_recorder::arch::entry_points::recording::event",
        "-ex",
        "run some 1",
        "-ex",
        "backtrace",
        "./api",
    ]);
    let shown = gdb.succeeds().stdout;
    let frames: Vec<_> = shown.lines().filter(|line| line.starts_with('#')).collect();
    let place =
        |name| frames.iter().position(|it| it.contains(name)).unwrap_or_else(|| panic!("{shown}"));
    assert!(
        ["trampoline::enter", "api::leaf ", "api::leaves ", "api::main "].map(place).is_sorted()
    );
}
