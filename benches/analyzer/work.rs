// The calls of `work.c`. Its arguments are the number of requests, and of threads that each make them.
use std::hint::black_box;

macro_rules! leaves {
    ($($name:ident $factor:literal)*) => {$(
        #[luge::instrument_sled]
        fn $name(x: u64) -> u64 {
            black_box(x.wrapping_mul($factor) + 1)
        }
    )*};
}
leaves!(hash 6364136223846793005 compare 2862933555777941757 copy 3202034522624059733 emit 3935559000370003845);

#[luge::instrument_sled]
fn parse(x: u64, depth: u32) -> u64 {
    let x = hash(x);
    let Some(depth) = depth.checked_sub(1) else { return x };
    let x = parse(x, depth);
    if x >> 63 == 1 { parse(x, depth) } else { x }
}

#[luge::instrument_sled]
fn look_up(x: u64) -> u64 {
    copy((0..=x >> 61).fold(x, |x, _| compare(x)))
}

#[luge::instrument_sled]
fn request(x: u64) -> u64 {
    emit(look_up(look_up(parse(x, 4))))
}

fn main() {
    let [requests, threads] = [1, 2].map(|at| std::env::args().nth(at).unwrap().parse::<u64>().unwrap());
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(|| (0..requests).fold(1, |x, _| request(x)))));
}
