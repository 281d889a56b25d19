//! One view for each host, process, thread or value of a label.

use std::fmt;

use serde::Serialize;

use crate::table::write_line;
use crate::{By, Error, SCHEMA, Trace};

/// One view of each part of a trace. The views display one after another.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Split<V> {
    schema: u32,
    /// In order of name.
    pub groups: Vec<Group<V>>,
}

/// One part of a [`Split`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Group<V> {
    /// The host, process, thread or value.
    #[serde(rename = "group")]
    pub name: String,
    /// The view of this part.
    #[serde(flatten)]
    pub view: V,
}

impl<V> Split<V> {
    /// Takes `view` of each part that [`Trace::split`] gives.
    ///
    /// A part in which the view finds no match is left out.
    ///
    /// # Errors
    /// If either of those fails otherwise, or in every part.
    pub fn of(
        trace: &Trace,
        by: &By,
        view: impl Fn(&Trace) -> Result<V, Error>,
    ) -> Result<Self, Error> {
        let (mut groups, mut miss) = (Vec::new(), None);
        for (name, selected) in trace.split(by)? {
            match view(&selected) {
                Err(error @ Error::NoMatch(_)) => miss = Some(error),
                view => groups.push(Group { name, view: view? }),
            }
        }
        miss.filter(|_| groups.is_empty()).map_or(Ok(Self { schema: SCHEMA, groups }), Err)
    }
}

impl<V: fmt::Display> fmt::Display for Split<V> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, Group { name, view }) in self.groups.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "\n" })?;
            write_line(f, &format!("== {name}"))?;
            view.fmt(f)?;
        }
        Ok(())
    }
}
