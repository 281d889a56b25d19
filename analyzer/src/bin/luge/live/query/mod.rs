//! Runs a query in a live process, or in every process of a command.

mod connections;
mod launched;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luge_analyzer::{Answer, Query};
use luge_format::Budget;
use luge_format::options::Options;

pub use self::connections::Connections;
use self::connections::{Origin, Print};
use super::client::Client;
use crate::cli::{self, Target};
use crate::{Result, output, record, settings};

/// Calls `armed` once the probes are on.
pub fn ask_process(
    query: &Query,
    target: &Target,
    options: &Options,
    duration: Option<Duration>,
    armed: &dyn Fn(),
    print: Print,
) -> Result<Answer> {
    let mut options = options.clone();
    super::probes::send_plans(target, &mut options)?;
    let (client, mut connections, is_asked_to_end) =
        (Client::connect(target)?, Connections::new(query, &options)?, super::on_signal()?);
    // A refusal may have closed the socket already, and is still there to be read.
    let _ = connections.request.send(&client.stream);
    connections.add(client.stream, Origin::Asked)?;
    while connections.any_open() {
        let was_armed = connections.armed.is_some();
        connections.listen(print)?;
        if connections.armed.is_some() && !was_armed {
            armed();
        }
        if is_asked_to_end.load(Relaxed) || connections.is_due(duration) {
            connections.end(false);
        }
    }
    connections.finish()
}

fn options(arguments: &cli::Query, default_budget: Budget) -> Result<Options> {
    let imports = settings::of_query(arguments)?;
    Ok(Options { budget: arguments.budget.or(Some(default_budget)), ..imports })
}

/// Returns the status to exit with.
pub fn query(
    query: &Query,
    arguments: &cli::Query,
    show: &dyn Fn(&Answer) -> Result,
) -> Result<u8> {
    let print = &mut |_: &mut Connections, printed| output::print(&printed, arguments.json);
    if arguments.command.is_empty() {
        let cli::Query { target, duration, .. } = arguments;
        let note = if duration.is_some() { "asking" } else { "asking; press Ctrl-C to finish" };
        let armed = || output::note(note);
        let options = options(arguments, Budget::DEFAULT)?;
        let answer = ask_process(query, target, &options, *duration, &armed, print)?;
        return show(&answer).map(|()| u8::from(answer.is_cut_short()));
    }
    let asked = options(arguments, Budget::UNLIMITED)
        .and_then(|options| launched::ask(query, options, arguments, print));
    let (answer, status) = asked.unwrap_or_else(|error| (Err(error), 0));
    match answer.and_then(|it| show(&it)) {
        Err(error) if !output::is_closed_pipe(&*error) => {
            output::fail(&*error);
            Ok(if status == 0 { record::FAILED } else { status })
        }
        _ => Ok(status),
    }
}
