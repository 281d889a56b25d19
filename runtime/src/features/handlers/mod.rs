//! The program's own entry and exit handlers.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use crossbeam_utils::CachePadded;
use luge_format::filter::Glob;
use luge_format::function::Origin;
use luge_format::sites::Role;
use luge_patcher::Hook;
use luge_recorder::arch;
use luge_recorder::callbacks::HANDLER_CALLBACK;
use luge_sys::arch::{own_mark, tls};
use luge_sys::{OwnCode, wait};

use crate::error::{Error, ErrorKind};
use crate::event::{Event, Handle};
use crate::recording::collector::STRAGGLER_TIMEOUT;
use crate::recording::control::{self, Control};
use crate::recording::feature::{self, Child, Feature};
use crate::recording::patching;
use crate::sites::arming::HANDLER_HOOK;
use crate::sites::imports::ImportFilter;
use crate::sites::selection::Consumer;

const MAX_HANDLERS: usize = 8;

struct Installed {
    /// The ids that the handler wants, in order, and their names.
    ids: Vec<u32>,
    names: Vec<String>,
    handle: Handle,
    has_panicked: AtomicBool,
}

struct HandlerSlot {
    installed: AtomicPtr<Installed>,
    /// How many threads may be using the handler.
    users: CachePadded<AtomicUsize>,
}

static SLOTS: [HandlerSlot; MAX_HANDLERS] = [const {
    HandlerSlot {
        installed: AtomicPtr::new(ptr::null_mut()),
        users: CachePadded::new(AtomicUsize::new(0)),
    }
}; MAX_HANDLERS];

thread_local!(static IS_HANDLING: Cell<bool> = const { Cell::new(false) });

/// Owns a handler that is installed. Dropping it removes the handler.
#[derive(Debug)]
pub struct Installation {
    slot: usize,
}

impl HandlerSlot {
    fn is_free(&self) -> bool {
        self.installed.load(Relaxed).is_null()
    }

    /// If the handler here wants `id`, calls `use_it` with the handler and the function's name, and returns
    /// `true`.
    fn with(&self, id: u32, use_it: impl FnOnce(&Installed, &str)) -> bool {
        if self.is_free() {
            return false;
        }
        self.users.fetch_add(1, SeqCst);
        // SAFETY: an `Installation` empties its slot, and frees the handler only after it has seen no users.
        let installed = unsafe { self.installed.load(SeqCst).as_ref() };
        let wanted =
            installed.and_then(|it| Some((it, &it.names[it.ids.binary_search(&id).ok()?])));
        let is_wanted = wanted.map(|(installed, name)| use_it(installed, name)).is_some();
        self.users.fetch_sub(1, SeqCst);
        is_wanted
    }

    fn wants(&self, id: u32) -> bool {
        self.with(id, |_, _| ())
    }

    /// Puts `installed` here, and switches the sleds of the `ids` that this affects.
    fn fill(
        &self,
        control: &mut Control,
        installed: *mut Installed,
        ids: &[u32],
    ) -> Result<(), Error> {
        control.trace_new_objects();
        let is_shared = |id| SLOTS.iter().any(|other| !ptr::eq(other, self) && other.wants(id));
        let disturbed = Vec::from_iter(ids.iter().copied().filter(|&id| !is_shared(id)));
        self.installed.store(installed, SeqCst);
        if SLOTS.iter().all(Self::is_free) {
            control.selection.forget_consumer(Consumer::Handlers);
        }
        let switched = control.rewrite_sleds(&disturbed);
        feature::all().for_each(|feature| feature.on_sleds_rewritten(&disturbed));
        switched
    }
}

fn hook(role: Role, origin: Origin, id: u32) -> Option<Hook> {
    let (code, number) = arch::handler_trampoline(role, origin, id)?;
    // SAFETY: the recorder's object is pinned before anything is patched, and the code keeps every register.
    let hook = unsafe { Hook::call(code, number) };
    SLOTS.iter().any(|slot| slot.wants(id)).then_some(hook)
}

