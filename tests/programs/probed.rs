//! Other tools at work on a program's sleds. Its arguments are the steps to take.

use std::hint::black_box;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use luge as _;

#[cfg_attr(attribute, luge::instrument_sled)]
#[inline(never)]
fn work(number: u64) -> u64 {
    number + 1
}

#[cfg_attr(attribute, luge::instrument_sled)]
#[inline(never)]
fn other(number: u64) -> u64 {
    number + 2
}

#[cfg_attr(attribute, luge::instrument_sled)]
#[inline(never)]
fn third(number: u64) -> u64 {
    number + 3
}

struct Sled {
    address: u64,
    offset_in_file: u64,
    bytes_in_file: Vec<u8>,
}

/// The instruction of a uprobe, and how the attribute's sleds and the compiler's begin.
#[cfg(target_arch = "x86_64")]
const TRAP: &[u8] = b"\xcc";
#[cfg(target_arch = "x86_64")]
const SLEDS: &[&[u8]] = &[b"\x48\x0f\x1f\x44", b"\xeb\x09\x66", b"\xc3\x2e\x66"];
#[cfg(target_arch = "aarch64")]
const TRAP: &[u8] = &0xd420_00a0_u32.to_le_bytes();
#[cfg(target_arch = "aarch64")]
const SLEDS: &[&[u8]] = &[&if cfg!(attribute) { 0xd503_201f_u32 } else { 0x1400_0008 }.to_le_bytes()];

/// The entry sled of `function`, or its exit sled.
fn find_sled(function: fn(u64) -> u64, is_exit: bool) -> Sled {
    let address = function as usize as u64;
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let start = maps.lines().find_map(|line| {
        let mut numbers = line.split([' ', '-']).filter_map(|it| u64::from_str_radix(it, 16).ok());
        let [start, end, offset] = [(); 3].map(|()| numbers.next().unwrap());
        (start..end).contains(&address).then(|| address - start + offset)
    });
    let mut code = [0; 64];
    std::fs::File::open("/proc/self/exe").unwrap().read_exact_at(&mut code, start.unwrap()).unwrap();
    let mut sleds = (0..code.len()).filter(|&at| SLEDS.iter().any(|it| code[at..].starts_with(it)));
    let at = sleds.nth(is_exit.into()).unwrap();
    let bytes_in_file = code[at..][..TRAP.len()].to_vec();
    Sled { address: address + at as u64, offset_in_file: start.unwrap() + at as u64, bytes_in_file }
}

/// Writes to the entry sled of `work` as a kernel does that lets a uprobe be set on patched code.
fn write_to_sled(bytes: &[u8]) {
    let memory = std::fs::File::options().write(true).open("/proc/self/mem").unwrap();
    memory.write_all_at(bytes, find_sled(work, false).address).unwrap();
}

/// A uprobe on this thread alone, as `perf` would set.
fn set_uprobe(sled: Sled) -> OwnedFd {
    let kind = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type").unwrap();
    let mut attributes = [0u64; 16];
    attributes[0] = kind.trim().parse::<u64>().unwrap() | (size_of_val(&attributes) as u64) << 32;
    (attributes[7], attributes[8]) = (c"/proc/self/exe".as_ptr() as u64, sled.offset_in_file);
    let event = unsafe { libc::syscall(libc::SYS_perf_event_open, &attributes, 0, -1, -1, 0) };
    assert!(event >= 0, "no uprobe: {}", std::io::Error::last_os_error());
    unsafe { OwnedFd::from_raw_fd(event as i32) }
}

fn main() {
    let (mut uprobes, mut recording) = (Vec::new(), None);
    for command in std::env::args().skip(1) {
        let builder = || luge::Recording::builder().only("*::work").only("*::other").only("*::third");
        match command.as_str() {
            "entry" | "exit" => uprobes.push(set_uprobe(find_sled(work, command == "exit"))),
            "other" => uprobes.push(set_uprobe(find_sled(other, false))),
            "trap" => write_to_sled(TRAP),
            "untrap" => write_to_sled(&find_sled(work, false).bytes_in_file),
            "stream" => recording = Some(builder().stream("trace.luge").unwrap()),
            "flight" => recording = Some(builder().flight().unwrap()),
            "snapshot" => recording.as_ref().unwrap().snapshot("trace.luge").unwrap(),
            "wait" => _ = std::io::stdin().read_line(&mut String::new()),
            "calls" => (0..10).for_each(|it| _ = black_box(third(other(work(black_box(it)))))),
            _ => panic!("{command}"),
        }
    }
    if let Some(recording) = recording {
        println!("{:?}", recording.stop().unwrap().warnings());
    }
}
