//! Fits the generic arguments of a Rust function into a given number of bytes.
//!
//! Each argument has a *focus*: the type or closure in it that is most likely to be the user's own. The
//! best focus of all is always shown. What room is left goes to the types around it, and then to the rest.

use std::ops::Range;

use super::forms::with_note;
use super::outline::{Context, ELISION, Outlines};
use super::v0::{NodeId, Tree};

/// Whether the crate of that name is a part of the standard library, as users see it.
pub(super) fn is_standard(name: &str) -> bool {
    matches!(name, "core" | "alloc" | "std" | "hashbrown")
}

/// A first argument of at most this length gets its room even before the focus does.
const SHORT_ARGUMENT_BYTES: usize = 10;

/// How likely a type or closure is to be what a reader looks for, from least to most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    #[default]
    Standard,
    /// A type from the same library as the generic function itself.
    LibraryType,
    OtherType,
    /// A closure or a function from that library.
    LibraryCode,
    OtherCode,
}

const MOST_INTERESTING_FIRST: [Interest; 5] = [
    Interest::OtherCode,
    Interest::LibraryCode,
    Interest::OtherType,
    Interest::LibraryType,
    Interest::Standard,
];

/// The function, or one of its arguments at any depth.
#[derive(Clone, Default)]
struct Term {
    /// The places of the term's outline in [`Outlines::text`] and [`Outlines::holes`].
    text: Range<usize>,
    holes: Range<usize>,
    is_code: bool,
    /// The term in it that is most worth showing, which may be itself, and how much so.
    focus: NodeId,
    interest: Interest,
    /// The hole that leads to the focus, unless it is the focus.
    focus_hole: Option<usize>,
    /// The term's length with no argument, with only those that lead to its focus, and with all.
    least_width: usize,
    focused_width: usize,
    full_width: usize,
}

struct Shortener<'a> {
    tree: &'a Tree<'a>,
    outlines: Outlines<'a>,
    /// By node. Those that are no argument stay empty.
    terms: Vec<Term>,
    name: String,
}

/// Crates such as `rayon` and `rayon_core` are one library.
fn library(crate_name: &str) -> &str {
    // This is asked for each argument, so it must not take longer for a longer name.
    const MAX_BYTES: usize = 64;
    let start = crate_name.get(..MAX_BYTES).unwrap_or(crate_name);
    start.split('_').next().unwrap_or(start)
}

