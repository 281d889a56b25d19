//! The commands that run Cargo.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::Settings;

/// The commands that stand in for those of Cargo with the same names, and their aliases.
const CARGO_COMMANDS: [&str; 7] = ["build", "b", "run", "r", "test", "t", "bench"];
/// Cargo's options that take the next word as their value.
const CARGO_OPTIONS_WITH_VALUES: [&str; 17] = [
    "--artifact-dir",
    "--bench",
    "--bin",
    "--color",
    "--config",
    "--example",
    "--exclude",
    "--features",
    "--jobs",
    "--lockfile-path",
    "--manifest-path",
    "--message-format",
    "--package",
    "--profile",
    "--target",
    "--target-dir",
    "--test",
];
const CARGO_LETTERS_WITH_VALUES: [char; 5] = ['F', 'Z', 'j', 'm', 'p'];

#[derive(Args)]
pub struct Build {
    /// Give sleds only to the crates or packages whose name matches. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = NonEmptyStringValueParser::new())]
    pub crates: Vec<String>,
    /// Leave out functions with fewer instructions, unless they have a loop [default: 1 for the
    /// workspace's crates, 200 for their dependencies]
    #[arg(long, value_name = "N")]
    pub min_instructions: Option<u32>,
    /// All else goes to Cargo, such as `--release` or `-p NAME`
    #[arg(value_name = "CARGO ARGS")]
    pub cargo: Vec<OsString>,
}

#[derive(Args)]
// `--config` is Cargo's.
#[command(mut_arg("config", |it| it.long("luge-config")))]
pub struct Run {
    #[command(flatten)]
    pub build: Build,
    /// The trace to write
    #[arg(short, long, value_name = "FILE", default_value = super::DEFAULT_TRACE)]
    pub output: PathBuf,
    /// The flame graph to write
    #[arg(long, value_name = "SVG", default_value = "flame.svg")]
    pub flame: PathBuf,
    /// In the report and the graph, add up all instances of a generic function
    #[arg(long)]
    pub merge_generics: bool,
    #[command(flatten)]
    pub settings: Settings,
}

/// Whether `word` is an option of Cargo's whose value is the next word.
fn takes_next_word(word: &str) -> bool {
    match word.strip_prefix('-') {
        // Letters may be joined, as in `-rp NAME`, and so may a value, as in `-pNAME`.
        Some(letters) if !letters.starts_with('-') => {
            letters.find(CARGO_LETTERS_WITH_VALUES).is_some_and(|at| at + 1 == letters.len())
        }
        _ => CARGO_OPTIONS_WITH_VALUES.contains(&word),
    }
}

/// The place in `words` of a command that stands in for Cargo's. As with Cargo, a toolchain and options
/// may come before it.
fn find_cargo_command(words: &[OsString]) -> Option<usize> {
    let mut place = 1;
    loop {
        let word = words.get(place)?.to_str()?;
        if !word.starts_with(['+', '-']) {
            return CARGO_COMMANDS.contains(&word).then_some(place);
        }
        place += 1 + usize::from(takes_next_word(word));
    }
}

/// The option of `command` that `word` spells, with or without a value.
fn find_option<'a>(command: &'a clap::Command, word: &str) -> Option<&'a clap::Arg> {
    let flag = word.split('=').next().unwrap_or(word);
    command.get_arguments().find(|option| {
        option.get_long().is_some_and(|name| flag == format!("--{name}"))
            || option.get_short().is_some_and(|letter| flag == format!("-{letter}"))
    })
}

/// The command line `words`, with luge's own options first if they are mixed with Cargo's. Cargo's follow
/// a `--`, and the program's own arguments follow a second one.
pub fn with_cargo_last(luge: &clap::Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let Some(place) = find_cargo_command(&words) else { return words };
    let name = words.remove(place);
    let Some(mut command) = luge.find_subcommand(&name).cloned() else {
        return words;
    };
    command.build();
    let mut rest = words.split_off(1).into_iter().peekable();
    let mut for_cargo = vec![OsString::from("--")];
    words.push(name);
    while let Some(word) = rest.next() {
        let text = word.to_string_lossy().into_owned();
        let is_toolchain = text.starts_with('+') && for_cargo.len() == 1;
        let is_plain_word = text == "-" || !(text.starts_with('-') || is_toolchain);
        if text == "--" {
            for_cargo.push(word);
            for_cargo.extend(&mut rest);
        } else if is_plain_word && command.get_name() == "run" {
            // `cargo run` gives the program everything from its first plain word on.
            for_cargo.extend(["--".into(), word]);
            for_cargo.extend(&mut rest);
        } else if let Some(option) = find_option(&command, &text) {
            words.push(word);
            if option.get_num_args().is_some_and(|count| count.takes_values())
                && !text.contains('=')
            {
                words.extend(rest.next());
            }
        } else {
            for_cargo.push(word);
            // Cargo lists the choices for an option such as `--bin` if it has no value.
            let is_value = |next: &OsString| !next.as_encoded_bytes().starts_with(b"--");
            for_cargo.extend(rest.next_if(|next| takes_next_word(&text) && is_value(next)));
        }
    }
    [words, for_cargo].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_goes_to_whom_cargo_would_give_it() {
        let luge = <crate::cli::Command as clap::CommandFactory>::command();
        for (typed, sorted) in [
            ("run -r --only a -- --only b", "run --only a -- -r -- --only b"),
            ("run -rp app in.txt -o out -- x", "run -- -rp app -- in.txt -o out -- x"),
            ("run -papp in.txt", "run -- -papp -- in.txt"),
            ("run --bin app -o t --features=x", "run -o t -- --bin app --features=x"),
            ("run --switches -r --no-waits -- a", "run --switches --no-waits -- -r -- a"),
            ("run - --switches", "run -- -- - --switches"),
            ("+beta -q --config a=1 run --switches", "run --switches -- +beta -q --config a=1"),
            ("build +beta -j -1 --crates=a", "build --crates=a -- +beta -j -1"),
            ("test parse -o t --lib -- --skip x", "test -o t -- parse --lib -- --skip x"),
            ("record -o t run", "record -o t run"),
            ("--version", "--version"),
        ] {
            let words = ["luge"].into_iter().chain(typed.split(' ')).map(OsString::from).collect();
            assert_eq!(with_cargo_last(&luge, words)[1..].join(" ".as_ref()), sorted);
        }
    }
}
