//! Checks a recording's globs against a process's functions, so that the process need not look for
//! near names on this command's behalf.

use luge_format::control::Request;
use luge_format::filter::{Filter, Glob, split_poll_prefix};
use luge_format::function::{Function, FunctionKind};
use luge_format::options::Options;

use super::client::Client;
use crate::Result;
use crate::cli::Target;

/// Fails if an `only` glob or a trigger matches nothing in the process.
pub fn require_matches(target: &Target, options: &Options) -> Result {
    // Only the process can tell which imports and probes it has, and a glob may be meant for one.
    if (options.only.is_empty() && options.triggers.is_empty())
        || !options.imports.is_empty()
        || options.plans.is_some()
    {
        return Ok(());
    }
    let payload = Client::connect(target)?.ask(&Request::List)?;
    let functions = Function::decode_all(&payload).ok_or("the process's answer is damaged")?;
    if functions.is_empty() || functions.iter().any(|(_, it)| it.kind() == FunctionKind::Span) {
        // The process knows better why, and whether more spans may come.
        return Ok(());
    }
    let names = Vec::from_iter(functions.iter().map(|(_, function)| function.name()));
    let names = names.iter().map(String::as_str);
    let filter = Filter::new(&options.only, &options.skip);
    if let Some((_, miss)) = filter.misses(names.clone()).into_iter().next() {
        return Err(miss.into());
    }
    let traced = names.filter(|name| filter.takes(name));
    for (text, _) in &options.triggers {
        let glob = Glob::new(split_poll_prefix(text).1);
        if !traced.clone().any(|name| glob.matches(name)) {
            let miss = glob.explain_miss(traced);
            return Err(format!("a trigger would never fire: among those traced, {miss}").into());
        }
    }
    Ok(())
}
