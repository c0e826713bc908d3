//! The limit on a process's open files, whose default of 1,024 is too low for many connections.

use rustix::process::{Resource, getrlimit, setrlimit};

/// Some of the programs that inherit the limit close every number below it as they start.
const ENOUGH: u64 = 1 << 17;

pub fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(ENOUGH);
    limit.current = limit.current.map(|current| current.max(wanted));
    // Most runs fit in the lower limit, and the others then fail with the cause.
    let _ = setrlimit(Resource::Nofile, limit);
}
