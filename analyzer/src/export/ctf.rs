//! The Common Trace Format 1.8, for Babeltrace and Trace Compass.

use std::io::Write;

use luge_format::printable;

use super::time_order::{self, EncodeMessage, Encoder};
use super::tracks::{self, Track};
use crate::replay::messages::LoggedMessage;
use crate::replay::{Call, Entry};
use crate::{Error, Trace};

const MAGIC: u32 = 0xc1fc_1fc1;
const TYPES: &str = r#"
typealias integer { size = 8; align = 8; signed = false; } := u8;
typealias integer { size = 32; align = 8; signed = false; } := u32;
typealias integer { size = 64; align = 8; signed = false; map = clock.luge.value; } := time;
typealias floating_point { exp_dig = 11; mant_dig = 53; align = 8; } := double;
trace { major = 1; minor = 8; byte_order = le; packet.header := struct { u32 magic; }; };
stream {
    event.header := struct { u8 id; time timestamp; };
    event.context := struct { u32 pid; u32 tid; string thread; };
};
event { name = "luge:entry"; id = 0; fields := struct { string function; }; };
event { name = "luge:exit"; id = 1; fields := struct { string function; u8 partial; string values; }; };
event { name = "luge:message"; id = 2; fields := struct { string channel; string level; string text; }; };
event { name = "luge:counter"; id = 3; fields := struct { string name; double value; string unit; }; };
"#;

/// Holds the name of each function.
struct CtfEncoder(Vec<String>);

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend(text.as_bytes());
    out.push(0);
}

fn head(out: &mut Vec<u8>, id: u8, track: &Track, ns: u64, name: &str) {
    out.push(id);
    out.extend(ns.to_le_bytes());
    out.extend([track.pid, track.tid].map(u32::to_le_bytes).as_flattened());
    put_text(out, &printable(&track.thread.name));
    put_text(out, name);
}

fn message(out: &mut Vec<u8>, track: &Track, ns: u64, found: LoggedMessage) {
    if let Some(sample) = found.sample() {
        head(out, 3, track, ns, &printable(&sample.name));
        out.extend(sample.value.real().to_le_bytes());
        put_text(out, &printable(sample.unit));
    } else {
        head(out, 2, track, ns, &printable(found.channel));
        put_text(out, found.level_name());
        put_text(out, &printable(&found.text()));
    }
}

impl Encoder for CtfEncoder {
    const WANTS_VALUES: bool = true;
    const IS_WHOLE: bool = false;
    const MESSAGE: Option<EncodeMessage> = Some(message);

    fn enter(&self, out: &mut Vec<u8>, track: &Track, ns: u64, entry: &Entry) {
        head(out, 0, track, ns, &self.0[entry.symbol.function]);
    }

    fn leave(&self, out: &mut Vec<u8>, track: &Track, ns: u64, call: &Call) {
        head(out, 1, track, ns, &self.0[call.symbol.function]);
        out.push(call.is_partial().into());
        put_text(out, &call.all_values().to_string());
    }
}

/// Writes the two files of a CTF folder: the one that must be called `metadata`, and a stream of
/// each call's entry and exit and each message, in order of time.
///
/// # Errors
/// If either of those or a temporary file fails, or the trace's files can no longer be read.
pub fn ctf(trace: &Trace, mut metadata: impl Write, mut stream: impl Write) -> Result<(), Error> {
    let (seconds, ns) =
        (trace.start_wall_ns() / 1_000_000_000, trace.start_wall_ns() % 1_000_000_000);
    let warnings = printable(&tracks::health(trace).warnings.join("; "))
        .replace('\\', "\\\\")
        .replace('"', "\\\"");
    writeln!(
        metadata,
        "/* CTF 1.8 */\nenv {{ tracer_name = \"luge\"; warnings = \"{warnings}\"; }};"
    )?;
    write!(
        metadata,
        "clock {{ name = luge; freq = 1000000000; offset_s = {seconds}; offset = {ns}; absolute = true; }};{TYPES}"
    )?;
    metadata.flush()?;
    stream.write_all(&MAGIC.to_le_bytes())?;
    let names = trace.names().functions.iter().map(|name| printable(name)).collect();
    time_order::write(trace, &CtfEncoder(names), stream)
}
