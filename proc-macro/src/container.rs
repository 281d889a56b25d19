//! The attribute on an `impl` block, a trait or a module.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, TokenStreamExt, quote};
use syn::buffer::Cursor;
use syn::parse::discouraged::Speculative;
use syn::parse::{Parse, ParseStream, Parser, Result};
use syn::{Attribute, Error, Token, Visibility};

use crate::body::{Body, is_braces, is_mark};
use crate::function::Function;
use crate::options::{Choice, Options};
use crate::{Expansion, attributes, worth};

pub enum Item {
    Function(Box<Function>),
    Container(Container),
    Other(TokenStream),
}

pub struct Container {
    attributes: Vec<Attribute>,
    /// Everything else before the braces.
    head: TokenStream,
    is_module: bool,
    body: Body,
}

/// The keyword that says what kind of item this is, past any that only qualify it.
fn keyword(mut cursor: Cursor) -> Option<String> {
    const QUALIFIERS: [&str; 6] = ["default", "const", "async", "unsafe", "auto", "extern"];
    loop {
        let (word, rest) = cursor.ident()?;
        if !QUALIFIERS.iter().any(|qualifier| word == qualifier) {
            return Some(word.to_string());
        }
        cursor = rest.literal().map_or(rest, |(_abi, rest)| rest);
    }
}

/// Takes tokens up to the braces or semicolon that end an item.
fn parse_head(input: ParseStream) -> Result<TokenStream> {
    let mut head = TokenStream::new();
    // Braces before `,` or `>` are a const argument.
    let is_body =
        || input.peek(syn::token::Brace) && !input.peek2(Token![,]) && !input.peek2(Token![>]);
    while !input.is_empty() && !input.peek(Token![;]) && !is_body() {
        head.append(input.parse::<TokenTree>()?);
    }
    Ok(head)
}

impl Parse for Item {
    fn parse(input: ParseStream) -> Result<Self> {
        let parsed = input.fork();
        if let Ok(Some(item)) = Self::parse_ours(&parsed) {
            input.advance_to(&parsed);
            return Ok(item);
        }
        // Mistakes are left for the compiler to report.
        let mut tokens = TokenStream::new();
        while !input.is_empty() {
            let token: TokenTree = input.parse()?;
            let is_last = is_mark(&token, ';') || is_braces(&token) || is_whole_item(&token);
            tokens.append(token);
            if is_last {
                break;
            }
        }
        Ok(Self::Other(tokens))
    }
}

/// Whether it is the invisible brackets that `macro_rules!` puts around an item.
fn is_whole_item(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == proc_macro2::Delimiter::None
        && group.stream().into_iter().last().is_some_and(|it| is_mark(&it, ';') || is_braces(&it)))
}

impl Item {
    fn parse_ours(input: ParseStream) -> Result<Option<Self>> {
        let (attributes, visibility): (_, Visibility) =
            (Attribute::parse_outer(input)?, input.parse()?);
        Ok(match keyword(input.cursor()).as_deref() {
            Some("fn") => {
                let mut function = Function::parse(input, visibility)?;
                function.attributes = attributes;
                Some(Self::Function(Box::new(function)))
            }
            Some(kind @ ("impl" | "trait" | "mod")) => {
                let (head, is_module) = (parse_head(input)?, kind == "mod");
                let head = quote!(#visibility #head);
                Some(Self::Container(Container {
                    attributes,
                    head,
                    is_module,
                    body: input.parse()?,
                }))
            }
            _ => None,
        })
    }
}

/// The error for the attribute on an item that has no body to put sleds in.
pub fn refuse(item: &TokenStream) -> Error {
    let has = |word| item.clone().into_iter().any(|it| crate::body::is_word(&it, &[word]));
    let message = if has("mod") {
        "a macro cannot see a module in another file; put `#[instrument_sled]` on the items there"
    } else if has("fn") {
        "this function has no body to trace; put `#[instrument_sled]` on its implementations"
    } else {
        "`#[instrument_sled]` goes on a function, an `impl` block, a trait or an inline module"
    };
    Error::new(Span::call_site(), message)
}

/// Carries one container's choice down to its functions.
struct Chooser {
    choice: Choice,
    luge: TokenStream,
    /// Whether the module being walked names the attribute without a path.
    needs_import: bool,
}

impl Container {
    pub fn expand(mut self, options: &Options) -> Expansion {
        if let Some(span) = options.for_one_function() {
            let message = "`name`, `args` and `ret` describe one function; move this to an \
                           `#[instrument_sled]` on that function";
            return Err(Error::new(span, message).into());
        }
        if self.attributes.iter().any(attributes::is_ours) {
            return Err(crate::Unchanged);
        }
        let mut chooser =
            Chooser { choice: options.choice, luge: options.luge(), needs_import: false };
        chooser.walk(&mut self)?;
        let import = chooser.import();
        Ok(quote!(#self #import))
    }
}

impl ToTokens for Container {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.append_all(&self.attributes);
        self.head.to_tokens(tokens);
        self.body.to_tokens(tokens);
    }
}

impl Chooser {
    /// A glob, which gives way to an import of the user's own and so leaves that one used.
    fn import(&mut self) -> Option<TokenStream> {
        let luge = &self.luge;
        std::mem::take(&mut self.needs_import).then(|| quote!(use #luge::__private::attribute::*;))
    }

    fn walk(&mut self, container: &mut Container) -> Result<()> {
        let outside_needs_import = container.is_module && std::mem::take(&mut self.needs_import);
        let items = |input: ParseStream| {
            let mut tokens = TokenStream::new();
            while !input.is_empty() {
                self.visit(input.parse()?, &mut tokens)?;
            }
            Ok(tokens)
        };
        container.body.contents = items.parse2(std::mem::take(&mut container.body.contents))?;
        if container.is_module {
            container.body.contents.extend(self.import());
            self.needs_import = outside_needs_import;
        }
        Ok(())
    }

    /// Whether an attribute among these will decide for itself.
    fn has_own_say(&mut self, attributes: &[Attribute]) -> bool {
        self.needs_import |= attributes.iter().any(attributes::is_ours_bare);
        attributes.iter().any(attributes::is_ours)
    }

    fn visit(&mut self, item: Item, out: &mut TokenStream) -> Result<()> {
        match item {
            Item::Function(mut function) => {
                function.attributes.retain(|attribute| !attributes::is_deferred(attribute));
                let is_ours = !self.has_own_say(&function.attributes);
                if is_ours && self.choice == Choice::Never {
                    function.mark_never();
                } else if is_ours && worth::is_chosen(&function, self.choice) {
                    let luge = &self.luge;
                    function.attributes.push(attributes::deferred(luge, &quote!(crate = #luge)));
                }
                function.to_tokens(out);
            }
            Item::Container(mut container) => {
                if !self.has_own_say(&container.attributes) {
                    self.walk(&mut container)?;
                }
                container.to_tokens(out);
            }
            Item::Other(tokens) => {
                let attributes = |input: ParseStream| {
                    Ok((Attribute::parse_outer(input)?, input.parse::<TokenStream>()?))
                };
                if let Ok((attributes, _)) = attributes.parse2(tokens.clone()) {
                    self.has_own_say(&attributes);
                }
                out.extend(tokens);
            }
        }
        Ok(())
    }
}
