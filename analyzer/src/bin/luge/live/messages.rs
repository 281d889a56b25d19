//! `luge log -p` and `luge channels`.

use std::fmt;

use luge_analyzer::Tail;
use luge_analyzer::table::Table;
use luge_format::control::{ChannelStatus, Request};
use luge_format::message::Level;
use luge_format::options::Options;
use serde::Serialize;

use super::client::Client;
use crate::private::Mode;
use crate::{Result, black_box, cli, output, settings};

pub fn log(arguments @ &cli::Log { ref target, follow, json, .. }: &cli::Log) -> Result {
    let client = Client::connect(target)?;
    let mut answer = client.ask_for_trace(&Request::Messages { follow })?;
    if !follow {
        let mut copy = tempfile::NamedTempFile::new()?;
        std::io::copy(&mut answer, &mut copy)?;
        return black_box::log(arguments, &[copy]);
    }
    // A process that is stopped for a while is waited for.
    client.stream.set_read_timeout(None)?;
    let mut tail = Tail::new(answer, arguments.filters().1);
    while let Some(batch) = tail.batch()? {
        if let lost @ 1.. = batch.lost_messages {
            output::warn(format_args!(
                "messages that were overwritten before they came here: {lost}"
            ));
        }
        if !batch.messages.is_empty() || batch.lost_messages > 0 {
            output::print(&batch, json)?;
        }
    }
    output::note("the process has ended, or this end read too slowly");
    Ok(())
}

#[derive(Serialize)]
struct Channels {
    schema: u32,
    channels: Vec<Channel>,
}

#[derive(Serialize)]
struct Channel {
    name: String,
    size_bytes: u64,
    messages: u64,
    print: &'static str,
    copy: &'static str,
    forward: &'static str,
    /// Why the channel's copy to a file has stopped.
    failure: Option<String>,
}

impl From<ChannelStatus> for Channel {
    fn from(ChannelStatus { name, bytes, messages, levels, failure }: ChannelStatus) -> Self {
        let [print, copy, forward] = levels.map(|level| level.map_or("off", Level::word));
        let failure = Some(failure).filter(|it| !it.is_empty());
        Self { name, size_bytes: bytes, messages, print, copy, forward, failure }
    }
}

impl fmt::Display for Channels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table =
            Table::new(&["size", "messages", "print", "copy", "forward", "channel"], &["size"]);
        for it in &self.channels {
            let (size, messages) =
                (bytesize::ByteSize(it.size_bytes).to_string(), it.messages.to_string());
            table.push(
                [&size, &messages, it.print, it.copy, it.forward, &it.name].map(String::from),
            );
        }
        table.write(f)
    }
}

pub fn channels(cli::Channels { target, print, copy, forward, json }: cli::Channels) -> Result {
    let mut client = Client::connect(&target)?;
    if let Some(path) = copy.as_ref().and_then(|rule| rule.file.as_ref()) {
        let path = settings::expand(path.as_ref(), client.pid);
        let file = Mode::OWNER_ONLY.options().create(true).append(true).open(&path);
        client.passed.push(file.map_err(|cause| output::cannot_write(&path, &cause))?);
    }
    let rules = print.into_iter().chain(copy).chain(forward).collect();
    let reply =
        client.ask(&Request::Route(super::text_of(&Options { rules, ..Options::default() })?))?;
    let channels = ChannelStatus::decode_all(&reply).ok_or("the process's answer is damaged")?;
    let mut channels: Vec<_> = channels.into_iter().map(Channel::from).collect();
    channels.sort_by(|a, b| a.name.cmp(&b.name));
    for Channel { name, failure, .. } in &channels {
        failure
            .iter()
            .for_each(|it| output::warn(format_args!("the copy of `{name}` has stopped: {it}")));
    }
    output::print(&Channels { schema: 1, channels }, json)
}
