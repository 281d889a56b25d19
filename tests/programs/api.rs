//! Uses of `Recording`, one for each argument. They write `t.luge`.

use std::time::Duration;

use luge::{Builder, ErrorKind, Recording, instrument_sled};

#[instrument_sled]
fn leaf() {}

#[instrument_sled]
fn around<T>(inside: impl FnOnce() -> T) -> T {
    inside()
}

mod db {
    pub struct Db;

    #[luge::instrument_sled(always)]
    impl Db {
        pub fn get(&self) {}
        pub fn len(&self) {}
    }

    impl Drop for Db {
        #[luge::instrument_sled]
        fn drop(&mut self) {}
    }
}

fn leaves(count: usize) {
    (0..count).for_each(|_| leaf());
}

fn all() -> Builder {
    Recording::builder().min_duration(Duration::ZERO).budget(100)
}

fn threads() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

fn errors() {
    let refuses = |result: Result<Recording, luge::Error>, kind, phrase| {
        let error = result.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(phrase), "{error:?}");
    };
    refuses(all().only("api::laef").flight(), ErrorKind::NothingToTrace, "Nearest: `api::leaf`");
    refuses(all().skip("*").flight(), ErrorKind::NothingToTrace, "leave no function");
    refuses(all().buffer(1).flight(), ErrorKind::InvalidOption, "from 64KB");
    refuses(all().budget(f64::NAN).flight(), ErrorKind::InvalidOption, "from 0.01 to 100");
    refuses(all().stream("no/t.luge"), ErrorKind::Io, "Create its folder");
    refuses(all().stream("/dev/full"), ErrorKind::Io, "Make room");
    assert_eq!(threads(), 1);
    let recording = all().stream("t.luge").unwrap();
    refuses(all().stream("t.luge"), ErrorKind::AlreadyRecording, "only one");
    assert_eq!(recording.snapshot("s.luge").unwrap_err().kind(), ErrorKind::InvalidOption);
    leaf();
}

fn main() -> Result<(), luge::Error> {
    match std::env::args().nth(1).unwrap().as_str() {
        "errors" => errors(),
        "mid-call" => {
            let recording = around(|| all().stream("t.luge"))?;
            leaves(3);
            let summary = around(|| (leaf(), recording.stop())).1?;
            assert_eq!((summary.calls(), summary.lost_events()), (4, 0));
            leaves(5);
        }
        "again" => {
            for count in [7, 2] {
                let _recording = all().stream("t.luge")?;
                leaves(count);
            }
        }
        "filter" => {
            let recording = all().only("api::db::*").skip("*::len").stream("t.luge")?;
            (db::Db.get(), db::Db.len(), leaf());
            assert_eq!(recording.stop()?.functions(), 2);
        }
        "flight" => {
            let recording = all().buffer(128 << 10).flight()?;
            assert_eq!(threads(), 1);
            around(|| (leaves(100_000), recording.snapshot("t.luge"))).1?;
            leaves(5);
            recording.snapshot("later.luge")?;
        }
        "detach" => {
            all().stream("t.luge")?.detach();
            around(|| { leaves(3); std::process::exit(3) })
        }
        // The reader of this pipe waits for "done" before it reads.
        "stalled" => {
            let recording = all().buffer(64 << 10).stream("pipe")?;
            leaves(100_000);
            println!("done");
            println!("{}", recording.stop()?.lost_events());
        }
        // The reader of this pipe goes away. `SIGPIPE` is fatal, as in a C program.
        "closed" => {
            unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
            let recording = all().buffer(64 << 10).on_full(luge::OnFull::Wait).stream("pipe")?;
            leaves(1_000_000);
            eprintln!("{}", recording.stop().unwrap_err());
        }
        "phase" => around(|| {
            let began = std::time::Instant::now();
            while began.elapsed() < Duration::from_millis(100) {
                around(|| std::thread::sleep(Duration::from_millis(1)));
            }
        }),
        "some" => leaves(std::env::args().nth(2).unwrap().parse().unwrap()),
        "forever" => around(|| {
            leaves(1000);
            println!("ready");
            loop {
                std::thread::park();
            }
        }),
        other => panic!("no case {other}"),
    }
    Ok(())
}
