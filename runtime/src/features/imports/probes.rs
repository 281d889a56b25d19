//! The functions that plans ask to probe.

use std::sync::{Arc, Weak};

use luge_format::probe::{Plans, Purpose};
use luge_patcher::{Patcher, ProbedObject};

use super::known::KnownFunctions;

/// Which functions came of which plans.
#[derive(Default)]
pub struct Probes(Vec<Adopted>);

struct Adopted {
    plans: Weak<Plans>,
    /// The functions' indices among the patcher's, in order.
    places: Vec<usize>,
    /// The imports whose definitions are probed.
    imports: Vec<String>,
    warnings: Vec<String>,
}

impl Probes {
    fn of(&self, plans: &Arc<Plans>) -> Option<&Adopted> {
        self.0.iter().find(|it| it.plans.as_ptr() == Arc::as_ptr(plans))
    }

    /// Gives `patcher` the probes of `plans`, whose `objects` have been found. Returns whether any was new.
    pub fn adopt(
        &mut self,
        patcher: &mut Patcher,
        known: &mut KnownFunctions,
        plans: &Arc<Plans>,
        objects: Vec<Option<ProbedObject>>,
    ) -> bool {
        self.0.retain(|it| it.plans.strong_count() > 0);
        if self.of(plans).is_some() {
            return false;
        }
        let (mut places, mut imports, mut has_new) = (Vec::new(), Vec::new(), false);
        let mut warnings = plans.warnings.clone();
        for (plan, object) in plans.objects.iter().zip(objects) {
            let Some(object) = object else {
                let path = &plan.path;
                warnings.push(format!(
                    "`{path}` is not probed, as its file is not the one that is loaded"
                ));
                continue;
            };
            if object.is_hazard && plan.probes.iter().any(|it| it.purpose != Purpose::Probe) {
                let path = &plan.path;
                warnings.push(format!(
                    "imports miss the calls from inside `{path}`, as a probe there could deadlock `malloc`"
                ));
            }
            for (probe, place, is_new) in patcher.adopt_probes(&object, plan) {
                known.add_probe(place, probe, !object.is_hazard);
                places.push(place);
                imports.extend((probe.purpose != Purpose::Probe).then(|| probe.symbol.clone()));
                has_new |= is_new;
            }
        }
        places.sort_unstable();
        self.0.push(Adopted { plans: Arc::downgrade(plans), places, imports, warnings });
        has_new
    }

    /// Whether `plans` have the function at `place`.
    pub fn takes(&self, plans: &Arc<Plans>, place: usize) -> bool {
        self.of(plans).is_some_and(|it| it.places.binary_search(&place).is_ok())
    }

    /// Whether `plans` probe the definition of the import `symbol`, which then sees all of its calls.
    pub fn has_import(&self, plans: &Arc<Plans>, symbol: &str) -> bool {
        self.of(plans).is_some_and(|it| it.imports.iter().any(|import| import == symbol))
    }

    pub fn warnings(&self, plans: &Arc<Plans>) -> &[String] {
        self.of(plans).map_or(&[], |it| &it.warnings)
    }
}
