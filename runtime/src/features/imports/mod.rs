//! Traces the calls that the program makes into shared libraries, and those of probed functions.

mod allocator;
mod known;
mod probes;
mod provider;

use luge_format::options::Options;

use self::provider::Imports;
use crate::error::{Error, ErrorKind};
use crate::recording::feature::{self, Feature};
use crate::sites::imports::{SUPPORT, Support};
use crate::sites::plans;

struct Requests;

impl Feature for Requests {
    fn check_options(&self, options: &Options) -> Result<(), Error> {
        let cause = if !options.probes.is_empty() {
            "only the command can plan probes; use `luge record --probe` or `luge start --probe`"
        } else if options.plans.is_some_and(|number| plans::get(number).is_none()) {
            "too many clients have sent plans for probes at once; try again"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidOption, cause))
    }

    fn before_environment(&self, options: &Options) {
        allocator::prepare_for(&options.imports);
    }
}

pub fn register() {
    SUPPORT.get_or_init(|| Support {
        find: provider::find,
        new_provider: || Box::<Imports>::default(),
    });
    feature::register(&Requests);
}
