//! The two layouts of a `switch` statement's jump table.

use std::ops::Range;

/// The addresses that the table starting at `entries.start` may jump to. `read` gives the four bytes at
/// an address.
///
/// An entry is a 32-bit offset from the table in position-independent code, and otherwise a 64-bit
/// address. The table is read in both ways, each as far as its targets lie inside the function.
pub(crate) fn targets(
    entries: Range<u64>,
    read: impl Fn(u64) -> Option<[u8; 4]> + Copy,
    is_in_function: impl Fn(&u64) -> bool + Copy,
) -> impl Iterator<Item = u64> {
    let table = entries.start;
    let relative = entries.clone().step_by(4).map_while(move |entry| {
        Some(table.wrapping_add_signed(i32::from_le_bytes(read(entry)?).into()))
    });
    let half = move |address| Some(u64::from(u32::from_le_bytes(read(address)?)));
    let absolute =
        entries.step_by(8).map_while(move |entry| Some(half(entry)? | half(entry + 4)? << 32));
    relative.take_while(is_in_function).chain(absolute.take_while(is_in_function))
}
