//! A function that has the compiler's sleds, before and after it is named.

use crate::xray::Body;

/// The source file that a static function was compiled from, as the symbol table has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceFile<'a> {
    /// The file's name, without its folder.
    pub name: &'a str,
    /// The file's place in the symbol table, which tells apart files of one name.
    pub index: usize,
}

/// What is known of one function of a file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compiled<'a> {
    /// The function's symbol, still mangled.
    pub symbol: &'a str,
    /// The function's source file, if the symbol is local.
    pub source_file: Option<SourceFile<'a>>,
    /// Whether the symbol is weak, as that of a C++ template or inline function is.
    pub is_weak: bool,
    /// Whether the function is the body of something async.
    pub body: Body,
}

/// What a function is called.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Named {
    /// Within a file, only copies of one function have the same name.
    pub name: String,
    /// What the function has in common with its copies in other files; `None` if it can have none.
    pub identity: Option<u64>,
}
