use std::time::Duration;

/// What a recording saw, from [`Recording::stop`](crate::Recording::stop).
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub(crate) duration: Duration,
    pub(crate) functions: usize,
    pub(crate) calls: u64,
    pub(crate) lost_events: u64,
    pub(crate) shed: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

impl Summary {
    /// How long the recording ran.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// How many functions the recording traced.
    pub fn functions(&self) -> usize {
        self.functions
    }

    /// How many calls of the traced functions finished, short ones included.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// How many entries and exits should be in the trace and are not. What a flight recorder
    /// overwrote is not lost in this sense.
    pub fn lost_events(&self) -> u64 {
        self.lost_events
    }

    /// The functions that were too hot for the [budget](crate::Builder::budget). Their calls were counted
    /// only until they were shed.
    pub fn shed(&self) -> &[String] {
        &self.shed
    }

    /// What else the trace's reader should know, such as functions that could not be patched.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
