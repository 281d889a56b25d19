//! Who may ask the server, and which files it shows.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::path::Path;

use luge_tests::Step::{Enter, Exit, Wait};
use luge_tests::{Run, Synthetic, Viewing, luge};
use serde_json::{Value, json};

use crate::index_of;

fn write_trace(folder: &Path, file: &str) {
    let trace = Synthetic::new(&["app::work"], &[Enter(0, 0), Wait(1000), Exit]);
    fs::write(folder.join("a.luge"), Synthetic { file: Some(file.into()), ..trace }.bytes())
        .unwrap();
}

fn viewing(folder: &Path, file: &str, options: &[&str]) -> Viewing {
    write_trace(folder, file);
    Viewing::start(luge(&["view", "a.luge"]).args(options).current_dir(folder))
}

#[test]
fn only_a_request_with_the_token_and_a_local_host_is_answered() {
    let folder = tempfile::tempdir().unwrap();
    let (viewing, other) =
        (viewing(folder.path(), "app.rs", &[]), viewing(folder.path(), "app.rs", &[]));
    assert!(viewing.address().starts_with("127.0.0.1:"));
    let (token, local) = (viewing.token(), "Host: localhost\r\n");
    let status = |path: &str, headers| viewing.request(&format!("GET {path}"), headers, "").0;
    let page = format!("/{token}/");
    // Clients that never send their bodies hold nobody up.
    let _stalled = [(); 16].map(|()| {
        let mut client = TcpStream::connect(viewing.address()).unwrap();
        write!(client, "POST /x HTTP/1.1\r\nContent-Length: 5000\r\n\r\n").map(|()| client).unwrap()
    });
    // The port is another behind `ssh -L`.
    for host in [local, "Host: 127.0.0.1:9\r\n", "Host: [::1]:8000\r\n"] {
        assert_eq!(status(&page, host), 200, "{host}");
    }
    let others = ["", "Host: example.test\r\n", "Host: localhost.example.test:80\r\n"];
    for host in others.into_iter().chain(["Host: localhost\r\nHost: example.test\r\n"]) {
        assert_eq!(status(&page, host), 403, "{host}");
    }
    for path in ["/", "/ask", &format!("/{}/", other.token()), &format!("/{}/", &token[1..])] {
        assert_eq!(status(path, local), 403, "{path}");
    }
    assert_eq!(viewing.request("POST /ask", local, r#"{"ask":"overview"}"#).0, 403);
    for file in ["a.luge", "../a.luge", "%2e%2e/a.luge"] {
        assert_eq!(status(&format!("{page}{file}"), local), 404, "{file}");
    }
}

#[test]
fn a_question_that_makes_no_sense_gets_an_error_and_the_server_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let viewing = viewing(folder.path(), "app.rs", &[]);
    let (most, tracks) = (u64::MAX, json!([{"track": 0, "rows": u64::MAX}]));
    for question in [
        json!("nonsense"),
        json!({"ask": "function", "function": 99}),
        json!({"ask": "call", "function": 0, "start_ns": most, "end_ns": most}),
        json!({"ask": "functions", "since_ns": 9, "until_ns": 1}),
        json!({"ask": "slices", "from_ns": 0, "to_ns": 1, "bins": 1, "tracks": [{"track": 9, "rows": 1}]}),
    ] {
        assert!(viewing.ask(&question)["error"].is_string(), "{question}");
    }
    for (from, to) in [(1e300, -1e300), (-1e300, 1e300), (0.0, 0.0)] {
        let question =
            json!({"ask": "slices", "from_ns": from, "to_ns": to, "bins": most, "tracks": tracks});
        assert!(viewing.ask(&question).is_array(), "{question}");
    }
}

#[test]
fn a_trace_can_name_only_source_files_in_the_users_folders() {
    let outer = tempfile::tempdir().unwrap();
    let project = outer.path().join("project");
    for file in
        ["project/src/app.rs", "project/.hidden/app.rs", "project/keys.txt", "elsewhere/app.rs"]
    {
        let path = outer.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("fn work() {{}} // {file}")).unwrap();
    }
    fs::write(project.join("src/other.rs"), "const KEY: u32 = 7;").unwrap();
    symlink("../../elsewhere/app.rs", project.join("src/link.rs")).unwrap();
    let first_line = |file: &str, options: &[&str]| {
        let viewing = viewing(&project, file, options);
        let function = index_of(&viewing, "app::work");
        viewing.ask(&json!({"ask": "source", "function": function}))["lines"][0].clone()
    };
    for file in ["src/app.rs", "/built/on/another/machine/src/app.rs"] {
        assert_eq!(first_line(file, &[]), "fn work() {} // project/src/app.rs");
    }
    let outside = outer.path().join("elsewhere/app.rs");
    let outside = outside.to_str().unwrap();
    for file in [
        outside,
        "../elsewhere/app.rs",
        "src/link.rs",
        ".hidden/app.rs",
        "keys.txt",
        "src/other.rs",
    ] {
        assert_eq!(first_line(file, &[]), Value::Null, "{file}");
    }
    assert_eq!(
        first_line(outside, &["--source", "../elsewhere"]),
        "fn work() {} // elsewhere/app.rs"
    );
}

#[test]
fn what_cannot_be_done_is_refused_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let taken = viewing(folder.path(), "app.rs", &[]);
    let view = |arguments: &[&str], phrase| {
        luge(&["view"]).args(arguments).current_dir(&folder).ends_saying(1, &[phrase]);
    };
    view(&["a.luge", "--port", taken.address().rsplit(':').next().unwrap()], "Choose another");
    view(&["b.luge"], "b.luge");
    view(&["a.luge", "--diff", "b.luge"], "b.luge");
    view(&["a.luge", "--source", "nowhere"], "is not a folder");
    let before = fs::read(folder.path().join("a.luge")).unwrap();
    view(&["a.luge", "-o", "a.luge"], "a.luge");
    assert_eq!(fs::read(folder.path().join("a.luge")).unwrap(), before);
}
