//! Which imported functions to trace, and what their arguments and results are.

use std::fmt;

use crate::filter::Glob;
use crate::record::Type;

/// A description has at most so many arguments.
pub const MAX_ARGUMENTS: usize = 10;
/// The name of the value that follows every import's arguments: its return address.
pub const CALLER: &str = "caller";

/// Each line is one or more names, and their description.
const BUILT_IN: &str = "\
malloc valloc(size: u64) -> ptr
calloc(count: u64, size: u64) -> ptr
realloc(ptr: ptr, size: u64) -> ptr
reallocarray(ptr: ptr, count: u64, size: u64) -> ptr
aligned_alloc memalign(align: u64, size: u64) -> ptr
posix_memalign(out: ptr, align: u64, size: u64) -> i32
free _ZdlPv _ZdaPv(ptr: ptr)
_Znwm _Znam(size: u64) -> ptr
_ZdlPvm _ZdaPvm(ptr: ptr, size: u64)
mmap mmap64(addr: ptr, size: u64, prot: i32, flags: i32, fd: i32, offset: i64) -> ptr
munmap(addr: ptr, size: u64) -> i32
mremap(addr: ptr, old_size: u64, size: u64, flags: i32) -> ptr
mprotect(addr: ptr, size: u64, prot: i32) -> i32
madvise(addr: ptr, size: u64, advice: i32) -> i32
memcpy memmove(dest: ptr, src: ptr, size: u64) -> ptr
memset(dest: ptr, byte: i32, size: u64) -> ptr
open open64(path: str, flags: i32) -> i32
openat openat64(dirfd: i32, path: str, flags: i32) -> i32
fopen fopen64(path: str, mode: str) -> ptr
opendir(path: str) -> ptr
stat stat64 lstat lstat64(path: str, buf: ptr) -> i32
statx(dirfd: i32, path: str, flags: i32) -> i32
unlink(path: str) -> i32
close fsync fdatasync(fd: i32) -> i32
read write(fd: i32, buf: ptr, count: u64) -> i64
pread pread64 pwrite pwrite64(fd: i32, buf: ptr, count: u64, offset: i64) -> i64
readv writev(fd: i32, iov: ptr, iovcnt: i32) -> i64
lseek lseek64(fd: i32, offset: i64, whence: i32) -> i64
recv send recvfrom sendto(fd: i32, buf: ptr, count: u64, flags: i32) -> i64
recvmsg sendmsg(fd: i32, msg: ptr, flags: i32) -> i64
accept accept4 connect(fd: i32, addr: ptr) -> i32
getaddrinfo(node: str, service: str) -> i32
poll(fds: ptr, nfds: u64, timeout: i32) -> i32
epoll_wait(fd: i32, events: ptr, maxevents: i32, timeout: i32) -> i32
usleep(usec: u32) -> i32
syscall(number: i64) -> i64
pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock(mutex: ptr) -> i32
pthread_rwlock_rdlock pthread_rwlock_wrlock pthread_rwlock_unlock(lock: ptr) -> i32
pthread_cond_wait pthread_cond_timedwait(cond: ptr, mutex: ptr) -> i32
pthread_cond_signal pthread_cond_broadcast(cond: ptr) -> i32
pthread_join(thread: ptr) -> i32
sem_wait sem_post(sem: ptr) -> i32";

/// Each type's name, how it is stored, and how many of its bits count.
const TYPES: [(&str, Type, u8); 15] = [
    ("u64", Type::Unsigned, 64),
    ("usize", Type::Unsigned, 64),
    ("u32", Type::Unsigned, 32),
    ("u16", Type::Unsigned, 16),
    ("u8", Type::Unsigned, 8),
    ("i64", Type::Signed, 64),
    ("isize", Type::Signed, 64),
    ("i32", Type::Signed, 32),
    ("i16", Type::Signed, 16),
    ("i8", Type::Signed, 8),
    ("f64", Type::F64, 64),
    ("f32", Type::F32, 32),
    ("bool", Type::Bool, 8),
    ("ptr", Type::Pointer, 64),
    ("str", Type::Str, 64),
];

/// The type of an argument or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CType(u8);

impl CType {
    /// The type of [`CALLER`].
    pub const POINTER: Self = Self(13);

    /// How a value of this type is stored. Text is passed as a C string.
    pub fn stored_as(self) -> Type {
        let (_, stored_as, _) = TYPES[usize::from(self.0)];
        stored_as
    }

