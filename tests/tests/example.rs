//! The commands of `docs/slow-request.md` find the example's planted stall.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use luge_tests::{Run, luge, own, root, tool};

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn three_commands_lead_from_a_bad_percentile_to_its_cause() {
    let mut shop = own("shop", &["0"]);
    // With one worker, no request would begin during the audit.
    shop.env("TOKIO_WORKER_THREADS", "2");
    let mut shop = Killed(shop.stdout(Stdio::piped()).spawn().unwrap());
    let address = BufReader::new(shop.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let page = std::fs::read_to_string(root().join("docs/slow-request.md")).unwrap();
    let commands: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("luge ")).collect();
    let [start, status, explain] = commands[..] else { panic!("not three: {commands:?}") };
    let folder = tempfile::tempdir().unwrap();
    let run = |command: &str| {
        let mut shell = tool("sh");
        shell.args(["-c", &format!("\"$0\" {command}")]).arg(luge(&[]).get_program());
        shell.env("PID", shop.0.id().to_string()).current_dir(&folder).succeeds().stdout
    };

    // On a busy machine other requests are slow too, so any may come first.
    let start = format!("{start} --cooldown 0 --keep 1000");
    run(&start);
    let is_found = (0..60).any(|_| {
        // Unoptimised, the trigger's own function takes half of the budget, and a hiccup can shed it.
        if run(&format!("{status} --json")).contains("\"shop::handle\"") {
            run("stop -p $PID");
            run(&start);
        }
        let load = own("customers", &[address.rsplit(':').next().unwrap(), "1"]).succeeds();
        assert!(load.stdout.contains("p99.9"));
        !run(status).contains("snapshots taken    0")
            && run(explain).contains("shop::ledger::Ledger::audit(orders=400000)")
    });
    assert!(is_found);
}
