//! Reads a file's two tables of sleds, the attribute's and the compiler's, and edits the compiler's.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use luge_format::binary::Binary;
use luge_format::function::Function;
use luge_format::sites::{self, Image, Site};
use luge_format::symbol::bare_name;
use luge_format::xray::{self, Kind};
use object::elf::{FileHeader64, PF_W, PT_LOAD, PT_NOTE};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache};

const NOT_ELF: &str = "is not a 64-bit Linux program or shared library; give the built file, such \
                       as `target/release/NAME`";
const NEWER: &str = "has sleds from a later luge; install a newer `luge` command";
const DAMAGED: &str = "is cut off or damaged; build it again";

/// The read-only segments of a file, by link address.
struct Segments<'a>(Vec<(u64, &'a [u8])>);

impl<'a> Image<'a> for Segments<'a> {
    fn bytes_at(&self, address: u64) -> Option<&'a [u8]> {
        self.0.iter().find_map(|&(start, bytes)| {
            bytes
                .get(usize::try_from(address.checked_sub(start)?).ok()?..)
                .filter(|it| !it.is_empty())
        })
    }
}

/// The sleds of both kinds in one file.
#[derive(Default)]
pub(crate) struct AllSleds {
    /// The link address of each.
    pub addresses: Vec<u64>,
    /// The functions that have the compiler's, and those that have the attribute.
    compiled: BTreeSet<u64>,
    annotated: BTreeSet<String>,
}

impl AllSleds {
    /// Whether the function at `address`, which is called `name`, has sleds of its own.
    pub fn has_function(&self, address: u64, name: &str) -> bool {
        self.compiled.contains(&address)
            || (!self.annotated.is_empty() && self.annotated.contains(&bare_name(name)))
    }
}

/// The sleds in the file at `path`, as far as they can be read.
pub(crate) fn all(path: &Path) -> AllSleds {
    let mut all = AllSleds::default();
    if let Ok(file) = File::open(path).map(ReadCache::new) {
        for (site, function) in attribute_sleds(&file).unwrap_or_default() {
            all.addresses.push(site.address);
            all.annotated.insert(bare_name(&function.name()));
        }
    }
    let mut binary = File::open(path).ok().and_then(Binary::new);
    if let Some(binary) = &mut binary
        && let Some(table) = binary.xray_table()
    {
        let bytes = binary.contents(xray::SECTION).unwrap_or_default();
        for sled in xray::sleds(bytes, table.start) {
            all.addresses.push(sled.address);
            all.compiled.insert(sled.function);
        }
        // A probe may replace an entry sled that `luge build` has left out. Its exit sleds are still no padding.
        let exits = xray::entries(bytes, table.start).filter(|it| it.kind() != Some(Kind::Entry));
        all.addresses.extend(exits.map(|entry| entry.sled_address()));
    }
    all
}

/// Each of the attribute's sleds with its function, or what is wrong with the file.
pub(crate) fn attribute_sleds(
    file: &ReadCache<File>,
) -> Result<Vec<(Site, Function<'_>)>, &'static str> {
    let header =
        FileHeader64::<LE>::parse(file).ok().filter(|it| it.endian().is_ok()).ok_or(NOT_ELF)?;
    let headers = header.program_headers(LE, file).map_err(|_| DAMAGED)?;
    let of_kind = |kind| {
        let wanted =
            headers.iter().filter(|it| it.p_type(LE) == kind && !it.p_flags(LE).contains(PF_W));
        let segments =
            wanted.map(|it| Ok((it.p_vaddr(LE), it.data(LE, file).map_err(|()| DAMAGED)?)));
        segments.collect::<Result<Vec<_>, &str>>()
    };
    let image = Segments(of_kind(PT_LOAD)?);
    let mut sleds = Vec::new();
    for note in
        of_kind(PT_NOTE)?.into_iter().flat_map(|(address, bytes)| sites::notes(bytes, address))
    {
        if note.is_newer_table() {
            return Err(NEWER);
        }
        if note.is_known_table() {
            for site in sites::table(&note, &image).ok_or(DAMAGED)? {
                sleds.push(
                    site.and_then(|site| Some((site, site.function(&image)?))).ok_or(DAMAGED)?,
                );
            }
        }
    }
    if headers.is_empty() { Err(NOT_ELF) } else { Ok(sleds) }
}

/// A value for one byte of the table.
pub(crate) struct ByteEdit {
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

/// Makes `edits` to the table in the file at `path`, with one write.
pub(crate) fn write_edits(path: &Path, edits: &[ByteEdit]) -> io::Result<()> {
    if edits.is_empty() {
        return Ok(());
    }
    let changed = || io::Error::other("its sled table changed while it was read");
    let mut binary = Binary::new(File::open(path)?).ok_or_else(changed)?;
    let table_offset = binary.section(xray::SECTION).ok_or_else(changed)?.sh_offset;
    let mut table = binary.contents(xray::SECTION).ok_or_else(changed)?.to_vec();
    for edit in edits {
        let at = edit.entry * xray::ENTRY_BYTES + edit.offset;
        *table.get_mut(at).ok_or_else(changed)? = edit.value;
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
    let edit =
        |sled: &xray::Sled| ByteEdit { entry: sled.index, offset: xray::LEFT_OUT_OFFSET, value: 1 };
    write_edits(path, &Vec::from_iter(left_out.map(edit)))
}
