//! Numbers from the kernel's status file of the calling thread, read without allocating.

/// The number on the line that starts with `label`, such as `"Threads:"`.
///
/// The system calls are made directly, as the C library's are cancellation points.
pub fn number(label: &str) -> Option<u32> {
    let (path, flags) = (c"/proc/thread-self/status", libc::O_RDONLY | libc::O_CLOEXEC);
    // SAFETY: the path is a C string.
    let file = unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) };
    if file < 0 {
        return None;
    }
    let found = find(label, &mut |buffer| {
        // SAFETY: the pointer and length are a slice's.
        let len = unsafe { libc::syscall(libc::SYS_read, file, buffer.as_mut_ptr(), buffer.len()) };
        len.try_into().unwrap_or(0)
    });
    // SAFETY: the descriptor is this function's own.
    unsafe { libc::syscall(libc::SYS_close, file) };
    found
}

/// Searches the file for `label`. The file can be long, and the stack may be a signal handler's, so only the
/// start of each line is kept.
fn find(label: &str, read: &mut dyn FnMut(&mut [u8]) -> usize) -> Option<u32> {
    let (mut buffer, mut line, mut line_len) = ([0; 256], [0; 32], 0);
    while let len @ 1.. = read(&mut buffer) {
        for &byte in buffer.iter().take(len) {
            if byte == b'\n' {
                if let Some(rest) = line[..line_len].strip_prefix(label.as_bytes()) {
                    return str::from_utf8(rest).ok()?.trim().parse().ok();
                }
                line_len = 0;
            } else if line_len < line.len() {
                line[line_len] = byte;
                line_len += 1;
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::format;
    use std::io::Read;

    use super::*;

    #[test]
    fn a_number_is_found_after_lines_of_any_length() {
        let text = format!("Name:\tThreads: 9\nGroups:\t{}\nThreads:\t12\n", "1000 ".repeat(999));
        let find_in_text = |label| {
            let mut rest = text.as_bytes();
            find(label, &mut |buffer| rest.read(buffer).unwrap())
        };
        assert_eq!(find_in_text("Threads:"), Some(12));
        assert_eq!(find_in_text("Seccomp_filters:"), None);
        assert_eq!(number("Tgid:"), Some(std::process::id()));
    }
}
