//! Finds and ranks the documents that match a query.

use std::collections::BTreeMap;

use luge::instrument_sled;

use super::index::{self, Index, Posting};

/// A document's number and score.
type Hit = (u32, f64);

#[instrument_sled(args(query), ret(hits))]
pub fn search(shards: &[Index], query: &str) -> usize {
    let alternatives = parse(query);
    let hits: Vec<_> = shards.iter().flat_map(|shard| search_shard(shard, &alternatives)).collect();
    let count = hits.len();
    std::hint::black_box(best(hits));
    count
}

#[instrument_sled]
fn parse(query: &str) -> Vec<Vec<&str>> {
    query.split('|').map(index::tokenize).collect()
}

#[instrument_sled]
fn search_shard(shard: &Index, alternatives: &[Vec<&str>]) -> Vec<Hit> {
    unite(alternatives.iter().map(|words| match_all(shard, words)).collect())
}

#[instrument_sled]
fn match_all(shard: &Index, words: &[&str]) -> Vec<Hit> {
    let lists = words.iter().map(|word| score(shard, shard.lookup(word)));
    lists.reduce(|a, b| intersect(&a, &b)).unwrap_or_default()
}

/// BM25.
#[instrument_sled]
fn score(shard: &Index, postings: &[Posting]) -> Vec<Hit> {
    let (documents, matching) = (shard.lengths.len() as f64, postings.len() as f64);
    let rarity = ((documents - matching + 0.5) / (matching + 0.5)).ln_1p();
    let mean_length = shard.lengths.iter().map(|&it| f64::from(it)).sum::<f64>() / documents;
    let weigh = |&(document, count): &Posting| {
        let (count, length) = (f64::from(count), f64::from(shard.lengths[document as usize]));
        (document, rarity * count * 2.2 / (count + 0.3 + 0.9 * length / mean_length))
    };
    postings.iter().map(weigh).collect()
}

#[instrument_sled]
fn intersect(a: &[Hit], b: &[Hit]) -> Vec<Hit> {
    let in_both = |&(document, score): &Hit| {
        let found = b.binary_search_by_key(&document, |hit| hit.0).ok()?;
        Some((document, score + b[found].1))
    };
    a.iter().filter_map(in_both).collect()
}

#[instrument_sled]
fn unite(lists: Vec<Vec<Hit>>) -> Vec<Hit> {
    let mut scores = BTreeMap::new();
    lists.into_iter().flatten().for_each(|hit| *scores.entry(hit.0).or_default() += hit.1);
    scores.into_iter().collect()
}

#[instrument_sled]
fn best(mut hits: Vec<Hit>) -> Vec<Hit> {
    hits.sort_by(|a, b| b.1.total_cmp(&a.1));
    hits.truncate(10);
    hits
}
