//! Where the functions with the compiler's sleds were written.
//!
//! The runtime never reads debug information. The `luge` command does so after a recording has ended,
//! and appends these blocks, so that the trace keeps its lines when the program is built again.

use crate::wire::{Cursor, Sink};

/// The files and lines of some functions of one program or library.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources<'a> {
    /// The GNU build id of the program or library, in hexadecimal.
    pub build_id: &'a str,
    /// The paths of the source files.
    pub files: Vec<&'a str>,
    /// The functions, in any order.
    pub functions: Vec<FunctionSource>,
}

/// The file and line of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionSource {
    /// The link address at which the function starts.
    pub address: u64,
    /// An index into [`Sources::files`].
    pub file: usize,
    /// The line of the function's declaration, from 1.
    pub line: u32,
}

impl<'a> Sources<'a> {
    /// Appends the payload.
    pub fn encode(&self, out: &mut impl Sink) {
        out.put_bytes(self.build_id.as_bytes());
        out.put_number(self.files.len() as u64);
        for file in &self.files {
            out.put_bytes(file.as_bytes());
        }
        out.put_number(self.functions.len() as u64);
        for function in &self.functions {
            out.put_number(function.address);
            out.put_number(function.file as u64);
            out.put_number(function.line.into());
        }
    }

    /// Reads a payload. Every function of the result has a valid index into its files.
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        let from = &mut Cursor(payload);
        let build_id = from.str()?;
        let files = from.list(Cursor::str)?;
        let functions = from.list(|from| {
            let address = from.number()?;
            let file = from.small().filter(|&file: &usize| file < files.len())?;
            Some(FunctionSource { address, file, line: from.small()? })
        })?;
        Some(Self { build_id, files, functions })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_read_back_unless_a_function_names_no_file() {
        let function = FunctionSource { address: 0x1f40, file: 1, line: 300 };
        let mut sources =
            Sources { build_id: "07af", files: vec!["a.rs", "ü.c"], functions: vec![function] };
        let mut payload = Vec::new();
        sources.encode(&mut payload);
        assert_eq!(Sources::decode(&payload).as_ref(), Some(&sources));

        sources.files.pop();
        let mut payload = Vec::new();
        sources.encode(&mut payload);
        assert_eq!(Sources::decode(&payload), None);
    }
}
