//! Keeps the meaning of what `macro_rules!` has put in for `$name`.
//!
//! It comes in invisible brackets, which the compiler ignores once the tokens around them have been
//! taken apart. So `$sum * 2` would become `1 + 2 * 2`.

use proc_macro2::{Delimiter, Group, Spacing, Span, TokenStream, TokenTree};
use syn::Expr;

/// Whether there is a fragment of several tokens, at any depth.
pub fn has_any(tokens: &TokenStream) -> bool {
    tokens.clone().into_iter().any(|token| {
        let TokenTree::Group(group) = token else { return false };
        let is_fragment = group.delimiter() == Delimiter::None;
        (is_fragment && group.stream().into_iter().count() > 1) || has_any(&group.stream())
    })
}

/// Puts each expression that needs them in parentheses. What is inside brackets stays whole.
pub fn protect_outermost(tokens: TokenStream) -> TokenStream {
    let mut protected = TokenStream::new();
    let mut tokens = tokens.into_iter().peekable();
    while let Some(mut token) = tokens.next() {
        if let TokenTree::Group(group) = &token
            && group.delimiter() == Delimiter::None
            && needs_parentheses(group, tokens.peek())
        {
            let mut parentheses = Group::new(Delimiter::Parenthesis, group.stream());
            parentheses.set_span(Span::mixed_site().located_at(group.span()));
            token = parentheses.into();
        }
        protected.extend([token]);
    }
    protected
}

/// Does what [`protect_outermost`] does at every depth, for tokens that will be parsed in full.
pub fn protect_all(tokens: TokenStream) -> TokenStream {
    let protect_inside = |token| match token {
        TokenTree::Group(group) if has_any(&group.stream()) => {
            let mut protected = Group::new(group.delimiter(), protect_all(group.stream()));
            protected.set_span(group.span());
            protected.into()
        }
        token => token,
    };
    protect_outermost(tokens).into_iter().map(protect_inside).collect()
}

fn needs_parentheses(fragment: &Group, next: Option<&TokenTree>) -> bool {
    let Ok(mut expression) = syn::parse2(fragment.stream()) else { return false };
    while let Expr::Group(inner) = expression {
        expression = *inner.expr;
    }
    match expression {
        Expr::Binary(_) | Expr::Cast(_) | Expr::Closure(_) | Expr::Range(_) => true,
        // It may be a type or a pattern, unless an operator follows that binds more tightly.
        Expr::Unary(_) | Expr::Reference(_) | Expr::RawAddr(_) => {
            next.is_some_and(is_postfix_operator)
        }
        _ => false,
    }
}

fn is_postfix_operator(token: &TokenTree) -> bool {
    match token {
        TokenTree::Punct(mark) => {
            mark.as_char() == '?' || (mark.as_char() == '.' && mark.spacing() == Spacing::Alone)
        }
        TokenTree::Group(group) => {
            matches!(group.delimiter(), Delimiter::Parenthesis | Delimiter::Bracket)
        }
        _ => false,
    }
}