impl Shortener<'_> {
    /// Outlines the function, and every argument that an outline has a hole for.
    fn outline_all(&mut self) -> u64 {
        let root = self.tree.root();
        let mut is_needed = vec![false; root + 1];
        let mut namesake = 0;
        is_needed[root] = true;
        for id in (0..=root).rev() {
            if !is_needed[id] {
                continue;
            }
            let (text_start, first_hole) = (self.outlines.text.len(), self.outlines.holes.len());
            self.outlines.add(id);
            for hole in &self.outlines.holes[first_hole..] {
                is_needed[hole.argument] = true;
            }
            if id == root {
                namesake = self.outlines.namesake;
            }
            self.terms[id] = Term {
                text: text_start..self.outlines.text.len(),
                holes: first_hole..self.outlines.holes.len(),
                is_code: self.outlines.is_code && id != root,
                focus: id,
                interest: if id == root { Interest::Standard } else { self.interest_of_outline() },
                ..Term::default()
            };
        }
        namesake
    }

    /// How interesting the last outline is by itself, whatever its arguments are.
    fn interest_of_outline(&self) -> Interest {
        let Some(subject) = self.outlines.subject else { return Interest::Standard };
        let [home, functions_home] = [subject, self.tree.root()].map(|id| self.tree.home(id).name);
        match (library(home) == library(functions_home), self.outlines.is_code) {
            _ if is_standard(home) => Interest::Standard,
            (true, false) => Interest::LibraryType,
            (false, false) => Interest::OtherType,
            (true, true) => Interest::LibraryCode,
            (false, true) => Interest::OtherCode,
        }
    }

    fn argument(&self, hole: usize) -> &Term {
        &self.terms[self.outlines.holes[hole].argument]
    }

    /// Finds the focus and the widths of the term `id`, whose arguments have theirs.
    fn measure(&mut self, id: NodeId) {
        let mut term = self.terms[id].clone();
        term.least_width = term.text.len() + ELISION.len() * term.holes.len();
        term.full_width = term.text.len();
        term.focused_width = term.least_width;
        for hole in term.holes.clone() {
            let argument = self.argument(hole);
            term.full_width = term.full_width.saturating_add(argument.full_width);
            // Code that is passed to other code comes from nearer the user.
            let is_passed_code = term.focus_hole.is_none()
                && argument.interest == term.interest
                && argument.interest >= Interest::LibraryCode;
            if argument.interest > term.interest || is_passed_code {
                (term.focus, term.interest) = (argument.focus, argument.interest);
                term.focus_hole = Some(hole);
                term.focused_width = (term.least_width - ELISION.len()) + argument.focused_width;
            }
        }
        self.terms[id] = term;
    }

    /// Shares out the bytes that `term` has to `spare` among its arguments. One that gets none is left out.
    fn share_out(&self, term: &Term, mut spare: usize) -> Vec<usize> {
        let mut rooms = vec![0; term.holes.len()];
        // An argument takes the place of an elision, so it has that much room for nothing.
        let mut widen = |hole: usize, width: usize, takes_less: bool| {
            let room = &mut rooms[hole - term.holes.start];
            let held = ELISION.len().max(*room);
            let granted = width.min(held.saturating_add(spare));
            let is_shown = *room > 0 || Some(hole) == term.focus_hole;
            if granted > *room && (granted == width || (takes_less && is_shown)) {
                spare -= granted.saturating_sub(held);
                *room = granted;
            }
        };
        if let Some(hole) = term.focus_hole {
            // The first argument is often what a collection holds, and a short one costs little.
            let first = self.argument(term.holes.start);
            if first.full_width <= SHORT_ARGUMENT_BYTES && !term.is_code {
                widen(term.holes.start, first.full_width, false);
            }
            let argument = self.argument(hole);
            widen(hole, argument.focused_width.min(argument.full_width), true);
        }
        for is_second_round in [false, true] {
            for interest in MOST_INTERESTING_FIRST {
                for hole in term.holes.clone() {
                    let argument = self.argument(hole);
                    // To spell the same closure twice over would say nothing new.
                    let is_repeat = Some(hole) != term.focus_hole && argument.focus == term.focus;
                    if interest != if is_repeat { Interest::Standard } else { argument.interest } {
                        continue;
                    }
                    if is_second_round {
                        widen(hole, argument.full_width, true);
                    } else if !is_repeat || argument.focus_hole.is_none() {
                        widen(hole, argument.focused_width.min(argument.full_width), false);
                    }
                }
            }
        }
        rooms
    }

    /// Writes the argument `id` in about `room` bytes. If that is too few for the types around its focus,
    /// the innermost of those are left out.
    fn write_argument(&mut self, id: NodeId, room: usize) {
        let term = &self.terms[id];
        let needed = term.least_width + self.terms[term.focus].least_width;
        if term.focus == id || room >= needed.min(term.focused_width).min(term.full_width) {
            return self.write(id, room);
        }
        let focus = term.focus;
        self.elide();
        self.write(focus, room.saturating_sub(2 * ELISION.len()));
        self.elide();
    }

    /// Marks that something is left out. One mark does for neighbours in a list.
    fn elide(&mut self) {
        match self.name.strip_suffix(", ").filter(|before| before.ends_with(ELISION)) {
            Some(before) => self.name.truncate(before.len()),
            None => self.name += ELISION,
        }
    }

    /// Writes the outline of `id`, and fills its holes as far as `room` allows. Each level of this recursion
    /// has less room than the one before.
    fn write(&mut self, id: NodeId, room: usize) {
        let term = self.terms[id].clone();
        let spare =
            if term.full_width <= room { room } else { room.saturating_sub(term.least_width) };
        let mut written = term.text.start;
        for (hole, room) in term.holes.clone().zip(self.share_out(&term, spare)) {
            let hole = self.outlines.holes[hole];
            self.name += &self.outlines.text[written..hole.offset];
            written = hole.offset;
            if room > 0 {
                self.write_argument(hole.argument, room);
            } else {
                self.elide();
            }
            // A closure's path reads better without a list that shows nothing.
            let ends_list = self.outlines.text[written..term.text.end].starts_with('>');
            if term.is_code && ends_list && self.name.ends_with("<..") {
                self.name.truncate(self.name.len() - "<..".len());
                written += 1;
            }
        }
        self.name += &self.outlines.text[written..term.text.end];
    }
}

/// The name of the function that `tree` is of, with about `room` bytes of generic arguments.
pub(super) fn short_name(tree: &Tree, context: Context, room: usize) -> String {
    let root = tree.root();
    let mut shortener = Shortener {
        tree,
        outlines: Outlines::new(tree, context),
        terms: vec![Term::default(); root + 1],
        name: String::new(),
    };
    let namesake = shortener.outline_all();
    for id in 0..=root {
        shortener.measure(id);
    }
    shortener.write(root, shortener.terms[root].text.len() + room);
    match namesake {
        0 => shortener.name,
        _ => with_note(&shortener.name, &format!("#{}", namesake.saturating_add(1))),
    }
}
