/// How much a message matters. The order is that of the `log` crate: `Error` is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are those of the `log` crate")]
pub enum Level {
    Error = 1,
    Warn,
    Info,
    Debug,
    Trace,
}