    /// How many bits of a register count for this type.
    pub fn bits(self) -> u8 {
        let (_, _, bits) = TYPES[usize::from(self.0)];
        bits
    }

    fn name(self) -> &'static str {
        let (name, ..) = TYPES[usize::from(self.0)];
        name
    }

    fn parse(text: &str) -> Result<Self, String> {
        let names = TYPES.map(|(name, ..)| name);
        let place = names.iter().position(|&name| name == text.trim());
        place
            .map(|it| Self(it as u8))
            .ok_or_else(|| format!("`{}` is not a type; use {}", text.trim(), names.join(", ")))
    }
}

/// A function's first arguments, and its result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// The name and the type of each argument.
    pub arguments: Vec<(String, CType)>,
    /// `None` if the result is not recorded.
    pub result: Option<CType>,
}

impl Signature {
    /// Reads what follows the opening bracket of `name(fd: i32, buf: ptr) -> i64`.
    fn parse(text: &str) -> Result<Self, String> {
        const FORM: &str = "write it like `name(fd: i32, buf: ptr) -> i64`";
        let (list, rest) = text.split_once(')').ok_or(FORM)?;
        let mut signature = Self::default();
        for argument in list.split(',').filter(|it| !matches!(it.trim(), "" | "...")) {
            let (name, of) = argument.split_once(':').ok_or(FORM)?;
            let name = name.trim();
            if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') {
                return Err(format!("`{name}` is not a name; use letters, digits and `_`"));
            } else if name == CALLER || signature.arguments.iter().any(|(known, _)| known == name) {
                return Err(format!(
                    "there is a value called `{name}` already; choose another name"
                ));
            } else if signature.arguments.len() == MAX_ARGUMENTS {
                return Err(format!("list only the first {MAX_ARGUMENTS} arguments"));
            }
            signature.arguments.push((name.into(), CType::parse(of)?));
        }
        if !rest.trim().is_empty() {
            signature.result = Some(CType::parse(rest.trim().strip_prefix("->").ok_or(FORM)?)?);
        }
        Ok(signature)
    }

    /// The signature of a well-known function; for any other, one that records nothing.
    pub fn built_in(symbol: &str) -> Self {
        let mut lines = BUILT_IN.lines().filter_map(|line| line.split_once('('));
        let found = lines.find(|(names, _)| names.split(' ').any(|name| name == symbol));
        found.and_then(|(_, rest)| Self::parse(rest).ok()).unwrap_or_default()
    }

    /// The [detail](crate::function::Function::detail) of a function with it. It stands in
    /// place of a source file too.
    pub fn detail(&self) -> String {
        let names: String = self.arguments.iter().flat_map(|(name, _)| [name, ","]).collect();
        let result = if self.result.is_some() { "ret" } else { "" };
        format!("{self}\x1f\x1f{names}{CALLER}\x1f{result}")
    }
}

/// One request to trace imports, or to probe functions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Import {
    /// The symbols, or their demangled names.
    pub glob: String,
    /// `None` for the built-in one.
    pub signature: Option<Signature>,
}

/// Why a function must be called just as the program does, if it must.
pub fn obstacle(symbol: &str) -> Option<&'static str> {
    match symbol.trim_start_matches('_') {
        "setjmp" | "sigsetjmp" | "savectx" | "vfork" | "getcontext" | "swapcontext" => {
            Some("returns twice")
        }
        "dlopen" | "dlmopen" | "dlsym" | "dlvsym" | "dl_iterate_phdr" | "backtrace" | "mcount"
        | "fentry__" | "tls_get_addr" => Some("depends on who calls it"),
        name if name.starts_with("Unwind_") => Some("is a part of the unwinder"),
        _ => None,
    }
}

impl Import {
    /// Reads a glob of functions to probe. Their names may have commas and brackets, so a description is only
    /// what has a typed argument or a result.
    pub fn parse_probe(text: &str) -> Result<Self, String> {
        let is_description = |rest: &str| {
            rest.replace("::", "").contains(':')
                || rest.split_once(')').is_some_and(|it| it.1.trim().starts_with("->"))
        };
        let described =
            text.rsplit_once('(').filter(|(_, rest)| !rest.contains('>') || rest.contains("->"));
        let (glob, rest) = match described.filter(|(_, rest)| is_description(rest)) {
            Some((glob, rest)) => (glob.trim(), Some(rest)),
            None => (text.trim(), None),
        };
        if glob.is_empty() {
            return Err(format!("`{text}` names no function; give a name or a glob"));
        }
        let signature =
            rest.map(Signature::parse).transpose().map_err(|it| format!("`{glob}`: {it}"))?;
        Ok(Self { glob: glob.into(), signature })
    }

