//! One program or library, which is read only as far as a request needs.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use luge_format::probe::Detour;
use luge_format::xray;
use rustc_hash::FxBuildHasher;

use super::arch;
use super::object_code::ObjectCode;
use super::refusal::{self, Refusal};
use super::survey::Survey;
use super::symbols::{self, FunctionSymbol};
use crate::Error;
use crate::binary::sled_table::{self, AllSleds};
use crate::binary::symbols::file_name;

pub struct ProbedFile {
    pub path: PathBuf,
    pub code: ObjectCode,
    sleds: OnceLock<AllSleds>,
    functions: OnceLock<Vec<FunctionSymbol>>,
    detours: OnceLock<Vec<Result<Detour, Refusal>>>,
}

impl ProbedFile {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (sleds, functions, detours) = Default::default();
        Ok(Self { path: path.into(), code: ObjectCode::of(path)?, sleds, functions, detours })
    }

    fn sleds(&self) -> &AllSleds {
        self.sleds.get_or_init(|| sled_table::all(&self.path))
    }

    /// Whether the file has any sleds, of either kind.
    pub fn has_sleds(&self) -> bool {
        !self.sleds().addresses.is_empty()
    }

    pub fn has_symbols(&self) -> bool {
        !self.functions().is_empty()
    }

    /// The functions that the file or its debug file has symbols for, in order of address.
    pub(crate) fn functions(&self) -> &[FunctionSymbol] {
        let build =
            || FxBuildHasher.hash_one(xray::identity(&self.code.build_id, &file_name(&self.path)));
        self.functions.get_or_init(|| symbols::functions(&self.path, &self.code, build()))
    }

    /// The detour of each of the [functions](Self::functions). They do not depend on which are wanted, so those of
    /// two recordings never clash.
    pub(crate) fn detours(&self) -> &[Result<Detour, Refusal>] {
        self.detours.get_or_init(|| {
            let (functions, sleds) = (self.functions(), self.sleds());
            if let Some(refusal) = refusal::of_file(&self.code, functions) {
                return vec![Err(refusal); functions.len()];
            }
            let survey = Survey::of(&self.code, functions, &sleds.addresses);
            let mut planner = arch::planner(&self.code, &survey.around);
            let plan = |function: &FunctionSymbol| match refusal::by_name(function) {
                Some(refusal) => Err(refusal),
                None if sleds.has_function(function.address, &function.name) => {
                    Err(Refusal::HasSleds)
                }
                None => {
                    let detour = planner(survey.body_at(function.address)?)?;
                    Ok(Detour { loops_to_entry: survey.loops_to(function.address), ..detour })
                }
            };
            functions.iter().map(plan).collect()
        })
    }

    /// Why none of the file's functions can be probed, if that is so. This completes a sentence about the file.
    pub fn why_nothing(&self) -> Option<String> {
        let refusals: Option<Vec<Refusal>> =
            self.detours().iter().map(|it| it.as_ref().err().copied()).collect();
        Some(match refusals?.first() {
            Some(Refusal::ScansStacks(runtime)) => format!("has {runtime}, which reads or moves stacks"),
            _ => "has no symbol of a function that can be probed. If it is stripped, install its debug file. `--probe` and `--import` reach its libraries. In Rust, put `#[luge::instrument_sled]` on the functions to trace".into(),
        })
    }
}
