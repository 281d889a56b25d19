//! The main jobs, done in Chromium by `judges/explore.py`.

use luge_tests::{Built, Run, Viewing, judge, root};

use crate::recorded;

/// Has the judge do `job` at `url`. It gets the text of `luge report` to compare with.
fn explore(program: &Built, job: &str, url: &str) {
    let report = program.luge(&["report", "--clock", "wall", "trace.luge"]).succeeds().stdout;
    judge("explore").args([job, url, &report]).succeeds();
}

fn serve_and_explore(job: &str, options: &[&str]) {
    let program = recorded();
    program
        .luge(&["record", "--skip", "*::audit", "-o", "before.luge", "--"])
        .arg(&program.path)
        .succeeds();
    let mut view = program.luge(&["view", "trace.luge", "--source"]);
    let viewing = Viewing::start(view.arg(root().join("tests")).args(options));
    explore(&program, job, &viewing.url);
}

#[test]
#[ignore = "interop: needs chromium, and a Python with playwright in LUGE_PYTHON"]
fn a_user_goes_from_the_table_by_a_bucket_to_a_slow_request_and_its_cause() {
    serve_and_explore("slow_request", &[]);
}

#[test]
#[ignore = "interop: needs chromium, and a Python with playwright in LUGE_PYTHON"]
fn a_user_zooms_searches_inverts_folds_and_compares_the_flame_graph() {
    serve_and_explore("flame_graph", &["--diff", "before.luge"]);
}

#[test]
#[ignore = "interop: needs chromium, and a Python with playwright in LUGE_PYTHON"]
fn a_user_moves_on_the_timeline_and_drags_a_range_that_the_other_views_follow() {
    serve_and_explore("timeline", &[]);
}

#[test]
#[ignore = "interop: needs chromium, and a Python with playwright in LUGE_PYTHON"]
fn a_saved_page_works_by_itself() {
    let program = recorded();
    program.luge(&["view", "trace.luge", "-o", "page.html"]).succeeds();
    explore(&program, "saved_page", &format!("file://{}", program.file("page.html").display()));
}
