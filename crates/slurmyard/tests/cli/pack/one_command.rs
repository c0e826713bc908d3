//! What a single command and its caller see.

use super::{PACK, arrived, job_of};
use crate::support::{Project, REPOSITORY, Ran, assert_has, eventually};

fn pack(project: &Project, rest: &str) -> Ran {
    project.shell("--user u1", &format!("{PACK} {rest}"))
}

/// Starts a caller in the background, and returns the command's job once `script` has said it.
fn start(project: &Project, options: &str, script: &str) -> String {
    project.user(&format!(
        "rm -f arrived code out
        ({PACK} {options} -- sh -c '{script}' >out 2>&1 & echo $! >pid; wait $! || echo $? >code) >/dev/null 2>&1 &"
    ));
    eventually("1", || arrived(project).len().to_string());
    arrived(project).remove(0)
}

const WAIT: &str = "echo $SLURM_JOB_ID >arrived; while :; do sleep 1; done";

fn ends_with(project: &Project, code: &str) -> String {
    eventually(code, || project.user("cat code 2>/dev/null || true"));
    project.user("cat out")
}

pub fn passes_through(project: &Project) {
    let ran = pack(project, "-- sh -c 'printf out; printf err >&2; exit 7'");
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (7, "out", "err"));
    let words = pack(project, r#"-- printf '[%s]' : '' 'a b' '$x' +1"#).ok();
    assert_eq!(words, "[:][][a b][$x][+1]");
    project.user(&format!(
        "head -c 300000 /dev/urandom >in
        {PACK} -- sh -c 'tee copy; cat copy >&2' <in >out 2>err; cmp in out; cmp in err"
    ));
    // As from inside another job, and with a function like `module`.
    let seen = project.user(&format!(
        r#"mkdir -p sub; cd sub; SLURM_JOB_ID=999 SLURM_NTASKS=3 SQUEUE_STATES=CD token=t \
        bash -c 'f() {{ echo $PWD $token $USER; }}; export -f f; {PACK} -- bash -c f'"#
    ));
    assert_eq!(seen, "/home/u1/sub t u1");
    assert_has(&pack(project, "-- no-such-program").fails(127), "not found");
    pack(project, "-- sh -c 'kill -SEGV $$'").fails(139);
    let endless = format!("{PACK} -- sh -c 'while echo line; do sleep 0.2; done'");
    let cut = format!("({endless} || echo $? >code) | head -n 1; cat code");
    assert_eq!(project.user(&cut), "line\n141");
    // Scripts end their helpers like this.
    pack(project, r#"-- sh -c 'trap "" TERM; kill 0'"#).ok();
}

pub fn has_its_own_limits(project: &Project) {
    let roomy = "--factor 4 --mem 100M";
    let neighbour = start(project, roomy, &format!("echo $TMPDIR >tmpdir; {WAIT}"));
    let hog = |size| {
        format!(
            "{roomy} -- sh -c 'echo $SLURM_JOB_ID; dd if=/dev/zero of=/dev/null bs={size} count=1 status=none'"
        )
    };
    assert_eq!(pack(project, &hog("20M")).ok(), neighbour);
    // The allocation has enough for this, and the command has not.
    let killed = pack(project, &hog("200M"));
    assert_eq!((killed.code, killed.stdout.trim()), (137, &*neighbour));
    assert_has(&killed.stderr, "out of its 100 MiB");

    let own = pack(
        project,
        &format!("{roomy} -- sh -c 'touch $TMPDIR/file; echo $TMPDIR'"),
    )
    .ok();
    let left = pack(
        project,
        &format!("{roomy} -- sh -c 'ls -d /tmp/pack.* | grep -v $TMPDIR'"),
    )
    .ok();
    assert_eq!(left, project.user("cat tmpdir"));
    assert_ne!(left, own);

    assert_has(
        &pack(project, &format!("{roomy} --time 1s -- sleep 1000")).fails(124),
        "out of time",
    );
    // The neighbour has lived through it all.
    project.user("test ! -e code; kill $(cat pid)");
    ends_with(project, "143");
}

pub fn gets_signals_and_dies_with_its_caller(project: &Project) {
    let traps = r#"for s in USR1 INT HUP; do trap "echo $s >>caught" $s; done; trap "exit 9" TERM"#;
    start(project, "", &format!("{traps}; {WAIT}"));
    for signal in ["USR1", "INT", "HUP"] {
        project.user(&format!("kill -{signal} $(cat pid)"));
        eventually(signal, || project.user("touch caught; tail -n 1 caught"));
    }
    project.user("kill -TERM $(cat pid)");
    ends_with(project, "9");

    let stubborn = format!(r#"trap "" TERM; setsid sleep 987 & echo $TMPDIR >tmpdir; {WAIT}"#);
    let job = start(project, "", &stubborn);
    let node = project.user(&format!("squeue -h -j {job} -o %N"));
    let sleepers = || project.root(&node, "pgrep -cfx 'sleep 987' || true");
    eventually("1", sleepers);
    project.user("kill -KILL $(cat pid)");
    eventually("0", sleepers);
    let look = format!(
        "srun --jobid {job} --overlap sh -c 'test -e $(cat tmpdir) && echo there || echo gone'"
    );
    eventually("gone", || project.user(&look));
    assert_eq!(job_of(project, ""), job);

    // As when the caller's host is reset: neither srun nor its helper gets to end the step.
    start(project, "", &stubborn);
    eventually("1", sleepers);
    project.user("srun=$(pgrep -P $(cat pid) -x srun); kill -s STOP -- -$srun; kill -s KILL -- -$srun $(cat pid)");
    eventually("0", sleepers);
}

pub fn tells_the_clusters_failures_apart(project: &Project) {
    assert_has(&pack(project, "-p nowhere -- true").fails(125), "nowhere");
    assert_has(
        &pack(project, "-p ci --time 1h -- true").fails(125),
        "limit of 30 minutes",
    );
    assert_has(
        &pack(project, "--failure-code 99 --mem 1T -- true").fails(99),
        "refused",
    );
    assert_has(
        &pack(project, "--chdir /nowhere -- true").fails(125),
        "no directory /nowhere",
    );

    // A command that takes its cancellation well has still not done its work.
    let job = start(project, "", &format!(r#"trap "exit 0" TERM; {WAIT}"#));
    project.root("ctl", &format!("scancel {job}"));
    assert_has(&ends_with(project, "125"), &format!("allocation {job}"));

    project.root("ctl", "scontrol update partition=ci state=down");
    let said = pack(project, "-p ci --queue-timeout 1s -- true").fails(125);
    assert_has(&said, "of waiting for allocation");
    assert_eq!(project.user("squeue -h -t PD"), "");
    project.root("ctl", "scontrol update partition=ci state=up");
}

pub fn serves_a_gitlab_runner(project: &Project) {
    let manual = std::fs::read_to_string(format!("{REPOSITORY}/docs/pack.md")).unwrap();
    let install = |key: &str, name: &str| {
        let line = manual
            .lines()
            .find(|line| line.starts_with(key))
            .expect(key);
        let file = line.rsplit('/').next().unwrap().trim_end_matches('"');
        let script = std::fs::read_to_string(format!("{REPOSITORY}/examples/{file}")).unwrap();
        let tee = format!("exec --user u1 -- tee {name}");
        project.with_input(&tee, &script).ok();
    };
    install("run_exec", "run.sh");
    install("config_exec", "config.sh");
    // Only with this does the runner put a job's slot in the path of its checkout.
    let config: serde_json::Value = serde_json::from_str(&project.user("sh config.sh")).unwrap();
    assert_eq!(config["builds_dir_is_shared"], true);

    let stage = |memory: &str, script: &str| {
        let runner =
            "BUILD_FAILURE_EXIT_CODE=1 SYSTEM_FAILURE_EXIT_CODE=2 BUILD_EXIT_CODE_FILE=code";
        let call = format!(
            "echo '{script}' >/tmp/stage; {runner} CUSTOM_ENV_CI_MEM={memory} sh run.sh /tmp/stage step_script"
        );
        project.shell("--user u1", &call)
    };
    assert_eq!(stage("100M", "echo $SLURM_JOB_PARTITION").ok(), "batch");
    stage("100M", "exit 42").fails(1);
    assert_eq!(project.user("cat code"), "42");
    stage("1T", "true").fails(2);
}
