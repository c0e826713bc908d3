//! The client against replies in the shape that Slurm 22.05 and 24.11 give.

use std::sync::Mutex;

use super::*;

/// Answers each command by the first key that it contains. `¦` stands for the random separator.
#[derive(Default)]
pub(crate) struct Canned {
    replies: Vec<(&'static str, Output)>,
    pub calls: Mutex<Vec<String>>,
}

impl Canned {
    pub fn prints(self, key: &'static str, stdout: &str) -> Self {
        self.exits(key, 0, stdout, "")
    }

    pub fn exits(mut self, key: &'static str, code: i32, stdout: &str, stderr: &str) -> Self {
        self.replies.push((
            key,
            Output {
                code,
                stdout: stdout.to_owned(),
                stderr: stderr.to_owned(),
            },
        ));
        self
    }
}

impl Runner for Canned {
    fn run(
        &self,
        argv: &[String],
        _env: &[(String, String)],
        _stdin: &str,
    ) -> Result<Output, String> {
        let command = argv.join(" ");
        self.calls.lock().unwrap().push(command.clone());
        let (_, reply) = self
            .replies
            .iter()
            .find(|(key, _)| command.contains(key))
            .ok_or("timed out")?;
        let mark = command.rsplit('_').nth(1).unwrap_or_default();
        Ok(Output {
            stdout: reply.stdout.replace('¦', &format!("_{mark}_")),
            ..reply.clone()
        })
    }
}

fn names(text: &str) -> Vec<String> {
    text.split(' ').map(str::to_owned).collect()
}

#[test]
fn only_nodes_that_may_differ_are_asked_for_one_by_one() {
    let slurm = Canned::default()
        .prints("--nodes n[3-4]", "n3¦mixed¦1/3/0/4¦9¦none¦\nn4¦mixed¦3/1/0/4¦9¦none¦\nn4¦mixed¦3/1/0/4¦9¦none¦\n")
        .prints("--exact", "n[1,10]¦idle¦0/8/0/8¦9¦none¦\nn[3-4]¦mixed¦4/4/0/8¦9¦none¦\nn[2,9]¦allocated¦8/0/0/8¦9¦none¦\n");
    let nodes = Client::new(&slurm).partitions_nodes().unwrap();
    let line = |node: &Node| format!("{}:{}/{}", node.name, node.allocated_cpus, node.cpus);
    assert_eq!(
        Vec::from_iter(nodes.iter().map(line)),
        names("n1:0/4 n2:4/4 n3:1/4 n4:3/4 n9:4/4 n10:0/4")
    );
}

#[test]
fn nodes_are_listed_once_even_without_a_partition() {
    let slurm = Canned::default()
        .prints("sinfo", "n1¦mixed¦1/3/0/4¦1000¦none¦\nn2¦idle+drain¦0/0/4/4¦1000¦a|b\nc¦\nn1¦mixed¦1/3/0/4¦1000¦none¦\n")
        .prints(
            "show nodes",
            "NodeName=n1 CPUAlloc=1 CPUTot=4 RealMemory=1000 State=MIXED Partitions=a,b\n\
             NodeName=lone CPUAlloc=0 CPUTot=2 RealMemory=500 State=IDLE+DRAIN Owner=N/A \
             Reason=State=DOWN [rack 4] [root@2026-01-02T03:04:05] Comment=x\n",
        );
    let node =
        |name: &str, state: &str, reason: Option<&str>, allocated_cpus, cpus, memory_mib| Node {
            name: name.to_owned(),
            state: state.parse().unwrap(),
            reason: reason.map(str::to_owned),
            cpus,
            allocated_cpus,
            memory_mib,
        };
    let expected = [
        node("n1", "mixed", None, 1, 4, 1000),
        node("n2", "idle+drain", Some("a|b\nc"), 0, 4, 1000),
        node("lone", "idle+drain", Some("State=DOWN [rack 4]"), 0, 2, 500),
    ];
    assert_eq!(Client::new(&slurm).nodes().unwrap(), expected);
}

#[test]
fn node_states_tell_what_a_node_can_do() {
    for (text, idle, responding) in [
        ("idle", true, true),
        ("idle+cloud+flag_of_the_future", true, true),
        ("mixed", false, true),
        ("idle+drain", false, true),
        ("idle+maintenance+reserved", false, true),
        ("idle+completing", false, true),
        ("idle+not_responding", false, false),
        ("idle+cloud+powered_down", false, false),
        ("unknown", false, false),
    ] {
        let state: NodeState = text.to_uppercase().parse().unwrap();
        assert_eq!(state.to_string(), text);
        assert_eq!(
            (state.is_idle(), state.is_responding()),
            (idle, responding),
            "{text}"
        );
    }
    let broken: NodeState = "down+drain+invalid_reg".parse().unwrap();
    assert!(broken.is_down() && broken.is_drained() && broken.is_invalid());
}

#[test]
fn jobs_come_with_their_nodes_expanded() {
    let slurm = Canned::default().prints(
        "squeue",
        "1¦u1¦lab¦normal¦batch¦RUNNING¦n[1-2]¦¦¦(null)¦(null)¦(null)¦N/A¦N/A¦N/A¦N/A¦\n\
         2_[1-5]¦u2¦(null)¦(null)¦a,b¦PENDING¦¦n3¦n[1-]¦lab¦x:2,y@db¦[f*2&g]|h¦gres/gpu:a100=2¦gres:nic:1,gres/mps¦N/A¦cpu=2¦\n",
    );
    let jobs = Client::new(&slurm).jobs().unwrap();
    assert_eq!(
        (&jobs[0].nodes, jobs[0].is_waiting()),
        (&names("n1 n2"), false)
    );
    let waiting = Job {
        id: "2_[1-5]".into(),
        user: "u2".to_owned(),
        partition: "a,b".to_owned(),
        state: "PENDING".to_owned(),
        named_nodes: names("n3 n[1-]"),
        licenses: names("x y@db"),
        features: names("f g h"),
        gres: names("gpu:a100 nic mps"),
        mcs_label: Some("lab".into()),
        ..Job::default()
    };
    assert_eq!((&jobs[1], jobs[1].is_waiting()), (&waiting, true));
    assert_eq!(jobs[0].mcs_label.as_deref(), Some(""));
}

#[test]
fn a_parked_job_keeps_its_stored_form() {
    let stored = r#"{"id":"2_[1-5]","user":"u","account":"","qos":"","partitions":["a","b"],"state":"PENDING","nodes":[],"named_nodes":["n3"]}"#;
    let job: Job = serde_json::from_str(stored).unwrap();
    assert_eq!((job.partition.as_str(), &job.mcs_label), ("a,b", &None));
    assert_eq!(serde_json::to_string(&job).unwrap(), stored);
}

#[test]
fn an_older_squeue_is_asked_for_the_excluded_nodes_by_letter() {
    let slurm = Canned::default().prints("%x", "2_[2-5]¦n[1-2]¦\n").exits(
        "squeue",
        0,
        "2_[1-5]¦u2¦¦¦a¦PENDING¦¦n3¦¦¦¦¦¦¦¦¦\n",
        "squeue: error: Invalid job format specification: ExcNodes",
    );
    let jobs = Client::new(&slurm).jobs().unwrap();
    assert_eq!(jobs[0].named_nodes, names("n3 n1 n2"));
}

#[test]
fn the_separator_is_new_each_time() {
    let slurm = Canned::default().prints("squeue", "");
    for _ in 0..2 {
        assert_eq!(Client::new(&slurm).jobs(), Ok(vec![]));
    }
    let calls = slurm.calls.lock().unwrap();
    assert_ne!(calls[0], calls[1]);
}

#[test]
fn odd_output_is_an_error_and_not_an_empty_list() {
    for stdout in [
        "JOBID USER\n",
        "1¦u1¦\n",
        "1¦u1¦a¦q¦p¦RUNNING¦n[1-¦¦¦¦¦¦¦¦¦¦\n",
    ] {
        let slurm = Canned::default().prints("s", stdout);
        let client = Client::new(&slurm);
        assert!(
            matches!(client.jobs(), Err(Error::Unreadable { .. })),
            "{stdout}"
        );
        assert!(
            matches!(client.nodes(), Err(Error::Unreadable { .. })),
            "{stdout}"
        );
        assert!(
            matches!(client.reservations(), Err(Error::Unreadable { .. })),
            "{stdout}"
        );
    }
}

#[test]
fn errors_name_the_command_and_its_complaint() {
    let slurm = Canned::default().exits("update", 1, "", "Invalid partition name\n");
    let client = Client::new(&slurm);
    assert_eq!(
        client
            .set_partition_state("x", "UP")
            .unwrap_err()
            .to_string(),
        "`scontrol update PartitionName=x State=UP` failed: Invalid partition name"
    );
    assert_eq!(
        client.ping().unwrap_err().to_string(),
        "could not run `scontrol ping`: timed out"
    );
}

#[test]
fn ping_goes_by_the_words_and_not_the_exit_code() {
    let down = "Slurmctld(primary) at a is DOWN\n";
    assert!(
        Client::new(&Canned::default().prints("ping", down))
            .ping()
            .is_err()
    );
    let backup = format!("{down}Slurmctld(backup) at b is UP\n");
    assert_eq!(
        Client::new(&Canned::default().exits("ping", 1, &backup, "")).ping(),
        Ok(())
    );
}

#[test]
fn partition_states_are_spelled_as_scontrol_takes_them() {
    let slurm = Canned::default().prints("sinfo", "a¦up¦\nb¦inact¦\n");
    let partitions = Client::new(&slurm).partitions().unwrap();
    assert_eq!(
        [&partitions[0].state, &partitions[1].state],
        ["UP", "INACTIVE"]
    );
}

#[test]
fn reservations_may_have_odd_names_and_no_nodes() {
    let slurm = Canned::default().prints(
        "reservations",
        "ReservationName=r 1 StartTime=x Nodes=n[1-2] NodeCnt=2 PartitionName=(null) Flags=\n\
         ReservationName=r2 StartTime=x Nodes=(null) NodeCnt=0 PartitionName=batch Flags= Users=-a,-b Groups=(null) Licenses=m:2\n",
    );
    let expected = [
        Reservation {
            name: "r 1".to_owned(),
            nodes: names("n1 n2"),
            ..Reservation::default()
        },
        Reservation {
            name: "r2".to_owned(),
            nodes: vec![],
            partition: Some("batch".to_owned()),
            users: names("a b"),
            licenses: names("m"),
            ..Reservation::default()
        },
    ];
    assert_eq!(Client::new(&slurm).reservations().unwrap(), expected);
    let none = Canned::default().prints("reservations", "No reservations in the system\n");
    assert_eq!(Client::new(&none).reservations(), Ok(vec![]));
}

#[test]
fn draining_folds_names_and_does_nothing_for_none() {
    let slurm = Canned::default().prints("update", "");
    Client::new(&slurm).drain(&[], "why").unwrap();
    Client::new(&slurm)
        .drain(&names("n1 n2"), "new image")
        .unwrap();
    assert_eq!(
        *slurm.calls.lock().unwrap(),
        [r#"scontrol update NodeName=n[1-2] State=DRAIN Reason="new image""#]
    );
}

#[test]
fn resuming_fails_only_if_a_node_stays_out_of_service() {
    let slurm = Canned::default()
        .exits(
            "update",
            1,
            "",
            "slurm_update error: Invalid node state specified",
        )
        .prints(
            "sinfo",
            "n1¦idle¦0/1/0/1¦1¦none¦\nn2¦idle+drain+invalid_reg¦0/0/1/1¦1¦Low RealMemory¦\n",
        )
        .prints("show nodes", "NodeName=n1 Partitions=a\n");
    assert_eq!(Client::new(&slurm).resume(&names("n1")), Ok(()));
    assert!(Client::new(&slurm).resume(&names("n1 n2")).is_err());
}
