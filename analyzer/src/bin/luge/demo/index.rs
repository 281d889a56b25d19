//! An inverted index: for each word, the documents that have it.

use std::collections::HashMap;

use luge::instrument_sled;

/// A document's number, and how often it has the word.
pub type Posting = (u32, u32);

pub struct Index {
    postings: HashMap<String, Vec<Posting>>,
    pub lengths: Vec<u32>,
}

#[instrument_sled(always)]
impl Index {
    pub fn build(documents: &[String]) -> Self {
        let mut index = Self { postings: HashMap::new(), lengths: Vec::new() };
        documents.iter().for_each(|document| index.add(document));
        index
    }

    fn add(&mut self, document: &str) {
        let words = sort(&tokenize(document));
        self.post(&words);
        self.lengths.push(words.len() as u32);
    }

    fn post(&mut self, words: &[&str]) {
        for run in words.chunk_by(|a, b| a == b) {
            let posting = (self.lengths.len() as u32, run.len() as u32);
            self.postings.entry(run[0].into()).or_default().push(posting);
        }
    }

    pub fn lookup(&self, word: &str) -> &[Posting] {
        self.postings.get(word).map_or(&[], Vec::as_slice)
    }
}

#[instrument_sled]
pub fn tokenize(text: &str) -> Vec<&str> {
    let words = text.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty());
    stem(words.collect())
}

#[instrument_sled]
fn stem(mut words: Vec<&str>) -> Vec<&str> {
    for word in &mut words {
        *word = ["ing", "ed", "s"].iter().find_map(|it| word.strip_suffix(it)).unwrap_or(word);
    }
    words
}

#[instrument_sled]
fn sort<'a>(words: &[&'a str]) -> Vec<&'a str> {
    if words.len() <= 64 {
        let mut few = words.to_vec();
        few.sort_unstable();
        return few;
    }
    let (left, right) = words.split_at(words.len() / 2);
    merge(&sort(left), &sort(right))
}

#[instrument_sled]
fn merge<'a, 'b>(mut left: &'b [&'a str], mut right: &'b [&'a str]) -> Vec<&'a str> {
    let mut merged = Vec::with_capacity(left.len() + right.len());
    while let (Some(a), Some(b)) = (left.first(), right.first()) {
        merged.extend(if a <= b { &mut left } else { &mut right }.split_off_first());
    }
    merged.extend(left.iter().chain(right));
    merged
}
