//! Rewrites each `.await` of an async body, so that the future passes its sleds with no wrapper.
//!
//! That is right only if every `.await` is in plain sight, and a macro can hide one.

use proc_macro2::{Delimiter, Literal, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::Parser;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Block, Expr, Ident, Item, Lifetime, Macro, Path, Stmt};

use crate::body::{hidden, is_mark, is_word};
use crate::fragments;

/// The standard library's macros that expand to no `.await`, `return` or `?` of their own.
const STANDARD_MACROS: &str = "assert assert_eq assert_ne cfg column concat dbg debug_assert \
    debug_assert_eq debug_assert_ne env eprint eprintln file format format_args include_bytes \
    include_str line matches module_path option_env panic pin print println stringify todo \
    unimplemented unreachable vec write writeln";
/// The same for the crates `log`, `luge` and `tracing`. These count only with the crate's name, as
/// programs have macros of their own by such names.
const LOGGING_MACROS: &str = "debug error event info log trace warn";

/// The statements with which a rewritten body starts. `sleds` is its `PollSleds`.
pub fn begin_first_poll(luge: &TokenStream, sleds: &Ident) -> TokenStream {
    let (life, polling) = (life(), polling());
    quote! {
        let mut #life = #luge::__private::Life::new(#sleds);
        let mut #polling = #life.begin_poll();
    }
}

/// The label of the block that a body with `ret` must stand in.
pub fn body_label() -> Lifetime {
    Lifetime::new("'luge_body", Span::mixed_site())
}

fn life() -> Ident {
    hidden("_luge_life")
}

fn polling() -> Ident {
    hidden("_luge_polling")
}

/// A body whose `.await`s have been rewritten.
pub struct Rewritten {
    pub statements: TokenStream,
    /// The line and the text of each `.await`, in order of their numbers.
    pub awaits: Vec<String>,
}

/// The statements of `body` with sleds at each `.await`, or `None` if one may be hidden.
///
/// If `records_result`, each `return` and `?` also breaks to [`body_label`] instead.
pub fn rewrite(luge: &TokenStream, body: &TokenStream, records_result: bool) -> Option<Rewritten> {
    let mut rewriter = Rewriter { records_result, ..Rewriter::new(luge) };
    rewriter.rewrite(body).filter(|_| rewriter.has_seen_all)
}

/// The statements of a `body` that gets a wrapper with these `sleds`, where each `.await` in plain sight says
/// when it suspends. `None` if the body is to stay as it is.
pub fn mark(luge: &TokenStream, body: &TokenStream, sleds: &Ident) -> Option<Rewritten> {
    let mut rewriter = Rewriter { wrapper_sleds: Some(sleds), ..Rewriter::new(luge) };
    rewriter.rewrite(body).filter(|it| !it.awaits.is_empty())
}

struct Rewriter<'a> {
    luge: &'a TokenStream,
    records_result: bool,
    wrapper_sleds: Option<&'a Ident>,
    has_seen_all: bool,
    awaits: Vec<String>,
}

/// The end of what is `awaited`, with `..` for whatever stands in brackets.
fn outline(awaited: &Expr) -> String {
    const MOST_CHARACTERS: usize = 60;
    let mut text = String::new();
    for token in awaited.to_token_stream() {
        let part = match &token {
            TokenTree::Group(group) => match group.delimiter() {
                Delimiter::Parenthesis if group.stream().is_empty() => "()".into(),
                Delimiter::Parenthesis => "(..)".into(),
                Delimiter::Bracket => "[..]".into(),
                Delimiter::Brace | Delimiter::None => "{..}".into(),
            },
            TokenTree::Literal(literal) if literal.to_string().contains('"') => "..".into(),
            other => other.to_string(),
        };
        if text.ends_with(char::is_alphanumeric) && matches!(token, TokenTree::Ident(_)) {
            text.push(' ');
        }
        text += &part;
    }
    match text.chars().count().saturating_sub(MOST_CHARACTERS) {
        0 => text,
        extra => "..".chars().chain(text.chars().skip(extra + 2)).collect(),
    }
}

impl<'a> Rewriter<'a> {
    fn new(luge: &'a TokenStream) -> Self {
        Self {
            luge,
            records_result: false,
            wrapper_sleds: None,
            has_seen_all: true,
            awaits: Vec::new(),
        }
    }

