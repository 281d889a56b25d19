// Each `//~` is the one error that its line must get. No other line may get any.
use luge::instrument_sled;

#[instrument_sled]
const fn constant() {} //~ a `const fn` cannot have sleds

#[instrument_sled]
#[unsafe(naked)]
extern "C" fn naked() { std::arch::naked_asm!("ret") } //~ a naked function cannot have sleds

#[instrument_sled] //~ goes on a function, an `impl` block, a trait or an inline module
struct Thing;

trait Required {
    #[instrument_sled] //~ has no body to trace
    fn required();
}

#[instrument_sled(name = "x")] //~ describe one function
impl Thing {}

#[instrument_sled(alwyas)] //~ `alwyas` is not an option
fn misspelt() {}

#[instrument_sled("get")] //~ expected `always`
fn no_key() {}

#[instrument_sled(always, never)] //~ give only one of
fn contrary() {}

#[instrument_sled(name = "a", name = "b")] //~ `name` is given twice
fn twice() {}

#[instrument_sled(name = get)] //~ write this as `name = "get"`
fn unquoted() {}

#[instrument_sled(name = "a\nb")] //~ a name is one line
fn two_lines() {}

#[instrument_sled(min_size)] //~ write this as `min_size = 40`
fn no_size() {}

#[instrument_sled(args)] //~ say which to record
fn no_arguments() {}

#[instrument_sled(args(text.len()))] //~ give this a name
fn unnamed(text: &str) -> &str { text }

#[instrument_sled(args(a = 1, a = 2))] //~ `a` is recorded twice
fn repeated() {}

#[instrument_sled(args(a = 0, b = 0, c = 0, d = 0, e = 0, f = 0, g = 0, h = 0, i = 0, j = 0, k = 0))] //~ at most 10 values
fn too_many() {}

#[instrument_sled(args(thing))] //~ luge cannot record a value of type
fn unrecordable(thing: Thing) -> Thing { thing }

#[instrument_sled(ret)] //~ `#[track_caller]` has no effect
#[track_caller]
fn tracked() -> u8 { 0 }

#[instrument_sled(ret)] //~ never returns
fn endless() -> ! { loop {} }

#[instrument_sled]
fn mistyped() -> u32 {
    let n = 1u32;
    let _: &str = n; //~ mismatched types
    "tail" //~ mismatched types
}

#[instrument_sled]
async fn mistyped_later() -> u32 {
    "tail" //~ mismatched types
}

#[instrument_sled(ret)]
fn mistyped_result() -> u32 {
    "tail" //~ mismatched types
}

fn main() {
    // A refused function still exists.
    (constant(), misspelt(), tracked());
}
