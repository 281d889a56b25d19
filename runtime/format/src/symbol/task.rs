//! Names the tasks of an executor by their futures.

use super::brackets::{split_bracket, split_outside_brackets, without_generics};
use super::forms::bare_name;
use super::tidy::{compiled_name, tidy};

const CLOSURE: &str = "::{closure#";

/// The first generic argument of the type or function at `path`, if the path ends with its arguments.
fn first_argument(path: &str) -> Option<&str> {
    let (arguments, "") = split_bracket(&path[path.find('<')?..])? else { return None };
    Some(split_outside_brackets(arguments, ", ").map_or(arguments, |(first, _)| first))
}

/// The name of the tasks whose future's type is the argument of the function `symbol`.
///
/// Symbols call the future of an async function its first closure, so `app::serve` has `app::serve::{task}`.
pub fn task_name(symbol: &str) -> String {
    /// The demangler is given no more, as its work can be out of proportion.
    const MAX_SYMBOL_BYTES: usize = 4096;
    let path = match symbol.len() {
        ..=MAX_SYMBOL_BYTES => format!("{:#}", rustc_demangle::demangle(symbol)),
        _ => String::new(),
    };
    let Some(mut future) = first_argument(&path) else {
        return compiled_name(symbol, &|_| None) + "::{task}";
    };
    // Look through `Pin<Box<F>>`, `Instrumented<F>` and the like.
    while let Some(inner) = first_argument(future).filter(|inner| inner.contains(CLOSURE)) {
        future = inner;
    }
    let future = tidy(&without_generics(future), true);
    match future.rsplit_once(CLOSURE).filter(|(_, number)| !number.contains("::")) {
        Some((holder, "0}")) => format!("{holder}::{{task}}"),
        Some((holder, number)) => format!("{holder}::{{task#{number}"),
        None => future + "::{task}",
    }
}

/// How to see the whole futures of the async `function` that has the compiler's sleds, among all these `names`.
pub fn whole_future_remedy<'a>(function: &str, mut names: impl Iterator<Item = &'a str>) -> String {
    let task = bare_name(function) + "::{task}";
    match names.any(|name| name == task) {
        true => format!(
            "Name `{task}` for those that are spawned, or give it `#[luge::instrument_sled]`"
        ),
        false => "Give it `#[luge::instrument_sled]`".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_named_by_the_future_inside_its_wrappers() {
        for (future, name) in [
            ("NCNvC3app5serve0", "app::serve::{task}"),
            ("NCNCNvC3app4main0s_0", "app::main::{closure#0}::{task#1}"),
            ("INtC4core3PinINtC5alloc3BoxNCINvC3app5servehE0EE", "app::serve::{task}"),
            ("INtC5hyper10ConnectionhE", "hyper::Connection::{task}"),
        ] {
            assert_eq!(task_name(&format!("_RINvC5tokio4task{future}E")), name);
        }
    }
}
