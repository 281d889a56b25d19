//! Parses a Rust file with syn, which recurses deeply. The arguments are the number of rounds, and the file.

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (text, mut items) = (std::fs::read_to_string(&arguments[2]).unwrap(), 0);
    for _ in 0..arguments[1].parse().unwrap() {
        items += syn::parse_file(&text).unwrap().items.len();
    }
    println!("{items}");
}