    fn rewrite(&mut self, body: &TokenStream) -> Option<Rewritten> {
        if fragments::has_any(body) {
            return None;
        }
        let mut statements = Block::parse_within.parse2(body.clone()).ok()?;
        for statement in &mut statements {
            self.visit_stmt_mut(statement);
        }
        Some(Rewritten {
            statements: quote!(#(#statements)*),
            awaits: std::mem::take(&mut self.awaits),
        })
    }

    /// Lists an `.await`, and returns its number. Zero stands for those beyond the most that a sled can pass.
    fn number_await(&mut self, awaiting: &syn::ExprAwait) -> u16 {
        let line = awaiting.await_token.span.unwrap().line();
        self.awaits.push(format!("{line} {}", outline(&awaiting.base)));
        self.awaits.len().try_into().unwrap_or(0)
    }

    fn check_macro(&mut self, call: &Macro) {
        self.has_seen_all &= is_known_macro(&call.path) && !self.may_need_rewriting(&call.tokens);
    }

    /// Whether a macro's arguments have something to rewrite, or call a macro that may.
    fn may_need_rewriting(&self, arguments: &TokenStream) -> bool {
        let tokens: Vec<_> = arguments.clone().into_iter().collect();
        tokens.iter().enumerate().any(|(at, token)| match &tokens[at..] {
            [TokenTree::Group(group), ..] => self.may_need_rewriting(&group.stream()),
            [TokenTree::Ident(name), mark, TokenTree::Group(_), ..] if is_mark(mark, '!') => {
                let has_path = at > 0 && is_mark(&tokens[at - 1], ':');
                has_path || !is_among(name, STANDARD_MACROS)
            }
            _ => {
                let returns = is_word(token, &["return"]) || is_mark(token, '?');
                is_word(token, &["await"]) || (returns && self.records_result)
            }
        })
    }

    /// What `expression` becomes, if it is one that changes. `start` is where the operand of a `?` starts, and
    /// `await_number` is for an `.await`.
    fn replacement(
        &self,
        expression: &Expr,
        start: Span,
        await_number: u16,
    ) -> Option<TokenStream> {
        let (luge, label) = (self.luge, body_label());
        match expression {
            Expr::Await(syn::ExprAwait { attrs, base, await_token, .. }) => {
                let (life, polling) = (life(), polling());
                let number = Literal::u16_unsuffixed(await_number);
                let call = match self.wrapper_sleds {
                    Some(sleds) => quote!(#luge::__wrapped_await!(#sleds, #number, #base)),
                    None => quote!(#luge::__await!(#life, #polling, #number, #base)),
                };
                Some(in_users_parentheses(attrs, await_token.span, call))
            }
            Expr::Try(syn::ExprTry { attrs, expr, question_token }) if self.records_result => {
                // This `?` stands where the user's does, for a `From` with `#[track_caller]`.
                let residual = Ident::new("luge_residual", start);
                let call =
                    quote!(#luge::__try!(#label, #expr, #residual => #residual #question_token));
                Some(in_users_parentheses(attrs, question_token.span, call))
            }
            Expr::Return(syn::ExprReturn { attrs, return_token, expr }) if self.records_result => {
                let span = Span::mixed_site().located_at(return_token.span);
                Some(quote_spanned!(span=> #(#attrs)* break #label #expr))
            }
            _ => None,
        }
    }
}

impl VisitMut for Rewriter<'_> {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        match expression {
            // What is awaited or returned in these is not the body's.
            Expr::Async(_) | Expr::Closure(_) | Expr::Const(_) => {}
            Expr::Macro(call) => self.check_macro(&call.mac),
            Expr::TryBlock(_) | Expr::Verbatim(_) => self.has_seen_all = false,
            _ => {
                let start = match expression {
                    Expr::Try(question) => first_span(&question.expr),
                    _ => Span::call_site(),
                };
                let await_number = match expression {
                    Expr::Await(awaiting) => self.number_await(awaiting),
                    _ => 0,
                };
                visit_mut::visit_expr_mut(self, expression);
                if let Some(replacement) = self.replacement(expression, start, await_number) {
                    *expression = Expr::Verbatim(replacement);
                }
            }
        }
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        match statement {
            Stmt::Macro(call) => self.check_macro(&call.mac),
            // It may define a macro that has a known one's name.
            Stmt::Item(Item::Macro(_)) => self.has_seen_all = false,
            Stmt::Item(_) => {}
            _ => visit_mut::visit_stmt_mut(self, statement),
        }
    }
}

/// Puts `call` at `place`. The parentheses make the expressions around it still count as the user's
/// code, for errors and lints.
fn in_users_parentheses(attributes: &[Attribute], place: Span, call: TokenStream) -> TokenStream {
    let mut located = TokenStream::new();
    for mut token in call {
        // `$crate` has its meaning from its span.
        if !is_word(&token, &["$crate"]) {
            token.set_span(place);
        }
        located.extend([token]);
    }
    quote_spanned!(place=> #(#attributes)* (#located))
}

fn first_span(expression: &Expr) -> Span {
    expression
        .to_token_stream()
        .into_iter()
        .next()
        .map_or_else(Span::call_site, |first| first.span())
}

fn is_among(name: &Ident, words: &str) -> bool {
    words.split(' ').any(|word| name == word)
}

fn is_known_macro(path: &Path) -> bool {
    let names: Vec<_> = path.segments.iter().map(|segment| &segment.ident).collect();
    match names[..] {
        [name] => is_among(name, STANDARD_MACROS),
        [first, .., name] if is_among(first, "alloc core std") => is_among(name, STANDARD_MACROS),
        [first, name] if is_among(first, "log luge tracing") => is_among(name, LOGGING_MACROS),
        _ => false,
    }
}
