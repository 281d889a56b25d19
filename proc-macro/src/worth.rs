//! Whether a function is large enough for its sleds to cost nothing beside it.

use proc_macro2::{TokenStream, TokenTree};

use crate::body::{is_mark, is_word};
use crate::function::Function;
use crate::options::Choice;

/// Sleds go in before inlining, so a small function would pay for them wherever it is called.
const MIN_PATH: usize = 200;
/// A loop runs many times for one pair of sleds, so a body that has one needs less.
const MIN_SIZE_WITH_LOOP: usize = 60;

#[derive(Default)]
struct Measure {
    /// Names, keywords and literals.
    size: usize,
    /// The same, counting only the largest arm of each `match`: a call runs just one.
    path: usize,
    has_loop: bool,
    has_await: bool,
}

impl Measure {
    fn of(tokens: TokenStream) -> Self {
        let (mut measure, mut arm, mut is_after_equals) = (Self::default(), 0, false);
        for token in tokens {
            let part = match &token {
                TokenTree::Group(group) => Self::of(group.stream()),
                TokenTree::Punct(_) => Self::default(),
                _ => Self {
                    size: 1,
                    path: 1,
                    has_loop: is_word(&token, &["for", "while", "loop"]),
                    has_await: is_word(&token, &["await"]),
                },
            };
            let was_after_equals = std::mem::replace(&mut is_after_equals, is_mark(&token, '='));
            arm = if was_after_equals && is_mark(&token, '>') { 0 } else { arm + part.path };
            measure.size += part.size;
            measure.path = measure.path.max(arm);
            measure.has_loop |= part.has_loop;
            measure.has_await |= part.has_await;
        }
        measure
    }
}

/// Whether a container that makes `choice` takes `function`.
pub fn is_chosen(function: &Function, choice: Choice) -> bool {
    function.obstacle().is_none()
        && match choice {
            Choice::Always => true,
            Choice::Never => false,
            _ if is_inline(function) => false,
            Choice::AtLeast(min_size) => {
                Measure::of(function.body.contents.clone()).size >= min_size
            }
            Choice::Default | Choice::Auto => {
                let Measure { size, path, has_loop, has_await } =
                    Measure::of(function.body.contents.clone());
                has_await || path >= MIN_PATH || (has_loop && size >= MIN_SIZE_WITH_LOOP)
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
