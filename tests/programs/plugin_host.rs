//! Loads, calls and unloads each library that it is given, and does so twice.

use std::ffi::CString;

#[luge::instrument_sled]
fn run(path: &CString) {
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "{:?}", std::ffi::CStr::from_ptr(libc::dlerror()));
        let work: extern "C" fn(u32) -> u32 = std::mem::transmute(libc::dlsym(library, c"library_work".as_ptr()));
        assert_eq!(std::thread::spawn(move || work(4)).join().unwrap(), 6);
        assert_eq!(libc::dlclose(library), 0);
    }
}

fn main() {
    let paths: Vec<_> = std::env::args().skip(1).map(|path| CString::new(path).unwrap()).collect();
    let own = std::env::var("LUGE_OPTIONS").is_err();
    let recording = own.then(|| luge::Recording::builder().stream("trace.luge").unwrap());
    paths.iter().chain(&paths).for_each(run);
    recording.map(|recording| recording.stop().unwrap());
}
