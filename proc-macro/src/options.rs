//! What may stand between the attribute's parentheses.

use proc_macro_crate::FoundCrate;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Ident, LitInt, LitStr, Path, Result, Token};

use crate::values::List;

/// Which functions get sleds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Choice {
    /// A function itself; in a container, those worth it.
    #[default]
    Default,
    /// Those worth it, even if the attribute is on the function itself.
    Auto,
    Always,
    Never,
    AtLeast(usize),
}

#[derive(Default)]
pub struct Options {
    pub choice: Choice,
    pub name: Option<LitStr>,
    pub arguments: Option<List>,
    pub results: Option<List>,
    pub path: Option<Path>,
}

impl Options {
    /// The path of the `luge` crate, which may have been renamed.
    pub fn luge(&self) -> TokenStream {
        if let Some(path) = &self.path {
            return path.to_token_stream();
        }
        let name = match proc_macro_crate::crate_name("luge") {
            Ok(FoundCrate::Name(name)) => format_ident!("{name}"),
            _ => format_ident!("luge"),
        };
        quote!(::#name)
    }

    /// Where the first option stands that suits only a single function.
    pub fn for_one_function(&self) -> Option<Span> {
        let lists = self.arguments.iter().chain(&self.results).map(|list| list.key.span());
        self.name.iter().map(LitStr::span).chain(lists).next()
    }

    fn choose(&mut self, key: &Ident, choice: Choice) -> Result<()> {
        if std::mem::replace(&mut self.choice, choice) == Choice::Default {
            return Ok(());
        }
        Err(Error::new(key.span(), "give only one of `always`, `never`, `auto` and `min_size`"))
    }
}

fn set<T>(slot: &mut Option<T>, key: &Ident, value: T) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::new(key.span(), format!("`{key}` is given twice; keep one"))),
    }
}

/// The value after `key =`.
fn value<T: Parse>(input: ParseStream, key: &Ident, example: &str) -> Result<T> {
    let parsed = input.parse::<Token![=]>().and_then(|_| input.parse());
    parsed.map_err(|_| Error::new(key.span(), format!("write this as `{key} = {example}`")))
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        const KNOWN: &str =
            "`always`, `never`, `auto`, `min_size`, `name`, `args`, `ret` or `crate`";
        let mut options = Self::default();
        while !input.is_empty() {
            let key =
                &Ident::parse_any(input).map_err(|_| input.error(format!("expected {KNOWN}")))?;
            match key.to_string().as_str() {
                "auto" => options.choose(key, Choice::Auto)?,
                "always" => options.choose(key, Choice::Always)?,
                "never" => options.choose(key, Choice::Never)?,
                "min_size" => {
                    let size = value::<LitInt>(input, key, "40")?.base10_parse()?;
                    options.choose(key, Choice::AtLeast(size))?;
                }
                "name" => set(&mut options.name, key, check_name(value(input, key, "\"get\"")?)?)?,
                "args" => set(&mut options.arguments, key, List::parse(key, input)?)?,
                "ret" => set(&mut options.results, key, List::parse(key, input)?)?,
                "crate" => set(&mut options.path, key, value(input, key, "path::to::luge")?)?,
                _ => {
                    let message = format!("`{key}` is not an option; expected {KNOWN}");
                    return Err(Error::new(key.span(), message));
                }
            }
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }
}

fn check_name(name: LitStr) -> Result<LitStr> {
    let text = name.value();
    if text.trim().is_empty() || text.len() > 1024 || text.contains(char::is_control) {
        return Err(Error::new(name.span(), "a name is one line of 1 to 1024 bytes"));
    }
    Ok(name)
}
