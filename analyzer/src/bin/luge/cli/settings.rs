//! The flags for a recording's options, made from the table in `luge_format::options`.

use std::path::PathBuf;

use clap::builder::{NonEmptyStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches, ValueHint};
use luge_format::options::{Flag, Options};

#[derive(Args)]
pub struct Settings {
    #[command(flatten)]
    pub options: OptionFlags,
    /// These options from a file; flags add to its lists and override the rest
    #[arg(long, value_name = "FILE.toml")]
    pub config: Option<PathBuf>,
}

/// The key and the value of each flag that was given. The values are known to be valid.
pub struct OptionFlags(pub Vec<(&'static str, String)>);

fn argument(Flag { key, value_name, repeats, help }: Flag) -> Arg {
    let check = move |value: String| Options::default().set(key, &value).map(|()| value);
    let argument = Arg::new(key).long(&*key.replace('_', "-").leak()).help(help);
    let argument = argument.action(if repeats { ArgAction::Append } else { ArgAction::Set });
    let argument = argument.value_parser(NonEmptyStringValueParser::new().try_map(check));
    match value_name {
        None => argument.num_args(0).default_missing_value("true"),
        Some(name @ ("FILE" | "DIR")) => argument.value_name(name).value_hint(ValueHint::AnyPath),
        Some(name) => argument.value_name(name),
    }
}

impl Args for OptionFlags {
    fn augment_args(command: Command) -> Command {
        command.args(Options::flags().into_iter().map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for OptionFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut given = Vec::new();
        for Flag { key, .. } in Options::flags() {
            let values = matches.get_many::<String>(key).unwrap_or_default();
            given.extend(values.map(|value| (key, value.clone())));
        }
        Ok(Self(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
