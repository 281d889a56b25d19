//! What is between an item's braces, as tokens.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, TokenStreamExt, quote};
use syn::Attribute;
use syn::parse::{Parse, ParseStream, Result};

use crate::fragments;

/// A variable that the user's code cannot see.
pub fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

pub struct Body {
    span: Span,
    inner_attributes: Vec<Attribute>,
    pub contents: TokenStream,
}

impl Parse for Body {
    fn parse(input: ParseStream) -> Result<Self> {
        let inside;
        let span = syn::braced!(inside in input).span.join();
        Ok(Self {
            span,
            inner_attributes: Attribute::parse_inner(&inside)?,
            contents: fragments::protect_outermost(inside.parse()?),
        })
    }
}

impl ToTokens for Body {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { span, inner_attributes, contents } = self;
        tokens.append(group(Delimiter::Brace, *span, quote!(#(#inner_attributes)* #contents)));
    }
}

fn group(delimiter: Delimiter, span: Span, contents: TokenStream) -> Group {
    let mut group = Group::new(delimiter, contents);
    group.set_span(span);
    group
}

pub fn is_word(token: &TokenTree, words: &[&str]) -> bool {
    matches!(token, TokenTree::Ident(ident) if words.contains(&ident.to_string().as_str()))
}

pub fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

pub fn is_braces(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

/// An async block that a function ends in.
pub struct AsyncTail {
    before: TokenStream,
    /// Those of `Box::pin(..)`, if it stands in them.
    parentheses: Option<Span>,
    /// `async` or `async move`.
    pub keywords: TokenStream,
    pub block: Body,
    after: TokenStream,
}

impl Body {
    pub fn with_contents(&self, contents: TokenStream) -> Self {
        Self { span: self.span, inner_attributes: self.inner_attributes.clone(), contents }
    }

    pub fn in_same_braces(&self, contents: TokenStream) -> Group {
        group(Delimiter::Brace, self.span, contents)
    }

    /// The contents, fit to follow statements of ours.
    ///
    /// They get a block of their own, so that what they declare or import is not in scope for us.
    /// A lone expression does not, as that would trip `unused_braces`.
    pub fn statements(&self) -> TokenStream {
        const ITEMS: [&str; 7] = ["fn", "struct", "enum", "impl", "trait", "mod", "macro_rules"];
        let needs_block = self.contents.clone().into_iter().enumerate().any(|(at, token)| {
            is_mark(&token, ';')
                || (at == 0 && is_mark(&token, '#'))
                || (at < 2 && is_word(&token, &ITEMS))
        });
        if needs_block {
            group(Delimiter::Brace, self.span, self.contents.clone()).into_token_stream()
        } else {
            self.contents.clone()
        }
    }

    /// Finds `async {..}`, `async {..}.boxed()` or `Box::pin(async {..})` as the last expression.
    pub fn async_tail(&self) -> Option<AsyncTail> {
        let tokens: Vec<_> = self.contents.clone().into_iter().collect();
        let ends_statement = |token: &TokenTree| is_mark(token, ';') || is_braces(token);
        let stream = |tokens: &[TokenTree]| tokens.iter().cloned().collect::<TokenStream>();
        if let [before @ .., TokenTree::Group(call)] = &tokens[..]
            && let [path @ .., name, _, _, pin] = before
            && is_word(name, &["Box"])
            && is_word(pin, &["pin"])
        {
            let mut path = path.iter().rev().take_while(|token| !ends_statement(token));
            let inside: Vec<_> = call.stream().into_iter().filter(|it| !is_mark(it, ',')).collect();
            let (rest, keywords, block) = split_async_block(&inside)?;
            let is_whole = path.all(|it| is_mark(it, ':') || matches!(it, TokenTree::Ident(_)));
            let (before, parentheses, after) = (stream(before), Some(call.span()), quote!());
            return (is_whole && rest.is_empty()).then_some(AsyncTail {
                before,
                parentheses,
                keywords,
                block,
                after,
            });
        }
        let is_boxed =
            matches!(&tokens[..], [.., name, _] if is_word(name, &["boxed", "boxed_local"]));
        let (rest, after) =
            tokens.split_at(tokens.len().checked_sub(if is_boxed { 3 } else { 0 })?);
        let (before, keywords, block) = split_async_block(rest)?;
        let is_whole = before.last().is_none_or(ends_statement);
        let (before, after) = (stream(before), stream(after));
        is_whole.then_some(AsyncTail { before, parentheses: None, keywords, block, after })
    }
}

/// Splits off an async block at the end: what is before it, its keywords, and its body.
fn split_async_block(tokens: &[TokenTree]) -> Option<(&[TokenTree], TokenStream, Body)> {
    let (block, rest) = tokens.split_last()?;
    let has_move = is_word(rest.last()?, &["move"]);
    let (before, keywords) = rest.split_at(rest.len().checked_sub(1 + usize::from(has_move))?);
    is_word(&keywords[0], &["async"]).then_some(())?;
    Some((before, keywords.iter().cloned().collect(), syn::parse2(block.clone().into()).ok()?))
}

impl AsyncTail {
    pub fn is_boxed(&self) -> bool {
        self.parentheses.is_some() || !self.after.is_empty()
    }

    /// The function's contents, with `future` in the block's place.
    pub fn replaced_by(self, future: TokenStream) -> TokenStream {
        let Self { before, parentheses, after, .. } = self;
        let future = match parentheses {
            Some(span) => group(Delimiter::Parenthesis, span, future).into_token_stream(),
            None => future,
        };
        quote!(#before #future #after)
    }
}
