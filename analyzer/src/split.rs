//! One view for each host, process, thread or value of a label.

use std::fmt;

use serde::Serialize;

use crate::table::write_line;
use crate::{By, Error, SCHEMA, Trace};

/// The same view of each part of a trace. It displays them one after another.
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
    /// The view of it.
    #[serde(flatten)]
    pub view: V,
}

impl<V> Split<V> {
    /// Takes `view` of each part that [`Trace::split`] gives.
    ///
    /// # Errors
    /// If either of those fails.
    pub fn of(
        trace: &Trace,
        by: &By,
        view: impl Fn(&Trace) -> Result<V, Error>,
    ) -> Result<Self, Error> {
        let groups =
            trace.split(by)?.into_iter().map(|(name, part)| Ok(Group { name, view: view(&part)? }));
        Ok(Self { schema: SCHEMA, groups: groups.collect::<Result<_, Error>>()? })
    }
}

impl<V: fmt::Display> fmt::Display for Split<V> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (place, Group { name, view }) in self.groups.iter().enumerate() {
            f.write_str(if place == 0 { "" } else { "\n" })?;
            write_line(f, &format!("== {name}"))?;
            view.fmt(f)?;
        }
        Ok(())
    }
}
