//! What `#[derive(Loggable)]` expands to.

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Fields, Result, parse_quote};

use crate::options::Options;

/// The arm of a `match` that puts the struct or variant at `path`.
fn arm(
    luge: &TokenStream,
    pen: &Ident,
    path: &TokenStream,
    name: &Ident,
    fields: &Fields,
) -> TokenStream {
    let binding = |(place, field): (usize, &syn::Field)| {
        format_ident!("field{place}", span = Span::mixed_site().located_at(field.ty.span()))
    };
    let (members, bindings) =
        (fields.members(), Vec::from_iter(fields.iter().enumerate().map(binding)));
    let names = fields.iter().flat_map(|it| &it.ident).map(|it| it.unraw().to_string());
    let names = Vec::from_iter(names).join(",");
    let form = if names.is_empty() { quote!(TUPLE) } else { quote!(STRUCT) };
    let name = Literal::byte_string(name.unraw().to_string().as_bytes());
    let values = bindings.iter().map(|it| quote_spanned!(it.span()=> #it));
    quote! {
        #path { #(#members: ref #bindings),* } => #luge::__compound!(#pen, #form, #name, #names #(, #values)*),
    }
}

pub fn derive(DeriveInput { ident, mut generics, data, .. }: DeriveInput) -> Result<TokenStream> {
    let (luge, pen) = (Options::default().luge(), Ident::new("pen", Span::mixed_site()));
    let arms: TokenStream = match &data {
        Data::Struct(it) => arm(&luge, &pen, &quote!(Self), &ident, &it.fields),
        Data::Enum(it) => {
            let variant = |syn::Variant { ident, fields, .. }: &syn::Variant| {
                arm(&luge, &pen, &quote!(Self::#ident), ident, fields)
            };
            it.variants.iter().map(variant).collect()
        }
        Data::Union(it) => {
            let message = "a union cannot be logged; log the field that is in use";
            return Err(Error::new(it.union_token.span, message));
        }
    };
    generics.type_params_mut().for_each(|it| it.bounds.push(parse_quote!(#luge::Loggable)));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters #luge::Loggable for #ident #arguments #bounds {
            #[inline]
            fn put(&self, #pen: &mut impl #luge::__private::Pen) {
                match *self { #arms }
            }
        }
    })
}
