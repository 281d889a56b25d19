//! Where a traced call could enter the process's `malloc` while that holds its lock.
//!
//! If luge's thread-locals have no fixed place, glibc's loader allocates them in a thread's first traced call.

use luge_sys::arch::tls;

use crate::loader::{Object, definition_of, for_each_object};

/// A replacement for the C library's allocator defines at least one of these.
const ENTRY_POINTS: [&str; 5] = ["malloc", "calloc", "realloc", "free", "memalign"];

/// The imports and probes that are not safe to trace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hazard {
    None,
    /// The probes in the C library, which holds this address. Its allocator calls nothing through a slot.
    InCLibrary(u64),
    /// All, as the program has an allocator of its own, which may call any function.
    Anywhere,
}

impl Hazard {
    /// Takes the loader's lock.
    pub fn find() -> Self {
        // Musl's loader allocates every thread's thread-locals as it loads a library.
        if !cfg!(target_env = "gnu") || tls::fixed_offset().is_some() {
            return Self::None;
        }
        let Some(in_c_library) = definition_of("gnu_get_libc_version") else {
            return Self::Anywhere;
        };
        let mut is_replaced = false;
        for symbol in ENTRY_POINTS {
            let Some(definition) = definition_of(symbol) else { continue };
            for_each_object(&mut |path, layout| {
                // A program that takes an import's address may seem to define the import.
                let is_imported =
                    || path.is_empty() && layout.got_relocations().any(|it| it.symbol == symbol);
                is_replaced |= layout.segment_at(definition).is_some()
                    && layout.segment_at(in_c_library).is_none()
                    && !is_imported();
            });
        }
        if is_replaced { Self::Anywhere } else { Self::InCLibrary(in_c_library) }
    }

    pub fn has_slots(self) -> bool {
        self == Self::Anywhere
    }

    pub fn has_probes_in(self, object: &Object) -> bool {
        match self {
            Self::None => false,
            Self::InCLibrary(address) => object.layout().segment_at(address).is_some(),
            Self::Anywhere => true,
        }
    }
}
