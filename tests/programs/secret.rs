//! Calls one function and logs one message. With `serve`, it then says so and runs until its input
//! closes. With `die`, it is killed.

luge::channel!(AUTH);

#[luge::instrument_sled]
fn work() {
    std::thread::sleep(std::time::Duration::from_millis(1));
}

fn main() {
    work();
    luge::log!(AUTH, "a secret");
    match std::env::args().nth(1).as_deref() {
        Some("serve") => {
            println!("ready");
            std::io::stdin().lines().count();
        }
        Some("die") => _ = unsafe { libc::raise(libc::SIGKILL) },
        _ => {}
    }
}
