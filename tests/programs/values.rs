//! Values of every type. It prints how many expressions were evaluated.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use luge::instrument_sled;

static EVALUATED: AtomicU32 = AtomicU32::new(0);

#[instrument_sled(args(a, b, c, d, e, f, g, h, i, count = EVALUATED.fetch_add(1, Relaxed)))]
fn numbers(a: u8, b: i16, c: u64, d: i128, e: f32, f: f64, g: bool, h: char, i: *const u8) {
    let _ = (a, b, c, d, e, f, g, h, i);
}

#[instrument_sled(args(text, owned, bytes, long, nothing, inner), ret)]
fn slices(text: &str, owned: String, bytes: Vec<u8>, long: &str, nothing: Option<u8>, inner: Option<&String>) -> (usize, bool) {
    (text.len() + owned.len() + bytes.len() + long.len(), nothing.is_some() == inner.is_some())
}

#[instrument_sled(args(text), ret)]
fn parse(text: &str) -> Result<Option<i32>, std::num::ParseIntError> {
    if text.is_empty() {
        return Ok(None);
    }
    Ok(Some(text.parse()?))
}

#[instrument_sled(args(n))]
fn inner(n: u32) {
    let _ = n;
}

/// Its entry is stored, and many blocks are filled, before its results are known.
#[instrument_sled(name = "<outer> & \"co\"; 1", args(calls), ret(len = ret.len(), counted = EVALUATED.fetch_add(1, Relaxed)))]
fn outer(calls: u32) -> Vec<()> {
    (0..calls).map(inner).collect()
}

fn main() {
    numbers(1, -2, u64::MAX, i128::MIN, 0.5, f64::NAN, true, 'é', 0x1000 as *const u8);
    slices("a\"\n\x1b[31m", "</b>".into(), vec![0, 255], &format!("x{}", "é".repeat(99)), None, Some(&"in".into()));
    ["", "-5", "x"].into_iter().for_each(|text| _ = parse(text));
    outer(5000);
    println!("{}", EVALUATED.load(Relaxed));
}
