//! Tracing a running process from outside.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use luge_format::control::{Request, receive_reply};
use luge_tests::{Built, Program, Report, Run, signal, tool};
use serde_json::{Value, json};

struct Service {
    program: Built,
    child: Child,
    answers: BufReader<ChildStdout>,
    /// How the command is to name it.
    target: [String; 2],
}

impl Service {
    fn start_as(command: impl FnOnce(&Built) -> Command) -> Self {
        let program = Program::new("service")
            .release()
            .flags(&["-Clink-arg=-Wl,--build-id=0xc0ffee00"])
            .build();
        let mut child =
            command(&program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (answers, target) =
            (BufReader::new(child.stdout.take().unwrap()), ["-p".into(), child.id().to_string()]);
        let mut service = Self { program, child, answers, target };
        service.wait_until_done();
        service
    }

    fn start() -> Self {
        Self::start_as(|program| program.command(&[]))
    }

    fn at_socket() -> Self {
        let mut service = Self::start_as(|program| {
            let mut command = program.command(&[]);
            command.env("LUGE_OPTIONS", "listen=socket");
            command
        });
        service.target = ["--socket".into(), "socket".into()];
        service
    }

    fn wait_until_done(&mut self) {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        assert_eq!(line, "done\n");
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.wait_until_done();
    }

    fn luge(&self, arguments: &[&str]) -> Command {
        let mut command = self.program.luge(arguments);
        command.args(&self.target);
        command
    }

    fn status(&self) -> Value {
        self.luge(&["status", "--json"]).succeeds().json()
    }

    fn wait_for_mode(&self, mode: &str) {
        let is_so = |_| {
            self.luge(&["status", "--json"]).run().stdout.contains(&format!("\"mode\":\"{mode}\""))
                || (std::thread::sleep(Duration::from_millis(100)), false).1
        };
        assert!((0..200).any(is_so), "it never became {mode}");
    }

    fn snapshot(&self) -> Report {
        self.luge(&["snapshot"]).succeeds();
        self.program.report("trace.luge")
    }

    /// Whether its code in memory differs from its file.
    fn is_patched(&self) -> bool {
        use std::os::unix::fs::FileExt;
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.child.id())).unwrap();
        let code = maps.lines().find(|it| it.contains("r-xp") && it.ends_with("/service")).unwrap();
        let field = |index| {
            u64::from_str_radix(
                code.split([' ', '-']).filter(|it| !it.is_empty()).nth(index).unwrap(),
                16,
            )
            .unwrap()
        };
        let mut memory = vec![0; (field(1) - field(0)) as usize];
        fs::File::open(format!("/proc/{}/mem", self.child.id()))
            .unwrap()
            .read_exact_at(&mut memory, field(0))
            .unwrap();
        memory
            .iter()
            .zip(&fs::read(&self.program.path).unwrap()[field(4) as usize..])
            .any(|(a, b)| a != b)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let status = self.child.wait().unwrap();
        assert!(status.success() || std::thread::panicking(), "{status}");
    }
}

#[test]
fn a_dormant_service_is_found_started_copied_and_stopped() {
    let mut service = Service::start();
    service.tell("100");
    let listed = service.program.luge(&["ps", "--json"]).succeeds().json();
    let own =
        listed["processes"].as_array().unwrap().iter().find(|it| it["pid"] == service.child.id());
    assert_eq!(own.unwrap()["mode"], "dormant");
    assert_eq!(
        service.luge(&["list"]).succeeds().stdout,
        service.program.luge(&["list", "service"]).succeeds().stdout
    );
    service.luge(&["snapshot"]).ends_saying(1, &["Start one first"]);
    service.luge(&["start", "--only", "reqest"]).ends_saying(1, &["Nearest: `service::request`"]);
    assert!(!service.is_patched());

    fs::write(
        service.program.file("c.toml"),
        "\u{feff}skip = ['*::step']\r\nmin_duration = 0\r\n[label]\r\nzone = 'a'",
    )
    .unwrap();
    // On a slow machine, the default budget would shed `request` in the burst below.
    service.luge(&["start", "--config", "c.toml", "--label=role=db", "--budget=100"]).succeeds();
    service.tell("7");
    let status = service.status();
    assert_eq!(
        [&status["mode"], &status["functions"], &status["calls"]],
        [&json!("flight"), &json!(6), &json!(7)]
    );
    assert!(service.is_patched() && status["history_ns"].as_u64().unwrap() > 400_000_000);
    let report = service.snapshot();
    report.assert_calls(&[("service::request", 7)]);
    let process = &report.0["processes"][0];
    assert_eq!(
        (&process["labels"], &process["build_id"]),
        (&json!({"zone": "a", "role": "db"}), &json!("c0ffee00"))
    );

    service.tell("10000");
    service.luge(&["snapshot", "--last", "1ns", "-o", "%p.luge"]).succeeds();
    let recent = service.program.report(&format!("{}.luge", service.child.id()));
    assert!(recent.number("service::request", "missing_calls") > 7000);
    service.luge(&["stop"]).succeeds();
    assert!(!service.is_patched() && service.status()["mode"] == "dormant");
}

