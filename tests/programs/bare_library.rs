//! A plugin with sleds only, and no standard library.
#![no_std]

#[luge::instrument_sled(args(n), ret)]
#[unsafe(no_mangle)]
pub extern "C" fn library_work(n: u32) -> u32 {
    n + 2
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
