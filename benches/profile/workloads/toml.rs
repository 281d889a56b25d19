//! Parses and prints a lock file with toml_edit. The arguments are the number of rounds, and the file.

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (text, mut bytes) = (std::fs::read_to_string(&arguments[2]).unwrap(), 0);
    for _ in 0..arguments[1].parse().unwrap() {
        bytes += text.parse::<toml_edit::DocumentMut>().unwrap().to_string().len();
    }
    println!("{bytes}");
}
