//! The code that one function becomes.
//!
//! It must set off no lint that the user's code does not. So it has no `allow`, which a `forbid`
//! would refuse, and it ends a function with `return`, for Clippy's `implicit_return`.

use std::fmt::Write;

use proc_macro2::{Literal, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{Error, FnArg, Ident, Pat, Result, ReturnType, Signature, Type, parse_quote};

use crate::awaits::{self, Rewritten};
use crate::body::{AsyncTail, Body, hidden};
use crate::function::{Function, ungrouped};
use crate::options::Options;
use crate::values::{List, Values};

struct Expander {
    luge: TokenStream,
    description: Description,
    arguments: Option<Values>,
    /// The user's `ret` token, as the variable that their expressions name, and those.
    results: Option<(Ident, Values)>,
}

pub fn function(mut function: Function, options: &Options) -> Result<TokenStream> {
    let arguments = options.arguments.as_ref().map(List::arguments).transpose()?;
    let results = match &options.results {
        Some(list) => Some((list.key.clone(), list.results(&function.signature.output)?)),
        None => None,
    };
    let description =
        describe(&function, options, arguments.as_ref(), results.as_ref().map(|it| &it.1));
    let expander = Expander { luge: options.luge(), description, arguments, results };
    function.body.contents = if function.signature.asyncness.take().is_some() {
        expander.async_function(&mut function)
    } else if let Some(tail) = function.body.async_tail() {
        expander.async_tail(tail)
    } else if let Some((ret, results)) = &expander.results {
        expander.with_results(&mut function, ret, results)?
    } else {
        expander.plain(&function)
    };
    Ok(function.into_token_stream())
}

/// What the site table says of a function.
#[derive(Clone)]
struct Description {
    /// The first fields of the function's `detail`.
    fields: [Option<String>; 4],
    /// The line and the text of each `.await`.
    awaits: Vec<String>,
    line: u32,
    has_values: bool,
}

fn describe(
    function: &Function,
    options: &Options,
    arguments: Option<&Values>,
    results: Option<&Values>,
) -> Description {
    let place = function.signature.ident.span().unwrap();
    let name = options.name.as_ref().map(syn::LitStr::value);
    Description {
        fields: [
            Some(place.file()),
            name,
            arguments.map(Values::names),
            results.map(Values::names),
        ],
        awaits: Vec::new(),
        line: place.line().min((1 << 27) - 1) as u32,
        has_values: arguments.or(results).is_some(),
    }
}

/// The arguments of `luge`'s macros that describe the function.
impl ToTokens for Description {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let fields = self.fields.iter().cloned().chain([Some(self.awaits.join("\n"))]);
        let detail = Vec::from_iter(fields.map(|it| it.unwrap_or_default().replace('\x1f', "?")));
        // Octal means the same to the assembler as to `asm!`, which a brace or a quote does not.
        let mut escaped = String::new();
        for byte in detail.join("\x1f").trim_end_matches('\x1f').bytes() {
            if byte.is_ascii_alphanumeric() || b"/._-,".contains(&byte) {
                escaped.push(byte.into());
            } else {
                let _ = write!(escaped, "\\{byte:03o}");
            }
        }
        let line = Literal::u32_suffixed(self.line);
        let values = self.has_values.then(|| quote!(, values));
        tokens.extend(quote!(#escaped, #line #values));
    }
}

impl Expander {
    fn record_arguments(&self, sleds: &Ident) -> Option<TokenStream> {
        self.arguments.as_ref().map(|values| values.record(&self.luge, sleds, "arguments"))
    }

    fn plain(&self, function: &Function) -> TokenStream {
        let Self { luge, description, .. } = self;
        let guard = hidden("_luge_guard");
        let (arguments, body) = (self.record_arguments(&guard), function.body.statements());
        quote!(let #guard = #luge::__enter!(#description); #arguments #body)
    }

    /// The body runs in a closure, which is the only way to see what every `return` and `?` gives.
    fn with_results(
        &self,
        function: &mut Function,
        ret: &Ident,
        results: &Values,
    ) -> Result<TokenStream> {
        if function.has_attribute("track_caller") {
            let message = "`ret` runs the body in a closure, where `#[track_caller]` has no \
                           effect; remove one of the two";
            return Err(Error::new(ret.span(), message));
        }
        let output = output_type(&function.signature);
        if matches!(ungrouped(&output), Type::Never(_)) {
            return Err(Error::new(ret.span(), "this function never returns; remove `ret`"));
        }
        let Self { luge, description, .. } = self;
        let (guard, sleds, result) =
            (hidden("luge_guard"), hidden("luge_sleds"), hidden("luge_result"));
        let (output, parameters) = (inferable(output), rebind(luge, &mut function.signature));
        let (arguments, body) = (self.record_arguments(&sleds), function.body.statements());
        let results = results.record(luge, &sleds, "results");
        Ok(quote! {
            let #guard = #luge::__enter!(#description);
            let #sleds = &#guard;
            let #result = #luge::__private::call_once(move || -> #output { #parameters #arguments #body });
            { let #ret = &#result; let _ = #ret; #results }
            return #result;
        })
    }

    /// Becomes a function that returns the future. In an `async fn`, the arguments would be dropped
    /// after the last exit sled, and one that awaited a wrapper would hold them twice.
    fn async_function(&self, function: &mut Function) -> TokenStream {
        let luge = &self.luge;
        let mut output = output_type(&function.signature);
        // Dead code that gives the block its type before the body is checked, so that the body's
        // returns are coerced as a function's are.
        let (inferable, never) = (inferable(output.clone()), hidden("never"));
        let mut typing = quote! {
            if let #luge::__private::Some(#never) = #luge::__private::None::<#inferable> {
                return #never;
            }
        };
        let never_returns = matches!(ungrouped(&output), Type::Never(_));
        if never_returns {
            (output, typing) = (parse_quote!(#luge::__private::Never), quote!());
        }
        // This `impl` has this crate's edition, so it captures every lifetime as `async fn` does.
        function.signature.output =
            parse_quote!(-> impl #luge::__private::Future<Output = #output>);
        let parameters = rebind(luge, &mut function.signature);
        let arguments = self.record_arguments(&polls());

        // `self` cannot be bound anew. Only a wrapper can count the time of its drop.
        let may_own_self = function.signature.receiver().is_some_and(|it| it.reference.is_none());
        let rewritten = if may_own_self { None } else { self.rewrite_awaits(&function.body) };
        let Some((sleds, body)) = rewritten else {
            let (sleds, body) = self.mark_awaits(&function.body);
            let body = body.statements();
            let future = self.wrap(quote!(async move { #typing #parameters #arguments #body }));
            return quote!(#sleds return #future;);
        };
        let (begin, body) = (awaits::begin_first_poll(luge, &polls()), body.statements());
        let mut contents = quote!(#parameters #arguments #body);
        if let Some((ret, results)) = &self.results {
            let (result, label) = (hidden("luge_result"), awaits::body_label());
            let result_type = if never_returns { &output } else { &inferable };
            let results = results.record(luge, &polls(), "results");
            contents = quote! {
                let #result: #result_type = #label: { #contents };
                { let #ret = &#result; let _ = #ret; #results }
                #result
            };
        }
        quote!(#sleds return async move { #typing #begin #contents };)
    }

    fn async_tail(&self, mut tail: AsyncTail) -> TokenStream {
        let arguments = self.record_arguments(&polls());
        // A box ends a chain of futures. And `ret` needs a wrapper, as the result's type is unknown.
        let is_wrapped = tail.is_boxed() || self.results.is_some();
        let rewritten = if is_wrapped { None } else { self.rewrite_awaits(&tail.block) };
        let keywords = &tail.keywords;
        let (sleds, future) = if let Some((sleds, body)) = rewritten {
            let (begin, body) = (awaits::begin_first_poll(&self.luge, &polls()), body.statements());
            tail.block.contents = quote!(#begin #arguments #body);
            let block = &tail.block;
            (sleds, quote!(#keywords #block))
        } else {
            let (sleds, mut block) = self.mark_awaits(&tail.block);
            if arguments.is_some() {
                let body = block.statements();
                block.contents = quote!(#arguments #body);
            }
            (sleds, self.wrap(quote!(#keywords #block)))
        };
        // With the user's braces, lints about the future point at the future.
        let block = tail.block.in_same_braces(quote!(#sleds #future));
        tail.replaced_by(quote!((#block)))
    }

    /// The declaration of a future's sleds, and its `body` with those at each `.await`, if that can be done.
    fn rewrite_awaits(&self, body: &Body) -> Option<(TokenStream, Body)> {
        let rewritten = awaits::rewrite(&self.luge, &body.contents, self.results.is_some())?;
        Some((self.declare_polls(rewritten.awaits), body.with_contents(rewritten.statements)))
    }

    /// The same for a `body` that gets a wrapper.
    fn mark_awaits(&self, body: &Body) -> (TokenStream, Body) {
        let unchanged = || Rewritten { statements: body.contents.clone(), awaits: Vec::new() };
        let marked = awaits::mark(&self.luge, &body.contents, &polls()).unwrap_or_else(unchanged);
        (self.declare_polls(marked.awaits), body.with_contents(marked.statements))
    }

    /// A statement that declares the sleds of a future with these `awaits`.
    fn declare_polls(&self, awaits: Vec<String>) -> TokenStream {
        let (luge, sleds) = (&self.luge, polls());
        let description = Description { awaits, ..self.description.clone() };
        quote!(#luge::__polls!(#sleds, #description);)
    }

    /// An expression that wraps `future` in its sleds.
    fn wrap(&self, future: TokenStream) -> TokenStream {
        let (luge, sleds) = (&self.luge, polls());
        match &self.results {
            None => quote!(#luge::__private::traced(#sleds, #future)),
            Some((ret, results)) => {
                let results = results.record(luge, &sleds, "results");
                quote!(#luge::__private::traced_with_results(#sleds, #future, |#ret| { let _ = #ret; #results }))
            }
        }
    }
}

fn polls() -> Ident {
    format_ident!("__LugePolls")
}

fn output_type(signature: &Signature) -> Type {
    match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, output) => (**output).clone(),
    }
}

/// Gives the parameters hidden names, and returns statements that bind the user's patterns.
///
/// Inside a `move` closure or block, those make it own every argument and drop them in the order
/// that the function would.
fn rebind(luge: &TokenStream, signature: &mut Signature) -> TokenStream {
    let mut statements = TokenStream::new();
    for (index, parameter) in signature.inputs.iter_mut().enumerate() {
        let parameter = match parameter {
            FnArg::Typed(parameter) => parameter,
            FnArg::Receiver(receiver) => {
                let this = receiver.self_token;
                statements.extend(quote_spanned!(Span::mixed_site()=> { let _this = &#this; }));
                continue;
            }
        };
        let (attributes, pattern) = (&parameter.attrs, &parameter.pat);
        let name = match &**pattern {
            Pat::Ident(simple) if simple.by_ref.is_none() && simple.subpat.is_none() => {
                let mut name = simple.ident.clone();
                name.set_span(Span::mixed_site().located_at(name.span()));
                name
            }
            _ => {
                let name = hidden(&format!("arg{index}"));
                let conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
                statements.extend(quote!(#(#conditions)* let mut #name = #name;));
                name
            }
        };
        // Clippy objects to binding a name that starts with `_` to a bare variable.
        let is_unused = name.to_string().starts_with('_');
        let value =
            if is_unused { quote!(#luge::__private::identity(#name)) } else { quote!(#name) };
        statements.extend(quote!(#(#attributes)* let #pattern = #value;));
        parameter.attrs.retain(|attribute| !attribute.path().is_ident("expect"));
        *parameter.pat = parse_quote!(#name);
    }
    statements
}

/// `output` as it may be written inside a body, with `_` for each `impl Trait`.
fn inferable(mut output: Type) -> Type {
    struct Infer;
    impl VisitMut for Infer {
        fn visit_type_mut(&mut self, node: &mut Type) {
            match node {
                Type::ImplTrait(_) => *node = parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, node),
            }
        }
    }
    Infer.visit_type_mut(&mut output);
    output
}
