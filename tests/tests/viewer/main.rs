//! `luge view`: its server, its figures, and its page in a real browser.

mod browser;
mod figures;
mod server;
mod timeline;

use std::sync::LazyLock;

use luge_tests::{Built, Program, Run, Viewing};
use serde_json::json;

/// `programs/viewed.rs` in a folder of its own, with its `trace.luge`.
fn recorded() -> Built {
    static BUILT: LazyLock<Built> =
        LazyLock::new(|| Program::new("viewed").release().kept().build());
    let program = Built::by_script("viewed", &format!("cp '{}' .", BUILT.path.display()));
    program.recording(&[], &[]).succeeds();
    program
}

/// The whole names of the functions, by the indexes that the page knows them by.
fn names(viewing: &Viewing) -> Vec<String> {
    let overview = viewing.ask(&json!({"ask": "overview"}));
    let functions = overview["functions"].as_array().unwrap();
    functions.iter().map(|function| function["names"][0].as_str().unwrap().into()).collect()
}

fn index_of(viewing: &Viewing, name: &str) -> usize {
    names(viewing).iter().position(|it| it == name).unwrap()
}