#[test]
fn a_new_filter_keeps_the_history_and_drops_calls_that_lost_their_exit() {
    let mut service = Service::start();
    service.luge(&["start", "--skip", "*::step", "--min-duration", "0"]).succeeds();
    service.tell("2");
    service.tell("nest");
    service.luge(&["start", "--skip", "*::outer"]).ends_saying(0, &["changed the filter"]);
    service.tell("go on");
    service.tell("3");
    let report = service.snapshot();
    // The call of `outer` has a row for the time in which it was traced.
    report.assert_calls(&[
        ("service::request", 6),
        ("service::step", 4),
        ("service::inner", 1),
        ("service::outer", 0),
    ]);
    let is_partial =
        ["request", "step"].map(|it| report.function(&format!("service::{it}"))["partial"] == true);
    assert_eq!(is_partial, [false, true]);
    // The last requests are not taken for callees of `outer`.
    let tree = service.program.luge(&["tree", "trace.luge", "--json"]).succeeds().json();
    let at_root = tree["tree"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "service::request" && it["depth"] == 0);
    assert_eq!(at_root.unwrap()["calls"], 5);
}

#[test]
fn filters_change_under_a_busy_thread_without_a_false_loss() {
    let mut service = Service::start();
    service.tell("busy");
    for round in 0..40 {
        service
            .luge(&[
                "start",
                "--budget=100",
                "--skip",
                if round % 2 == 0 { "*::busy" } else { "*::step" },
            ])
            .succeeds();
    }
    let status = service.status();
    assert!(
        status["calls_per_second"].as_u64().unwrap() > 0
            && status["overhead_percent"].as_f64().unwrap() > 0.0
    );
    let report = service.snapshot();
    report.assert_whole();
    assert_eq!(report.0["warnings"].as_array().unwrap().len(), 1, "{}", report.0["warnings"]);
}

#[test]
fn status_names_what_the_budget_shed_and_a_new_start_brings_it_back() {
    let mut service = Service::start();
    service.tell("busy");
    let sheds = || (0..40).any(|_| service.status()["shed"] == json!(["service::busy"]));
    let mut client = service.luge(&["record"]).stderr(Stdio::null()).spawn().unwrap();
    service.wait_for_mode("stream");
    assert!(sheds());
    service.luge(&["stop"]).succeeds();
    assert!(client.wait().unwrap().success());
    assert_eq!(service.program.report("trace.luge").0["shed"][0]["name"], "service::busy");

    service.luge(&["start", "--budget", "1"]).succeeds();
    assert!(sheds());
    assert!(service.luge(&["status"]).succeeds().stdout.contains("service::busy [partial]"));
    service.luge(&["start", "--budget", "100"]).succeeds();
    let status = service.status();
    assert_eq!((&status["shed"], &status["budget_percent"]), (&json!([]), &json!(100.0)));
    assert!(status["calls_per_second"].as_u64().unwrap() > 0);
}

#[test]
fn a_client_that_goes_at_any_byte_leaves_the_service_able_to_serve_the_next() {
    let mut service = Service::at_socket();
    service.tell("busy");
    let path = service.program.file("socket");
    for request in [Request::Record("min_duration=0".into()), Request::Snapshot(u64::MAX)] {
        let mut bytes = Vec::new();
        request.send(&mut bytes).unwrap();
        // It leaves in the middle of the request, and then ever further into the answer.
        let cuts = (0..bytes.len()).map(|sent| (sent, 0));
        for (sent, read) in cuts.chain([0, 1, 60, 5000, 100_000].map(|read| (bytes.len(), read))) {
            let mut stream = UnixStream::connect(&path).unwrap();
            let _ = stream.write_all(&bytes[..sent]);
            let _ = stream.take(read).read_to_end(&mut Vec::new());
            std::thread::sleep(Duration::from_millis(10));
        }
        if matches!(request, Request::Record(_)) {
            service.wait_for_mode("dormant");
            assert!(!service.is_patched());
            service.luge(&["start", "--min-duration", "0", "--budget", "100"]).succeeds();
        }
    }
    service.wait_for_mode("flight");
    service.tell("3");
    assert_eq!(service.snapshot().number("service::request", "calls"), 3);
}

