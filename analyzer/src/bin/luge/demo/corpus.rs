//! Made-up text whose words are as unevenly common as a language's.

use luge::instrument_sled;

pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) % limit
    }
}

fn push_word(random: &mut Random, text: &mut String) {
    const SYLLABLES: [&str; 12] =
        ["ka", "lo", "mi", "ren", "tu", "sha", "vo", "ni", "dar", "el", "po", "zu"];
    let rarity = 2 + random.below(11);
    let mut number = 1 + random.below(1 << rarity) as usize;
    while number > 0 {
        *text += SYLLABLES[number % SYLLABLES.len()];
        number /= SYLLABLES.len();
    }
    *text += ["", "", "", "s", "ed", "ing"][random.below(6) as usize];
}

#[instrument_sled]
pub fn document(random: &mut Random) -> String {
    (0..2 + random.below(6)).map(|_| paragraph(random)).collect()
}

#[instrument_sled]
fn paragraph(random: &mut Random) -> String {
    let mut text = String::new();
    for _ in 0..60 + random.below(80) {
        push_word(random, &mut text);
        text += if random.below(9) == 0 { ". " } else { " " };
    }
    text + "\n"
}

/// A few alternatives, split by `|`, each of a few words that must all occur.
pub fn query(random: &mut Random) -> String {
    let mut text = String::new();
    push_word(random, &mut text);
    for _ in 0..random.below(5) {
        text += if random.below(3) == 0 { " | " } else { " " };
        push_word(random, &mut text);
    }
    text
}
