//! The commands that run Cargo.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, CommandFactory};

use super::{Command, Settings};

#[derive(Args)]
#[command(override_usage = "luge build [OPTIONS] [CARGO ARGS]")]
pub struct Build {
    /// Give sleds only to the crates or packages whose name matches. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = NonEmptyStringValueParser::new())]
    pub crates: Vec<String>,
    /// Leave out functions with fewer instructions, unless they have a loop
    #[arg(long, value_name = "N", default_value = "200")]
    pub min_instructions: u32,
    /// All else goes to Cargo, such as `--release` or `-p NAME`
    #[arg(value_name = "CARGO ARGS")]
    pub cargo: Vec<OsString>,
}

#[derive(Args)]
#[command(
    override_usage = "luge run [OPTIONS] [CARGO ARGS] [-- PROGRAM ARGS]",
    // `--config` is Cargo's.
    mut_arg("config", |it| it.long("luge-config"))
)]
pub struct Run {
    #[command(flatten)]
    pub build: Build,
    /// The trace to write
    #[arg(short, long, value_name = "FILE", default_value = "trace.luge")]
    pub output: PathBuf,
    /// The flame graph to write
    #[arg(long, value_name = "SVG", default_value = "flame.svg")]
    pub flame: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
}

/// The command line `words`, with luge's own options first if they are mixed with Cargo's.
pub fn with_cargo_last(mut words: Vec<OsString>) -> Vec<OsString> {
    let name = words.get(1).filter(|it| *it == "build" || *it == "run");
    let Some(mut command) = name.and_then(|it| Command::command().find_subcommand(it).cloned())
    else {
        return words;
    };
    command.build();
    let (mut rest, mut for_cargo) = (words.split_off(2).into_iter(), vec!["--".into()]);
    while let Some(word) = rest.next() {
        let text = word.to_string_lossy();
        let (flag, has_value) = text.split_once('=').map_or((&*text, false), |it| (it.0, true));
        let spellings = |it: &clap::Arg| {
            [it.get_long().map(|it| format!("--{it}")), it.get_short().map(|it| format!("-{it}"))]
        };
        match command.get_arguments().find(|it| spellings(it).contains(&Some(flag.into()))) {
            Some(ours) => {
                let value = (ours.get_action().takes_values() && !has_value).then(|| rest.next());
                words.extend([word].into_iter().chain(value.flatten()));
            }
            None if word == "--" => for_cargo.extend([word].into_iter().chain(&mut rest)),
            None => for_cargo.push(word),
        }
    }
    [words, for_cargo].concat()
}
