//! Functions that are easily given one name. Each is called a different number of times.

use std::hint::black_box;

struct Doc;
struct Json;
struct Xml;

impl From<Json> for Doc {
    #[inline(never)]
    fn from(_: Json) -> Doc {
        black_box(Doc)
    }
}

impl From<Xml> for Doc {
    #[inline(never)]
    fn from(_: Xml) -> Doc {
        black_box(Doc)
    }
}

#[inline(never)]
fn keeps<T>(value: T, times: usize) {
    black_box(&value);
    if times > 1 {
        keeps(value, times - 1);
    }
    black_box(());
}

#[inline(never)]
fn größe() {
    black_box(());
}

fn main() {
    _ = Doc::from(Json);
    for _ in 0..2 {
        _ = Doc::from(Xml);
    }
    keeps(vec![Json], 3);
    keeps(std::fmt::Error, 4);
    keeps(std::io::Error::other("kept"), 5);
    for _ in 0..6 {
        #[inline(never)]
        fn helper() {
            black_box(());
        }
        helper();
    }
    for _ in 0..7 {
        #[inline(never)]
        fn helper() {
            black_box(());
        }
        helper();
    }
    (0..8).for_each(|_| größe());
    std::thread::spawn(|| black_box(())).join().unwrap();
}

use luge as _;
