//! Why a function is not probed, and the causes that its name alone gives.

use luge_format::import;

use super::object_code::ObjectCode;
use super::symbols::FunctionSymbol;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    HasSleds,
    OfLuge,
    OfLoader,
    /// The file holds a runtime, of this name, that reads or moves return addresses.
    ScansStacks(&'static str),
    NoUnwindingTable,
    NotCalled,
    UnknownCode,
    UsesReturnAddress,
    NoRoom,
    LoopsAndReenters,
    /// Only a live process is refused for this.
    OtherThreads,
}

impl Refusal {
    /// Completes the sentence "It is not probed, as …".
    pub fn reason(self) -> String {
        match self {
            Self::HasSleds => "it has sleds".into(),
            Self::OfLuge => "it is a part of luge".into(),
            Self::OfLoader => "it is a part of the dynamic loader".into(),
            Self::ScansStacks(runtime) => {
                format!("its file has {runtime}, which reads or moves stacks")
            }
            Self::NoUnwindingTable => "it has no unwinding information".into(),
            Self::NotCalled => "it is a part of another function, or is never called".into(),
            Self::UnknownCode => "its code cannot be decoded".into(),
            Self::UsesReturnAddress => "it returns twice, or depends on who calls it".into(),
            Self::NoRoom => "its first instructions leave no safe room for a jump".into(),
            Self::LoopsAndReenters => "a turn of its loop cannot be told from a new call".into(),
            Self::OtherThreads => "its first instructions cannot be changed while other threads run, only from the start \
                                   with `luge record -- PROGRAM`".into(),
        }
    }
}

/// The start of a symbol that shows a runtime to be in a file, and that runtime's name.
const STACK_SCANNERS: [(&str, &str); 13] = [
    ("runtime.morestack", "Go"),
    ("caml_startup", "OCaml"),
    ("hs_init", "Haskell's runtime"),
    ("JNI_CreateJavaVM", "a Java virtual machine"),
    ("_ZN2v88internal", "V8"),
    ("_ZN2js3jit", "SpiderMonkey"),
    ("_ZN3JSC", "JavaScriptCore"),
    ("coreclr_initialize", ".NET"),
    ("mono_jit_init", "Mono"),
    ("enif_alloc", "Erlang's runtime"),
    ("luaJIT_setmode", "LuaJIT"),
    ("ijl_init", "Julia"),
    ("__morestack", "split stacks"),
];

/// Why no function of a file can be probed.
pub fn of_file(code: &ObjectCode, functions: &[FunctionSymbol]) -> Option<Refusal> {
    if code
        .section_names
        .iter()
        .any(|name| name.starts_with(".go.") || name.ends_with(".gopclntab"))
    {
        return Some(Refusal::ScansStacks("Go"));
    }
    // Other C libraries are their own loaders, and have no such function.
    if code.exports.contains_key("_dl_allocate_tls") {
        return Some(Refusal::OfLoader);
    }
    if code.is_luges_library() {
        return Some(Refusal::OfLuge);
    }
    let mut symbols = functions.iter().flat_map(|function| &function.symbols);
    let scanner =
        |symbol: &String| STACK_SCANNERS.iter().find(|(start, _)| symbol.starts_with(start));
    symbols.find_map(scanner).map(|&(_, runtime)| Refusal::ScansStacks(runtime))
}

/// Whether the function of this `symbol` must find the stack just as its caller leaves it.
pub fn minds_its_caller(symbol: &str) -> bool {
    let name = symbol.trim_start_matches('_');
    // A TLS descriptor's function may change no register. The last two are told by their address when a thread is cancelled.
    import::obstacle(symbol).is_some()
        || name.contains("tlsdesc_")
        || ["Fork", "clone", "clone3"].contains(&name)
        || ["syscall_cancel_arch", "syscall_cp"].iter().any(|start| name.starts_with(start))
}

const OWN_CRATES: [&str; 7] =
    ["luge", "luge_c", "luge_format", "luge_patcher", "luge_query", "luge_recorder", "luge_sys"];

pub fn by_name(function: &FunctionSymbol) -> Option<Refusal> {
    let is_own = |symbol: &String| {
        let is_mangled = symbol.starts_with("_ZN") || symbol.starts_with("_R");
        let is_of = |name: &&str| {
            symbol.contains(&format!("{}{name}", name.len()))
                || symbol.contains(&format!("${name}.."))
        };
        symbol.contains("luge") && is_mangled && OWN_CRATES.iter().any(is_of)
    };
    // LLVM makes these of instructions that several functions share. They follow no calling convention.
    if function.symbols.iter().any(|symbol| symbol.starts_with("OUTLINED_FUNCTION_")) {
        return Some(Refusal::NotCalled);
    }
    function.symbols.iter().any(is_own).then_some(Refusal::OfLuge)
}
