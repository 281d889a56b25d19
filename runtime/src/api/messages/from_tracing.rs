//! The layer of `tracing-subscriber`, which feeds the black box and takes spans for calls.

// The expansion of `log!` has a probe and a section.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fmt::{Debug, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing_core::field::Field;
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Interest, Level, Metadata, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::on::spans;

crate::channel!(TRACING, size = 4 << 20);

/// A layer that makes each span a call, with its fields as values, while a recording or a query wants it.
///
/// The layer also keeps each event, and the start of each span, in the channel `TRACING`. For that it has to
/// format their fields, unless it is made [without messages](Self::without_messages).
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
#[derive(Debug)]
pub struct TracingLayer {
    /// Tells this layer's spans from those of another subscriber.
    number: u64,
    keeps_messages: bool,
}

impl Default for TracingLayer {
    fn default() -> Self {
        static LAYERS: AtomicU64 = AtomicU64::new(0);
        Self { number: LAYERS.fetch_add(1, Relaxed), keeps_messages: super::on::IS_ON }
    }
}

impl Clone for TracingLayer {
    /// A clone gets its own number, since it may be for another subscriber.
    fn clone(&self) -> Self {
        Self { keeps_messages: self.keeps_messages, ..Self::default() }
    }
}

impl TracingLayer {
    /// Keeps nothing in the black box, so that the layer does next to nothing while tracing is off.
    #[must_use]
    pub fn without_messages(self) -> Self {
        Self { keeps_messages: false, ..self }
    }

    fn span(&self, id: &Id) -> spans::SpanId {
        spans::SpanId { layer: self.number, span: id.into_u64() }
    }
}

/// A thread keeps the buffer of its last message, unless that was longer.
const KEPT_BUFFER_BYTES: usize = 1024;

thread_local!(static BUFFER: Cell<String> = const { Cell::new(String::new()) });

fn keep(
    metadata: &Metadata,
    start: &str,
    record: impl FnOnce(&mut dyn tracing_core::field::Visit),
) {
    let (target, mut text) = (metadata.target(), BUFFER.try_with(Cell::take).unwrap_or_default());
    text.clear();
    text += start;
    record(&mut |field: &Field, value: &dyn Debug| {
        if !text.is_empty() {
            text.push(' ');
        }
        if field.name() != "message" {
            text.extend([field.name(), "="]);
        }
        let _ = write!(text, "{value:?}");
    });
    match *metadata.level() {
        Level::ERROR => crate::log!(TRACING, Error, "{target}: {text}"),
        Level::WARN => crate::log!(TRACING, Warn, "{target}: {text}"),
        Level::INFO => crate::log!(TRACING, Info, "{target}: {text}"),
        Level::DEBUG => crate::log!(TRACING, Debug, "{target}: {text}"),
        Level::TRACE => crate::log!(TRACING, Trace, "{target}: {text}"),
    }
    if text.capacity() <= KEPT_BUFFER_BYTES {
        let _ = BUFFER.try_with(|buffer| buffer.set(text));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for TracingLayer {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        spans::on_callsite(metadata);
        Interest::always()
    }

    fn on_new_span(&self, span: &Attributes, id: &Id, _: Context<S>) {
        if self.keeps_messages {
            keep(span.metadata(), span.metadata().name(), |visitor| span.record(visitor));
        }
        spans::on_new(self.span(id), span.metadata(), |visitor| span.record(visitor));
    }

    fn on_record(&self, id: &Id, fields: &Record, _: Context<S>) {
        spans::on_record(self.span(id), |visitor| fields.record(visitor));
    }

    fn on_enter(&self, id: &Id, context: Context<S>) {
        spans::on_enter(self.span(id), || context.metadata(id));
    }

    fn on_exit(&self, id: &Id, _: Context<S>) {
        spans::on_exit(self.span(id));
    }

    fn on_close(&self, id: Id, _: Context<S>) {
        spans::on_close(self.span(&id));
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        if self.keeps_messages {
            keep(event.metadata(), "", |visitor| event.record(visitor));
        }
    }
}
