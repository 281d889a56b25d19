//! The black box as a layer of `tracing-subscriber`.

// The expansion of `log!` has a probe and a section.
#![allow(unsafe_code)]

use std::fmt::{Debug, Write};

use tracing_core::field::Field;
use tracing_core::span::{Attributes, Id};
use tracing_core::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::Context;

crate::channel!(TRACING, size = 4 << 20);

/// A layer that keeps each event, and the start of each span, in the channel `TRACING`. It has to
/// format their fields.
///
/// Filter the layer that prints, and not the whole subscriber, so that this layer gets the rest too:
///
/// ```
/// use tracing_subscriber::{filter::LevelFilter, fmt, prelude::*};
///
/// tracing_subscriber::registry()
///     .with(luge::TracingLayer::default().with_filter(LevelFilter::DEBUG))
///     .with(fmt::layer().with_filter(LevelFilter::WARN))
///     .init();
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TracingLayer;

fn keep(
    metadata: &Metadata,
    start: &str,
    record: impl FnOnce(&mut dyn tracing_core::field::Visit),
) {
    if !super::on::IS_ON {
        return;
    }
    let (target, mut text) = (metadata.target(), String::with_capacity(256) + start);
    record(&mut |field: &Field, value: &dyn Debug| {
        let gap = if text.is_empty() { "" } else { " " };
        let _ = match field.name() {
            "message" => write!(text, "{gap}{value:?}"),
            name => write!(text, "{gap}{name}={value:?}"),
        };
    });
    match *metadata.level() {
        Level::ERROR => crate::log!(TRACING, Error, "{target}: {text}"),
        Level::WARN => crate::log!(TRACING, Warn, "{target}: {text}"),
        Level::INFO => crate::log!(TRACING, Info, "{target}: {text}"),
        Level::DEBUG => crate::log!(TRACING, Debug, "{target}: {text}"),
        Level::TRACE => crate::log!(TRACING, Trace, "{target}: {text}"),
    }
}

impl<S: Subscriber> tracing_subscriber::Layer<S> for TracingLayer {
    fn on_new_span(&self, span: &Attributes, _: &Id, _: Context<S>) {
        keep(span.metadata(), span.metadata().name(), |visitor| span.record(visitor));
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        keep(event.metadata(), "", |visitor| event.record(visitor));
    }
}
