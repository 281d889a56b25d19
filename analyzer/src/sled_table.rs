//! The table of the compiler's sleds in a file: reading it, and setting its spare bytes.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use luge_format::binary::Binary;
use luge_format::xray;

/// A value for one byte of the table.
pub(crate) struct Mark {
    /// The index of the entry.
    pub entry: usize,
    /// Where the byte lies in the entry.
    pub offset: usize,
    pub value: u8,
}

/// The sleds that the compiler left in the file at `path`.
pub(crate) fn sleds(path: &Path) -> Option<Vec<xray::Sled>> {
    let mut binary = Binary::new(File::open(path).ok()?)?;
    let address = binary.xray_table()?.start;
    Some(xray::sleds(binary.contents(xray::SECTION)?, address).collect())
}

/// Sets those bytes of the table in the file at `path`, with one write.
pub(crate) fn write_marks(path: &Path, marks: &[Mark]) -> io::Result<()> {
    if marks.is_empty() {
        return Ok(());
    }
    let changed = || io::Error::other("its sled table changed while it was read");
    let mut binary = Binary::new(File::open(path)?).ok_or_else(changed)?;
    let table_offset = binary.section(xray::SECTION).ok_or_else(changed)?.sh_offset;
    let mut table = binary.contents(xray::SECTION).ok_or_else(changed)?.to_vec();
    for mark in marks {
        let at = mark.entry * xray::ENTRY_BYTES + mark.offset;
        *table.get_mut(at).ok_or_else(changed)? = mark.value;
    }
    let mut file = File::options().write(true).open(path)?;
    file.seek(SeekFrom::Start(table_offset))?;
    file.write_all(&table)
}

/// Has the runtime ignore the `sleds` of the file at `path` whose function's link address `is_left_out`.
pub(crate) fn leave_out(
    path: &Path,
    sleds: &[xray::Sled],
    is_left_out: impl Fn(u64) -> bool,
) -> io::Result<()> {
    let left_out = sleds.iter().filter(|sled| is_left_out(sled.function));
    let mark =
        |sled: &xray::Sled| Mark { entry: sled.index, offset: xray::LEFT_OUT_OFFSET, value: 1 };
    write_marks(path, &Vec::from_iter(left_out.map(mark)))
}
