//! The imports and probed functions that have been asked for at some time, and how each is described.

use luge_format::import::{self, CType, Signature};
use luge_format::probe::Probe;
use luge_recorder::arch::{self, ImportLayout, ValueType};

use super::allocator;

const _: () = assert!(import::MAX_ARGUMENTS == arch::MAX_IMPORT_ARGUMENTS);

pub struct Known {
    /// The function's index among the patcher's functions.
    pub place: usize,
    pub symbol: String,
    /// `None` for a probed function that records no values.
    pub signature: Option<Signature>,
    /// See [`ImportLayout::is_reentry_a_call`].
    is_reentry_a_call: bool,
    /// The layout of the function's values, made once the function has an id. Stubs point to it, so it is
    /// never freed.
    pub layout: Option<&'static ImportLayout>,
}

impl Known {
    fn lay_out(&self, id: u32) -> ImportLayout {
        let Some(signature) = &self.signature else {
            return ImportLayout::without_values(id);
        };
        let value_type =
            |of: CType| ValueType { stored_as: of.stored_as(), bits: of.bits().into() };
        let arguments = Vec::from_iter(signature.arguments.iter().map(|&(_, of)| value_type(of)));
        let result = signature.result.map(value_type);
        ImportLayout::new(id, &arguments, result, self.is_of_allocator())
    }

    pub fn is_of_allocator(&self) -> bool {
        self.signature.is_some() && allocator::C_FUNCTIONS.contains(&self.symbol.as_str())
    }
}

/// Sorted by place.
#[derive(Default)]
pub struct KnownFunctions(pub Vec<Known>);

impl KnownFunctions {
    pub fn add_import(&mut self, place: usize, symbol: &str, signature: &Signature) {
        let (symbol, signature) = (symbol.into(), Some(signature.clone()));
        self.add(Known { place, symbol, signature, is_reentry_a_call: false, layout: None });
    }

    /// A probe without values is never taken for an import.
    pub fn add_probe(&mut self, place: usize, probe: &Probe, has_values: bool) {
        let (symbol, signature) =
            (probe.symbol.clone(), probe.signature.clone().filter(|_| has_values));
        let is_reentry_a_call = !probe.detour.loops_to_entry;
        self.add(Known { place, symbol, signature, is_reentry_a_call, layout: None });
    }

    /// Adds the function, unless it is known. New functions have ever greater places.
    fn add(&mut self, function: Known) {
        if self.0.last().is_none_or(|last| last.place < function.place) {
            self.0.push(function);
        }
    }

    pub fn at(&self, place: usize) -> Option<&Known> {
        self.0.get(self.0.binary_search_by_key(&place, |known| known.place).ok()?)
    }

    /// Tells the functions that are new their `ids`, which go by place.
    pub fn number(&mut self, ids: &[u32]) {
        for known in self.0.iter_mut().filter(|known| known.layout.is_none()) {
            let Some(&id) = ids.get(known.place) else { continue };
            let mut layout = known.lay_out(id);
            layout.is_reentry_a_call = known.is_reentry_a_call;
            known.layout = Some(Box::leak(Box::new(layout)));
        }
    }
}
