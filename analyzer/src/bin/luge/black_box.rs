//! `luge log` and `luge recover`.

use std::path::Path;

use luge_analyzer::warnings::Abridged;
use luge_analyzer::{Log, Recovered};

use crate::cli::{self, Reading, misuse};
use crate::{Result, output, reading};

pub fn log(arguments: &cli::Log, files: &[impl AsRef<Path>]) -> Result {
    let (selection, filter) = arguments.filters();
    let trace = reading::open(files, &Reading::default(), reading::Sources::Unused)?;
    let log = Log::of(&trace.select(&selection)?, &filter)?;
    output::write_file("-".as_ref(), &[], |out| {
        if arguments.json { log.write_json(out) } else { log.write(out) }
    })?;
    // Warnings come last, so that the messages do not scroll them away.
    log.health.warnings.iter().for_each(output::warn);
    Ok(())
}

pub fn recover(cli::Recover { file, output: path, json, jobs }: cli::Recover) -> Result {
    if json && path == Path::new("-") {
        misuse("the trace and `--json` cannot share standard output; name a file with `-o`")
    }
    output::refuse_terminal(&path)?;
    jobs.into_iter().for_each(|jobs| reading::use_threads(jobs.get()));
    let mut found = Recovered::default();
    output::write_file(&path, std::slice::from_ref(&file), |out| {
        luge_analyzer::recover(reading::source(&file), out).map(|it| found = it)
    })?;
    Abridged::of(&found.warnings, "--json").shown.iter().for_each(output::warn);
    if found.damaged_blocks > 0 {
        output::warn(format_args!("damaged blocks, left out: at least {}", found.damaged_blocks));
    }
    if json {
        return output::print(&found, true);
    }
    output::note(format_args!(
        "wrote `{}`: {found}. Try `luge stacks` and `luge log`",
        path.display()
    ));
    Ok(())
}
