//! Choosing functions by glob.

use wildmatch::WildMatch;

use crate::symbol::plain_path;

/// A pattern for function names, in which `*` stands for any text and `?` for one character.
#[derive(Clone, Debug)]
pub struct Glob {
    text: String,
    pattern: WildMatch,
}

impl Glob {
    /// Any text is a valid glob.
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), pattern: WildMatch::new(text) }
    }

    /// Whether it matches all of `name`, or of `Type::method` for `<Type as Trait>::method`.
    pub fn matches(&self, name: &str) -> bool {
        self.pattern.matches(name) || plain_path(name).is_some_and(|it| self.pattern.matches(&it))
    }

    /// Says that it matched none of `names`, and which of them come closest.
    pub fn explain_miss<'a>(&self, names: impl Iterator<Item = &'a str>) -> String {
        let wanted = self.text.replace('*', "").to_ascii_lowercase();
        let wanted = wanted.trim_matches(':');
        let mut ranked: Vec<_> = names.map(|name| (distance(wanted, name), name)).collect();
        let mut nearest = Vec::new();
        while let Some(&(_, name)) = ranked.iter().min().filter(|_| nearest.len() < 3) {
            ranked.retain(|&(_, other)| other != name);
            nearest.push(format!("`{name}`"));
        }
        let glob = &self.text;
        let nearest = if nearest.is_empty() { "none".into() } else { nearest.join(", ") };
        format!(
            "no function matches `{glob}`. Nearest: {nearest}. A glob matches the whole name, \
             crate included; `luge list BINARY` prints them all"
        )
    }
}

/// The fewest edits from `wanted` to a run of as many path segments in `name`.
fn distance(wanted: &str, name: &str) -> usize {
    let name = plain_path(name).as_deref().unwrap_or(name).to_ascii_lowercase();
    let segments: Vec<_> = name.split("::").collect();
    let runs = segments.windows(wanted.split("::").count().min(segments.len()));
    runs.map(|run| strsim::osa_distance(wanted, &run.join("::"))).min().unwrap_or(usize::MAX)
}

/// The functions that match any `only` glob, or all if there is none, less the `skip` ones.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    only: Vec<Glob>,
    skip: Vec<Glob>,
}

impl Filter {
    /// A filter from the two lists of globs.
    pub fn new(only: &[String], skip: &[String]) -> Self {
        let globs = |texts: &[String]| texts.iter().map(|text| Glob::new(text)).collect();
        Self { only: globs(only), skip: globs(skip) }
    }

    /// Whether it takes every function, so that no name need be worked out.
    pub fn takes_all(&self) -> bool {
        self.only.is_empty() && self.skip.is_empty()
    }

    /// Whether it takes the function called `name`.
    pub fn takes(&self, name: &str) -> bool {
        (self.only.is_empty() || self.only.iter().any(|glob| glob.matches(name)))
            && !self.skip.iter().any(|glob| glob.matches(name))
    }

    /// The place and explanation of each `only` glob that matches none of `names`.
    pub fn misses<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Vec<(usize, String)> {
        let globs = self.only.iter().enumerate();
        globs
            .filter(|(_, glob)| !names.clone().any(|name| glob.matches(name)))
            .map(|(index, glob)| (index, glob.explain_miss(names.clone())))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_spans_modules_and_reaches_trait_impls() {
        let filter = Filter::new(&["app::db::*".into()], &["*::len".into()]);
        assert!(filter.takes("app::db::index::Tree::get"));
        assert!(filter.takes("<app::db::Db as core::fmt::Debug>::fmt"));
        assert!(!filter.takes("app::db::Db::len"));
        assert!(!filter.takes("<app::Net as app::db::Store>::put"));
    }

    #[test]
    fn a_miss_suggests_the_nearest_name_first() {
        let names = ["app::main", "app::db::Db::get", "app::text::parse", "app::net::send"];
        for (glob, near) in [("prase", 2), ("app::bd::*", 1), ("*::Send", 3)] {
            let message = Glob::new(glob).explain_miss(names.into_iter());
            assert!(message.contains(&format!("Nearest: `{}`", names[near])), "{message}");
        }
    }
}
