//! Finds and pins the objects that have sites.
//!
//! These functions take the loader's lock. Call them with no lock held that a library's constructor could
//! want, and then give the results to the patcher.

use std::ffi::{CStr, CString};

use luge_format::probe::{ObjectPlan, Probe, Purpose};
use luge_format::sites;

use crate::allocator::Hazard;
use crate::code::GotSlot;
use crate::loader::{Demangler, Object, auxv, definition_of, for_each_object, pin_objects};
use crate::xray;

/// Every loaded object that has sleds. Takes the loader's lock, so hold no lock that a library's
/// constructor could want.
pub fn objects_with_sleds() -> Vec<Object> {
    let xray_paths = xray::paths();
    let has_xray = |path: &CStr| xray_paths.iter().any(|it| **it == *path);
    let mut objects = pin_objects(&|path, layout| {
        has_xray(path) || layout.notes().any(|note| note.kind < sites::CLAIM_NOTE)
    });
    objects.iter_mut().filter(|it| has_xray(it.path())).for_each(Object::mark_as_xray);
    objects
}

/// One object's GOT slot for one function.
pub struct Imported {
    /// The function's symbol, as the object spells it.
    pub symbol: String,
    /// The function's demangled name.
    pub name: String,
    pub(crate) slot: GotSlot,
    /// See [`Hazard`].
    pub(crate) is_hazard: bool,
}

/// The GOT slots, in every loaded object, of the functions that are `wanted` by symbol and name. Objects
/// that have such a slot stay loaded for good. Takes the loader's lock.
pub fn imports(wanted: &dyn Fn(&str, &str) -> bool) -> Vec<Imported> {
    let loader_bias = auxv::loader_bias();
    let mut importers: Vec<(CString, Vec<String>)> = Vec::new();
    for_each_object(&mut |path, layout| {
        if path.is_empty() || layout.bias() != loader_bias {
            importers.push((path.into(), layout.got_relocations().map(|it| it.symbol).collect()));
        }
    });
    let demangler = Demangler::of_program();
    let name_if_wanted =
        |symbol: &str| Some(demangler.import_name(symbol)).filter(|name| wanted(symbol, name));
    importers.retain(|(_, symbols)| symbols.iter().any(|it| name_if_wanted(it).is_some()));
    let (mut found, is_hazard) = (Vec::new(), Hazard::find().has_slots());
    for object in pin_objects(&|path, _| importers.iter().any(|(it, _)| **it == *path)) {
        let slots = GotSlot::select(&object, name_if_wanted);
        found.extend(slots.map(|(symbol, name, slot)| Imported { symbol, name, slot, is_hazard }));
    }
    found
}

/// A loaded object that a plan is for.
pub struct ProbedObject {
    pub(crate) object: Object,
    /// The entries of the plan's definitions of imports that are left to the imports' slots.
    pub(crate) unchosen: Vec<u64>,
    /// Whether the object's probes could deadlock `malloc`, and so are skipped.
    pub is_hazard: bool,
}

/// The object that `plan` is for, if that build is loaded. It stays loaded for good. Takes the loader's lock.
pub fn probed_object(plan: &ObjectPlan) -> Option<ProbedObject> {
    let object = pin_objects(&|_, layout| {
        let code = layout.code_span().unwrap_or_default();
        code.start < plan.code.end
            && plan.code.start < code.end
            && layout.build_id() == plan.build_id
    })
    .pop()?;
    let is_hazard = Hazard::find().has_probes_in(&object);
    let is_unchosen = |probe: &&Probe| {
        let entry = probe.detour.entry.wrapping_add(object.layout().bias());
        match probe.purpose {
            Purpose::Probe => false,
            _ if is_hazard => true,
            Purpose::Import => false,
            Purpose::ImportIfChosen => definition_of(&probe.symbol) != Some(entry),
        }
    };
    let unchosen = plan.probes.iter().filter(is_unchosen).map(|probe| probe.detour.entry).collect();
    Some(ProbedObject { object, unchosen, is_hazard })
}
