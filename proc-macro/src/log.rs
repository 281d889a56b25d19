//! What `luge::log!` expands to.

use proc_macro2::{Ident, Literal, Span, TokenStream, TokenTree};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Expr, LitStr, Path, Result, Token};

use crate::template::{self, Argument, Usage};

const MAX_VALUES: usize = 10;
/// As many as every reader of USDT probes takes.
const PROBED_VALUES: usize = 6;
const USAGE: &str = "write `luge::log!(CHANNEL, \"text {}\", value)`, with any level before the \
                     text, which must be a string literal";

pub struct Log {
    luge: TokenTree,
    channel: Path,
    level: Expr,
    format: LitStr,
    arguments: Vec<(Option<Ident>, Expr)>,
}

impl Parse for Log {
    fn parse(input: ParseStream) -> Result<Self> {
        let usage = |error: Error| Error::new(error.span(), USAGE);
        let (luge, channel) = (input.parse()?, input.parse().map_err(usage)?);
        input.parse::<Token![,]>().map_err(usage)?;
        let mut level = syn::parse_quote!(Info);
        if !input.peek(LitStr) {
            level = input.parse().map_err(usage)?;
            input.parse::<Token![,]>().map_err(usage)?;
        }
        let (format, mut arguments) = (input.parse().map_err(usage)?, Vec::new());
        while !input.is_empty() && input.parse::<Token![,]>().map(|_| !input.is_empty())? {
            let mut name = None;
            if input.peek(Ident::peek_any) && input.peek2(Token![=]) && !input.peek2(Token![==]) {
                name = Some(Ident::parse_any(input)?);
                input.parse::<Token![=]>()?;
            }
            arguments.push((name, input.parse()?));
        }
        Ok(Self { luge, channel, level, format, arguments })
    }
}

impl Log {
    pub fn expand(&self) -> Result<TokenStream> {
        let Self { luge, channel, level, format, arguments } = self;
        let binding = |place: usize, span: Span| {
            format_ident!("argument{place}", span = Span::mixed_site().located_at(span))
        };
        let bindings: Vec<_> =
            arguments.iter().enumerate().map(|(place, it)| binding(place, it.1.span())).collect();

        // Each value is a reference to an argument or a captured variable, or the address in one.
        let (mut values, mut plain) = (Vec::<(Argument, bool, TokenStream)>::new(), Vec::new());
        let template = template::compile(&format.value(), |argument, usage| {
            let is_it = |(name, _): &(Option<Ident>, _)| {
                name.as_ref().is_some_and(|it| argument == Argument::Name(it.unraw().to_string()))
            };
            let argument =
                arguments.iter().position(is_it).map_or(argument.clone(), Argument::Place);
            let (reference, span) = match &argument {
                Argument::Place(place) => {
                    bindings.get(*place).map(|it| (quote!(#it), it.span()))?
                }
                Argument::Name(name) => {
                    let raw = syn::parse_str(&format!("r#{name}"));
                    let mut name = raw
                        .or_else(|_| syn::parse::Parser::parse_str(Ident::parse_any, name))
                        .ok()?;
                    name.set_span(format.span());
                    (quote!(&#name), format.span())
                }
            };
            let is_address = usage == Usage::Address;
            if usage == Usage::Plain {
                plain.push(quote_spanned!(span=> #luge::__private::require_plain(#reference);));
            }
            let known = values.iter().position(|it| it.0 == argument && it.1 == is_address);
            let place = known.unwrap_or_else(|| {
                let address =
                    quote_spanned!(span=> &#luge::__private::Address::address(#reference));
                let value = if is_address {
                    address
                } else {
                    quote_spanned!(span=> #luge::__private::loggable(#reference))
                };
                values.push((argument, is_address, value));
                values.len() - 1
            });
            Some(place as u8)
        });
        if values.len() > MAX_VALUES {
            let message = "a message holds at most 10 values; put some in a tuple or a struct";
            return Err(Error::new(format.span(), message));
        }

        let names: Vec<_> = (0..values.len())
            .map(|place| format_ident!("value{place}", span = Span::mixed_site()))
            .collect();
        let list = names.iter().rev().fold(quote!(()), |rest, name| quote!((#name, #rest)));
        let values = values.iter().map(|it| &it.2);
        let probed = names.iter().take(PROBED_VALUES);
        let operands: Vec<_> = probed.clone().map(|_| "8@{}").collect();
        let (operands, probe) =
            (operands.join(" "), channel.segments.last().map(|it| it.ident.unraw().to_string()));
        let message = match template.as_deref().map(Literal::byte_string) {
            Some(template) => quote! {
                match (#(#values,)*) {
                    (#(#names,)*) => {
                        #luge::__probe!(#probe, #operands #(, #probed)*);
                        #luge::__message!(&#channel, { use #luge::Level::*; #level }, #template, #list)
                    }
                }
            },
            None => {
                quote_spanned!(format.span()=> ::core::compile_error!("this format string cannot be logged"))
            }
        };
        let checked = arguments.iter().zip(&bindings).map(|((name, _), binding)| {
            let name = name.iter();
            quote_spanned!(binding.span()=> #(#name =)* *#binding)
        });
        let expressions = arguments.iter().map(|it| &it.1);
        Ok(quote! {
            match (#(&(#expressions),)*) {
                (#(#bindings,)*) => {
                    if false {
                        let _ = ::core::format_args!(#format #(, #checked)*);
                        #(#plain)*
                    }
                    #message
                }
            }
        })
    }
}
