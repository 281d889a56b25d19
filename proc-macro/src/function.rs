//! A function, parsed up to its body.

use proc_macro2::TokenStream;
use quote::{ToTokens, TokenStreamExt, quote};
use syn::parse::{ParseStream, Result};
use syn::{Attribute, Error, Signature, Token, Type, Visibility};

use crate::attributes;
use crate::body::Body;

pub struct Function {
    pub attributes: Vec<Attribute>,
    visibility: Visibility,
    defaultness: Option<Token![default]>,
    pub signature: Signature,
    pub body: Body,
}

impl Function {
    /// Parses what follows the attributes and visibility. It fails if there is no body.
    pub fn parse(input: ParseStream, visibility: Visibility) -> Result<Self> {
        let (defaultness, signature) = (input.parse()?, input.parse()?);
        Ok(Self {
            attributes: Vec::new(),
            visibility,
            defaultness,
            signature,
            body: input.parse()?,
        })
    }

    pub fn has_attribute(&self, name: &str) -> bool {
        self.attributes.iter().any(|attribute| attributes::may_be(attribute, name))
    }

    /// Leaves a symbol by which `luge build` knows to leave out the compiler's sleds too.
    pub fn mark_never(&mut self) {
        if !self.has_attribute("naked") {
            let body = &self.body.contents;
            self.body.contents = quote!({ #[used] static LUGE_NEVER: () = (); }; #body);
        }
    }

    /// Why it cannot have sleds, if it cannot.
    pub fn obstacle(&self) -> Option<Error> {
        if let Some(token) = &self.signature.constness {
            let message = "a `const fn` cannot have sleds, because they are assembly; remove \
                           `const` or `#[instrument_sled]`";
            return Some(Error::new(token.span, message));
        }
        self.has_attribute("naked").then(|| {
            let message = "a naked function cannot have sleds, because its body is only its own \
                           assembly; trace a function that calls it";
            Error::new(self.signature.ident.span(), message)
        })
    }
}

impl ToTokens for Function {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.append_all(&self.attributes);
        self.visibility.to_tokens(tokens);
        self.defaultness.to_tokens(tokens);
        self.signature.to_tokens(tokens);
        self.body.to_tokens(tokens);
    }
}

/// The type inside the invisible brackets that `macro_rules!` puts around one.
pub fn ungrouped(mut of: &Type) -> &Type {
    while let Type::Group(group) = of {
        of = &group.elem;
    }
    of
}
