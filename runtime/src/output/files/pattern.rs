//! Which names a pattern with `%` codes can have given.

use luge_sys::process;

/// What `%t` looks like, with a zero for each digit.
const TIME_SHAPE: &[u8] = b"00000000T000000Z";

pub struct Pattern {
    text: String,
    host: String,
}

fn is_time(text: &[u8]) -> bool {
    let fits =
        |(byte, shape): (&u8, &u8)| byte == shape || (*shape == b'0' && byte.is_ascii_digit());
    text.len() == TIME_SHAPE.len() && text.iter().zip(TIME_SHAPE).all(fits)
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), host: process::host_name().to_string() }
    }

    /// Whether some process at some time would get `name` from the pattern. Does not allocate.
    pub fn matches(&self, name: &str) -> bool {
        self.matches_rest(self.text.as_bytes(), name.as_bytes())
    }

    fn matches_rest(&self, mut pattern: &[u8], mut name: &[u8]) -> bool {
        loop {
            let (literal, rest) = match pattern {
                [] => return name.is_empty(),
                // Any host's name would fit any extension, as `app.%h` would `app.db`.
                b"%h" => return name == self.host.as_bytes(),
                [b'%', code @ (b'p' | b't' | b'h'), rest @ ..] => {
                    return (1..=name.len()).any(|length| {
                        let (value, after) = name.split_at(length);
                        let is_value = match code {
                            b'p' => value.iter().all(u8::is_ascii_digit),
                            b't' => is_time(value),
                            // A container may have another host name each time that it starts.
                            _ => true,
                        };
                        is_value && self.matches_rest(rest, after)
                    });
                }
                [b'%', b'%', rest @ ..] => (b'%', rest),
                [literal, rest @ ..] => (*literal, rest),
            };
            let Some(after) = name.strip_prefix(&[literal]) else { return false };
            (pattern, name) = (rest, after);
        }
    }
}
