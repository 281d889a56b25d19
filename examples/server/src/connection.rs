//! Just enough of an HTTP client to load the shop, at little cost of its own.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

pub const WORDS: [&str; 6] = ["sled", "red", "oak", "lamp", "silk", "teal"];

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true).map(|()| Self(BufReader::new(stream)))
    }

    pub fn ask(&mut self, path: &str) -> io::Result<()> {
        self.0.get_mut().write_all(format!("GET {path} HTTP/1.1\r\nhost: shop\r\n\r\n").as_bytes())
    }

    /// The body of the next answer.
    pub fn answer(&mut self) -> io::Result<Vec<u8>> {
        let (mut line, mut body) = (String::new(), Vec::new());
        self.0.read_line(&mut line)?;
        if !line.starts_with("HTTP/1.1 200") {
            return Err(io::Error::other(format!("the shop answered {line:?}")));
        }
        while line.len() > "\r\n".len() {
            line.clear();
            self.0.read_line(&mut line)?;
            if let Some(len) = line.strip_prefix("content-length: ") {
                body.resize(len.trim().parse().map_err(io::Error::other)?, 0);
            }
        }
        self.0.read_exact(&mut body).map(|()| body)
    }
}
