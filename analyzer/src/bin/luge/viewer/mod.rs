//! `luge view`: the analyzer's viewer, served to a browser or written as one page.

mod server;

use std::path::{Path, PathBuf};

use luge_analyzer::{Comparison, Viewer};

use crate::cli::{self, Viewing};
use crate::reading::{self, Sources};
use crate::{Result, output};

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

/// The two traces that the flame graph can compare, if there are two.
fn comparison(arguments: &Viewing, title: &str) -> Option<Comparison> {
    let (files, reading) = (&arguments.traces.files, arguments.traces.reading.clone());
    let (names, sides) = match (&arguments.diff, &files[..]) {
        (Some(before), _) => {
            ([file_name(before), title.into()], [vec![before.clone()], files.clone()])
        }
        (None, [before, after]) => {
            ([before, after].map(|it| file_name(it)), [vec![before.clone()], vec![after.clone()]])
        }
        _ => return None,
    };
    let open = move || {
        let [before, after] =
            sides.each_ref().map(|it| reading::open(it, &reading, Sources::Unused));
        Ok([before?, after?])
    };
    Some(Comparison::new(names, Box::new(open)))
}

/// The folders whose source files may be shown.
fn source_folders(chosen: &[PathBuf]) -> Result<Vec<PathBuf>> {
    if let Some(missing) = chosen.iter().find(|folder| !folder.is_dir()) {
        return Err(format!("`--source {}` is not a folder", missing.display()).into());
    }
    let mut folders = chosen.to_vec();
    if let Ok(here) = std::env::current_dir() {
        let projects = here.ancestors().skip(1).filter(|it| it.join("Cargo.toml").is_file());
        folders.extend([here.as_path()].into_iter().chain(projects).map(PathBuf::from));
    }
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    if let Some(cargo) = home.or_else(|| Some(std::env::home_dir()?.join(".cargo"))) {
        folders.extend(["registry/src", "git/checkouts"].map(|part| cargo.join(part)));
    }
    Ok(folders)
}

/// Shows the traces of `arguments`, under their files' names unless they have a `title`.
pub fn run(arguments: &Viewing, title: Option<String>) -> Result {
    let Viewing { traces, diff, .. } = arguments;
    if traces.by.is_some() {
        cli::misuse("the page splits its graph by thread itself; leave out `--by`");
    }
    let title = title.unwrap_or_else(|| match &traces.files[..] {
        [only] => file_name(only),
        many => format!("{} traces", many.len()),
    });
    let trace = reading::open(&traces.files, &traces.reading, Sources::Shown)?;
    let mut viewer = Viewer::new(&trace, &title);
    if let Some(comparison) = comparison(arguments, &title) {
        if diff.is_some() {
            comparison.traces()?;
        }
        viewer.compare(comparison);
    }
    let Some(path) = &arguments.output else {
        viewer.start_at_window();
        viewer.show_sources_in(&source_folders(&arguments.source)?);
        return server::serve(&viewer, arguments.port, !arguments.no_open);
    };
    let sources = Vec::from_iter(traces.files.iter().chain(diff).cloned());
    output::write_bytes(path, &sources, viewer.offline_page()?.as_bytes())?;
    if path != Path::new("-") {
        output::note(format_args!("wrote `{}`; open it in a browser", path.display()));
    }
    Ok(())
}
