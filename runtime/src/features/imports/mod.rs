//! Traces the calls that the program makes into shared libraries.

mod allocator;
mod provider;

use luge_format::options::Options;

use self::provider::Imports;
use crate::recording::feature::{self, Feature};
use crate::sites::imports::{SUPPORT, Support};

struct AllocatorSetUp;

impl Feature for AllocatorSetUp {
    fn before_environment(&self, options: &Options) {
        allocator::prepare_for(&options.imports);
    }
}

pub fn register() {
    SUPPORT.get_or_init(|| Support {
        find: provider::find,
        new_provider: || Box::<Imports>::default(),
    });
    feature::register(&AllocatorSetUp);
}
