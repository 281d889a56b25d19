//! Serves the viewer on the loopback address.
//!
//! Traces hold secrets, and any local user or web page can reach the port. So every path starts with a random
//! token, and a request must name this machine as its host, which a page that has rebound its own name does not.

use std::io::{self, Cursor, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use luge_analyzer::Viewer;
use tiny_http::{Header, Method, Request, Response, Server};

use crate::{Result, output};

const MAX_QUESTION_BYTES: u64 = 1 << 20;
const LOCAL_HOSTS: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

type Reply = Response<Cursor<Vec<u8>>>;

struct Site<'a> {
    viewer: &'a Viewer,
    token: String,
    /// A browser gets this in place of the token, since other users can read its command line. It works once.
    launch_token: String,
    is_launched: AtomicBool,
}

fn new_token() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|cause| format!("cannot make a token: {cause}"))?;
    Ok(luge_format::binary::hex(&bytes))
}

/// Compares in a time that does not show where two tokens differ.
fn is_same_token(given: &str, token: &str) -> bool {
    let difference = given.bytes().zip(token.bytes()).fold(0, |sum, (a, b)| sum | (a ^ b));
    given.len() == token.len() && difference == 0
}

/// Whether a `Host` header names this machine. The port may be any, as that of an `ssh -L` is.
fn is_local(host: &str) -> bool {
    let is_port = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let name = host.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(host, |it| it.0);
    LOCAL_HOSTS.iter().any(|local| name.eq_ignore_ascii_case(local))
}

fn with_header(mut reply: Reply, name: &str, value: &str) -> Reply {
    Header::from_bytes(name, value).into_iter().for_each(|header| reply.add_header(header));
    reply
}

fn reply(status: u16, kind: &str, body: impl Into<Vec<u8>>) -> Reply {
    let headers = [
        ("Content-Type", &*format!("{kind}; charset=utf-8")),
        ("Cache-Control", "no-store"),
        ("Referrer-Policy", "no-referrer"),
        ("X-Content-Type-Options", "nosniff"),
        ("X-Frame-Options", "DENY"),
    ];
    let reply =
        Response::from_data(body).with_status_code(status).with_chunked_threshold(usize::MAX);
    headers.iter().fold(reply, |reply, (name, value)| with_header(reply, name, value))
}

impl Site<'_> {
    fn answer(&self, request: &mut Request) -> Reply {
        let mut hosts = request.headers().iter().filter(|it| it.field.equiv("Host")).peekable();
        if hosts.peek().is_none() || !hosts.all(|host| is_local(host.value.as_str())) {
            return reply(
                403,
                "text/plain",
                "luge answers only to localhost; use `ssh -L` from elsewhere\n",
            );
        }
        let path = request.url().split('?').next().unwrap_or_default().trim_start_matches('/');
        let (token, rest) = path.split_once('/').map_or((path, None), |it| (it.0, Some(it.1)));
        let is_launch =
            is_same_token(token, &self.launch_token) && !self.is_launched.swap(true, Relaxed);
        if !is_launch && !is_same_token(token, &self.token) {
            return reply(
                403,
                "text/plain",
                "the token is wrong; open the URL that `luge view` printed\n",
            );
        }
        match (request.method(), rest.filter(|_| !is_launch)) {
            (Method::Get | Method::Head, None) => {
                with_header(reply(303, "text/plain", ""), "Location", &format!("/{}/", self.token))
            }
            (Method::Get | Method::Head, Some("")) => reply(200, "text/html", self.viewer.page()),
            (Method::Post, Some("ask")) => {
                let mut question = Vec::new();
                let read = request.as_reader().take(MAX_QUESTION_BYTES).read_to_end(&mut question);
                match read.map_err(Into::into).and_then(|_| self.viewer.answer(&question)) {
                    Ok(answer) => reply(200, "application/json", answer),
                    // The browser would log any other status, though the page shows the error itself.
                    Err(error) => {
                        let answer = serde_json::json!({ "error": error.to_string() });
                        reply(200, "application/json", answer.to_string())
                    }
                }
            }
            _ => reply(404, "text/plain", "there is no such page\n"),
        }
    }
}

fn listen(port: Option<u16>) -> Result<TcpListener> {
    let port = port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|cause| {
        format!(
            "cannot listen on port {port}: {cause}. Choose another with `--port`, or leave that out"
        )
    })?;
    // Connections inherit this. Without it, the end of an answer may wait 40 ms for an acknowledgement.
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
    Ok(listener)
}

/// Whether a browser would appear in front of the user.
fn has_screen() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    !cfg!(target_os = "linux") || ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].into_iter().any(is_set)
}

/// Prints the URL, and serves `viewer` until the command is ended.
pub fn serve(viewer: &Viewer, port: Option<u16>, may_open: bool) -> Result {
    let listener = listen(port)?;
    let address = listener.local_addr()?;
    let server = Server::from_listener(listener, None)?;
    let opens = may_open && has_screen();
    let (token, launch_token) = (new_token()?, new_token()?);
    let site = Site { viewer, token, launch_token, is_launched: AtomicBool::new(!opens) };
    writeln!(io::stdout(), "http://{address}/{}/", site.token)?;
    if !opens || open::that_detached(format!("http://{address}/{}", site.launch_token)).is_err() {
        let port = address.port();
        output::note(format_args!(
            "open that URL; from another machine, after `ssh -L {port}:{address} HOST`"
        ));
    }
    output::note("press Ctrl-C to finish");
    std::thread::scope(|scope| {
        // Each request gets a thread, so that neither a slow question nor a stalled client holds up others.
        for mut request in server.incoming_requests() {
            let site = &site;
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                let reply = site.answer(&mut request);
                // The page may have gone on to something else.
                let _ = request.respond(reply);
            });
        }
    });
    Err("the server has stopped taking connections; run the command again".into())
}
