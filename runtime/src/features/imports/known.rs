//! The imports and probed functions that have been asked for at some time, and how each is described.

use luge_format::import::{self, CType, Signature};
use luge_recorder::arch::{self, ImportLayout, ValueType};

use super::allocator;

const _: () = assert!(import::MAX_ARGUMENTS == arch::MAX_IMPORT_ARGUMENTS);

pub struct Known {
    /// The function's index among the patcher's functions.
    pub place: usize,
    pub symbol: String,
    /// `None` for a probed function that records no values.
    pub signature: Option<Signature>,
    /// The layout of the function's values, made once the function has an id. Stubs point to it, so it is
    /// never freed.
    pub layout: Option<&'static ImportLayout>,
}

impl Known {
    fn lay_out(&self, id: u32) -> &'static ImportLayout {
        let Some(signature) = &self.signature else {
            return Box::leak(Box::new(ImportLayout::without_values(id)));
        };
        let value_type =
            |of: CType| ValueType { stored_as: of.stored_as(), bits: of.bits().into() };
        let arguments = Vec::from_iter(signature.arguments.iter().map(|&(_, of)| value_type(of)));
        let result = signature.result.map(value_type);
        Box::leak(Box::new(ImportLayout::new(id, &arguments, result, self.is_of_allocator())))
    }

    pub fn is_of_allocator(&self) -> bool {
        self.signature.is_some() && allocator::C_FUNCTIONS.contains(&self.symbol.as_str())
    }
}

/// Sorted by place.
#[derive(Default)]
pub struct KnownFunctions(pub Vec<Known>);

impl KnownFunctions {
    /// Adds the function at `place`, unless it is known. New functions have ever greater places.
    pub fn add(&mut self, place: usize, symbol: &str, signature: Option<&Signature>) {
        if self.0.last().is_none_or(|last| last.place < place) {
            self.0.push(Known {
                place,
                symbol: symbol.into(),
                signature: signature.cloned(),
                layout: None,
            });
        }
    }

    pub fn at(&self, place: usize) -> Option<&Known> {
        self.0.get(self.0.binary_search_by_key(&place, |known| known.place).ok()?)
    }

    /// Tells the functions that are new their `ids`, which go by place.
    pub fn number(&mut self, ids: &[u32]) {
        for known in self.0.iter_mut().filter(|known| known.layout.is_none()) {
            known.layout = ids.get(known.place).map(|&id| known.lay_out(id));
        }
    }
}
