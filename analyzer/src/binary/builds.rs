//! Looks functions up in the debug information of the builds that they belong to.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use luge_format::function::{Function, Origin};
use rustc_hash::FxHashMap;

use super::SourceLine;
use crate::binary::debug_info::DebugInfo;

/// What the description of a function says of where it was written.
#[derive(Clone, Default)]
pub(crate) enum Declared {
    /// Nothing, as for an import.
    #[default]
    Unknown,
    /// The attribute noted the line.
    At(SourceLine),
    /// The function starts at this link address in the build with this id.
    InBuild { build_id: Arc<str>, address: u64 },
}

/// The paths at which each build has been seen, by its build id.
#[derive(Clone, Default)]
pub(crate) struct Builds(BTreeMap<Arc<str>, Vec<PathBuf>>);

/// The lines of each build's functions, by build id and link address.
pub(crate) type LinesByBuild = BTreeMap<Arc<str>, FxHashMap<u64, SourceLine>>;

/// A fleet may have one build at any number of paths, and each costs several system calls to try.
const MAX_PATHS_PER_BUILD: usize = 16;

impl Declared {
    /// The function's line, among the `lines` that have been found.
    pub fn source(&self, lines: &LinesByBuild) -> Option<SourceLine> {
        match self {
            Self::Unknown => None,
            Self::At(source) => Some(source.clone()),
            Self::InBuild { build_id, address } => lines.get(build_id)?.get(address).cloned(),
        }
    }
}

impl Builds {
    /// How many builds there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Notes the build that `function` belongs to, and says where the function is.
    pub fn add(&mut self, function: &Function) -> Declared {
        if function.origin == Origin::Attribute && function.line > 0 {
            return Declared::At(SourceLine { file: function.file().into(), line: function.line });
        }
        // With no build id, nothing proves that the file at the path is still the one that ran.
        let Some(object) = function.object().filter(|it| !it.build_id.is_empty()) else {
            return Declared::Unknown;
        };
        let known = self.0.get_key_value(&*object.build_id).map(|(id, _)| id.clone());
        let build_id = known.unwrap_or_else(|| object.build_id.into());
        let (paths, path) =
            (self.0.entry(build_id.clone()).or_default(), PathBuf::from(object.path));
        if paths.len() < MAX_PATHS_PER_BUILD && !paths.contains(&path) {
            paths.push(path);
        }
        Declared::InBuild { build_id, address: function.address }
    }

    /// Finds the lines of the `wanted` functions: in any of the `given` files that is of their build,
    /// and failing that at the paths where the build has been seen.
    pub fn look_up<'a>(
        &self,
        wanted: impl Iterator<Item = &'a Declared>,
        given: &[PathBuf],
    ) -> LinesByBuild {
        let mut addresses = BTreeMap::<_, Vec<_>>::new();
        for function in wanted {
            if let Declared::InBuild { build_id, address } = function {
                addresses.entry(build_id).or_default().push(*address);
            }
        }
        let mut lines = LinesByBuild::new();
        for (build_id, addresses) in addresses {
            let mut paths = given.iter().chain(self.0.get(build_id).into_iter().flatten());
            if let Some(debug_info) = paths.find_map(|path| DebugInfo::of_build(path, build_id)) {
                lines.insert(build_id.clone(), debug_info.source_lines(&addresses));
            }
        }
        lines
    }
}
