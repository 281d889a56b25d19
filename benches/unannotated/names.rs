//! Naming a function must take time in proportion to its symbol's length, however the symbol is made.

use std::hint::black_box;
use std::time::{Duration, Instant};

use luge_format::symbol::{Compiled, name_all};

use crate::table::{self, Target};

const LONG_BYTES: usize = 200_000;

/// The time to name a function whose arguments mention one type 5,000 times. The shorter that type's name
/// is, the longer is another name, which is used once.
fn time_to_name(name_bytes: usize) -> Duration {
    let segment = |letter: &str, bytes: usize| format!("{bytes}{}", letter.repeat(bytes));
    let (often, once) = (segment("a", name_bytes), segment("b", LONG_BYTES - name_bytes + 1));
    // The type starts at offset 10, which is `9_`. Each tuple refers back to it.
    let uses = format!("{}h{}", "TRB9_".repeat(5000), "E".repeat(5000));
    let symbol = format!("_RINvC3app1fNtC{often}{often}{uses}NvCs0_{once}1fE");
    let functions = [Compiled { symbol: &symbol, ..Compiled::default() }];
    let time = |_| {
        let start = Instant::now();
        assert!(black_box(name_all(&functions, &|_| None))[0].name.starts_with("app::f<"));
        start.elapsed()
    };
    (0..3).map(time).min().unwrap()
}

pub fn run() {
    let (short, long) = (time_to_name(1), time_to_name(LONG_BYTES));
    let (measure, ratio) =
        ("Naming, with a long name that is used often", long.div_duration_f64(short));
    table::row(measure, &format!("{long:.1?}"), ratio, "× used once", Target::AtMost(10.0));
}
