//! What the other attributes on an item mean for us.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, Meta, parse_quote};

const NAME: &str = "instrument_sled";

fn ends_in(attribute: &Attribute, name: &str) -> bool {
    attribute.path().segments.last().is_some_and(|segment| segment.ident == name)
}

/// Whether it is `name`, perhaps inside `unsafe(..)` or `cfg_attr(..)`.
pub fn may_be(attribute: &Attribute, name: &str) -> bool {
    let is_name = |token| matches!(token, TokenTree::Ident(ident) if ident == name);
    match &attribute.meta {
        Meta::List(list) if list.path.is_ident("unsafe") || list.path.is_ident("cfg_attr") => {
            list.tokens.clone().into_iter().any(is_name)
        }
        meta => meta.path().is_ident(name),
    }
}

pub fn is_ours(attribute: &Attribute) -> bool {
    ends_in(attribute, NAME)
}

/// Whether it may name ours without a path, which then has to be in scope.
pub fn is_ours_bare(attribute: &Attribute) -> bool {
    may_be(attribute, NAME)
}

/// The attribute that adds the sleds. It is put last, so that every other goes before it. One of
/// ours that does so, under whatever name, takes it away again: the innermost wins.
pub fn deferred(luge: &TokenStream, options: &impl ToTokens) -> Attribute {
    parse_quote!(#[#luge::__private::__instrument(#options)])
}

pub fn is_deferred(attribute: &Attribute) -> bool {
    ends_in(attribute, "__instrument")
}

/// Whether it is certain not to be a macro.
pub fn is_built_in(attribute: &Attribute) -> bool {
    ["doc", "inline", "cold", "allow", "expect", "warn", "deny", "must_use", "track_caller"]
        .iter()
        .any(|name| attribute.path().is_ident(name))
}
