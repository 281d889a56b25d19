//! Real work for two published crates: their own sources hold the documents.
//!
//! Usage: `markdown` or `json`, then how many rounds. It prints all that the last round made.

use pulldown_cmark::{Options, Parser, html};
use serde_json::{Value, json};

/// The crate's README, and the Markdown of every one of its specification's examples.
fn markdown() -> Vec<String> {
    let read = |path: &std::path::Path| std::fs::read_to_string(path).unwrap();
    let mut documents = vec![read("pulldown-cmark/README.md".as_ref()), read("serde_json/README.md".as_ref())];
    let suite = read("pulldown-cmark/tests/suite/spec.rs".as_ref());
    let examples = suite.split("let original = r##\"").skip(1).map(|it| it.split("\"##").next().unwrap());
    documents.extend(examples.collect::<Vec<_>>().chunks(10).map(|examples| examples.join("\n")));
    documents
}

/// Records such as a web service would send, with text from those documents.
fn records() -> String {
    let text = markdown().concat();
    let record = |(id, line): (usize, &str)| {
        let words: Vec<_> = line.split_whitespace().take(4).collect();
        let place = json!({"lat": id as f64 / 7.0, "lon": -(id as f64) * 1e-3});
        json!({"id": id * 7919, "text": line, "tags": words, "place": place, "read": id % 3 == 0, "reply": null})
    };
    Value::from_iter(text.lines().enumerate().map(record)).to_string()
}

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let (documents, records, mut made) = (markdown(), records(), String::new());
    for _ in 0..arguments[2].parse().unwrap() {
        made.clear();
        if arguments[1] == "markdown" {
            documents.iter().for_each(|it| html::push_html(&mut made, Parser::new_ext(it, Options::all())));
        } else {
            let value: Value = serde_json::from_str(&records).unwrap();
            made = serde_json::to_string_pretty(&value).unwrap();
        }
    }
    println!("{made}");
}
