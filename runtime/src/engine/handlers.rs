//! The program's own entry and exit handlers.
//!
//! A sled that any of them wants leads to [`dispatch`], which also serves the recording and the
//! queries. So such a sled need not change when one of those starts or stops.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use luge_format::filter::Glob;
use luge_format::function::Origin;
use luge_format::record::ID_SHIFT;
use luge_format::sites::Role;
use luge_patcher::{Hook, Trampoline};

use super::arch::{claim, handled, import, own, tls};
use super::collector::STRAGGLER_PATIENCE;
use super::control::{self, Control};
use super::launch::require_processor;
use super::lifecycle;
use super::os::{OwnCode, Pause};
use super::query::hooks;
use crate::handler::Handle;
use crate::{Error, ErrorKind, Event};

const MAX_HANDLERS: usize = 8;
/// A stub's number is a key with these flags.
const IS_EXIT: u32 = 1;
const IS_POLL: u32 = 2;
const IS_COMPILED: u32 = 4;

struct Installed {
    /// The ids that it wants, in order, and their names.
    ids: Vec<u32>,
    names: Vec<String>,
    handle: Handle,
    has_panicked: AtomicBool,
}

struct Slot {
    installed: AtomicPtr<Installed>,
    /// How many threads may be using that.
    users: CachePadded<AtomicUsize>,
}

static SLOTS: [Slot; MAX_HANDLERS] = [const {
    Slot {
        installed: AtomicPtr::new(ptr::null_mut()),
        users: CachePadded::new(AtomicUsize::new(0)),
    }
}; MAX_HANDLERS];

thread_local!(static IS_HANDLING: Cell<bool> = const { Cell::new(false) });

impl Slot {
    /// Shows `use_it` the handler here, if that wants `id`, and the function's name.
    fn with(&self, id: u32, use_it: impl FnOnce(&Installed, &str)) {
        if self.installed.load(Relaxed).is_null() {
            return;
        }
        self.users.fetch_add(1, SeqCst);
        // SAFETY: `remove` empties the slot, and frees the handler only after it has seen no users.
        if let Some(installed) = unsafe { self.installed.load(SeqCst).as_ref() }
            && let Ok(place) = installed.ids.binary_search(&id)
        {
            use_it(installed, &installed.names[place]);
        }
        self.users.fetch_sub(1, SeqCst);
    }
}

fn hook(role: Role, origin: Origin, id: u32) -> Option<Hook> {
    let flags = if origin == Origin::Compiler { IS_COMPILED } else { 0 }
        | match role {
            Role::Enter => 0,
            Role::Exit => IS_EXIT,
            Role::PollEnter => IS_POLL,
            Role::PollExit => IS_POLL | IS_EXIT,
            _ => return None,
        };
    let mut is_wanted = false;
    SLOTS.iter().for_each(|slot| slot.with(id, |_, _| is_wanted = true));
    // SAFETY: this object is pinned before anything is patched, and the code keeps every register.
    let trampoline = unsafe { Trampoline::new(handled::trampoline) };
    is_wanted.then_some(Hook::Call(trampoline, id << ID_SHIFT | flags))
}

/// # Safety
/// `number` is from [`hook`]. For a poll, the first two are its sled's arguments.
pub(super) unsafe extern "C" fn dispatch(
    life: *mut u64,
    is_ready: usize,
    number: u32,
    stack: usize,
) {
    let is_compiled = number & IS_COMPILED != 0;
    if is_compiled && own::is_marked() {
        return;
    }
    let _own = OwnCode::new();
    let (id, is_exit, is_poll) = (number >> ID_SHIFT, number & IS_EXIT != 0, number & IS_POLL != 0);
    let key = id << ID_SHIFT;
    // SAFETY: the compiler's sleds stand where a return address is on top of the stack.
    let stack = if is_compiled { unsafe { import::stack_at_edge(stack) } } else { stack as u32 };
    // The handlers' time is left out of the call's own.
    if !is_exit {
        call_handlers(id, is_exit, is_poll);
    }
    // SAFETY: the caller's promise.
    unsafe {
        match (is_poll, is_exit) {
            (true, false) => hooks::poll_enter(&mut *life, 0, key, stack),
            (true, true) => hooks::poll_exit(&mut *life, is_ready, key, stack),
            (false, _) => hooks::event_for_all(key, is_exit, stack),
        }
    }
    if is_exit {
        call_handlers(id, is_exit, is_poll);
    }
}