#[test]
fn a_descriptor_that_the_program_takes_from_a_snapshot_on_its_way_is_left_alone() {
    let mut service = Service::at_socket();
    service.luge(&["start", "--min-duration", "0", "--budget", "100"]).succeeds();
    service.tell("200000");
    let mut stream = UnixStream::connect(service.program.file("socket")).unwrap();
    Request::Snapshot(u64::MAX).send(&stream).unwrap();
    stream.read_exact(&mut vec![0; 2 << 20]).unwrap();
    service.tell("reuse");
    stream.read_to_end(&mut Vec::new()).unwrap();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", service.child.id())).unwrap().flatten();
    let own = descriptors.filter(|it| it.path().read_link().is_ok_and(|it| it.ends_with("own")));
    assert_eq!((own.count(), service.program.file("own").metadata().unwrap().len()), (2, 0));
}

#[test]
fn a_stream_ends_whole_by_time_or_signal_and_is_undone_if_its_client_dies() {
    let mut service = Service::start();
    service.luge(&["record", "--for", "50ms"]).succeeds();
    service.program.report("trace.luge").assert_calls(&[]);
    for name in ["TERM", "KILL"] {
        let mut client = service
            .luge(&["record", "--min-duration", "0", "--budget", "100"])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        service.wait_for_mode("stream");
        service.luge(&["record"]).ends_saying(1, &["only one recording"]);
        service.tell("5000");
        signal(name, &client.id().to_string());
        assert_eq!(client.wait().unwrap().success(), name == "TERM");
        service.wait_for_mode("dormant");
        assert!(!service.is_patched());
        // The killed client has not touched the last trace.
        service
            .program
            .report("trace.luge")
            .assert_calls(&[("service::request", 5000), ("service::step", 5000)]);
    }
}

/// The reports of the snapshots in `folder`, oldest first.
fn snapshots(program: &Built, folder: &str) -> Vec<Report> {
    let mut paths: Vec<_> =
        fs::read_dir(program.file(folder)).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| luge_tests::report(path)).collect()
}

#[test]
fn triggers_catch_slow_calls_and_futures_and_keep_only_the_newest() {
    let mut service = Service::start();
    let start = ["start", "--snapshot-dir", "slow/%p", "--keep", "3", "--cooldown", "0"];
    service
        .luge(&start)
        .args(["--trigger", "stal>20ms"])
        .ends_saying(1, &["Nearest: `service::stall`"]);
    service
        .luge(&start)
        .args(["--trigger", "*::stall>20ms", "--trigger", "*::waits>20ms", "--trigger", "*>1h"])
        .succeeds();
    for (line, taken) in [("100", 0), ("ask", 1), ("stall", 2), ("await", 3), ("ask", 4)] {
        service.tell(line);
        assert!((0..40).any(|_| service.status()["snapshots"] == taken), "after {line}");
    }
    let kept = snapshots(&service.program, &format!("slow/{}", service.child.id()));
    let causes = [
        "by `service::stall`, which took",
        "by `service::waits`",
        "by the program: queue overflow",
    ];
    assert_eq!(kept.len(), causes.len());
    assert!(
        kept.iter().zip(causes).all(|(it, cause)| it.0["warnings"].to_string().contains(cause))
    );
    kept[0].assert_calls(&[
        ("service::request", 100),
        ("service::step", 100),
        ("service::stall", 1),
    ]);
    assert!(kept[0].number("service::stall", "max_ns") > 29_000_000);
}

#[test]
fn a_trigger_just_before_exit_is_saved_and_the_cooldown_passes_over_the_rest() {
    let program = Program::new("service").build();
    fs::write(program.file("input"), "stall\nstall\nask\n").unwrap();
    let mut command = program.command(&[]);
    command.env("LUGE_OPTIONS", "trigger='*::stall>20ms' snapshot_dir=slow cooldown=1h");
    assert_eq!(command.stdin(fs::File::open(program.file("input")).unwrap()).succeeds().stderr, "");
    let [only] = &snapshots(&program, "slow")[..] else { panic!("not one snapshot") };
    assert!(only.0["warnings"].to_string().contains("by `service::stall`"));
}

