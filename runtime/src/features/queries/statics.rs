//! The statics that the program has exposed.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use luge_query::Value;

use luge_sys::{OwnCode, process};

use crate::expose::Exposed;
use crate::sleds::value::code;

static FIRST: AtomicPtr<Exposed> = AtomicPtr::new(ptr::null_mut());

/// Adds a static to the list. The constructor of that static calls this, once.
#[doc(hidden)]
pub fn expose(exposed: &'static Exposed) {
    let _own = OwnCode::enter();
    process::pin_library_at(ptr::from_ref(exposed).addr());
    let _ = FIRST.fetch_update(AcqRel, Acquire, |first| {
        exposed.next.store(first, Relaxed);
        Some(ptr::from_ref(exposed).cast_mut())
    });
}

#[allow(unsafe_code)]
pub fn all() -> impl Iterator<Item = &'static Exposed> {
    // SAFETY: the list holds only statics, of objects that are never unloaded.
    let follow = |link: &AtomicPtr<Exposed>| unsafe { link.load(Acquire).as_ref() };
    std::iter::successors(follow(&FIRST), move |it| follow(&it.next))
}

pub fn read(exposed: &Exposed) -> Option<Value> {
    let mut read = None;
    exposed.value.show(&mut |value| {
        read = Some(match (value.code, value.words[0]) {
            (code::SIGNED, bits) => bits.cast_signed().into(),
            (code::BOOL, bits) => (bits != 0).into(),
            (_, bits) => bits.into(),
        });
    });
    read
}
