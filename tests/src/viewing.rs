//! A running `luge view`, and requests to it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::Running;

pub struct Viewing {
    pub running: Running,
    pub url: String,
}

impl Viewing {
    /// Starts `command`, which is a `luge view`.
    pub fn start(command: &mut Command) -> Self {
        let mut running = Running::start(command.arg("--no-open").stderr(Stdio::null()));
        Self { url: running.line().trim_end().into(), running }
    }

    /// The host and port.
    pub fn address(&self) -> &str {
        self.url.split('/').nth(2).unwrap()
    }

    pub fn token(&self) -> &str {
        self.url.split('/').nth(3).unwrap()
    }

    /// Sends a request with these `headers`, and returns the status and the body of the response.
    pub fn request(&self, method_and_path: &str, headers: &str, body: &str) -> (u16, String) {
        let mut connection = TcpStream::connect(self.address()).unwrap();
        connection.set_read_timeout(Some(std::time::Duration::from_secs(100))).unwrap();
        let length = body.len();
        let head = format!("{method_and_path} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n");
        write!(connection, "{head}Connection: close\r\n\r\n{body}").unwrap();
        let mut response = String::new();
        connection.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    /// Puts a question as the page does.
    pub fn ask(&self, question: &Value) -> Value {
        let post = format!("POST /{}/ask", self.token());
        let (status, body) = self.request(&post, "Host: localhost\r\n", &question.to_string());
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }
}
