//! Switching where a channel's messages also go.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use luge_format::control::ChannelStatus;
use luge_format::filter::Glob;
use luge_format::message::{self, Route, Rule};

use super::channel_ring::ChannelRing;
use super::copier::{self, Destination};
use super::slot::MessageSlot;
use crate::error::{Error, ErrorKind};
use crate::loggable::Level;
use crate::output::Target;

fn number(level: Option<Level>) -> u8 {
    level.map_or(0, |level| level as u8)
}

pub fn print(ring: &ChannelRing, level: Option<Level>) {
    ring.levels[Route::Print as usize].store(number(level), Relaxed);
}

pub fn copy(ring: &'static ChannelRing, level: Option<Level>, path: &Path) -> Result<(), Error> {
    let file = level.map(|_| Destination::open(Target::TextFile(path))).transpose()?;
    copier::set(ring, Route::Copy, number(level), file)
}

#[cfg(feature = "log")]
pub fn forward(ring: &'static ChannelRing, level: Option<Level>) -> Result<(), Error> {
    copier::set(ring, Route::Forward, number(level), None)
}

fn chosen(rule: &Rule) -> Result<Vec<&'static ChannelRing>, Error> {
    let glob = Glob::new(&rule.channels);
    let rings: Vec<_> = ChannelRing::all().filter(|ring| glob.matches(ring.name)).collect();
    let cause = if rings.is_empty() {
        let known = Vec::from_iter(ChannelRing::all().map(|ring| ring.name)).join("`, `");
        format!("no channel matches `{}`. The program has `{known}`", rule.channels)
    } else if rule.route == Route::Forward && !cfg!(feature = "log") {
        "messages cannot be forwarded; build the program with luge's `log` feature".into()
    } else {
        return Ok(rings);
    };
    Err(Error::new(ErrorKind::InvalidOption, cause))
}

/// Applies all of `rules`, or none if one is wrong. Returns the status of each channel.
pub fn apply(rules: &[Rule], passed: Option<&File>) -> Result<Vec<u8>, Error> {
    let prepare = |rule: &Rule| -> Result<(_, Option<Arc<Destination>>), Error> {
        let target = |path| {
            passed.map_or(Target::TextFile(Path::new(path)), |it| Target::Client(it.as_fd()))
        };
        Ok((
            chosen(rule)?,
            rule.file.as_ref().map(|path| Destination::open(target(path))).transpose()?,
        ))
    };
    let prepared = rules.iter().map(prepare).collect::<Result<Vec<_>, _>>()?;
    for (rule, (rings, file)) in rules.iter().zip(prepared) {
        let level = rule.level.map_or(0, |level| level as u8);
        for ring in rings {
            match rule.route {
                Route::Print => ring.levels[Route::Print as usize].store(level, Relaxed),
                route => copier::set(ring, route, level, file.clone())?,
            }
        }
    }
    let mut reply = Vec::new();
    for ring in ChannelRing::all() {
        let status = ChannelStatus {
            name: ring.name.into(),
            bytes: ring.bytes() as u64,
            messages: ring.used().iter().map(MessageSlot::messages).fold(0, u64::wrapping_add),
            levels: ring.levels.each_ref().map(|it| message::Level::from_number(it.load(Relaxed))),
            failure: copier::failure(ring).map(|it| it.to_string()).unwrap_or_default(),
        };
        status.encode(&mut reply);
    }
    Ok(reply)
}
