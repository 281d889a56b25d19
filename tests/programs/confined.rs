//! Takes the steps by which a service confines itself, as its arguments say, and makes traced calls.

use std::io::BufRead;
use std::time::Duration;

luge::channel!(LOG);

const NOBODY: u32 = 65534;

#[luge::instrument_sled]
fn slow() {
    std::thread::sleep(Duration::from_millis(5));
}

#[luge::instrument_sled]
fn serve() {
    luge::log!(LOG, "a secret");
    std::process::abort();
}

fn main() {
    for step in std::env::args().skip(1) {
        unsafe {
            match &*step {
                "setuid" => assert_eq!(libc::setuid(NOBODY), 0),
                "chdir" => std::env::set_current_dir("/").unwrap(),
                "chroot" => {
                    std::fs::create_dir_all("jail").unwrap();
                    assert_eq!(libc::chroot(c"jail".as_ptr()), 0);
                    std::env::set_current_dir("/").unwrap();
                }
                "close" => (3..1024).for_each(|descriptor| _ = libc::close(descriptor)),
                "daemon" => {
                    let parent = libc::getpid();
                    if libc::fork() != 0 {
                        std::process::exit(0);
                    }
                    while libc::getppid() == parent {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                }
                "worker" => match libc::fork() {
                    0 => serve(),
                    child => _ = libc::waitpid(child, &mut 0, 0),
                },
                "slow" => slow(),
                "input" => {
                    println!("ready");
                    for _ in std::io::stdin().lock().lines() {
                        slow();
                        println!("done");
                    }
                }
                "kill" => _ = libc::raise(libc::SIGKILL),
                "crash" => serve(),
                other => panic!("{other}"),
            }
        }
    }
}