fn call_handlers(id: u32, is_exit: bool, is_poll: bool) {
    if tls::is_untraced() || IS_HANDLING.replace(true) {
        return;
    }
    for slot in &SLOTS {
        slot.with(id, |installed, name| {
            let call = || (installed.handle)(&Event { name, id, is_exit, is_poll });
            if !installed.has_panicked.load(Relaxed)
                && let Err(payload) = own::without_mark(|| catch_unwind(AssertUnwindSafe(call)))
            {
                installed.has_panicked.store(true, Relaxed);
                // Its drop could panic too.
                std::mem::forget(payload);
            }
        });
    }
    IS_HANDLING.set(false);
}

/// In a forked child. If its thread is a user itself, handlers are leaked rather than freed early.
unsafe extern "C" fn forget_other_users() {
    SLOTS.iter().filter(|_| !IS_HANDLING.get()).for_each(|slot| slot.users.store(0, Relaxed));
}

impl Control {
    /// Puts `installed` in the slot, and switches the sleds of the `ids` that this affects.
    fn fill(&mut self, slot: &Slot, installed: *mut Installed, ids: &[u32]) -> Result<(), Error> {
        self.trace_new_objects();
        let is_shared = |&id: &u32| {
            let mut is_shared = false;
            let others = SLOTS.iter().filter(|other| !ptr::eq(*other, slot));
            others.for_each(|other| other.with(id, |_, _| is_shared = true));
            is_shared
        };
        let disturbed: Vec<_> = ids.iter().copied().filter(|id| !is_shared(id)).collect();
        slot.installed.store(installed, SeqCst);
        self.handlers = SLOTS.iter().filter(|it| !it.installed.load(Relaxed).is_null()).count();
        let switched = match self.running {
            Some(_) => self.switch(&disturbed).map(drop),
            None => self.switch_off(),
        };
        self.tell_queries(&disturbed);
        switched
    }
}

/// Returns the number of its slot.
pub(crate) fn install(glob: &str, handle: Handle) -> Result<usize, Error> {
    let _own = OwnCode::new();
    require_processor()?;
    let (mut control, glob) = (control::lock_with_objects(&[])?, Glob::new(glob));
    let wanted =
        control.selection.named().filter(|it| it.2 != Origin::Import && glob.matches(it.1));
    let (ids, names): (Vec<_>, _) = wanted.map(|(id, name, _)| (id, name.to_owned())).unzip();
    if ids.is_empty() {
        let miss = glob.explain_miss(control.selection.named().map(|it| it.1));
        return Err(Error::new(ErrorKind::NothingToTrace, miss));
    }
    let Some(place) = SLOTS.iter().position(|slot| slot.installed.load(Relaxed).is_null()) else {
        let cause = format!("a process may have {MAX_HANDLERS} handlers at a time; drop one first");
        return Err(Error::new(ErrorKind::InvalidOption, cause));
    };
    if !claim::stake(control::on_object_loaded) {
        let cause = "another copy of luge in this process has patched it; stop its recording first";
        return Err(Error::new(ErrorKind::AlreadyRecording, cause));
    }
    lifecycle::prepare();
    tls::prepare();
    if control.selection.handled.is_none() {
        // SAFETY: the function takes no arguments, and is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(forget_other_users)) };
    }
    control.selection.handled = Some(hook);
    super::arming::IS_HANDLED
        .get_or_init(|| |role, id| hook(role, Origin::Attribute, id).is_some());
    let installed = Installed { ids: ids.clone(), names, handle, has_panicked: false.into() };
    let filled = control.fill(&SLOTS[place], Box::into_raw(Box::new(installed)), &ids);
    let filled = filled.and_then(|()| {
        let skipped =
            control.selection.apply()?.into_iter().find(|(id, _)| ids.binary_search(id).is_ok());
        skipped.map_or(Ok(()), |(_, warning)| Err(Error::new(ErrorKind::Patch, warning)))
    });
    drop(control);
    filled.map(|()| place).inspect_err(|_| remove(place))
}

/// Only the one who got `place` from [`install`] calls this, and once.
pub(crate) fn remove(place: usize) {
    let (slot, own) = (&SLOTS[place], OwnCode::new());
    let Ok(mut control) = control::lock() else {
        return slot.installed.store(ptr::null_mut(), SeqCst);
    };
    let installed = slot.installed.load(SeqCst);
    // SAFETY: it is that caller's, and is freed only below.
    let ids = unsafe { &(*installed).ids };
    // If this fails, the sleds that stay on find no handler.
    let _ = control.fill(slot, ptr::null_mut(), ids);
    let (began, mut pause) = (Instant::now(), Pause::new());
    while slot.users.load(SeqCst) != 0 {
        if IS_HANDLING.get() || began.elapsed() > STRAGGLER_PATIENCE {
            return;
        }
        pause.wait();
    }
    // Its drop is the program's code, which may call luge.
    drop((control, own));
    // SAFETY: it came from a box, is out of its slot, and no thread that saw it there still uses it.
    drop(unsafe { Box::from_raw(installed) });
}
