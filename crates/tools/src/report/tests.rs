//! Reports and advice from made-up accounting records and agents' figures.

use proto::monitor::report::{Efficiency, Report, Source};
use proto::monitor::usage::{GpuUsage, Usage};
use slurm::client::usage::AccountedRun;

use super::figures::{awaits, report};

const GIB: u64 = 1 << 30;

/// It has 2 CPUs and 4 GiB on each node.
fn run(state: &str, nodes: &[&str], started: u64, seconds: u64) -> AccountedRun {
    AccountedRun {
        id: 7,
        state: state.into(),
        started: Some(started),
        ended: (state != "RUNNING").then_some(started + seconds),
        elapsed_seconds: seconds,
        cpus: 2 * nodes.len() as u32,
        memory_bytes: Some(4 * GIB * nodes.len() as u64),
        nodes: nodes.iter().map(|node| node.to_string()).collect(),
        ..AccountedRun::default()
    }
}

/// It had 3 GiB at most.
fn usage(node: &str, began: u64, seconds: f64, cpu_seconds: f64) -> Usage {
    Usage {
        job: 7,
        node: node.into(),
        began_ms: began * 1000,
        is_final: true,
        seconds,
        cpus_per_node: Some("2(x2)".into()),
        cpu_seconds: Some(cpu_seconds),
        peak_memory_bytes: Some(3 * GIB),
        ..Usage::default()
    }
}

fn advice(report: &Report) -> String {
    Vec::from_iter(report.advice.iter().map(|advice| &*advice.text)).join("\n")
}

#[test]
fn a_short_job_is_timed_by_its_agent() {
    let report = report(
        &[run("COMPLETED", &["n1"], 1000, 3)],
        &[usage("n1", 1000, 2.0, 2.0)],
    );
    let Efficiency { cpu, memory, gpu } = report.efficiency;
    assert_eq!((cpu, memory, gpu), (Some(0.5), Some(0.75), None));
    assert!(advice(&report).starts_with("The job kept 1.0 of its 2 CPUs busy. Ask for 1 in all"));
    assert_eq!((report.advice.len(), report.notes.len()), (1, 0));
}

#[test]
fn a_peak_that_the_cache_may_hide_is_noted() {
    let notes = |with_cache| {
        let measured = Usage {
            peak_memory_with_cache_bytes: Some(with_cache),
            ..usage("n1", 1000, 2.0, 2.0)
        };
        report(&[run("COMPLETED", &["n1"], 1000, 3)], &[measured]).notes
    };
    assert_eq!(notes(3 * GIB + GIB / 2), [""; 0]);
    assert!(notes(4 * GIB)[0].contains("can hide a memory peak"));
}

#[test]
fn an_agent_that_came_late_does_not_flatter_a_job() {
    let mut seen = usage("n1", 1900, 100.0, 1000.0);
    let cpu = |state, seen: &Usage| {
        report(
            &[run(state, &["n1"], 1000, 1000)],
            std::slice::from_ref(seen),
        )
        .efficiency
        .cpu
    };
    assert_eq!(cpu("COMPLETED", &seen), Some(0.5));
    seen.is_final = false;
    assert_eq!(cpu("RUNNING", &seen), Some(0.5));
}

#[test]
fn each_run_of_a_requeued_job_has_its_own_figures() {
    let runs = [
        run("REQUEUED", &["n1"], 1000, 10),
        run("COMPLETED", &["n1"], 1010, 10),
    ];
    let earlier = Usage {
        is_final: false,
        ..usage("n1", 1010, 5.0, 9.0)
    };
    let of_a_namesake = usage("n1", 5, 1.0, 99.0);
    let all = [
        usage("n1", 1010, 10.0, 20.0),
        earlier,
        usage("n1", 1000, 10.0, 1.0),
        of_a_namesake,
    ];
    let report = report(&runs, &all);
    let seconds = Vec::from_iter(report.jobs.iter().map(|job| job.cpu_seconds));
    assert_eq!(seconds, [Some(1.0), Some(20.0)]);
    assert_eq!(advice(&report), "");
}

#[test]
fn what_is_unknown_is_never_zero() {
    let (mut runs, one) = (
        [run("NODE_FAIL", &["n1", "n2"], 1000, 10)],
        [usage("n1", 1000, 10.0, 5.0)],
    );
    assert!(awaits(&runs, &one, 1011) && !awaits(&runs, &one, 2000));
    let job = &report(&runs, &one).jobs[0];
    assert_eq!(
        (job.efficiency, job.source),
        (Efficiency::default(), Source::None)
    );
    assert_eq!(
        Vec::from_iter(job.nodes.iter().map(|node| node.efficiency.cpu)),
        [Some(0.25), None]
    );
    runs[0].cpu_seconds = Some(10.0);
    let rough = report(&runs, &one);
    assert_eq!(
        (rough.efficiency.cpu, rough.efficiency.memory),
        (Some(0.25), None)
    );
    assert!(rough.notes[0].contains("from Slurm's accounting"));

    let waiting = report(&[AccountedRun::default()], &[]);
    assert_eq!(
        (waiting.jobs[0].cpu_seconds, waiting.notes.len()),
        (None, 0)
    );
}

#[test]
fn advice_names_the_option() {
    let said = |state, change: fn(&mut AccountedRun, &mut [Usage; 2])| {
        let mut run = run(state, &["n1", "n2"], 1000, 100);
        let mut all = ["n1", "n2"].map(|node| usage(node, 1000, 100.0, 200.0));
        change(&mut run, &mut all);
        advice(&report(&[run], &all))
    };
    let small = |_: &mut _, all: &mut [Usage; 2]| {
        all.iter_mut()
            .for_each(|record| record.peak_memory_bytes = Some(GIB))
    };
    assert_eq!(said("COMPLETED", |_, _| {}), "");
    assert!(said("COMPLETED", small).contains("--mem=1280M"));
    assert_eq!(said("FAILED", small), "");
    assert!(said("OUT_OF_MEMORY", |_, _| {}).contains("--mem=8G"));
    assert!(said("COMPLETED", |_, all| all[1].cpu_seconds = Some(0.1)).contains("--nodes=1"));
    assert!(
        said("TIMEOUT", |run, _| run.time_limit_seconds = Some(3600)).contains("--time=02:00:00")
    );
    assert!(
        said("COMPLETED", |run, _| run.time_limit_seconds = Some(3600)).contains("--time=00:10:00")
    );
    let one_idle = said("COMPLETED", |run, all| {
        run.gpus = 2;
        all[0].gpus = Vec::from([0.9, 0.0].map(|busy| GpuUsage {
            busy: Some(busy),
            samples: 6,
            ..GpuUsage::default()
        }));
    });
    assert!(one_idle.contains("--gpus=1"));
}

#[test]
fn only_an_id_reaches_sacct() {
    for good in ["7", "7_0", "7+1"] {
        assert!(super::check_id(good).is_ok(), "{good}");
    }
    for bad in [
        "",
        "0",
        "-a",
        "7,8",
        "7_",
        "+7",
        "7.batch",
        "7_1_2",
        "99999999999",
    ] {
        assert!(super::check_id(bad).is_err(), "{bad}");
    }
}
