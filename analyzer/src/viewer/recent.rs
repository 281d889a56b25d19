//! Keeps the results of the last few readings of a trace.

use std::sync::{Arc, Mutex, PoisonError};

use crate::Error;

const KEPT: usize = 3;

/// The latest last.
pub struct Recent<K, V>(Mutex<Vec<(K, Arc<V>)>>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + PartialEq, V> Recent<K, V> {
    /// The value of `key`. Only one thread at a time gets to `make` one, so none is made twice.
    pub fn get(&self, key: &K, make: impl FnOnce() -> Result<V, Error>) -> Result<Arc<V>, Error> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let value = match kept.iter().position(|(known, _)| known == key) {
            Some(place) => kept.remove(place).1,
            None => Arc::new(make()?),
        };
        if kept.len() == KEPT {
            kept.remove(0);
        }
        kept.push((key.clone(), value.clone()));
        Ok(value)
    }
}
