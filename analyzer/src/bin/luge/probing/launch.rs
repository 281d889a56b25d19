//! Preloads the runtime into a command that has none, and sends its processes their plans.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use luge_analyzer::probes::{LoadedFile, ProbeRequest, ProbedFile};
use luge_format::options::{self, Options};
use luge_format::probe::{self, Plans};
use rustix::fs::{Access, access};

use super::mapped::FileCache;
use crate::runtime_library::RuntimeLibrary;
use crate::{Result, sys};

const PRELOAD: &str = "LD_PRELOAD";
/// Programs that are given to luge for the sake of what they run.
const LAUNCHERS: &str = "bash bwrap cargo chroot chrt dash doas env fish flock gdb hyperfine ionice just ltrace make ninja \
    nice nohup nsenter numactl perf prlimit runuser rustup script setarch setpriv setsid sh stdbuf strace su sudo \
    systemd-run taskset time timeout unshare valgrind xargs zsh";

/// Decides what each process of a command is to probe.
struct Planner {
    request: ProbeRequest,
    files: FileCache,
    /// The program whose own functions are probed, if nothing is named.
    implied: Option<Arc<ProbedFile>>,
    preloaded: Option<String>,
}

impl Planner {
    fn plans_for(&self, pid: u32) -> Plans {
        let files = match self.files.loaded_by(pid) {
            Ok(files) => files,
            Err(cause) => {
                let warning =
                    format!("process {pid} is not probed, as its mappings cannot be read: {cause}");
                return Plans {
                    warnings: Vec::from_iter(self.request.names_probes().then_some(warning)),
                    ..Plans::default()
                };
            }
        };
        let program = files.iter().find(|it| it.is_program).map(|it| &it.file);
        let has_sleds = || files.iter().any(|LoadedFile { file, .. }| file.has_sleds());
        let is_implied = program
            .zip(self.implied.as_ref())
            .is_some_and(|(it, implied)| Arc::ptr_eq(it, implied))
            && !has_sleds();
        let mut plans = self.request.plans(&files, is_implied);
        // A program's own runtime has its messages and spans too. That of an earlier release cannot probe.
        let needed = if self.request.names_probes() { probe::VARIABLE } else { options::VARIABLE };
        let is_wanted = || self.request.names_any() || is_implied || has_sleds();
        if self.preloaded.is_some()
            && (program.is_some_and(|it| it.code.mentions(needed)) || !is_wanted())
        {
            plans.idle_runtime = self.preloaded.clone().unwrap_or_default();
        }
        plans
    }

    fn answer(&self, mut process: UnixStream) -> std::io::Result<()> {
        let pid = sys::peer_credentials(&process)?.pid.cast_unsigned();
        process.write_all(&self.plans_for(pid).encode())
    }
}

/// What a command's processes need to be probed.
#[derive(Default)]
pub struct Launch {
    /// To be added to the command's environment.
    pub variables: Vec<(OsString, OsString)>,
    /// Why the command's program cannot be traced, if that is known.
    pub obstacle: Option<String>,
    _runtime: Option<RuntimeLibrary>,
}

/// The file that running `program` would execute.
fn find_program(program: &OsStr) -> Option<PathBuf> {
    if Path::new(program).components().count() > 1 {
        return Some(program.into());
    }
    let mut places = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|it| it.join(program))
        .collect::<Vec<_>>()
        .into_iter();
    places.find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
}

/// Why the runtime cannot be loaded into `program`. This completes a sentence about the program.
fn why_no_preloading(program: &ProbedFile) -> Option<&'static str> {
    match &program.code.interpreter {
        None => Some(
            "is linked statically, so luge's runtime cannot be loaded into it. Build it with `luge build`, or link it dynamically",
        ),
        Some(_) if program.code.uses_other_c_library() => Some(
            "uses another C library than glibc, so luge's runtime cannot be loaded into it. Build it with `luge build`",
        ),
        Some(_) if program.code.slots.values().any(|symbol| symbol == "__asan_init") => Some(
            "has AddressSanitizer, which allows no library to be preloaded. Link it with the library of `luge clib`",
        ),
        Some(_) => None,
    }
}

impl Launch {
    /// Prepares for the probes and imports of `options`, with a socket in `folder`. If the command's `program` is
    /// given, the runtime is preloaded where that needs it.
    pub fn prepare(options: &Options, program: Option<&OsStr>, folder: &Path) -> Result<Self> {
        let mut planner = Planner {
            request: ProbeRequest::new(options, false),
            files: FileCache::default(),
            implied: None,
            preloaded: None,
        };
        let mut launch = Self::default();
        if program.is_some_and(|program| launch.needs_runtime(program, &mut planner)) {
            let runtime = RuntimeLibrary::find()?;
            let path = runtime.path.to_str().filter(|path| !path.contains([' ', ':'])).ok_or_else(
                || {
                    format!(
                        "`{}` cannot be preloaded, as its path has a space or a colon; move it",
                        runtime.path.display()
                    )
                },
            )?;
            let mut all = std::env::var_os(PRELOAD).filter(|it| !it.is_empty()).map_or(
                OsString::new(),
                |mut own| {
                    own.push(" ");
                    own
                },
            );
            all.push(path);
            launch.variables.push((PRELOAD.into(), all));
            (planner.preloaded, launch._runtime) = (Some(path.into()), Some(runtime));
        }
        if planner.preloaded.is_some() || planner.request.names_any() {
            let path = folder.join("plans");
            let (listener, planner) = (UnixListener::bind(&path)?, Arc::new(planner));
            std::thread::spawn(move || {
                for process in listener.incoming().map_while(Result::ok) {
                    let planner = planner.clone();
                    // A process that has gone needs no answer.
                    let _ = std::thread::Builder::new().spawn(move || planner.answer(process));
                }
            });
            launch.variables.push((probe::VARIABLE.into(), path.into()));
        }
        Ok(launch)
    }

    /// Whether to preload the runtime for the command that runs `program`. Notes what else follows from that file.
    fn needs_runtime(&mut self, program: &OsStr, planner: &mut Planner) -> bool {
        let name = Path::new(program).file_name().unwrap_or_default();
        let is_launcher = LAUNCHERS.split_whitespace().any(|launcher| name == launcher);
        let file = find_program(program)
            .filter(|_| !is_launcher)
            .and_then(|path| planner.files.open(&path));
        let names_probes = planner.request.names_probes();
        let Some(file) = file else { return names_probes };
        let is_preloaded =
            std::env::var_os(PRELOAD).is_some_and(|it| it.to_string_lossy().contains("libluge"));
        let has_runtime =
            file.code.mentions(if names_probes { probe::VARIABLE } else { options::VARIABLE });
        if is_preloaded
            || has_runtime
            || file.code.slots.values().any(|symbol| symbol.starts_with("luge_"))
        {
            return false;
        }
        let is_implied = !planner.request.names_any() && !file.has_sleds();
        let obstacle = why_no_preloading(&file).map(String::from).or_else(|| {
            is_implied
                .then(|| file.why_nothing().or_else(|| planner.request.why_none_wanted(&file)))?
        });
        self.obstacle = obstacle.map(|why| format!("`{}` {why}", program.display()));
        planner.implied = is_implied.then_some(file);
        self.obstacle.is_none()
    }
}
