//! Stacks weighed by a value of their innermost calls, in place of their time.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use luge_format::record::Type;
use rustc_hash::FxHashMap;

use crate::binary::symbols::Callers;
use crate::replay::{Call, Ending, Entry, Pass, Visitor};
use crate::views::tree::Nodes;
use crate::{Error, Report, Trace, text};

/// What each call of some functions weighs: `GLOB.VALUE`, as in `malloc.size`, or a product of
/// values, as in `calloc.count*size`. A negative value weighs nothing.
#[derive(Clone, Debug)]
pub struct Weight {
    glob: String,
    values: Vec<String>,
}

impl FromStr for Weight {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (glob, values) = text.rsplit_once('.').unwrap_or_default();
        let values: Vec<_> = values.split('*').map(|it| it.trim().to_owned()).collect();
        if glob.trim().is_empty() || values.iter().any(String::is_empty) {
            return Err(Error::Invalid(format!(
                "`{text}` is not a weight; write it like `malloc.size` or 'calloc.count*size'"
            )));
        }
        Ok(Self { glob: glob.trim().into(), values })
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.glob, self.values.join("*"))
    }
}

/// Each stack's weight, and what the graph's reader should know.
pub struct Weighed {
    pub stacks: BTreeMap<Vec<String>, u64>,
    pub warning: Option<String>,
}

struct WeightAdder<'a> {
    /// The weight of each function.
    weights: &'a [Option<&'a Weight>],
    nodes: Nodes,
    /// By node, and by the address that an import returned to.
    sums: FxHashMap<(usize, Option<u64>), u64>,
    finished_calls: u64,
}

#[derive(Clone, Copy)]
struct Place {
    node: usize,
    in_weighed_import: bool,
    /// Whether an import passes its work on to this one, as `realloc` does to `malloc`. Only the outer one is weighed.
    is_repeat: bool,
}

fn weigh(call: &Call, weight: &Weight) -> Option<u64> {
    weight.values.iter().try_fold(1, |product: u64, name| {
        let (_, value) = call.values(false).chain(call.values(true)).find(|it| it.0 == name)?;
        match value.as_word() {
            (Type::Unsigned, number) => Some(product.saturating_mul(number)),
            (Type::Signed, number) => {
                Some(product.saturating_mul(number.cast_signed().max(0).cast_unsigned()))
            }
            _ => None,
        }
    })
}

impl Visitor for WeightAdder<'_> {
    type CallState = Place;
    const WANTS_VALUES: bool = true;

    fn enter(&mut self, entry: &Entry, caller: Option<Place>) -> Place {
        let is_weighed_import =
            entry.symbol.is_import && self.weights[entry.symbol.function].is_some();
        let in_weighed_import = caller.is_some_and(|it| it.in_weighed_import);
        Place {
            node: self.nodes.enter(entry, caller.map(|it| it.node)),
            in_weighed_import: in_weighed_import || is_weighed_import,
            is_repeat: in_weighed_import && is_weighed_import,
        }
    }

    fn leave(&mut self, call: &Call, Place { node, is_repeat, .. }: Place) {
        // A call that is interrupted is visited again.
        let weight =
            self.weights[call.symbol.function].filter(|_| call.ending != Ending::Interrupted);
        if let Some(weight) = weight.and_then(|it| weigh(call, it)) {
            if !is_repeat {
                let sum = self.sums.entry((node, call.caller_address())).or_default();
                *sum = sum.saturating_add(weight);
            }
            self.finished_calls += u64::from(call.ending == Ending::Finished);
        }
    }
}

/// The weight of each function. The last that matches counts.
fn by_function<'a>(trace: &Trace, weights: &'a [Weight]) -> Result<Vec<Option<&'a Weight>>, Error> {
    let mut all = vec![None; trace.names().functions.len()];
    for weight in weights {
        let matches = trace.names().matching(&weight.glob)?;
        let symbols = trace.names().symbols().iter().filter(|it| matches[it.function]);
        let (mut known, mut is_used) = (Vec::new(), false);
        for symbol in symbols {
            known.extend(symbol.value_names());
            if weight.values.iter().all(|value| symbol.value_names().any(|name| name == value)) {
                (all[symbol.function], is_used) = (Some(weight), true);
            }
        }
        if !is_used {
            let known = crate::text::choices(known);
            let values = format!("the values of `{}` are {known}", weight.glob);
            return Err(Error::NoMatch(format!("`{weight}` is not recorded; {values}")));
        }
    }
    Ok(all)
}

pub fn stacks(trace: &Trace, weights: &[Weight]) -> Result<Weighed, Error> {
    let (names, weights) = (&trace.names().functions, by_function(trace, weights)?);
    let (mut stacks, mut weighed_calls) = (BTreeMap::<_, u64>::new(), 0);
    let (pass, mut callers) = (Pass::over(trace), Callers::new(&trace.names().files));
    for selected in trace.processes() {
        let mut adder = WeightAdder {
            weights: &weights,
            nodes: Nodes::default(),
            sums: FxHashMap::default(),
            finished_calls: 0,
        };
        for &thread in &selected.threads {
            pass.selected_calls(selected.process, thread, &mut adder)?;
        }
        let WeightAdder { nodes, sums, finished_calls, .. } = adder;
        weighed_calls += finished_calls;
        for ((node, address), weight) in sums {
            let name = |node: usize| names[nodes.all[node].function as usize].clone();
            let mut stack = Vec::from_iter(nodes.stack(node).map(name));
            let caller = address.map(|it| callers.name(&selected.process.described.objects, it));
            let caller = caller.map(|name| trace.names().untraced_name(name));
            let is_on_stack = |caller: &str| {
                stack.get(1).is_some_and(|name| trace.names().is_same_function(name, caller))
            };
            if let Some(caller) = caller.filter(|it| !is_on_stack(it)) {
                stack.insert(1, caller);
            }
            stack.reverse();
            let sum = stacks.entry(stack).or_default();
            *sum = sum.saturating_add(weight);
        }
    }
    drop(pass);
    let is_weighed =
        |name: &str| names.iter().zip(&weights).any(|it| it.1.is_some() && it.0 == name);
    let report = Report::of(trace)?;
    let counted = report.functions.iter().filter(|it| it.futures.is_none() && is_weighed(&it.name));
    let counted = counted.map(|it| it.calls).fold(0, u64::saturating_add);
    let warning = (weighed_calls < counted).then(|| {
        format!(
            "only {} of {} calls are weighed. The rest were short, overwritten or lost, or the value is no integer",
            text::count(weighed_calls),
            text::count(counted)
        )
    });
    Ok(Weighed { stacks, warning })
}
