//! A function that has the compiler's sleds, before and after it is named.

use crate::xray::Body;

/// The source file that a static function was compiled from, as the symbol table has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceFile<'a> {
    /// Its name, without its folder.
    pub name: &'a str,
    /// Its place in the symbol table, which tells apart files of one name.
    pub index: usize,
}

/// What is known of one function of a file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compiled<'a> {
    /// Its symbol, still mangled.
    pub symbol: &'a str,
    /// Its source file, if its symbol is local.
    pub source_file: Option<SourceFile<'a>>,
    /// Whether its symbol is weak, as that of a C++ template or inline function is.
    pub is_weak: bool,
    /// Whether it is the body of something async.
    pub body: Body,
}

/// What a function is called.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Named {
    /// Within a file, only copies of one function have the same name.
    pub name: String,
    /// What it has in common with its copies in other files; `None` if it can have none.
    pub identity: Option<u64>,
}
