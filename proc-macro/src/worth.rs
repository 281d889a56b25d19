//! Whether a function is large enough for its sleds to cost nothing beside it.

use proc_macro2::{TokenStream, TokenTree};

use crate::function::Function;
use crate::options::Choice;

/// Sleds go in before inlining, so a small function would pay for them wherever it is called.
const DEFAULT_MIN_SIZE: usize = 120;
/// A loop runs many times for one pair of sleds, so a body that has one needs less.
const MIN_SIZE_WITH_LOOP: usize = 30;

#[derive(Default)]
struct Measure {
    /// Names, keywords and literals.
    size: usize,
    has_loop: bool,
    has_await: bool,
}

impl Measure {
    fn of(function: &Function) -> Self {
        let mut measure = Self::default();
        measure.add(function.body.contents.clone());
        measure
    }

    fn add(&mut self, tokens: TokenStream) {
        for token in tokens {
            match token {
                TokenTree::Group(group) => self.add(group.stream()),
                TokenTree::Punct(_) => {}
                TokenTree::Literal(_) => self.size += 1,
                TokenTree::Ident(word) => {
                    self.size += 1;
                    match word.to_string().as_str() {
                        "for" | "while" | "loop" => self.has_loop = true,
                        "await" => self.has_await = true,
                        _ => {}
                    }
                }
            }
        }
    }
}

/// Whether a container that makes `choice` takes `function`.
pub fn is_chosen(function: &Function, choice: Choice) -> bool {
    function.obstacle().is_none()
        && match choice {
            Choice::Always => true,
            Choice::Never => false,
            _ if is_inline(function) => false,
            Choice::AtLeast(min_size) => Measure::of(function).size >= min_size,
            Choice::Default | Choice::Auto => {
                let Measure { size, has_loop, has_await } = Measure::of(function);
                has_await || size >= if has_loop { MIN_SIZE_WITH_LOOP } else { DEFAULT_MIN_SIZE }
            }
        }
}

/// Whether its author asked for it to be inlined. `#[inline(never)]` asks the opposite.
fn is_inline(function: &Function) -> bool {
    function.attributes.iter().any(|attribute| {
        crate::attributes::may_be(attribute, "inline")
            && !attribute
                .meta
                .require_list()
                .is_ok_and(|it| it.tokens.to_string().contains("never"))
    })
}
