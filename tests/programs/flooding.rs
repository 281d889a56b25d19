//! Logs messages that can be checked: as many as its argument says, or on three threads for ever.

luge::channel!(FLOOD, size = 64 << 10);

#[luge::instrument_sled(args(number))]
fn flood(number: u64) {
    let text = &"abcdefghijklmnopqrstuvwxyz"[..number as usize % 27];
    luge::log!(FLOOD, "{number} {text} {}", !number);
}

fn main() {
    if let Some(count) = std::env::args().nth(1) {
        return (0..count.parse().unwrap()).for_each(flood);
    }
    flood(0);
    (0..2).for_each(|_| _ = std::thread::spawn(|| (0..).for_each(flood)));
    println!("ready");
    (1..).for_each(flood);
}
