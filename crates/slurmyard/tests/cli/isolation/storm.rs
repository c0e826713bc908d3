//! Seeded submissions, edits and cancellations by four users, with a controller restart in the middle.
//!
//! `STORM_STEPS` and `STORM_SEED` make it another storm.

use super::judge::History;
use super::{FILE, Tenants};
use crate::support::{assert_has, assert_lacks, eventually};

const PARTITIONS: [&str; 5] = ["open", "ci", "labs", "funded", "secure"];
/// Each user's accounts, groups and labels.
const USERS: [(&str, [&[&str]; 3]); 4] = [
    ("u1", [&["lab", "grant"], &["physics"], &["x"]]),
    ("u2", [&["lab"], &["physics"], &["x"]]),
    ("u3", [&["other"], &["chem"], &["x", "y"]]),
    ("u4", [&["grant"], &["physics", "chem"], &["y"]]),
];
const STEPS_PER_CALL: usize = 20;

/// It notes the jobs whose files or processes it finds, and waits while the gate is shut.
const JOB: &str = r#"#!/bin/sh
look() {
    { ls /run/lock; cat /proc/[0-9]*/cmdline | tr '\0' '\n'; } 2>/dev/null |
        sed -nE "s,^(left-|/.*/job0*)([0-9]+)(/slurm_script)?\$,$SLURM_JOB_ID \2,p" >>/home/storm/saw-$SLURM_JOB_ID
}
: >/run/lock/left-$SLURM_JOB_ID
flock -s /home/storm/gate sleep 1
look
"#;
const SHUT: &str = "systemd-run -q --unit=gate flock /home/storm/gate sleep infinity
    while flock -ns /home/storm/gate true; do sleep 0.1; done";
/// Once the scheduler has filled the nodes.
const OPEN: &str = "sleep 2; systemctl stop gate";

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}

fn submission(dice: &mut Dice, [accounts, groups, labels]: [&[&str]; 3]) -> String {
    let partition = dice.pick(&PARTITIONS);
    let anybodys = dice.pick(&["physics", "chem", "x", "y"]);
    let request = match (partition, dice.below(10)) {
        (_, 0) => Some(anybodys),
        ("labs", 2..) => Some(dice.pick(groups)),
        ("secure", 2..) => Some(dice.pick(labels)),
        _ => None,
    };
    let request = request.map_or(String::new(), |label| {
        format!("-J {label} --mcs-label={label}")
    });
    let account = dice.pick(&[accounts, accounts, accounts, &["lab"]].concat());
    let other = format!("-p {partition},{}", dice.pick(&PARTITIONS));
    let odd = [
        "--hold",
        "--hold",
        "--oversubscribe",
        "--exclusive=user",
        "--exclusive=mcs",
        "--array=1-2",
        "-N2",
        "-c2",
        &other,
    ];
    let odd = dice.pick(&[&odd[..], &[""; 6]].concat());
    format!(
        "sbatch --parsable -t 5 -o /dev/null -p {partition} -A {account} {request} {odd} /home/storm/job"
    )
}

/// Each is one command of one user, which Slurm may refuse.
fn steps(seed: u64, count: usize) -> Vec<String> {
    let (mut dice, mut submitted) = (Dice(seed), Vec::new());
    let step = |number| {
        let (user, command) = if submitted.len() < 5 || dice.below(10) < 6 {
            let (user, rights) = dice.pick(&USERS);
            submitted.push((user, number));
            (user, format!("{} >{number}", submission(&mut dice, rights)))
        } else {
            let (user, earlier) = dice.pick(&submitted[submitted.len() - 5..]);
            let job = format!("$(cat {earlier})");
            let partition = format!("update job={job} partition={}", dice.pick(&PARTITIONS));
            let account = format!("update job={job} account={}", dice.pick(&["lab", "grant"]));
            let command = match dice.below(8) {
                0 => format!("scancel {job}"),
                1 => format!("scontrol release {job}"),
                2 => format!("scontrol requeue {job}"),
                3 | 4 => format!("scontrol {account}"),
                _ => format!("scontrol {partition}"),
            };
            (user, command)
        };
        format!("setpriv --reuid={user} --regid={user} --init-groups {command} || true")
    };
    (0..count).map(step).collect()
}

/// Gives its history, and what its jobs saw.
fn blow(cluster: &Tenants, steps: &[String]) -> (History, String) {
    let first = cluster.submit("u1", "--hold");
    cluster.clear();
    cluster.root(&format!(
        "rm -rf /home/storm; install -d -m 1777 /home/storm; cd /home/storm; touch gate\ncat >job <<'END'\n{JOB}END"
    ));
    let calls = Vec::from_iter(steps.chunks(STEPS_PER_CALL));
    for (index, steps) in calls.iter().enumerate() {
        let is_middle = index == (calls.len() - 1) / 2;
        let steps = format!("cd /home/storm\n{}", steps.join("\n"));
        cluster.root(&match is_middle {
            true => format!("{SHUT}\n{steps}\nsystemctl restart slurmctld\n{OPEN}"),
            false => steps,
        });
    }
    let hurry = "squeue -hr -t PD -o '%i %r' | while read -r job reason; do case $reason in
            JobHeld*) scontrol release $job ;; BeginTime) scontrol update job=$job starttime=now ;;
        esac || true; done; sleep 1; squeue -hr | wc -l";
    let left = || cluster.root(hurry).parse::<usize>().unwrap();
    let mut before = left();
    while before > 0 {
        let most = before;
        eventually("true", || {
            before = left();
            (before < most).to_string()
        });
    }
    let history = History::read(cluster, first.parse().unwrap());
    (history, cluster.root("cat /home/storm/saw-*"))
}

#[test]
#[ignore = "needs root"]
fn a_storm_mixes_tenants_only_without_isolation() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let steps = steps(setting("STORM_SEED", 1) as u64, setting("STORM_STEPS", 60));
    let nodes = if steps.len() > 200 {
        "n[1-4]"
    } else {
        "n[1-2]"
    };
    let file = FILE.replace("n[1-2]", nodes);
    let cluster = Tenants::up(&file);

    let (history, saw) = blow(&cluster, &steps);
    assert_eq!(history.overlaps(), [""; 0]);
    assert_eq!(history.foreign(&saw), [""; 0]);
    let runs = PARTITIONS.map(|name| history.0.iter().filter(|job| job.partition == name).count());
    assert!(!runs.contains(&0), "{runs:?}");
    assert_has(&cluster.0.ok("tenants --audit"), "No node was shared");
    assert_lacks(
        &cluster.0.ok("logs slurmyard-daemon"),
        "more than one tenant",
    );
    let pairs = history.together().count();
    println!(
        "with isolation: {runs:?} runs, {pairs} pairs on a node together, none of two tenants"
    );

    let policies =
        ["user", "group", "account", "label"].map(|policy| format!(", isolate = \"{policy}\""));
    cluster
        .0
        .write(&policies.iter().fold(file, |file, it| file.replace(it, "")));
    cluster.0.ok("up");
    let (history, saw) = blow(&cluster, &steps);
    let mixed = history
        .together()
        .filter(|(one, other)| one.tenant != other.tenant);
    let (mixed, sightings) = (mixed.count(), history.foreign(&saw).len());
    println!(
        "without: {} runs, {mixed} pairs of two tenants, {sightings} sightings",
        history.0.len()
    );
    assert!(mixed > 0 && sightings > 0);
}
