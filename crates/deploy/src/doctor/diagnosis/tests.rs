//! Tests that the diagnosis names each cause and leaves out the symptoms.

use super::*;

const NOW: f64 = 1_800_000_000.0;

/// A controller and two nodes, all well.
fn healthy() -> Evidence {
    let machine = |name: &str| {
        let found = Examination {
            clock: (NOW + 0.1, NOW + 0.2),
            fullest: ("/".into(), 5000),
            services: [("munge".into(), "active".into())].into(),
            names: [("ctl".into(), vec!["10.0.0.1".into()])].into(),
            munge_key: Some("key".into()),
            credential: Some(Ok(())),
            controller: Some(Ok(())),
            ..Examination::default()
        };
        let (sent, received) = (NOW, NOW + 0.3);
        MachineResult {
            name: name.into(),
            reply: Ok(Reply {
                sent,
                received,
                found,
            }),
        }
    };
    Evidence {
        control: "ctl".into(),
        addresses: [("ctl".into(), Some("10.0.0.1".into()))].into(),
        munge_key: "key".into(),
        authority: "authority".into(),
        is_unfinished: false,
        is_queue_unsettled: false,
        bad_copy: None,
        borrowed: HashSet::new(),
        has_all_nodes: true,
        held_by_audit: Vec::new(),
        fleet: Ok(Default::default()),
        nodes: Ok(Vec::new()),
        partitions: Vec::new(),
        machines: ["ctl", "n1", "n2"].map(machine).into(),
    }
}

fn reply(evidence: &mut Evidence, place: usize) -> &mut Reply {
    evidence.machines[place].reply.as_mut().unwrap()
}

fn shut_out(evidence: &mut Evidence, place: usize) {
    let found = &mut reply(evidence, place).found;
    found.credential = Some(Err("Invalid credential".into()));
    found.controller = Some(Err("DOWN".into()));
}

fn verdict(evidence: &Evidence) -> Vec<String> {
    let line = |finding: &Finding| {
        format!(
            "{:?} {:?} {}",
            finding.severity,
            finding.link,
            finding.machines.join(",")
        )
    };
    diagnose(evidence).iter().map(line).collect()
}

#[test]
fn a_drained_node_is_a_warning_only_if_somebody_chose_that_and_another_serves() {
    let node = |name: &str, reason: Option<&str>| Node {
        name: name.into(),
        state: reason.map_or("idle", |_| "idle+drain").parse().unwrap(),
        reason: reason.map(String::from),
        cpus: 1,
        allocated_cpus: 0,
        memory_mib: 1,
    };
    let with = |first, second| {
        let nodes = Ok(vec![node("n1", first), node("n2", second)]);
        verdict(&Evidence { nodes, ..healthy() })
    };
    assert_eq!(with(Some("bad fan"), None), ["Warning Slurm n1"]);
    assert_eq!(
        with(Some("bad fan"), Some("bad fan")),
        ["Broken Slurm n1,n2"]
    );
    for reason in [
        proto::tenants::DRAIN_REASON,
        "Prolog error",
        "Kill task failed",
    ] {
        assert_eq!(with(Some(reason), None), ["Broken Slurm n1"]);
    }
    let held_by_audit = vec!["7".into()];
    assert_eq!(
        verdict(&Evidence {
            held_by_audit,
            ..healthy()
        }),
        ["Broken Slurm "]
    );
}

#[test]
fn maintenance_of_every_node_is_no_health() {
    let with = |states: [&str; 2]| {
        let node = |(state, name): (&str, &str)| Node {
            name: name.into(),
            state: state.parse().unwrap(),
            reason: None,
            cpus: 1,
            allocated_cpus: 0,
            memory_mib: 1,
        };
        let nodes = Ok(states.into_iter().zip(["n1", "n2"]).map(node).collect());
        verdict(&Evidence { nodes, ..healthy() })
    };
    assert_eq!(with(["idle+maintenance", "idle"]), [""; 0]);
    assert_eq!(with(["idle+maintenance"; 2]), ["Broken Slurm n1,n2"]);
}

#[test]
fn a_machine_that_was_never_set_up_is_blamed_and_not_what_it_lacks() {
    let mut evidence = healthy();
    shut_out(&mut evidence, 0);
    let found = &mut reply(&mut evidence, 0).found;
    (found.is_blank, found.names) = (true, [("ctl".into(), Vec::new())].into());
    assert_eq!(verdict(&evidence), ["Broken Machine ctl"]);
}

#[test]
fn a_service_that_keeps_failing_is_broken_and_stuck_mail_warns() {
    let mut evidence = healthy();
    let found = &mut reply(&mut evidence, 0).found;
    found.problems = [("slurmyard-exports".into(), "no answer".into())].into();
    found.stuck_mails = 2;
    assert_eq!(
        verdict(&evidence),
        ["Broken Service ctl", "Warning Service ctl"]
    );
}

#[test]
fn an_edited_slurm_conf_is_blamed_and_not_the_daemons_that_it_hides() {
    let mut evidence = healthy();
    let found = &mut reply(&mut evidence, 0).found;
    found.has_edited_conf = true;
    (found.controller, found.accounting) = (Some(Err("fatal".into())), Some(Err("fatal".into())));
    assert_eq!(verdict(&evidence), ["Broken State ctl"]);
}

