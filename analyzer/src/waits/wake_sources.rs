//! Tells what has made a wake that came from no traced call.
//!
//! There are three kinds of evidence: the function that called the waker, the text of the `.await`, and what the
//! waking thread had just run. A wrong culprit is worse than none, so the last is never enough by itself on a
//! thread that runs many tasks.

use super::explanation::WakerKind;

/// Parts of the names of executors' functions that call wakers.
const CALLERS: [(&str, WakerKind); 9] = [
    ("tokio::runtime::time::", WakerKind::Timer),
    ("tokio::runtime::io::", WakerKind::Io),
    ("async_io::", WakerKind::TimerOrIo),
    ("tokio::runtime::task::", WakerKind::End),
    ("async_task::", WakerKind::End),
    ("tokio::runtime::scheduler::defer::", WakerKind::Itself),
    ("tokio::sync::", WakerKind::Call),
    ("event_listener::", WakerKind::Call),
    ("futures_channel::", WakerKind::Call),
];

/// The names of methods and variables that say what is awaited.
const WORDS: [(&str, WakerKind); 4] = [
    ("sleep sleep_until tick Timer", WakerKind::Timer),
    (
        "accept connect flush peek read_buf read_exact read_line read_to_end read_to_string readable recv_from \
         send_to writable write_all write_buf",
        WakerKind::Io,
    ),
    (
        "acquire acquire_owned changed lock lock_owned notified receiver recv recv_async rx send wait",
        WakerKind::Call,
    ),
    ("child handle job join_next spawn spawn_blocking spawn_local task unblock", WakerKind::End),
];

/// What the evidence points to. [`WakerKind::Call`] stands for a lock or a channel.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Source {
    pub kind: WakerKind,
    pub is_guess: bool,
}

fn by_words(awaited: &str) -> Option<WakerKind> {
    let last_first = awaited.rsplit(|it: char| !it.is_alphanumeric() && it != '_');
    let kind_of = |word| WORDS.iter().find(|(words, _)| words.split(' ').any(|it| it == word));
    let by_word = last_first.filter_map(kind_of).next().map(|&(_, kind)| kind);
    // A lock's `read` and `write` have no arguments.
    let reads_or_writes = |suffixes: [&str; 2]| suffixes.iter().any(|it| awaited.ends_with(it));
    match (reads_or_writes([".read(..)", ".write(..)"]), reads_or_writes([".read()", ".write()"])) {
        (true, _) => Some(WakerKind::Io),
        (_, true) => Some(WakerKind::Call),
        _ => by_word,
    }
}

/// The source of a wake from the function `caller`, for a future that has `awaited` this text. `None` if
/// neither says.
pub fn source(caller: &str, awaited: &str) -> Option<Source> {
    let path = caller.trim_start_matches('<');
    let by_caller = CALLERS.iter().find(|(part, _)| path.starts_with(part)).map(|&(_, kind)| kind);
    let (kind, is_guess) = match (by_caller, by_words(awaited)) {
        (Some(WakerKind::TimerOrIo), Some(kind @ (WakerKind::Timer | WakerKind::Io))) => {
            (kind, false)
        }
        // Tokio's timers keep their wakers in one of its own locks.
        (None | Some(WakerKind::Call), Some(WakerKind::Timer)) => (WakerKind::Timer, false),
        (Some(kind), _) => (kind, false),
        // Tokio wakes a list for timers, I/O and locks, and never for a task's end.
        (None, None | Some(WakerKind::End)) if caller.contains("WakeList") => {
            (WakerKind::TimerOrIo, true)
        }
        (None, kind) => (kind?, true),
    };
    Some(Source { kind, is_guess })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caller_outweighs_the_words_of_an_await() {
        let found = |caller, awaited| source(caller, awaited).map(|it| (it.kind, it.is_guess));
        let list = "tokio::util::wake_list::WakeList::wake_all";
        assert_eq!(
            found("tokio::runtime::io::driver::Driver::turn", "rx.recv()"),
            Some((WakerKind::Io, false))
        );
        assert_eq!(found(list, "tokio::time::sleep(..)"), Some((WakerKind::Timer, false)));
        assert_eq!(found(list, "handle.fetch(..)"), Some((WakerKind::TimerOrIo, true)));
        assert_eq!(found(list, "table.read()"), Some((WakerKind::Call, true)));
        assert_eq!(found("app+0x1234", "socket.read(..)"), Some((WakerKind::Io, true)));
        assert_eq!(found("app+0x1234", "fetch(..)"), None);
    }
}