#[test]
fn garbage_silence_and_crowds_get_a_refusal_and_do_no_harm() {
    let mut service = Service::at_socket();
    let path = service.program.file("socket");
    let refusal = |bytes: &[u8]| {
        let mut stream = UnixStream::connect(&path).unwrap();
        let _ = stream.write_all(bytes);
        receive_reply(&stream).unwrap().unwrap_err()
    };
    assert!(refusal(b"GET / HTTP/1.1\r\n\r\n").contains("not luge's protocol"));
    assert!(refusal(b"luge\x09\0\0\0\0\0").contains("versions 9 and 2"));
    assert!(refusal(b"luge\x02\0\xff\xff\xff\xff").contains("may have 65536 bytes"));
    assert!(refusal(b"luge\x02\0\x01\0\0\0\x7f").contains("too old"));

    // A path from a client is never opened.
    let stream = UnixStream::connect(&path).unwrap();
    Request::Start("mode=flight output=planted".into()).send(&stream).unwrap();
    receive_reply(&stream).unwrap().unwrap();
    service.luge(&["stop"]).succeeds();
    let stream = UnixStream::connect(&path).unwrap();
    Request::Start("snapshot_dir=planted".into()).send(&stream).unwrap();
    assert!(receive_reply(&stream).unwrap().unwrap_err().contains("a folder from the client"));
    assert!(!service.program.file("planted").exists());

    let mut silent: Vec<_> = (0..8).map(|_| UnixStream::connect(&path).unwrap()).collect();
    assert!(refusal(b"").contains("as many clients"));
    service.tell("1");
    silent.iter_mut().for_each(|stream| assert!(stream.read_to_end(&mut Vec::new()).unwrap() > 0));
    service.wait_for_mode("dormant");
}

#[test]
fn each_mistake_names_its_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let luge = |arguments: &[&str], status, phrases: &[&str]| {
        luge_tests::luge(arguments).current_dir(&folder).ends_saying(status, phrases);
    };
    luge(
        &["stop", "-p", &std::process::id().to_string()],
        1,
        &["does not listen; add `--attach`, have it call"],
    );
    luge(&["stop", "--socket", "missing"], 1, &["listen=PATH"]);
    luge(&["status"], 2, &["--pid"]);
    luge(&["record", "--for", "1s", "--", "true"], 2, &["--pid"]);
    for (text, phrase) in [
        ("only = []\nmin_duraton = '1us'", "line 2, `min_duraton`: expected"),
        ("\nbuffer = 'lots'", "line 2, `buffer`: `lots` is not a size"),
        ("skip = *::len", "line 1, `skip = *::len`"),
    ] {
        fs::write(folder.path().join("c.toml"), text).unwrap();
        luge(&["record", "--config", "c.toml", "--", "true"], 125, &[phrase]);
    }
}

#[test]
#[ignore = "interop: needs root, setpriv and unshare"]
fn another_user_is_refused_and_a_container_is_reached_from_its_host() {
    let service = Service::at_socket();
    fs::copy(luge_tests::luge(&[]).get_program(), service.program.file("luge")).unwrap();
    // Even if the socket's own permissions are opened up.
    let script = "chmod 777 . socket && setpriv --reuid 65534 ./luge start --socket socket";
    tool("sh")
        .current_dir(service.program.folder())
        .args(["-c", script])
        .ends_saying(1, &["own user and root"]);
    assert!(!service.is_patched());

    let mut contained = Service::start_as(|program| {
        let mut unshare = tool("unshare");
        unshare.current_dir(program.folder()).args([
            "--pid",
            "--fork",
            "--mount-proc",
            "--net",
            "sh",
            "-c",
        ]);
        unshare.arg("mount -t tmpfs -o ro none /tmp && exec ./service");
        unshare
    });
    let children =
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", contained.child.id())).unwrap();
    contained.target[1] = children.trim().into();
    contained.luge(&["start"]).succeeds();
    contained.tell("4");
    let report = contained.snapshot();
    report.assert_calls(&[("service::request", 4), ("service::step", 4)]);
    assert_eq!(report.0["processes"][0]["pid"], 1);
}
