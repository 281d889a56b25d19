//! What `TracingLayer` adds to a span. The workload is a project of its own, so that no other benchmark gets the
//! feature `tracing`.

#[path = "../table.rs"]
mod table;

use luge_tests::Project;
use table::Target;

const DEPENDENCIES: &str = r#"
luge = { path = LUGE, features = ["tracing"] }
tracing = "0.1"
tracing-subscriber = { version = "0.3", default-features = false, features = ["registry"] }
"#;

fn main() {
    let project = Project::new("spans", DEPENDENCIES);
    project.write("src/main.rs", include_str!("work.rs"));
    let times = project.cargo(&["run", "--release"]).json();
    let [bare, with_messages, quiet, recorded] =
        [0, 1, 2, 3].map(|case| times[case].as_f64().unwrap());
    table::heading();
    for (measure, ns) in [
        ("A span under a bare registry", bare),
        ("With the layer, off", with_messages),
        ("With the layer `without_messages`, off", quiet),
        ("The same, recorded", recorded),
    ] {
        table::row(measure, &format!("{ns:.0} ns"), ns / bare, "× bare", Target::None);
    }
}
