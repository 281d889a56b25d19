//! One connection to a process that listens.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use luge_format::block::MAGIC;
use luge_format::control::{Request, SOCKET_NAME, receive_reply};
use luge_format::options::Options;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use crate::cli::Target;
use crate::sys::peer_credentials;
use crate::{Result, attach, output, settings};

/// Longer than a stop may wait for another client, and than a quiet stream stays silent.
pub const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Client {
    pub stream: UnixStream,
    /// The process's id in this command's namespace; zero if it has none there.
    pub pid: u32,
    /// To be passed with the request.
    pub passed: Vec<File>,
}

/// The descriptors of process `pid` that hold a control socket.
pub fn sockets(pid: u32) -> io::Result<Vec<PathBuf>> {
    let suffix = format!("/{SOCKET_NAME} (deleted)");
    let is_control = |path: &PathBuf| {
        path.read_link().is_ok_and(|target| target.to_string_lossy().ends_with(&suffix))
            && path.metadata().is_ok_and(|it| it.file_type().is_socket())
    };
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd"))?;
    Ok(descriptors.flatten().map(|entry| entry.path()).filter(is_control).collect())
}

pub fn is_listening(pid: u32) -> bool {
    Client::to_process(pid).is_ok()
}

impl Client {
    pub fn connect(target: &Target) -> Result<Self> {
        let Some(path) = &target.socket else {
            let pid = target.pid.unwrap_or(0);
            return match Self::to_process(pid) {
                Err(_) if target.attach => attach::attach(pid).and_then(|()| Self::to_process(pid)),
                connected => connected,
            };
        };
        let name = path.display();
        let stream = UnixStream::connect(path).map_err(|cause| {
            format!("cannot connect to `{name}`: {cause}. Check that the program runs with `LUGE_OPTIONS=listen=PATH`, as this user")
        })?;
        let libc::ucred { pid, uid: user, .. } = peer_credentials(&stream)?;
        let own = rustix::process::geteuid().as_raw();
        if own != 0 && user != 0 && user != own {
            return Err(format!(
                "`{name}` is served by user {user}, and is not trusted; run as that user"
            )
            .into());
        }
        Ok(Self { stream, pid: pid.cast_unsigned(), passed: Vec::new() })
    }

    pub fn to_process(pid: u32) -> Result<Self> {
        let sockets = sockets(pid).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => {
                format!("there is no process {pid}; `luge ps` lists those that listen")
            }
            _ => format!("cannot reach process {pid}: {cause}. Run as its user, or as root"),
        })?;
        // A forked child holds its parent's socket too.
        let mut streams = sockets.iter().filter_map(|path| UnixStream::connect(path).ok());
        let stream = streams.find(|stream| {
            peer_credentials(stream).is_ok_and(|peer| peer.pid == pid.cast_signed())
        });
        let stream = stream.ok_or_else(|| {
            format!(
                "process {pid} does not listen; add `--attach`, have it call `luge::listen()`, or run \
                 it with `LUGE_OPTIONS=listen`. If it was given a path, use `--socket`"
            )
        })?;
        Ok(Self { stream, pid, passed: Vec::new() })
    }

    /// The user as whom the process creates files. The socket only knows who it was when it began to
    /// listen, which is all there is to go by for a process in another namespace.
    fn current_user(&self) -> io::Result<u32> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid));
        let status = status.unwrap_or_default();
        // The four numbers are the real, effective, saved and file system user.
        let users = status.lines().find_map(|line| line.strip_prefix("Uid:"));
        match users.and_then(|users| users.split_whitespace().nth(3)?.parse().ok()) {
            Some(user) => Ok(user),
            None => Ok(peer_credentials(&self.stream)?.uid),
        }
    }

    /// Makes the folder if need be, for the process's user to write in. The process gets it as a
    /// descriptor, which means the same in any mount namespace.
    fn pass_folder(&mut self, path: &Path) -> Result {
        let open = || {
            if !path.exists() {
                crate::private::create_folder(path)?;
                if rustix::process::geteuid().is_root() {
                    std::os::unix::fs::chown(path, Some(self.current_user()?), None)?;
                }
            }
            File::open(path)
        };
        self.passed.push(open().map_err(|cause| output::cannot_write(path, &cause))?);
        Ok(())
    }

    /// Passes each folder that `options` name, in the order of [`Request::Start`].
    pub fn pass_folders(&mut self, options: &Options) -> Result {
        let snapshots = options.snapshot_dir.as_deref().unwrap_or(Path::new(""));
        let of_files = [&options.ring_file, &options.crash_dump].into_iter().flatten();
        let of_files = of_files.map(|file| file.parent().unwrap_or(file));
        for folder in options.takes_snapshots().then_some(snapshots).into_iter().chain(of_files) {
            let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
            self.pass_folder(&settings::expand(folder, self.pid))?;
        }
        Ok(())
    }

    pub fn write(&self, request: &Request) -> io::Result<()> {
        let mut bytes = Vec::new();
        request.send(&mut bytes)?;
        let passed: Vec<_> = self.passed.iter().map(File::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(&passed));
        let sent =
            sendmsg(&self.stream, &[IoSlice::new(&bytes)], &mut rights, SendFlags::NOSIGNAL)?;
        (&self.stream).write_all(&bytes[sent..])
    }

    /// Sends `request`, and waits for the first byte of the answer.
    fn send(&self, request: &Request) -> Result<BufReader<&UnixStream>> {
        self.stream.set_read_timeout(self.stream.read_timeout()?.or(Some(TIMEOUT)))?;
        // A refusal may have closed the socket already, and is still there to be read.
        let _ = self.write(request);
        let mut answer = BufReader::with_capacity(256 << 10, &self.stream);
        answer.fill_buf().map_err(no_answer)?;
        Ok(answer)
    }

    pub fn ask(self, request: &Request) -> Result<Vec<u8>> {
        Ok(receive_reply(self.send(request)?).map_err(no_answer)??)
    }

    /// Asks for something that is answered with a trace.
    pub fn ask_for_trace(&self, request: &Request) -> Result<BufReader<&UnixStream>> {
        let answer = self.send(request)?;
        if answer.buffer().first() == MAGIC.first() {
            return Ok(answer);
        }
        receive_reply(answer).map_err(no_answer)??;
        Err("the process sent no trace".into())
    }
}

fn no_answer(cause: io::Error) -> String {
    format!("the process gave no answer: {cause}. Check that it is running, and not stopped")
}
