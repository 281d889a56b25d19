//! The `instrument_sled` attribute, `log!` and its derive. Use them through the `luge` crate.
//!
//! It knows no machine code: it only calls the macros of that crate. It parses no body but an async
//! one, which keeps builds fast, and it leaves a body's mistakes to the compiler.
#![forbid(unsafe_code)]

mod attributes;
mod awaits;
mod body;
mod container;
mod expand;
mod fragments;
mod function;
mod log;
mod loggable;
mod options;
mod template;
mod values;
mod worth;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};

use crate::container::Item;
use crate::function::Function;
use crate::options::{Choice, Options};

/// Leaves sleds in a function, so that it can be traced.
///
/// On an `impl` block, a trait or an inline module, it does so for each function worth tracing:
/// those with a large body, a loop or an `.await`, unless they are `#[inline]`, `const` or naked.
/// The innermost attribute wins.
///
/// | Option | On | Meaning |
/// |---|---|---|
/// | `always` | any | Every function that can have sleds |
/// | `never` | any | None, even under `luge build` |
/// | `auto` | any | Those worth tracing, as on a container |
/// | `min_size = N` | any | Bodies of at least `N` names and literals, unless `#[inline]` |
/// | `name = "get"` | a function | Its name in traces, in place of its path |
/// | `args(key, self.id, len = buf.len())` | a function | Record up to 10 values on entry |
/// | `ret` | a function | Record the result, or each field of a tuple |
/// | `ret(len = ret.len())` | a function | Record up to 10 values of the result, `ret` |
/// | `crate = path` | any | Where `luge` is, if it is not a direct dependency |
///
/// A value is an integer, float, `bool`, `char`, raw pointer, string or byte slice, something that
/// dereferences to one, or an `Option` or `Result` of one. Strings and bytes are cut at 128 bytes.
/// While tracing is off, no expression is evaluated.
///
/// An `async fn` gets sleds around each poll. So does a function that ends in an async block,
/// bare or boxed, which is what `#[async_trait]` makes of one.
#[proc_macro_attribute]
pub fn instrument_sled(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    or_error(item.into(), |item| {
        let written = fragments::protect_all(options.into());
        let options: Options = syn::parse2(written.clone())?;
        match syn::parse2(item)? {
            Item::Function(function) => on_function(*function, &options, &written),
            Item::Container(container) => container.expand(&options),
            Item::Other(_) if options.choice == Choice::Never => Err(Unchanged),
            Item::Other(tokens) => Err(container::refuse(&tokens).into()),
        }
    })
}

/// Does the work of [`macro@instrument_sled`] after a function's other attributes have done theirs.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn __instrument(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    or_error(item.into(), |item| match syn::parse2(item)? {
        Item::Function(function) if function.obstacle().is_none() => {
            Ok(expand::function(*function, &syn::parse(options)?)?)
        }
        _ => Err(Unchanged),
    })
}

/// Lets a struct or enum be a value of `log!`, as `{:?}` or `{:#?}`, if all its fields can be.
///
/// The type must also be `Debug`. Its text is always what `#[derive(Debug)]` would write, with
/// every field.
#[proc_macro_derive(Loggable)]
pub fn derive_loggable(item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    syn::parse(item)
        .and_then(loggable::derive)
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Does the work of `log!`, which passes its crate's path first.
#[doc(hidden)]
#[proc_macro]
pub fn __log(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let expanded =
        syn::parse2(fragments::protect_all(input.into())).and_then(|log: log::Log| log.expand());
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Marks the names of a struct and its fields as a macro's work, which the compiler does not lint.
///
/// `channel!` makes a struct from the user's names. An `allow` there would be an error in a crate that
/// forbids the lint.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn __unlinted_names(
    _: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    or_error(item.into(), |item| {
        let mut item: syn::ItemStruct = syn::parse2(item)?;
        let fields = item.fields.iter_mut().filter_map(|field| field.ident.as_mut());
        for name in fields.chain([&mut item.ident]) {
            name.set_span(Span::mixed_site().located_at(name.span()));
        }
        Ok(item.into_token_stream())
    })
}

fn on_function(mut function: Function, options: &Options, written: &TokenStream) -> Expansion {
    if function.attributes.iter().any(attributes::is_ours) {
        return Err(Unchanged);
    }
    function.attributes.retain(|attribute| !attributes::is_deferred(attribute));
    if options.choice == Choice::Never {
        function.mark_never();
    }
    if !matches!(options.choice, Choice::Default | Choice::Always)
        && !worth::is_chosen(&function, options.choice)
    {
        return Ok(function.into_token_stream());
    }
    if let Some(obstacle) = function.obstacle() {
        return Err(obstacle.into());
    }
    // Another macro expects the signature as the user wrote it, so it goes first.
    let changes_signature = function.signature.asyncness.is_some() || options.results.is_some();
    if changes_signature && !function.attributes.iter().all(attributes::is_built_in) {
        function.attributes.push(attributes::deferred(&options.luge(), written));
        return Ok(function.into_token_stream());
    }
    Ok(expand::function(function, options)?)
}

type Expansion = Result<TokenStream, Refusal>;

/// Why an item is given back as it came.
enum Refusal {
    Unchanged,
    Error(syn::Error),
}
use Refusal::Unchanged;

impl From<syn::Error> for Refusal {
    fn from(error: syn::Error) -> Self {
        Self::Error(error)
    }
}

/// Keeps the item beside an error, so that its users do not add errors of their own.
fn or_error(
    item: TokenStream,
    expand: impl FnOnce(TokenStream) -> Expansion,
) -> proc_macro::TokenStream {
    match expand(item.clone()) {
        Ok(expanded) => expanded.into(),
        Err(Unchanged) => item.into(),
        Err(Refusal::Error(error)) => {
            let error = error.into_compile_error();
            quote!(#error #item).into()
        }
    }
}
