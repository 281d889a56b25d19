//! Passes sleds with every register, the red zone and `errno` set, and checks that all survive.
//!
//! A new thread's first sled gets memory and joins the recording, and later ones hand over blocks
//! and wait for room, so this goes through the fast path and every slow one.

#[cfg_attr(target_arch = "x86_64", path = "registers/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "registers/aarch64.rs")]
mod machine;

#[luge::instrument_sled]
fn keeps_the_table() {}

fn main() {
    if std::env::args().any(|it| it == "handler") {
        let spoil = |event: &luge::Event| {
            drop(std::hint::black_box(event.name().repeat(40)));
            unsafe { *libc::__errno_location() = 1 };
        };
        unsafe { luge::Handler::install("*e*e*", spoil) }.unwrap().detach();
    }
    keeps_the_table();
    let rounds = if std::env::args().any(|it| it == "long") { 500_000 } else { 50_000 };
    let check = move || {
        let mut before = machine::patterned();
        for round in 0..rounds {
            unsafe { *libc::__errno_location() = 1234 };
            machine::check(&mut before, round);
            assert_eq!(unsafe { *libc::__errno_location() }, 1234, "errno in round {round}");
        }
    };
    [(); 2].map(|()| std::thread::spawn(check)).into_iter().for_each(|it| it.join().unwrap());
}