fn call_handlers(id: u32, role: Role) {
    if tls::is_untraced() || IS_HANDLING.replace(true) {
        return;
    }
    let is_exit = matches!(role, Role::Exit | Role::PollExit);
    let is_poll = matches!(role, Role::PollEnter | Role::PollExit);
    for slot in &SLOTS {
        slot.with(id, |installed, name| {
            let call = || (installed.handle)(&Event { name, id, is_exit, is_poll });
            if !installed.has_panicked.load(Relaxed)
                && let Err(payload) =
                    own_mark::without_mark(|| catch_unwind(AssertUnwindSafe(call)))
            {
                installed.has_panicked.store(true, Relaxed);
                // The payload's drop could panic too.
                std::mem::forget(payload);
            }
        });
    }
    IS_HANDLING.set(false);
}

struct Handlers;

impl Feature for Handlers {
    /// Forgets the handlers' users, which stayed in the parent. If the child's thread is inside a handler
    /// itself, the counts stay, so that handlers are leaked rather than freed early.
    fn in_child(&self, _: Child) -> bool {
        if !IS_HANDLING.get() {
            SLOTS.iter().for_each(|slot| slot.users.store(0, Relaxed));
        }
        false
    }
}

pub fn install(glob: &str, handle: Handle) -> Result<Installation, Error> {
    static REGISTERED: Once = Once::new();
    static CALLBACK: fn(u32, Role) = call_handlers;
    let _own = OwnCode::enter();
    let (mut control, glob) =
        (patching::lock_with_objects(&ImportFilter::default())?, Glob::new(glob));
    let (mut ids, mut names) = (Vec::new(), Vec::new());
    for (id, name, function) in control.selection.named() {
        if !function.is_diverted() && glob.matches(name) {
            ids.push(id);
            names.push(name.to_owned());
        }
    }
    if ids.is_empty() {
        let miss = glob.explain_miss(control.selection.named().map(|(_, name, _)| name));
        return Err(Error::new(ErrorKind::NothingToTrace, miss));
    }
    let Some(slot) = SLOTS.iter().position(HandlerSlot::is_free) else {
        let cause = format!("a process may have {MAX_HANDLERS} handlers at a time; drop one first");
        return Err(Error::new(ErrorKind::InvalidOption, cause));
    };
    patching::add_consumer(&mut control, Consumer::Handlers)?;
    REGISTERED.call_once(|| {
        feature::register(&Handlers);
        let _ = (HANDLER_CALLBACK.set(&CALLBACK), HANDLER_HOOK.set(hook));
    });
    let installed = Installed { ids: ids.clone(), names, handle, has_panicked: false.into() };
    let filled = SLOTS[slot].fill(&mut control, Box::into_raw(Box::new(installed)), &ids);
    let skipped = filled.and_then(|()| control.selection.apply());
    // After a failure the installation is dropped, which takes the lock.
    drop(control);
    let installation = Installation { slot };
    match skipped?.into_iter().find(|(id, _)| ids.binary_search(id).is_ok()) {
        Some((_, warning)) => Err(Error::new(ErrorKind::Patch, warning)),
        None => Ok(installation),
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        let (slot, own) = (&SLOTS[self.slot], OwnCode::enter());
        let Ok(mut control) = control::lock() else {
            return slot.installed.store(ptr::null_mut(), SeqCst);
        };
        let installed = slot.installed.load(SeqCst);
        // SAFETY: the installation owns the handler, which is freed only below.
        let ids = unsafe { &(*installed).ids };
        // If this fails, the sleds that stay on find no handler.
        let _ = slot.fill(&mut control, ptr::null_mut(), ids);
        // A handler that removes a handler is itself a user, so waiting could only time out.
        let timeout = if IS_HANDLING.get() { Default::default() } else { STRAGGLER_TIMEOUT };
        if wait::wait_until(timeout, &mut || slot.users.load(SeqCst) == 0) {
            // The handler's drop is the program's code, which may call luge.
            drop((control, own));
            // SAFETY: the handler came from a box, is out of its slot, and no thread that saw it there still
            // uses it.
            drop(unsafe { Box::from_raw(installed) });
        }
    }
}
