//! Renders luge's manual with pulldown-cmark. The arguments are the number of rounds, and the manual's folder.

use pulldown_cmark::{Options, Parser, html};

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let paths = std::fs::read_dir(&arguments[2]).unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<String> = paths.filter_map(|path| std::fs::read_to_string(path).ok()).collect();
    let mut bytes = 0;
    for _ in 0..arguments[1].parse().unwrap() {
        for page in &pages {
            let mut rendered = String::new();
            html::push_html(&mut rendered, Parser::new_ext(page, Options::all()));
            bytes += rendered.len();
        }
    }
    println!("{bytes}");
}
