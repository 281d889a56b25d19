//! The files of one kind that one program has written under one pattern of names.
//!
//! Each file starts with a [`Signature`], and only a file whose signature still fits is ever removed.
//! Only [`Series::new`] allocates.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use luge_format::Sink;
use luge_format::block::{self, Header, Kind};
use luge_format::signature::{Signature, hash};

use luge_sys::buffer::MappedBuffer;
use luge_sys::{clock, process, signals};

use super::access::is_in_use;
use super::directory::{Directory, NAME_BYTES, Name};
use super::pattern::Pattern;
use super::reserve;

/// What the first blocks of a file say about it.
#[derive(Default)]
pub struct FileStart {
    /// The signature, with its offset in the file.
    signature: Option<(u64, Signature)>,
    /// The kind of the first block that is no signature.
    pub kind: Option<Kind>,
}

impl FileStart {
    pub fn read(file: &File) -> Self {
        let (mut bytes, mut start, mut offset) = ([0; 256], Self::default(), 0);
        let len = file.read_at(&mut bytes, 0).unwrap_or(0);
        // A ring file's signature follows its label. Any other file's comes first.
        for (header, block) in block::split(&bytes[..len]).take(2) {
            if let Some(signature) = Signature::from_block(block) {
                start.signature = Some((offset as u64, signature));
            }
            start.kind = start.kind.or(header.kind());
            offset += block.len();
        }
        start.kind = start.kind.or_else(|| Header::parse(&bytes[offset..len])?.kind());
        start
    }

    pub fn is_signed(&self) -> bool {
        self.signature.is_some()
    }

    /// The signature and its offset, if `file` is the very file that was signed under that `name`.
    fn signature_of(&self, file: &File, name: &Name) -> Option<(u64, Signature)> {
        let inode = file.metadata().ok()?.ino();
        self.signature.filter(|(_, it)| it.inode == inode && it.name == hash_of(name))
    }

    /// Keeps the signature of `file` true after luge itself has renamed it.
    pub fn note_rename(&self, file: &File, from: &Name, to: &Name) -> io::Result<()> {
        let Some((offset, signature)) = self.signature_of(file, from) else { return Ok(()) };
        let modified = file.metadata()?.modified()?;
        file.write_all_at(&Signature { name: hash_of(to), ..signature }.to_block(), offset)?;
        file.set_modified(modified)
    }
}

fn hash_of(name: &Name) -> u64 {
    hash(&[name.as_str().as_bytes()])
}

/// The path of the program's file, which stays the same when a new build takes its place.
fn program_path() -> Vec<u8> {
    let as_executed = || PathBuf::from(std::ffi::OsStr::from_bytes(process::program_path()));
    let path = std::env::current_exe().or_else(|_| std::path::absolute(as_executed()));
    let path = path.unwrap_or_default();
    let path = path.as_os_str().as_bytes();
    path.strip_suffix(b" (deleted)").unwrap_or(path).to_vec()
}

pub struct Series {
    id: u64,
    pattern: Pattern,
}

impl Series {
    /// Creates a series. `kind` is the kind of each file's first block, and `pattern` is the file's name,
    /// with any `%` codes.
    pub fn new(kind: Kind, pattern: &str) -> Self {
        Self {
            id: hash(&[&program_path(), &[kind as u8], pattern.as_bytes()]),
            pattern: Pattern::new(pattern),
        }
    }

    /// Whether `name` fits the pattern, with or without a number after it. No other file is so much
    /// as opened, as closing it would release the program's own record locks on it.
    fn may_have(&self, name: &Name) -> bool {
        let fits = |name: &str| self.pattern.matches(name);
        let numbered = name.as_str().rsplit_once('.');
        fits(name.as_str())
            || numbered.is_some_and(|(stem, number)| number.parse::<u64>().is_ok() && fits(stem))
    }

    /// The block that makes `file` one of the series, for as long as it has that `name`.
    pub fn signature(&self, file: &File, name: &Name) -> io::Result<[u8; Signature::BYTES]> {
        let signature = Signature {
            series: self.id,
            name: hash_of(name),
            inode: file.metadata()?.ino(),
            made_ns: clock::wall_ns(),
        };
        Ok(signature.to_block())
    }

    /// Appends the signature's block to `file`.
    pub fn sign(&self, mut file: &File, name: &Name) -> io::Result<()> {
        let block = self.signature(file, name)?;
        signals::without_raising(|| file.write_all(&block))
    }

    /// When the file of that `name` was made, if it is of this series and no process is using it.
    fn made_ns(&self, directory: &Directory, name: &Name) -> Option<u64> {
        let file = directory.open_if_private(name)?;
        let (_, signature) = FileStart::read(&file).signature_of(&file, name)?;
        (signature.series == self.id && !is_in_use(&file)).then_some(signature.made_ns)
    }

    /// Removes all but the newest `keep` files of the series, and any reserve that was left behind.
    pub fn prune(&self, directory: &Directory, keep: usize) {
        // An entry is a big-endian time and then a name, so the least entry is the oldest file.
        const ENTRY_BYTES: usize = size_of::<u64>() + NAME_BYTES;
        let mut list = MappedBuffer::new();
        directory.for_each_file(&mut |name| {
            if !self.may_have(name) {
                return;
            }
            if let Some(made_ns) = self.made_ns(directory, name) {
                list.put(&made_ns.to_be_bytes());
                list.put(&name.0);
            } else {
                reserve::remove_if_abandoned(directory, name);
            }
        });
        if list.bytes().is_err() {
            return;
        }
        let entries = list.written().as_chunks_mut::<ENTRY_BYTES>().0;
        for _ in keep..entries.len() {
            let Some(oldest) = entries.iter_mut().min() else { return };
            if let Some(&name) = oldest.last_chunk() {
                let _ = directory.remove(&Name(name));
            }
            oldest.fill(u8::MAX);
        }
    }
}
