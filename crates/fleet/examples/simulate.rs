//! Runs seeded schedules of faults against the fleet.
//!
//! `simulate COUNT [FIRST]` runs that many seeds; `simulate --replay SEED` tells all of one.

#![allow(clippy::print_stdout, clippy::print_stderr)]

#[path = "../tests/fleet/sim/mod.rs"]
#[allow(dead_code, unused_imports, reason = "only the tests plant mistakes")]
mod sim;

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut args = std::env::args().skip(1).peekable();
    let replays = args.next_if_eq("--replay").is_some();
    let numbers: Result<Vec<u64>, _> = args.map(|arg| arg.parse()).collect();
    let (first, count) = match (replays, numbers.as_deref()) {
        (true, Ok(&[seed])) => (seed, 1),
        (false, Ok(&[count])) => (0, count),
        (false, Ok(&[count, first])) => (first, count),
        _ => {
            eprintln!("usage: simulate COUNT [FIRST] | simulate --replay SEED");
            return ExitCode::from(2);
        }
    };
    let mut failed = 0;
    for seed in (0..count).map(|index| first.wrapping_add(index)) {
        let mut tell = |line| println!("{line}");
        let violations = sim::run(seed, None, replays.then_some(&mut tell));
        failed += u64::from(!violations.is_empty());
        for sim::Violation { rule, time, what } in violations {
            println!("seed {seed}: {rule:?} is broken at {time}: {what}");
        }
    }
    println!("{count} seeds, {failed} failed");
    ExitCode::from(u8::from(failed > 0))
}
