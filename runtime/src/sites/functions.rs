//! A choice among the process's functions. A function's *place* is its index in the patcher's list.

use std::ops::Range;
use std::sync::Arc;

use luge_format::function::Function;

/// The functions that have sleds, and which of them are traced.
#[derive(Clone)]
pub struct Functions {
    pub all: Arc<Vec<Function<'static>>>,
    /// The id of each function; zero or absent for one that is left out.
    pub ids: Arc<Vec<u32>>,
}

impl Functions {
    /// The traced functions among those at `places`, with their ids.
    pub fn traced_among(
        &self,
        places: Range<usize>,
    ) -> impl Iterator<Item = (u32, &Function<'static>)> {
        let with_id = |place| Some((*self.ids.get(place)?, self.all.get(place)?));
        places.map_while(with_id).filter(|&(id, _)| id != 0)
    }

    /// All the traced functions, with their ids.
    pub fn traced(&self) -> impl Iterator<Item = (u32, &Function<'static>)> {
        self.traced_among(0..self.ids.len())
    }

    /// The names of the traced functions whose ids are `wanted`.
    pub fn names(&self, wanted: &dyn Fn(u32) -> bool) -> Vec<String> {
        self.traced().filter(|&(id, _)| wanted(id)).map(|(_, function)| function.name()).collect()
    }

    /// How many functions are traced.
    pub fn count(&self) -> usize {
        self.traced().count()
    }
}
