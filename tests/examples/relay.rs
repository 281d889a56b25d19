//! Lets the tests in an emulated machine use the build tools of the machine that runs the emulator.
//!
//! Inside, each tool is a link to this program, which leaves a request in the shared folder `$LUGE_RELAY`. Outside,
//! `relay FOLDER` answers the requests. Both machines have `$TMPDIR`, but the guest's is its own, for a real
//! file system's sake. So each temporary folder that a request names is copied out and back.
//!
//! This is an example and not a binary, as `cargo install --git` refuses a repository with two of those.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::{Value, json};

const POLL: Duration = Duration::from_millis(20);

/// Writes `value` so that it appears whole.
fn publish(path: &Path, value: &Value) {
    let draft = path.with_extension("draft");
    fs::write(&draft, value.to_string()).unwrap();
    fs::rename(draft, path).unwrap();
}

/// Copies the files and links below `from` that `to` lacks, or that differ in size or age.
fn mirror(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).into_iter().flatten().flatten() {
        let (source, copy) = (entry.path(), to.join(entry.file_name()));
        let stamp = |it: fs::Metadata| (it.len(), it.modified().unwrap());
        let Ok(status) = entry.metadata() else { continue };
        if status.is_dir() {
            mirror(&source, &copy);
        } else if status.is_symlink() {
            let _ = std::os::unix::fs::symlink(fs::read_link(source).unwrap(), copy);
        } else if status.is_file() && copy.metadata().ok().map(stamp) != Some(stamp(status.clone()))
        {
            let _ = fs::remove_file(&copy);
            fs::copy(source, &copy).unwrap();
            fs::File::open(copy).unwrap().set_modified(stamp(status).1).unwrap();
        }
    }
}

fn ask(relay: &Path, words: &[String]) -> ExitCode {
    let (folder, temporary) = (env::current_dir().unwrap(), env::temp_dir().join(""));
    let text = format!("{}/ {}", folder.display(), words.join(" "));
    let is_in_name = |it: char| it.is_alphanumeric() || it == '.';
    let mentions = text.split(temporary.to_str().unwrap()).skip(1);
    let names =
        BTreeSet::from_iter(mentions.filter_map(|it| it.split(|it| !is_in_name(it)).next()));
    let outside = |name: &str| relay.join("tmp").join(name);
    names.iter().for_each(|name| mirror(&temporary.join(name), &outside(name)));

    let request = tempfile::tempdir_in(relay.join("requests")).unwrap();
    // A compiler reads its input if one of its files is `-`.
    let mut input = fs::File::create(request.path().join("stdin")).unwrap();
    if words.iter().any(|word| word == "-") {
        std::io::copy(&mut std::io::stdin(), &mut input).unwrap();
    }
    drop(input);
    let variables = BTreeMap::from_iter(env::vars());
    publish(
        &request.path().join("question"),
        &json!({"words": words, "folder": folder, "variables": variables}),
    );
    let answer: Value = loop {
        thread::sleep(POLL);
        if let Ok(bytes) = fs::read(request.path().join("answer")) {
            break serde_json::from_slice(&bytes).unwrap();
        }
    };
    names.iter().for_each(|name| mirror(&outside(name), &temporary.join(name)));
    std::io::stdout().write_all(&fs::read(request.path().join("stdout")).unwrap()).unwrap();
    std::io::stderr().write_all(&fs::read(request.path().join("stderr")).unwrap()).unwrap();
    ExitCode::from(answer.as_u64().unwrap_or(1) as u8)
}

fn answer(request: &Path, question: &Value) {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let words = Vec::from_iter(question["words"].as_array().unwrap().iter().map(text));
    let variables =
        question["variables"].as_object().unwrap().iter().map(|(name, it)| (name, text(it)));
    let file = |name| fs::File::create(request.join(name)).unwrap();
    let input = fs::File::open(request.join("stdin")).unwrap();
    let mut tool = Command::new(Path::new(&words[0]).file_name().unwrap());
    tool.args(&words[1..]).current_dir(text(&question["folder"]));
    tool.env_clear().envs(variables).env("PATH", env::var("PATH").unwrap());
    let status = tool.stdin(input).stdout(file("stdout")).stderr(file("stderr")).status();
    publish(&request.join("answer"), &json!(status.map_or(Some(127), |it| it.code())));
}

fn serve(relay: &Path) -> ! {
    loop {
        for request in fs::read_dir(relay.join("requests")).unwrap().flatten().map(|it| it.path()) {
            if let Ok(bytes) = fs::read(request.join("question")) {
                fs::remove_file(request.join("question")).unwrap();
                thread::spawn(move || answer(&request, &serde_json::from_slice(&bytes).unwrap()));
            }
        }
        thread::sleep(POLL);
    }
}

fn main() -> ExitCode {
    let words = Vec::from_iter(env::args());
    if words[0].ends_with("relay") {
        serve(Path::new(&words[1]));
    }
    ask(&PathBuf::from(env::var_os("LUGE_RELAY").expect("LUGE_RELAY")), &words)
}
