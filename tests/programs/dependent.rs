//! A program with no sleds of its own.

fn main() {
    let (a, b) = (library::generic(1u8), library::generic("two"));
    let stack = library::Stack(vec![a]);
    println!("{b} {stack} {} {}", library::Stack(vec![b]).depth(), library::library_work(4));
}
