//! The published programs that are profiled. All of them make tens of millions of calls a second.

use std::path::PathBuf;

use luge_tests::{Project, Run, build_folder, registry, root, tool};

use crate::{luge, peers};

const LIBRARIES: &str = r#"roxmltree = "=0.20.0"
pulldown-cmark = { version = "=0.13.0", default-features = false, features = ["html"] }
toml_edit = "=0.22.22"
syn = { version = "=2.0.90", features = ["full"] }"#;

const WORKLOADS: [(&str, &str); 5] = [
    ("leaf", include_str!("workloads/leaf.rs")),
    ("xml", include_str!("workloads/xml.rs")),
    ("markdown", include_str!("workloads/markdown.rs")),
    ("toml", include_str!("workloads/toml.rs")),
    ("syntax", include_str!("workloads/syntax.rs")),
];

const JAQ_FILTER: &str = r#"[range($rounds | tonumber) | {id: ., group: (. % 97), name: "n\(.)", tags: [range(. % 5)]}]
    | map(select(.id % 3 > 0) | .tags |= map(. * 2)) | group_by(.group) | map(map(.tags | add // 0) | add) | add"#;

pub struct Program {
    pub name: &'static str,
    /// The program as Cargo builds it, and as `luge build` does.
    pub plain: PathBuf,
    pub with_sleds: PathBuf,
    /// The number of rounds that takes about 0.4 s.
    pub rounds: u64,
    arguments: fn(String) -> Vec<String>,
}

impl Program {
    pub fn arguments(&self, rounds: u64) -> Vec<String> {
        (self.arguments)(rounds.to_string())
    }
}

fn in_checkout(path: &str) -> String {
    root().join(path).display().to_string()
}

/// Builds the programs whose names are `wanted`.
pub fn build(is_wanted: &dyn Fn(&str) -> bool) -> Vec<Program> {
    let target = build_folder("projects");
    let program = |name, file: &str, rounds, arguments| Program {
        name,
        plain: target.join("release").join(file),
        with_sleds: target.join("luge/release").join(file),
        rounds,
        arguments,
    };
    let mut all = vec![
        program("leaf", "leaf", 0, |_| Vec::new()),
        program("jaq", "jaq", 40_000, |rounds| {
            ["-n", "--arg", "rounds", &rounds, JAQ_FILTER].map(String::from).into()
        }),
        program("roxmltree", "xml", 80, |rounds| vec![rounds]),
        program("pulldown-cmark", "markdown", 400, |rounds| vec![rounds, in_checkout("docs")]),
        program("toml_edit", "toml", 240, |rounds| vec![rounds, in_checkout("Cargo.lock")]),
        program("syn", "syntax", 140, |rounds| {
            vec![rounds, in_checkout("runtime/query/src/verify.rs")]
        }),
    ];
    all.retain(|program| is_wanted(program.name));

    // The folder stays the same, so that Cargo need not build the workloads again.
    let libraries = std::env::temp_dir().join("luge-workloads");
    let project = Project::new("workloads", LIBRARIES);
    for (name, text) in WORKLOADS {
        project.write(&format!("src/bin/{name}.rs"), text);
    }
    tool("cp").arg("-rT").arg(project.path()).arg(&libraries).succeeds();
    let link_flags = peers::xray_link_flags(&libraries);
    let build_in = |folder: &PathBuf| {
        let mut with_xray = luge(&[]);
        with_xray.env("RUSTFLAGS", &link_flags);
        // uftrace finds a function in the plain build by its name in the other.
        let mut plain = tool("cargo");
        plain.env("RUSTFLAGS", "-Csymbol-mangling-version=v0");
        for mut builder in [plain, with_xray] {
            builder.current_dir(folder).env("CARGO_TARGET_DIR", &target);
            builder
                .env("CARGO_PROFILE_RELEASE_STRIP", "false")
                .args(["build", "--release"])
                .succeeds();
        }
    };
    build_in(&libraries);
    if is_wanted("jaq") {
        build_in(&registry::copy("jaq", "2.3.0"));
    }
    all
}
