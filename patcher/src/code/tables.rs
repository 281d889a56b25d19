//! Turns an object's tables of sleds into [`Segment`]s of sites.
//!
//! An object with any sled that cannot be used gives no sites, because a function with only some of its
//! sleds would give wrong numbers.

use luge_format::function::Function;
use luge_format::skipped::Obstacle;

use super::segment::{Segment, Site};
use super::text::TextSegment;
use crate::loader::Object;
use crate::{attribute, xray};

fn empty_segments(object: &Object, most_sites: usize) -> Vec<Segment> {
    TextSegment::all_of(object).map(|text| Segment::new(text, most_sites)).collect()
}

/// The sites of the attribute's sleds, of which `object` has `sled_count`. `number` gives each function its
/// index. An error is a message for the user.
pub(crate) fn attribute_segments(
    object: &Object,
    sled_count: usize,
    mut number: impl FnMut(Function<'static>) -> u32,
) -> Result<Vec<Segment>, String> {
    let mut segments = empty_segments(object, sled_count);
    let (mut function, mut strays) = (0, 0);
    let problem = attribute::find(object, |sled, next_function| {
        if let Some(next_function) = next_function {
            function = number(next_function);
        }
        match segments.iter_mut().find_map(|it| Some((it.text.attribute_sled(sled.address)?, it))) {
            Some((code, segment)) => {
                // SAFETY: the sled comes from the object's table.
                let site = unsafe { Site::new(code, function, sled.role, sled.gate_target()) };
                segment.sites.push(site);
            }
            None => strays += 1,
        }
    });
    match problem {
        Some(problem) => Err(problem),
        None if strays > 0 => Err(format!(
            "functions are left out, as {strays} sleds of {} lie outside its readable code",
            object.name()
        )),
        None => Ok(segments),
    }
}

/// The sites of the XRay sleds in `table`. `numbers` has the patcher's index for each of the table's
/// functions, or `None` to leave the function out. Functions whose loops cannot be changed are added to
/// `untraceable`. An error completes the sentence "The object has …".
pub(crate) fn xray_segments(
    object: &Object,
    table: &xray::Table,
    numbers: &[Option<u32>],
    untraceable: &mut Vec<(u32, Obstacle)>,
) -> Result<Vec<Segment>, &'static str> {
    let mut segments = empty_segments(object, table.sleds().len());
    for (sled, index) in table.sleds() {
        let Some(function) = numbers[*index] else { continue };
        let (code, segment) = segments
            .iter_mut()
            .find_map(|it| Some((it.text.xray_sled(sled)?, it)))
            .ok_or("sleds outside its readable code")?;
        // SAFETY: the sled comes from an object's table, as only `xray::read` makes a `Table`.
        segment.sites.push(unsafe { Site::new(code, function, sled.kind.role(), None) });
    }
    for (index, edges) in table.loops() {
        let Some(function) = numbers[*index] else { continue };
        if let Err(obstacle) = edges {
            untraceable.push((function, *obstacle));
        }
        for &edge in edges.iter().flatten() {
            match segments.iter_mut().find(|it| it.text.range().contains(&edge.address())) {
                Some(segment) => segment.back_edges.push((function, edge)),
                None => untraceable.push((function, Obstacle::UnknownCode)),
            }
        }
    }
    Ok(segments)
}
