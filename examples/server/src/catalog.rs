//! The products, and the search among them.

use std::collections::HashMap;

use luge::instrument_sled;

const COLOURS: [&str; 8] = ["red", "blue", "green", "black", "white", "grey", "gold", "teal"];
const STUFFS: [&str; 8] = ["oak", "steel", "wool", "glass", "clay", "silk", "brass", "cork"];
const THINGS: [&str; 8] = ["sled", "chair", "lamp", "table", "rug", "vase", "shelf", "clock"];
const SHOWN: usize = 10;

pub struct Product {
    pub item: usize,
    pub title: String,
    pub cents: u32,
    sold: u32,
}

pub struct Catalog {
    products: Vec<Product>,
    by_word: HashMap<&'static str, Vec<usize>>,
}

#[instrument_sled]
fn score(product: &Product, word: &str) -> u32 {
    let place = product.title.find(word).unwrap_or_default() as f32;
    ((product.sold as f32).ln_1p() * 1000.0 / (place + 4.0).sqrt()) as u32
}

#[instrument_sled(always)]
impl Catalog {
    pub fn stocked() -> Self {
        let (mut products, mut by_word) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for item in 0..1024 {
            let words = [COLOURS[item % 8], STUFFS[item / 8 % 8], THINGS[item / 64 % 8]];
            words.into_iter().for_each(|word| by_word.entry(word).or_default().push(item));
            let title = format!("{} <no. {item}> & more", words.join(" "));
            let mixed = (item as u32).wrapping_mul(2_654_435_761);
            products.push(Product { item, title, cents: 500 + mixed % 20_000, sold: mixed >> 20 });
        }
        Self { products, by_word }
    }

    pub fn product(&self, item: usize) -> Option<&Product> {
        self.products.get(item)
    }

    pub fn best_matches(&self, word: &str) -> Vec<&Product> {
        let items = self.by_word.get(word).into_iter().flatten();
        let mut found: Vec<_> = items.filter_map(|&item| self.product(item)).collect();
        found.sort_by_cached_key(|product| std::cmp::Reverse(score(product, word)));
        found.truncate(SHOWN);
        found
    }
}
