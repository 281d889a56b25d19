//! Decides which functions are instances of one generic function.
//!
//! Names alone cannot. `Conn<Open>::close` and `Conn<Closed>::close` may come from one `impl<S> Conn<S>`, or
//! from two `impl` blocks. But all instances of a function are declared on one line.

use luge_format::symbol::{merged_name, own_name, split_suffix, with_note, without_generics};
use rustc_hash::FxHashMap;

use crate::binary::SourceLine;
use crate::binary::symbols::file_name;

/// A function that may be an instance of a generic one.
pub(crate) struct Instance<'a> {
    pub name: &'a str,
    /// Where the instance is declared, as far as that is known. Each build of the program may have another
    /// line.
    pub lines: Vec<SourceLine>,
}

/// The instances of one function that was written.
struct Written<'a> {
    lines: Vec<&'a SourceLine>,
    /// The indexes of these instances among all.
    indexes: Vec<usize>,
}

/// Sorts the instances at `indexes` by where they were written. An instance that has no line is left out.
fn sort_by_line<'a>(instances: &'a [Instance], indexes: &[usize]) -> Vec<Written<'a>> {
    let mut all = Vec::<Written>::new();
    for &index in indexes {
        let lines = &instances[index].lines;
        if lines.is_empty() {
            continue;
        }
        let mut joined = Written { lines: lines.iter().collect(), indexes: vec![index] };
        let shares_a_line = |it: &mut Written| lines.iter().any(|line| it.lines.contains(&line));
        for mut known in all.extract_if(.., shares_a_line) {
            joined.lines.retain(|line| !known.lines.contains(line));
            known.lines.append(&mut joined.lines);
            known.indexes.append(&mut joined.indexes);
            joined = known;
        }
        all.push(joined);
    }
    all
}

/// `name` with the arguments of its type and its trait, and without the function's own.
fn name_in_impl(name: &str) -> String {
    let (path, _) = split_suffix(name);
    let (qualifier, own) = path.split_at(path.len() - own_name(path).len());
    format!("{qualifier}{}{}", without_generics(own), split_suffix(&merged_name(name)).1)
}

/// A name for each of the `written` functions, which all have the same `merged` name.
fn distinct_names(instances: &[Instance], written: &[Written], merged: &str) -> Vec<String> {
    let mut names = Vec::new();
    for function in written {
        let name = name_in_impl(instances[function.indexes[0]].name);
        let fits_all = function.indexes.iter().all(|&it| name_in_impl(instances[it].name) == name);
        names.push(if fits_all { name } else { merged.into() });
    }
    // Where the arguments do not tell them apart, the line does, and failing that the whole path.
    for has_folders in [false, true] {
        let mut uses = FxHashMap::from_iter([(merged.to_owned(), 1)]);
        for name in &names {
            *uses.entry(name.clone()).or_default() += 1;
        }
        for (name, function) in names.iter_mut().zip(written).filter(|it| uses[it.0] > 1) {
            let line = function.lines[0].to_string();
            let note = if has_folders { line } else { file_name(line.as_ref()) };
            *name = with_note(merged, &note);
        }
    }
    names
}

/// For each of the `instances`, the name of the row that adds it up with the others of its function.
pub(crate) fn merged_names(instances: &[Instance]) -> Vec<String> {
    let mut groups = FxHashMap::<String, Vec<usize>>::default();
    for (index, instance) in instances.iter().enumerate() {
        groups.entry(merged_name(instance.name)).or_default().push(index);
    }
    let mut names = vec![String::new(); instances.len()];
    for (merged, indexes) in groups {
        let written = sort_by_line(instances, &indexes);
        for &index in &indexes {
            names[index].clone_from(&merged);
        }
        if written.len() > 1 {
            for (function, name) in written.iter().zip(distinct_names(instances, &written, &merged))
            {
                for &index in &function.indexes {
                    names[index].clone_from(&name);
                }
            }
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_declared_on_one_line_is_merged() {
        type Lines = &'static [(&'static str, u32)];
        let cases: [(&str, Lines, &str); 12] = [
            ("a::C<Open>::send<u8>", &[("a.rs", 1)], "a::C<Open>::send"),
            ("a::C<Open>::send<u16> #00beef", &[("a.rs", 1)], "a::C<Open>::send"),
            ("a::C<Vec<u8>>::send<u8>", &[("/p/a.rs", 2)], "a::C::send (a.rs:2)"),
            ("a::C<Vec<u16>>::send<u8>", &[("/p/a.rs", 2)], "a::C::send (a.rs:2)"),
            ("a::C<NoLine>::send<u8>", &[], "a::C::send"),
            ("a::D<..>::get #000001", &[("/p/x/mod.rs", 3)], "a::D::get (/p/x/mod.rs:3)"),
            ("a::D<..>::get #000002", &[("/p/y/mod.rs", 3)], "a::D::get (/p/y/mod.rs:3)"),
            // The function moved from one build to the next.
            ("a::f<Old>", &[("a.rs", 5)], "a::f"),
            ("a::f<New>", &[("a.rs", 6)], "a::f"),
            ("a::f<Both>", &[("a.rs", 5), ("a.rs", 6)], "a::f"),
            ("a::f<NoLine>", &[], "a::f"),
            ("a::E<Alone>::get", &[("a.rs", 7)], "a::E::get"),
        ];
        let mut instances = Vec::new();
        for (name, lines, _) in cases {
            let lines = lines.iter().map(|&(file, line)| SourceLine { file: file.into(), line });
            instances.push(Instance { name, lines: lines.collect() });
        }
        assert_eq!(merged_names(&instances), cases.map(|(.., merged)| merged));
    }
}