    /// Reads a glob, and any description after it. The error names the cause and remedy.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (glob, rest) =
            text.split_once('(').map_or((text, None), |(glob, rest)| (glob, Some(rest)));
        let glob = glob.trim();
        if let Some(obstacle) = obstacle(glob) {
            return Err(format!("`{glob}` {obstacle}, so it cannot be traced; trace its caller"));
        } else if glob.is_empty() || glob.contains(',') {
            return Err(format!("`{text}` is not one symbol or glob; repeat the option for each"));
        }
        let signature = rest.map(Signature::parse).transpose();
        Ok(Self {
            glob: glob.into(),
            signature: signature.map_err(|it| format!("`{glob}`: {it}"))?,
        })
    }
}

/// Writes the text that [`Import::parse`] reads.
impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.glob)?;
        self.signature.iter().try_for_each(|it| it.fmt(f))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let each = self.arguments.iter().map(|(name, of)| format!("{name}: {}", of.name()));
        write!(f, "({})", Vec::from_iter(each).join(", "))?;
        self.result.map_or(Ok(()), |of| write!(f, " -> {}", of.name()))
    }
}

/// The signature with which `imports` ask for the function that has this `symbol` and demangled `name`, if they do
/// ask. Of several descriptions, the last wins.
pub fn asked_signature(imports: &[(Glob, Import)], symbol: &str, name: &str) -> Option<Signature> {
    matching(imports, symbol, name).next()?;
    let described = matching(imports, symbol, name).filter_map(|it| it.signature.as_ref()).last();
    Some(described.cloned().unwrap_or_else(|| Signature::built_in(symbol)))
}

/// Those of the `imports` that match a function with this `symbol` and demangled `name`.
pub fn matching<'a>(
    imports: &'a [(Glob, Import)],
    symbol: &str,
    name: &str,
) -> impl Iterator<Item = &'a Import> {
    imports.iter().filter_map(move |(glob, import)| {
        (glob.matches(symbol) || (name != symbol && glob.matches(name))).then_some(import)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_description_is_sound() {
        for line in BUILT_IN.lines() {
            let Import { glob, signature } = Import::parse(line).unwrap();
            assert!(glob.split(' ').all(|it| Some(Signature::built_in(it)) == signature), "{line}");
        }
        assert_eq!(
            Signature::built_in("malloc").detail(),
            "(size: u64) -> ptr\x1f\x1fsize,caller\x1fret"
        );
        assert_eq!(CType::POINTER.name(), "ptr");
    }

    #[test]
    fn a_description_reads_back() {
        for text in ["mem*", "f()", " f ( a : i8, b:str, ... ) ->  f32 "] {
            let import = Import::parse(text).unwrap();
            assert_eq!(Import::parse(&import.to_string()), Ok(import));
        }
    }

    #[test]
    fn a_probes_name_may_have_brackets_and_commas() {
        for name in ["ns::f(int, std::string)", "operator()", "drop_in_place<(u8, a::B)>", "*"] {
            assert_eq!(
                Import::parse_probe(name),
                Ok(Import { glob: name.into(), signature: None })
            );
        }
        for text in ["a::f<(u8, u8)>(len: u64)", "f() -> i32"] {
            let probe = Import::parse_probe(text).unwrap();
            assert!(probe.signature.is_some() && probe.to_string() == text, "{probe:?}");
        }
    }

    #[test]
    fn each_mistake_names_its_remedy() {
        let eleven: String = (0..11).map(|it| format!("a{it}: u8,")).collect();
        for (text, remedy) in [
            ("_setjmp", "returns twice"),
            ("vfork() -> i32", "returns twice"),
            ("dlsym", "who calls it"),
            ("malloc,free", "repeat the option"),
            ("f(int a)", "write it like"),
            ("f(a: int)", "use u64, usize"),
            ("f(a: u8) u8", "write it like"),
            ("f(a b: u8)", "not a name"),
            ("f(caller: u8)", "another name"),
            (&format!("f({eleven})"), "first 10"),
        ] {
            let error = Import::parse(text).unwrap_err();
            assert!(error.contains(remedy), "{text}: {error}");
        }
    }
}
