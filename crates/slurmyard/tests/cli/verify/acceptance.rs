//! Real MPI and real HPL, on small problems, with tolerances that no load can exceed, and one node slowed far beyond that.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Project, REPOSITORY, assert_has, assert_lacks, binary, eventually};

const FILE: &str = "
cluster.name = 'verify'
users.u1 = { uid = 2001, accounts = ['lab'] }
image.packages = ['hpcc', 'libopenblas0-serial']
nodesets.cpu = { names = 'n[1-3]', cpus = 1, memory = '1G', gpus = 1 }
partitions.batch = { nodesets = ['cpu'], default = true }
partitions.other = { nodesets = ['cpu'] }
fleet.replace_after = '1h'

[verify]
nb = 64
memory_percent = 1
hpl_tolerance = 100
bandwidth_tolerance = 100
latency_tolerance = 1_000_000_000
";

#[test]
#[ignore = "needs root"]
fn verify_tests_what_it_is_asked_to_and_names_the_culprit() {
    let cluster = Project::with(FILE);
    cluster.ok("up --yes");
    passes_on_part_of_another_partition(&cluster);
    works_for_a_user_with_no_file(&cluster);
    fails_a_cluster_that_is_bad_everywhere(&cluster);
    names_a_slow_node(&cluster);
    cancels_its_jobs_when_interrupted(&cluster);
    drains_a_node_at_fault(&cluster);
    outlasts_a_node_that_hangs(&cluster);
}

fn run(cluster: &Project, args: &str, code: i32) -> Value {
    let ran = cluster.run(&format!("verify --quick --json {args}"));
    assert_eq!(ran.code, code, "{ran:?}");
    serde_json::from_str(&ran.stdout).unwrap()
}

/// One field of each item of a list.
fn each(run: &Value, list: &str, field: &str) -> Value {
    let items = run[list].as_array().unwrap().iter();
    items.map(|item| item[field].clone()).collect()
}

fn passes_on_part_of_another_partition(cluster: &Project) {
    let run = run(cluster, "-p other -w n[2-3] --html r.html --junit r.xml", 0);
    assert_eq!(each(&run, "tests", "outcome"), json!(vec!["passed"; 5]));
    assert_has(&run["tests"][2]["detail"].to_string(), "uses tcp on eth0");
    assert_has(&run["tests"][4]["detail"].to_string(), "residual passed");
    let id = run["id"].as_str().unwrap();
    let jobs = format!(
        "sacct -nXP -o jobname%99,partition,nodelist | grep {id} | cut -d'|' -f2- | LC_ALL=C sort -u"
    );
    eventually("other|n2\nother|n3\nother|n[2-3]", || {
        cluster.root("ctl", &jobs)
    });
    assert_has(&cluster.read("r.xml"), r#"tests="5" failures="0""#);
    let report = cluster.read("r.html");
    assert_eq!(report.matches("<svg").count(), 5);
    assert_lacks(&report, "http");
    cluster.ok("verify --show last --html kept.html");
    assert_eq!(cluster.read("kept.html"), report);
    assert_has(&cluster.ok("verify --list"), id);
    assert_has(&cluster.run("verify -p nowhere").fails(2), "no partition");
}

fn works_for_a_user_with_no_file(cluster: &Project) {
    // A user has the default tolerances, so under load it may well find a slow pair.
    let run = cluster.shell(
        "--user u1",
        "slurmyard verify pingmatrix --quick --pace together --json",
    );
    let run: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
    assert_eq!(run["tests"][0]["outcome"], "passed", "{run}");
    assert_has(
        &run["tests"][1]["detail"].to_string(),
        "3 pairs in 3 rounds",
    );
    let alone = cluster.user("slurmyard verify pingpong pingmatrix hpl-all -w n1");
    assert_eq!(
        alone.matches("skipped  the test needs two nodes").count(),
        3,
        "{alone}"
    );

    let source = std::fs::read_to_string(format!(
        "{REPOSITORY}/crates/tools/src/verify/network/ping.c"
    ));
    let compile =
        "exec -- mpicc -std=gnu11 -Wall -Wextra -Wconversion -Werror -O2 -c -o /dev/null -x c -";
    cluster.with_input(compile, &source.unwrap()).ok();
}

fn fails_a_cluster_that_is_bad_everywhere(cluster: &Project) {
    cluster.append("min_bandwidth = 1e9\ntransport = 'rdma'");
    let run = run(cluster, "pingmatrix -p other --drain --junit r.xml", 1);
    assert_eq!(
        each(&run, "findings", "culprit"),
        json!(["cluster", "cluster"])
    );
    assert_eq!(run["drained"], json!([]));
    assert!(run["compared_with"].is_string() && run["figures"][0]["before"].is_number());
    assert_has(&cluster.read("r.xml"), "and should use rdma</failure>");
    cluster.write(FILE);
    let run = self::run(cluster, "hpl-solo --xhpl /no/xhpl --drain", 1);
    assert_has(
        &run["findings"][0]["problem"].to_string(),
        "/no/xhpl: not found",
    );
    assert_eq!(run["drained"], json!([]));
}

fn cancels_its_jobs_when_interrupted(cluster: &Project) {
    let job = cluster.start_job("-w n1");
    let queue = || cluster.user("squeue -h -w n1 -o %u; squeue -h -t PD -o %u");
    // Tests that run in the background hand down an ignored SIGINT.
    let args = [
        "--default-signal=INT",
        binary(),
        "verify",
        "smoke",
        "-w",
        "n1",
    ];
    let mut verify = cluster.program("env").args(args).spawn().unwrap();
    eventually("u1\nroot", queue);
    kill_process(Pid::from_child(&verify), Signal::INT).unwrap();
    assert!(!verify.wait().unwrap().success());
    eventually("u1", queue);

    let run = run(cluster, "smoke -w n1 --wait 1s --drain", 1);
    assert_has(
        &run["findings"][0]["problem"].to_string(),
        "the job waited for 1 s",
    );
    assert_eq!(run["drained"], json!([]));
    cluster.finish_job(&job);
}

/// Among three nodes, most pairs would include the slow node.
fn names_a_slow_node(cluster: &Project) {
    cluster.edit("n[1-3]", "n[1-4]");
    cluster.edit("bandwidth_tolerance = 100", "bandwidth_tolerance = 90");
    cluster.ok("up --yes");
    cluster.root(
        "n4",
        "tc qdisc add dev eth0 root tbf rate 20mbit burst 32k latency 500ms",
    );
    let run = run(cluster, "pingmatrix", 1);
    assert_has(&each(&run, "findings", "subject").to_string(), "node n4");
    cluster.write(FILE);
    cluster.ok("up --yes");
}

fn drains_a_node_at_fault(cluster: &Project) {
    cluster.root("n2", "sed -i /^u1:/d /etc/passwd");
    let run = run(cluster, "smoke --drain", 1);
    assert_eq!(each(&run, "findings", "subject"), json!(["node n2"]));
    assert_has(
        &cluster.node("n2", "reason"),
        "slurmyard verify: smoke: the user u1 is unknown",
    );
}

fn outlasts_a_node_that_hangs(cluster: &Project) {
    cluster.ok("fault hang n3");
    let run = run(cluster, "-w n3 --patience 10s", 1);
    assert_eq!(run["findings"][0]["subject"], "node n3", "{run}");
}
