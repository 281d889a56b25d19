//! Logs random values in many formats, and prints what `format!` makes of each.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

luge::channel!(ALL, size = 64 << 20);

#[derive(Debug, luge::Loggable)]
struct Point<T> {
    x: T,
    r#type: Option<String>,
}

#[derive(Debug, luge::Loggable)]
enum Shape {
    Empty,
    Pair(i8, Point<f32>),
    Named { inner: Box<Shape>, bytes: [u8; 3] },
}

struct Random(u64);

impl Random {
    /// Small numbers and extremes are likely.
    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (self.0 ^ self.0 >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(29);
        match word % 7 {
            0 => word >> (word >> 58),
            1 => !(word >> (word >> 58)),
            2 => 1 << (word >> 58),
            _ => word,
        }
    }

    fn real(&mut self) -> f64 {
        match self.word() % 4 {
            0 => [f64::NAN, f64::INFINITY, -0.0, 1e21, 0.5][self.word() as usize % 5],
            1 => f64::from_bits(self.word()),
            _ => self.word() as i32 as f64 / 1000.0,
        }
    }

    fn char(&mut self) -> char {
        let all: Vec<_> = "aZ 0{}'\"\\\n\0\x1bé\u{301}日🦀\u{202e}".chars().collect();
        all[self.word() as usize % all.len()]
    }

    fn text(&mut self) -> String {
        (0..self.word() % 24).map(|_| self.char()).collect()
    }

    fn shape(&mut self) -> Shape {
        match self.word() % 3 {
            0 => Shape::Empty,
            1 => Shape::Pair(self.word() as _, Point { x: self.real() as _, r#type: Some(self.text()) }),
            _ => Shape::Named { inner: self.shape().into(), bytes: [self.word() as u8, 0, 255] },
        }
    }
}

macro_rules! both {
    ($($input:tt)*) => {{
        luge::log!(ALL, $($input)*);
        print!("{}\x01", format!($($input)*));
    }};
}

macro_rules! integers {
    ($word:expr, $($type:ty),*) => {$(
        both!("{0} {0:?} {0:+08} {0:#x} {0:#06X} {0:*^9o} {0:#b} {0:e} {0:.1E} {0:#x?}", $word as $type);
    )*};
}

fn main() {
    let mut random = Random(std::env::args().nth(1).unwrap().parse().unwrap());
    for _ in 0..200 {
        let wide = u128::from(random.word()) << 64 | u128::from(random.word());
        integers!(wide, u8, i8, u16, i16, u32, i32, u64, i64, usize, isize, u128, i128);
        let (real, width, places) = (random.real(), random.word() as usize % 30, random.word() as usize % 9);
        both!("{0} {0:?} {0:e} {0:+.2} {0:010.3} {0:<+12.1E} {0:é>8?}|", real);
        both!("{0} {0:?} {0:.0} {0:^9.4e}", real as f32);
        both!("{real:width$.places$} {:-^1$} {:.*} {0:0width$}", wide as i8, places, real);
        let (text, character, flag) = (random.text(), random.char(), wide % 2 == 0);
        both!("{text} {text:?} {text:>width$} {text:.3} {text:日^12.places$} {text:9?}");
        both!("{{{character}}} {character:?} {character:^5} {flag} {flag:>7} {flag:.2?}");
        both!("{0:?} {0:02x?} {0:#?} {1:X?}", text.as_bytes(), Vec::from(text.clone()));
        both!("{0:p} {0:?} {0:#p} {0:20p} {1:p}", wide as usize as *const u8, &real);
        both!("{0:?} {0:#?} {0:+5.1?} {0:#06x?}", Shape::Named { inner: Shape::Empty.into(), bytes: [wide as u8; 3] });
        let (shape, time) = (random.shape(), Duration::from_nanos(random.word()));
        both!("{shape:?} {shape:#?} {shape:+5.1?} {time:?} {time:>width$.2?}");
        both!("{:?} {:#?} {:?}", (flag, (text.as_str(),), ()), Ok::<_, u8>(Some(real)), None::<u8>);
        let addresses = (IpAddr::from((wide as u32).to_be_bytes()), SocketAddr::from((wide.to_be_bytes(), wide as u16)));
        both!("{0} {0:>20} {1} {1:?}", addresses.0, addresses.1);
        both!("{}{}{}{}{}{}{}{}{}{last}", 0, 1u8, 2.5, '3', "4", flag, -6i64, text, 8u128, last = wide);
    }
    both!("nothing");
    luge::dump("box.luge").unwrap();
}
