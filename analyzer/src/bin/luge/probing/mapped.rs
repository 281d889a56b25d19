//! The programs and libraries that another process has mapped.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use luge_analyzer::probes::{LoadedFile, ProbedFile};
use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

/// What the kernel adds to the name of a mapped file that has been unlinked.
const DELETED: &str = " (deleted)";

/// Tells a file from any other, and from its earlier contents.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileIdentity {
    device: u64,
    inode: u64,
    changed: (i64, i64),
}

impl From<Metadata> for FileIdentity {
    fn from(file: Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino(), changed: (file.mtime(), file.mtime_nsec()) }
    }
}

/// The mappings of code that process `pid` has from files, each with its path.
fn code_mappings(pid: u32) -> io::Result<Vec<(MemoryMap, String)>> {
    let text = String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/maps"))?).into_owned();
    let all = MemoryMaps::from_buf_read(text.as_bytes()).map_err(io::Error::other)?;
    let with_path = |map: MemoryMap| match &map.pathname {
        MMapPath::Path(path) if map.perms.contains(MMPermissions::EXECUTE) => {
            Some((map.clone(), path.display().to_string()))
        }
        _ => None,
    };
    Ok(all.into_iter().filter_map(with_path).collect())
}

/// Whether process `pid` has loaded the runtime as a library.
pub fn has_runtime_library(pid: u32) -> bool {
    let is_runtime =
        |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with("libluge"));
    code_mappings(pid).unwrap_or_default().iter().any(|(_, path)| is_runtime(path))
}

/// Keeps each file that has been read, since the processes of one command share most of theirs.
#[derive(Default)]
pub struct FileCache(Mutex<HashMap<FileIdentity, Option<Arc<ProbedFile>>>>);

impl FileCache {
    pub fn open(&self, path: &Path) -> Option<Arc<ProbedFile>> {
        let identity = path.metadata().ok().filter(Metadata::is_file)?.into();
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(identity).or_insert_with(|| ProbedFile::open(path).ok().map(Arc::new)).clone()
    }

    /// The file of one mapping. A plain path is best, as debug files are found beside it and it outlasts the process.
    fn open_mapped(
        &self,
        pid: u32,
        map: &MemoryMap,
        path: &str,
        is_program: bool,
    ) -> Option<Arc<ProbedFile>> {
        let identity = |path: &str| Path::new(path).metadata().ok().map(FileIdentity::from);
        let (start, end) = map.address;
        let link = match () {
            () if is_program => format!("/proc/{pid}/exe"),
            () if path.ends_with(DELETED) => format!("/proc/{pid}/map_files/{start:x}-{end:x}"),
            () => format!("/proc/{pid}/root{path}"),
        };
        self.open(Path::new(if identity(path) == identity(&link) { path } else { &link }))
    }

    /// The files whose code process `pid` has mapped, as far as they can be read.
    pub fn loaded_by(&self, pid: u32) -> io::Result<Vec<LoadedFile>> {
        let program = std::fs::read_link(format!("/proc/{pid}/exe"))?.display().to_string();
        let mut files = Vec::<LoadedFile>::new();
        for (map, path) in code_mappings(pid)? {
            let is_program = path == program;
            let Some(file) = self.open_mapped(pid, &map, &path, is_program) else { continue };
            let (start, end) = map.address;
            let Some(segment) = file
                .code
                .code_segments()
                .find(|it| it.file_offset + it.bytes.len() as u64 > map.offset)
            else {
                continue;
            };
            let bias = start
                .wrapping_sub(map.offset)
                .wrapping_sub(segment.address.wrapping_sub(segment.file_offset));
            match files.last_mut() {
                Some(last) if Arc::ptr_eq(&last.file, &file) && last.bias == bias => {
                    last.code.end = end
                }
                _ => {
                    let path = path.trim_end_matches(DELETED).into();
                    files.push(LoadedFile { file, path, code: start..end, bias, is_program });
                }
            }
        }
        Ok(files)
    }
}
