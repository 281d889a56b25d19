/// Has a seccomp filter give `action` for each of those system calls from now on, on this thread and its new ones.
fn filter(calls: &[libc::c_long], action: u32) {
    let step = |code, jt, jf, k| libc::sock_filter { code, jt, jf, k };
    let mut steps = vec![step(0x20, 0, 0, 0)];
    for &call in calls {
        steps.extend([step(0x15, 0, 1, call as u32), step(0x06, 0, 0, action)]);
    }
    steps.push(step(0x06, 0, 0, libc::SECCOMP_RET_ALLOW));
    install(&mut steps);
}

fn install(steps: &mut [libc::sock_filter]) {
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, 2usize, &filter), 0);
    }
}

/// Has a seccomp filter refuse that system call from now on.
#[allow(dead_code)]
fn forbid(call: libc::c_long) {
    filter(&[call], libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
}
