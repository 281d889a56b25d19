//! Traces made from a script, with no program, in which a tick is a nanosecond.

use std::collections::BTreeMap;

use luge_format::block::{Header, Kind, Source};
use luge_format::checkpoint::{Checkpoint, Counts, Mishaps};
use luge_format::function::Function;
use luge_format::process::{Process, Status};
use luge_format::record::{self, ID_SHIFT, Slot};
use luge_format::{Anchor, Sink, Ticks};

/// The counter when the recording starts.
const START: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// A call of the function with this place, whose argument `key` has this value.
    Enter(usize, u64),
    Exit,
    /// The innermost call is left without an exit.
    Abandon,
    /// An exit of a function that was never entered.
    Stray,
    Wait(u64),
    /// The block ends here, and is kept or lost.
    Cut {
        is_lost: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Synthetic {
    pub pid: u32,
    pub host: String,
    pub labels: Vec<(String, String)>,
    pub functions: Vec<String>,
    /// Each thread's name and steps. Its id is its place plus 101, and its last block is kept.
    pub threads: Vec<(String, Vec<Step>)>,
    pub min_duration_ns: u64,
    /// The source file of all functions, if that is not `app.rs`.
    pub file: Option<String>,
}

struct Frame {
    id: u32,
    key: u64,
    start: u64,
    in_callees: u64,
    total_before: u64,
}

fn argument(key: u64) -> [u64; 2] {
    [record::value(Slot { is_result: false, index: 0 }, 0, 8, false), key]
}

fn anchor(ticks: u64) -> Anchor {
    Anchor { ticks: Ticks(ticks), monotonic_ns: ticks, wall_ns: 1_700_000_000_000_000_000 + ticks }
}

impl Synthetic {
    pub fn new(functions: &[&str], steps: &[Step]) -> Self {
        let functions = functions.iter().map(|&name| name.into()).collect();
        Self {
            pid: 100,
            host: "host".into(),
            functions,
            threads: vec![("main".into(), steps.into())],
            ..Self::default()
        }
    }

    /// How long it runs.
    pub fn duration_ns(&self) -> u64 {
        let waits = |steps: &[Step]| {
            steps.iter().map(|it| if let Step::Wait(ns) = it { *ns } else { 0 }).sum()
        };
        self.threads.iter().map(|(_, steps)| waits(steps)).max().unwrap_or(0)
    }

    fn write_thread(&self, out: &mut Vec<u8>, source: Source, name: &str, steps: &[Step]) {
        let name = format!("{name:\0<16}");
        let name =
            [0, 8].map(|at| u64::from_le_bytes(*name.as_bytes()[at..].first_chunk().unwrap()));
        let (mut now, mut last, mut sequence, mut began) = (START, START, 1, START);
        let (mut stack, mut counts) = (Vec::<Frame>::new(), BTreeMap::<u32, Counts>::new());
        let mut words = record::thread(name, 0).to_vec();
        for &step in steps.iter().chain([&Step::Cut { is_lost: false }]) {
            let mut event = |tag, id: u32| {
                let delta = u32::try_from(now - std::mem::replace(&mut last, now));
                words
                    .extend(delta.is_err().then(|| record::time(Ticks(now))).into_iter().flatten());
                words.push(record::event(tag, id << ID_SHIFT, delta.unwrap_or(0)));
            };
            match step {
                Step::Wait(ns) => now += ns,
                Step::Stray => event(record::EXIT, 9999),
                Step::Enter(function, key) => {
                    let id = function as u32 + 1;
                    event(record::ENTER, id);
                    // Without one, a call can take the reader's shortest path.
                    words.extend((key != 0).then(|| argument(key)).into_iter().flatten());
                    stack.push(Frame {
                        id,
                        key,
                        start: now,
                        in_callees: 0,
                        total_before: counts.entry(id).or_default().total.0,
                    });
                }
                Step::Exit | Step::Abandon => {
                    let Some(frame) = stack.pop() else { continue };
                    let (mut spent, counts) =
                        (frame.in_callees, counts.entry(frame.id).or_default());
                    if step == Step::Exit {
                        event(record::EXIT, frame.id);
                        spent = now - frame.start;
                        *if spent < self.min_duration_ns {
                            &mut counts.short
                        } else {
                            &mut counts.long
                        } += 1;
                        (counts.total.0, counts.own.0) =
                            (frame.total_before + spent, counts.own.0 + spent - frame.in_callees);
                    } else {
                        words.push(record::abandon(frame.id << ID_SHIFT));
                    }
                    stack.last_mut().into_iter().for_each(|caller| caller.in_callees += spent);
                }
                Step::Cut { is_lost } => {
                    let header = Header::new(Kind::Events, source, sequence, Ticks(began));
                    if !is_lost {
                        header.write(out, |out| {
                            words.iter().for_each(|word| out.put(&word.to_le_bytes()))
                        });
                    }
                    (words, sequence, began) =
                        (record::thread(name, 0).to_vec(), sequence + 1, last);
                    for frame in &stack {
                        words.extend(record::open(frame.id << ID_SHIFT, Ticks(frame.start)));
                        words.extend(
                            (frame.key != 0).then(|| argument(frame.key)).into_iter().flatten(),
                        );
                    }
                }
            }
        }
        Header::new(Kind::Checkpoint, source, sequence - 1, Ticks(last)).write(out, |out| {
            Checkpoint::encode_head(out, false, Mishaps::default(), counts.into_iter())
        });
    }

    pub fn bytes(&self) -> Vec<u8> {
        let recording = self
            .host
            .bytes()
            .fold(u64::from(self.pid), |sum, byte| sum.rotate_left(8) ^ u64::from(byte));
        let (source, mut out) =
            (Source { recording, pid: self.pid, thread: 0, tid: 0 }, Vec::new());
        let header = |kind| Header::new(kind, source, 0, Ticks(0));
        let process = Process {
            calibration: [anchor(0), anchor(START)],
            min_duration_ns: self.min_duration_ns,
            min_duration: Ticks(self.min_duration_ns),
            host: self.host.clone(),
            command: vec![format!("/bin/app{}", self.pid)],
            labels: self.labels.clone(),
            ..Process::default()
        };
        header(Kind::Process).write(&mut out, |out| process.encode(out));
        // All instances of a generic function are declared on one line.
        let mut lines = std::collections::HashMap::new();
        for (name, id) in self.functions.iter().zip(1..) {
            let line = *lines.entry(luge_format::symbol::merged_name(name)).or_insert(id);
            let file = self.file.as_deref().unwrap_or("app.rs");
            let detail = format!("{file}\x1f{name}\x1fkey");
            let function = Function { detail: detail.as_bytes(), line, ..Function::default() };
            header(Kind::Functions).write(&mut out, |out| function.encode(id, out));
        }
        for ((name, steps), thread) in self.threads.iter().zip(1..) {
            self.write_thread(
                &mut out,
                Source { thread, tid: 100 + thread, ..source },
                name,
                steps,
            );
        }
        let status = Status {
            anchor: anchor(START + self.duration_ns()),
            complete: true,
            ..Status::default()
        };
        header(Kind::Status).write(&mut out, |out| status.encode(out));
        out
    }
}
