//! `luge status` and `luge ps`.

use std::fmt;
use std::time::Duration;

use luge_format::control::{Request, Status};
use luge_format::{Budget, first_few, printable};
use serde::Serialize;

use super::client::{self, Client};
use super::rates::{MOST_OVERHEAD, Rates};
use crate::Result;
use crate::cli::Target;

/// Rates are taken over this long, which is more than lies between a stream's counts.
const SAMPLE: Duration = Duration::from_millis(500);
/// A stopped process should not hold up the list of the others.
const PS_TIMEOUT: Duration = Duration::from_secs(1);

fn ask(client: Client) -> Result<Status> {
    Ok(Status::decode(&client.ask(&Request::Status)?).ok_or("the process's answer is damaged")?)
}

fn mode(status: &Status) -> &'static str {
    match (status.recording, status.is_flight) {
        (0, _) => "dormant",
        (_, true) => "flight",
        (_, false) => "stream",
    }
}

#[derive(Serialize)]
pub struct StatusView {
    schema: u32,
    pid: u32,
    mode: &'static str,
    functions: u64,
    calls: u64,
    /// Unknown while a stream's writer is held up by its reader.
    calls_per_second: Option<u64>,
    /// How much more processor time the process takes for the same work than it would untraced.
    overhead_percent: Option<f64>,
    /// The cost of tracing, as a share of one processor.
    processor_percent: Option<f64>,
    budget_percent: f64,
    /// The functions that the budget keeps unpatched.
    shed: Vec<String>,
    lost_events: u64,
    history_ns: u64,
    snapshots: u64,
}

pub fn status(target: &Target) -> Result<StatusView> {
    let client = Client::connect(target)?;
    let (pid, mut before) = (client.pid, ask(client)?);
    let mut now = before.clone();
    if before.recording != 0 {
        std::thread::sleep(SAMPLE);
        now = ask(Client::connect(target)?)?;
    }
    if now.recording != before.recording {
        before = Status::default();
    }
    let rates = Rates::between(&before, &now);
    let Status { functions, calls, lost_events, history_ns, snapshots, .. } = now;
    if !now.snapshot_failure.is_empty() {
        crate::output::warn(&now.snapshot_failure);
    }
    Ok(StatusView {
        schema: 1,
        pid,
        mode: mode(&now),
        functions,
        calls,
        calls_per_second: rates.map(|it| it.calls_per_second),
        overhead_percent: rates.map(|it| it.overhead_percent),
        processor_percent: rates.map(|it| it.processor_percent),
        budget_percent: now.budget_millionths as f64 / Budget::PERCENT as f64,
        shed: now.shed,
        lost_events,
        history_ns,
        snapshots,
    })
}

impl fmt::Display for StatusView {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "mode               {}", self.mode)?;
        writeln!(f, "functions patched  {}", self.functions)?;
        if let (Some(calls), Some(overhead), Some(share)) =
            (self.calls_per_second, self.overhead_percent, self.processor_percent)
        {
            let about = if overhead.round() < MOST_OVERHEAD { "about" } else { "at least" };
            writeln!(f, "calls per second   {calls}")?;
            writeln!(
                f,
                "overhead           {about} {overhead:.1}% more CPU time, or {share:.2}% of one processor"
            )?;
        } else {
            writeln!(
                f,
                "calls per second   unknown: the stream's reader has stalled, and may cost events"
            )?;
        }
        if self.budget_percent > 0.0 {
            writeln!(f, "budget             {}%", self.budget_percent)?;
        }
        writeln!(f, "events lost        {}", self.lost_events)?;
        writeln!(f, "snapshots taken    {}", self.snapshots)?;
        writeln!(f, "history held       {:.2}s", self.history_ns as f64 / 1e9)?;
        writeln!(f, "functions shed     {}", self.shed.len())?;
        if self.shed.is_empty() {
            return Ok(());
        }
        let names = first_few(self.shed.iter().map(|name| format!("{name} [partial]")));
        writeln!(f, "  {}", printable(&names))
    }
}

#[derive(Serialize)]
pub struct Processes {
    schema: u32,
    processes: Vec<ListedProcess>,
}

#[derive(Serialize)]
struct ListedProcess {
    pid: u32,
    mode: &'static str,
    command: String,
}

/// The processes that listen and that this user may reach.
pub fn processes() -> Result<Processes> {
    let describe = |pid: u32| {
        client::sockets(pid).ok()?.first()?;
        let client = Client::to_process(pid).ok()?;
        client.stream.set_read_timeout(Some(PS_TIMEOUT)).ok()?;
        let command = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let command = String::from_utf8_lossy(&command).trim_end_matches('\0').replace('\0', " ");
        Some(ListedProcess { pid, mode: ask(client).map_or("silent", |it| mode(&it)), command })
    };
    let pids = std::fs::read_dir("/proc")?
        .flatten()
        .filter_map(|it| it.file_name().to_str()?.parse().ok());
    Ok(Processes { schema: 1, processes: pids.filter_map(describe).collect() })
}

impl fmt::Display for Processes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "    pid  mode     command")?;
        let row = |it: &ListedProcess| {
            writeln!(f, "{:>7}  {:7}  {}", it.pid, it.mode, printable(&it.command))
        };
        self.processes.iter().try_for_each(row)
    }
}