#[test]
fn a_wrong_clock_is_blamed_and_not_the_munge_that_it_breaks() {
    let mut evidence = healthy();
    assert_eq!(verdict(&evidence), [""; 0]);
    reply(&mut evidence, 1).found.clock = (NOW - 400.0, NOW - 399.9);
    shut_out(&mut evidence, 1);
    reply(&mut evidence, 2).found.clock = (NOW + 10.0, NOW + 10.1);
    assert_eq!(verdict(&evidence), ["Broken Clock n1", "Warning Clock n2"]);
    assert_eq!(
        diagnose(&evidence)[0].problem,
        "the clock is 400 s behind ctl's"
    );
}

#[test]
fn neither_a_slow_answer_nor_the_operators_clock_is_skew() {
    let mut evidence = healthy();
    let slow = reply(&mut evidence, 1);
    (slow.found.clock, slow.received) = ((NOW + 70.0, NOW + 71.0), NOW + 140.0);
    for place in 0..3 {
        let reply = reply(&mut evidence, place);
        (reply.sent, reply.received) = (reply.sent + 9000.0, reply.received + 9000.0);
    }
    assert_eq!(verdict(&evidence), [""; 0]);
}

#[test]
fn the_controllers_wrong_key_is_not_blamed_on_the_nodes() {
    let mut evidence = healthy();
    shut_out(&mut evidence, 1);
    shut_out(&mut evidence, 2);
    assert_eq!(verdict(&evidence), ["Broken Munge n1,n2"]);
    reply(&mut evidence, 0).found.munge_key = Some("other".into());
    assert_eq!(verdict(&evidence), ["Broken Munge ctl"]);
}

#[test]
fn the_network_is_blamed_only_while_the_controller_answers() {
    let mut evidence = healthy();
    reply(&mut evidence, 2).found.controller = Some(Err("DOWN".into()));
    assert_eq!(verdict(&evidence), ["Broken Network n2"]);
    reply(&mut evidence, 0).found.controller = Some(Err("DOWN".into()));
    assert_eq!(verdict(&evidence), ["Broken Slurm ctl"]);
    let services = &mut reply(&mut evidence, 0).found.services;
    services.insert("slurmctld".into(), "failed".into());
    assert_eq!(verdict(&evidence), ["Broken Service ctl"]);
}

#[test]
fn a_certificate_warns_before_it_expires_and_a_disk_before_it_fills() {
    let mut evidence = healthy();
    for (place, days, free) in [(0, 90, 5000), (1, 10, 500), (2, -1, 50)] {
        let found = &mut reply(&mut evidence, place).found;
        let validity = Some((0, NOW as i64 + days * 24 * 60 * 60));
        found.certificates.insert("/web.pem".into(), validity);
        found.fullest.1 = free;
    }
    assert_eq!(
        verdict(&evidence),
        [
            "Broken Disk n2",
            "Broken Certificate n2",
            "Warning Disk n1",
            "Warning Certificate n1"
        ]
    );
}

#[test]
fn what_could_not_be_asked_is_broken() {
    let mut evidence = healthy();
    evidence.nodes = Err("unexpected output".into());
    assert_eq!(verdict(&evidence), ["Broken Slurm ctl"]);
    evidence.fleet = Err("it did not answer".into());
    evidence.machines[1].reply = Err("it is stopped".into());
    assert_eq!(
        verdict(&evidence),
        ["Broken Machine n1", "Broken Fleet ctl", "Broken Slurm ctl"]
    );
}

#[test]
fn a_check_that_could_not_be_made_is_no_health() {
    let mut evidence = healthy();
    let error = crate::slurm_conf::in_last_good(b"{").unwrap_err();
    reply(&mut evidence, 0).found.unreadable = vec![error.to_string()];
    assert_eq!(verdict(&evidence), ["Broken State ctl"]);
}

#[test]
fn the_network_is_not_blamed_for_a_node_that_is_new_or_was_just_replaced() {
    let status = |id: &str| {
        let machine = ::fleet::Machine {
            id: id.into(),
            ..Default::default()
        };
        let report = proto::daemon::NodeReport {
            machine: Some(machine),
            ..Default::default()
        };
        Status {
            nodes: [("n2".into(), report)].into(),
            ..Status::default()
        }
    };
    let mut evidence = Evidence {
        fleet: Ok(status("old")),
        ..healthy()
    };
    let unconfigured = "fatal: Could not establish a configuration source";
    reply(&mut evidence, 2).found.controller = Some(Err(unconfigured.into()));
    assert_eq!(verdict(&evidence), ["Broken Slurm n2"]);
    reply(&mut evidence, 2).found.controller = Some(Err("DOWN".into()));
    evidence.forget_replaced(&status("old"));
    assert_eq!(verdict(&evidence), ["Broken Network n2"]);
    evidence.forget_replaced(&status("new"));
    assert_eq!(verdict(&evidence), [""; 0]);
}
