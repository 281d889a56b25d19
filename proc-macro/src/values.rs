//! The `args` and `ret` options: what they name, and the code that records it.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Index, Member, Result, ReturnType, Token, Type};

const MAX_VALUES: usize = 10;

/// One of the two options, as it was written.
pub struct List {
    pub key: Ident,
    items: Vec<(Option<Ident>, Expr)>,
}

/// Named expressions to record.
pub struct Values(Vec<(String, TokenStream)>);

impl List {
    pub fn parse(key: &Ident, input: ParseStream) -> Result<Self> {
        let mut items = Vec::new();
        if input.peek(syn::token::Paren) {
            let inside;
            syn::parenthesized!(inside in input);
            let item = |input: ParseStream| {
                let is_named = input.peek(Ident::peek_any)
                    && input.peek2(Token![=])
                    && !input.peek2(Token![==]);
                let name = is_named.then(|| Ident::parse_any(input)).transpose()?;
                input.parse::<Option<Token![=]>>()?;
                Ok((name, input.parse()?))
            };
            items.extend(inside.parse_terminated(item, Token![,])?);
        }
        Ok(Self { key: key.clone(), items })
    }

    pub fn arguments(&self) -> Result<Values> {
        if self.items.is_empty() {
            let message = "say which to record, as in `args(key, len = buf.len())`";
            return Err(Error::new(self.key.span(), message));
        }
        self.checked(self.items.iter().map(named).collect::<Result<_>>()?)
    }

    /// The values of a result of type `output`, which the variable `self.key` refers to.
    pub fn results(&self, output: &ReturnType) -> Result<Values> {
        let ret = &self.key;
        let field = |index: usize| {
            let index = Index { index: index as u32, span: ret.span() };
            quote!(#ret.#index)
        };
        let bare_name = |(name, value): &(Option<Ident>, Expr)| match value {
            Expr::Path(path) if name.is_none() => {
                path.path.get_ident().map(|it| it.unraw().to_string())
            }
            _ => None,
        };
        let names: Option<Vec<_>> = self.items.iter().map(bare_name).collect();
        let values = match (names.as_deref(), tuple_len(output)) {
            (Some([]), Some(len @ 1..)) => {
                (0..len).map(|at| (format!("ret.{at}"), field(at))).collect()
            }
            (Some([]), _) => vec![("ret".into(), quote!(#ret))],
            (Some([name]), _) => vec![(name.clone(), quote!(#ret))],
            (Some(names), _) => names.iter().cloned().zip((0..).map(field)).collect(),
            (None, _) => self.items.iter().map(named).collect::<Result<_>>()?,
        };
        self.checked(values)
    }

    fn checked(&self, values: Vec<(String, TokenStream)>) -> Result<Values> {
        let key = &self.key;
        if values.len() > MAX_VALUES {
            let message = format!("`{key}` records at most {MAX_VALUES} values; name fewer");
            return Err(Error::new(key.span(), message));
        }
        for (at, (name, value)) in values.iter().enumerate() {
            if values[..at].iter().any(|(earlier, _)| earlier == name) {
                return Err(Error::new_spanned(value, format!("`{name}` is recorded twice")));
            }
        }
        Ok(Values(values))
    }
}

fn tuple_len(output: &ReturnType) -> Option<usize> {
    let ReturnType::Type(_, output) = output else { return None };
    match crate::function::ungrouped(output) {
        Type::Tuple(tuple) => Some(tuple.elems.len()),
        _ => None,
    }
}

fn named((name, value): &(Option<Ident>, Expr)) -> Result<(String, TokenStream)> {
    let name = name.as_ref().map(|name| name.unraw().to_string()).or_else(|| own_name(value));
    let unnamed = || Error::new_spanned(value, "give this a name, as in `len = buf.len()`");
    Ok((name.ok_or_else(unnamed)?, value.to_token_stream()))
}

/// A variable and its fields name themselves.
fn own_name(value: &Expr) -> Option<String> {
    match value {
        Expr::Path(path) => Some(path.path.get_ident()?.unraw().to_string()),
        Expr::Group(group) => own_name(&group.expr),
        Expr::Field(field) => Some(match &field.member {
            Member::Named(name) => format!("{}.{}", own_name(&field.base)?, name.unraw()),
            Member::Unnamed(index) => format!("{}.{}", own_name(&field.base)?, index.index),
        }),
        _ => None,
    }
}

impl Values {
    pub fn names(&self) -> String {
        self.0.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(",")
    }

    /// A statement that passes them to `method` of `sleds`, and evaluates nothing while off.
    pub fn record(&self, luge: &TokenStream, sleds: &Ident, method: &str) -> TokenStream {
        let method = Ident::new(method, Span::call_site());
        // Two steps into `Option` and `Result`, each with the dereferencing of a method call.
        let values = self.0.iter().map(|(_, value)| {
            let span = Span::mixed_site().located_at(value.span());
            quote_spanned! {span=>
                match (#value).luge_value() {
                    #luge::__private::Ok(inner) => match inner.luge_value() {
                        #luge::__private::Ok(inner) => inner.to_luge_value(),
                        #luge::__private::Err(value) => value,
                    },
                    #luge::__private::Err(value) => value,
                }
            }
        });
        quote! {
            if #sleds.wants_values() {
                use #luge::__private::{RecordableValue as _, ToValue as _};
                #sleds.#method(&[#(#values),*]);
            }
        }
    }
}
