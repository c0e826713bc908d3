//! The node operations that the daemon asks of the OpenStack provider.

use std::collections::BTreeSet;

use fleet::{Cause, Launch, Machine, MachineState, Progress};

use super::*;

fn nodes(rig: &Rig) -> Vec<String> {
    let mut names = rig.names("servers");
    names.retain(|name| name.contains("-cpu-"));
    names
}

#[test]
fn nodes_come_and_go_and_leave_no_port_or_volume() {
    let rig = Rig::with(|settings| settings.soft_deletes = true);
    let daemon = rig.up(&file("", "", "boot_disk_size = '20GiB'"));
    let before = rig.inventory();
    assert_eq!(create(&daemon, 0..7).done, daemon.pool().nodes[..7]);
    let machines = daemon.list();
    let addresses = BTreeSet::from_iter(
        machines
            .iter()
            .filter_map(|machine| machine.address.as_ref()),
    );
    assert_eq!(addresses.len(), 7);
    let is_right = |machine: &Machine| {
        machine.state == MachineState::Running
            && machine.template == daemon.pool().template
            && !machine.can_rebuild
    };
    assert!(machines.iter().all(is_right), "{machines:?}");

    rig.inject(Fault::Lock("demo-cpu-6".into()));
    let outcome = daemon.delete(&machines);
    assert!(outcome.done.len() == 6 && outcome.failure.unwrap().reason.contains("locked"));
    rig.inject(Fault::Clear);
    assert_eq!(daemon.delete(&machines).done.len(), 7);
    assert_eq!(rig.inventory(), before);
}

#[test]
fn a_boot_volume_that_nova_gave_up_on_goes_with_its_server() {
    let rig = Rig::new();
    let empty = rig.inventory();
    let cluster = file("", "", "boot_disk_size = '20GiB'");
    let daemon = rig.up(&cluster);
    let before = rig.inventory();
    rig.inject(Fault::SlowImageCopies { milliseconds: 1500 });
    let failure = create(&daemon, 0..2).failure.unwrap();
    assert!(failure.reason.contains("did not finish"), "{failure:?}");
    assert_eq!(rig.inventory(), before);

    // Likewise if the daemon stops before seeing the failure.
    (daemon
        .cloud
        .advance(&intent(Work::Create(daemon.launch(0..1)))))
    .unwrap();
    daemon.list_until(|all| all.iter().any(|machine| machine.trouble.is_some()));
    rig.down(&cluster, true).unwrap();
    assert_eq!(rig.inventory(), empty);
}

#[test]
fn an_intent_makes_each_server_once_though_replies_are_lost_and_the_daemon_restarts() {
    let rig = Rig::new();
    let mut daemon = rig.up(&plain());
    let (work, before) = (
        intent(Work::Create(daemon.launch(0..6))),
        rig.calls("servers.create"),
    );
    rig.misbehave("servers.create", 3, Misbehaviour::LoseReply);
    assert!(daemon.cloud.advance(&work).is_err());
    for _ in 0..2 {
        daemon.restart();
        assert_eq!(daemon.finish(&work).done.len(), 6);
    }
    assert_eq!(
        (rig.calls("servers.create") - before, nodes(&rig).len()),
        (6, 6)
    );
}

#[test]
fn a_shortage_names_its_choice_and_leaves_no_failed_server() {
    let rig = Rig::new();
    let daemon = rig.up(&file("", "", "machine_type = ['m1.medium', 'm1.large']"));
    rig.stockout("m1.medium", 2);
    let whole = Launch {
        all_or_none: true,
        ..daemon.launch(0..3)
    };
    let outcome = daemon.finish(&intent(Work::Create(whole)));
    assert_eq!((outcome.done.len(), nodes(&rig).len()), (0, 0));

    let outcome = create(&daemon, 0..3);
    let failure = outcome.failure.unwrap();
    assert_eq!(
        (failure.cause, &failure.choices[..]),
        (Cause::Stockout, &daemon.pool().choices[..1])
    );
    assert_eq!((outcome.done.len(), nodes(&rig)), (2, outcome.done));

    rig.quota("instances", 5);
    let next = Launch {
        choices: daemon.pool().choices[1..].into(),
        ..daemon.launch(3..6)
    };
    let outcome = daemon.finish(&intent(Work::Create(next)));
    assert_eq!(
        (outcome.done.len(), outcome.failure.unwrap().cause),
        (1, Cause::Quota)
    );

    let smaller = rig.up(&file("", "", "machine_type = 'm1.medium'"));
    let dropped = smaller
        .list()
        .into_iter()
        .filter(|machine| machine.template != smaller.pool().template);
    assert_eq!(
        Vec::from_iter(dropped.map(|machine| machine.choice.machine_type)),
        ["m1.large"]
    );
}

#[test]
fn bare_metal_is_given_time_and_is_withdrawn_with_its_job() {
    let rig = Rig::new();
    let daemon = rig.up(&file("", "", "machine_type = 'bm.large'"));
    assert!(daemon.pool().queue_seconds.is_some());
    assert_eq!(create(&daemon, 0..1).done.len(), 1);
    rig.inject(Fault::SlowOperations {
        milliseconds: 3_600_000,
    });
    let mut work = intent(Work::Create(daemon.launch(1..3)));
    assert_eq!(
        daemon.cloud.advance(&work).unwrap(),
        Progress::Pending(None)
    );
    assert!(daemon.cloud.is_making().unwrap());
    rig.inject(Fault::Clear);
    work.is_cancelled = true;
    assert_eq!(daemon.finish(&work), Outcome::default());
    assert_eq!(nodes(&rig), ["demo-cpu-0"]);
}

#[test]
fn several_batches_of_nodes_are_made_and_removed() {
    let rig = Rig::with(|settings| settings.page_size = 1000);
    let cluster = named("demo", "[nodesets.cpu]\nburst = 600");
    let daemon = rig.up(&cluster);
    assert_eq!(create(&daemon, 0..600).done.len(), 600);
    assert_eq!(daemon.delete(&daemon.list()[..300]).done.len(), 300);
    assert_eq!((rig.calls("servers.create"), nodes(&rig).len()), (601, 300));
    rig.down(&cluster, true).unwrap();
    assert_eq!(rig.inventory(), [""; 0]);
}

#[test]
fn a_rebuild_keeps_the_address_gives_a_new_id_and_is_done_once() {
    let rig = Rig::new();
    let earlier = rig.up(&plain());
    create(&earlier, 0..2);
    let mut daemon = rig.up(&file("", "", "image = 'next'"));
    let old = daemon.list();
    assert!(
        old.iter()
            .all(|machine| machine.can_rebuild && machine.template != daemon.pool().template)
    );
    let work = intent(Work::Rebuild(old.clone()));
    rig.misbehave("rebuild", 1, Misbehaviour::LoseReply);
    for _ in 0..2 {
        assert_eq!(daemon.finish(&work).done.len(), 2);
        daemon.restart();
    }
    let requests = rig.cloud.requests();
    let rebuilds = Vec::from_iter(
        requests
            .iter()
            .filter(|request| request.body.get("rebuild").is_some()),
    );
    assert!(rebuilds.len() == 2 && rebuilds.iter().any(|request| request.lost));
    let new = daemon.list();
    for (old, new) in old.iter().zip(&new) {
        assert!(
            new.id != old.id
                && new.address == old.address
                && new.template == daemon.pool().template
        );
    }
    assert_eq!(
        (daemon.delete(&old).done.len(), nodes(&rig).len()),
        (2, 2),
        "a namesake is left"
    );

    rig.inject(Fault::Stop("demo-cpu-0".into()));
    rig.inject(Fault::Lock("demo-cpu-1".into()));
    let outcome = earlier.finish(&intent(Work::Rebuild(new)));
    assert!(outcome.done == ["demo-cpu-0"] && outcome.failure.unwrap().reason.contains("locked"));
    let back = &daemon.list()[0];
    assert_eq!(
        (&back.template, back.state),
        (&earlier.pool().template, MachineState::Running)
    );
}

#[test]
fn a_node_has_no_address_while_its_old_root_may_still_run() {
    let rig = Rig::new();
    let daemon = rig.up(&plain());
    create(&daemon, 0..1);
    rig.inject(Fault::SlowOperations {
        milliseconds: 3_600_000,
    });
    daemon
        .cloud
        .advance(&intent(Work::Rebuild(daemon.list())))
        .unwrap();
    let Machine { state, address, .. } = &daemon.list()[0];
    assert_eq!((*state, address), (MachineState::Starting, &None));
}

#[test]
fn a_list_that_may_lack_servers_is_an_error() {
    let rig = Rig::new();
    let daemon = rig.up(&plain());
    create(&daemon, 0..2);
    let vanish = |name: &str| {
        rig.inject(Fault::Delete(name.into()));
        rig.cloud.skip(std::time::Duration::from_secs(1));
    };
    assert_eq!(daemon.list().len(), 2);
    vanish("demo-cpu-0");
    rig.misbehave("servers.get", 1, Misbehaviour::Refuse);
    assert!(daemon.cloud.list().is_err());
    assert_eq!(daemon.list().len(), 1);
    ["demo-ctl", "demo-login"].into_iter().for_each(vanish);
    assert!(daemon.cloud.list().is_err());
}

#[test]
fn a_retired_image_blocks_nothing_but_new_nodes() {
    let (rig, cluster) = (Rig::new(), plain());
    create(&rig.up(&cluster), 0..2);
    rig.inject(Fault::RetireImage("debian-13".into()));
    assert_eq!(rig.changes(&cluster), [""; 0]);
    rig.inject(Fault::Stop("demo-login".into()));
    let daemon = rig.up(&file("ssh_from = '192.0.2.0/24'", "", ""));
    assert!(rig.has_noted("cpu keeps its nodes, but can get no new ones"));
    assert!(
        daemon
            .list()
            .iter()
            .all(|machine| machine.template == daemon.pool().template)
    );
    let failure = create(&daemon, 2..3).failure.unwrap();
    assert_eq!(
        (failure.cause, &*failure.reason),
        (Cause::Other, "there is no image `debian-13`")
    );

    rig.refuses(
        &file("", "", "image = 'nxet'"),
        "the nodes of cpu can't be made",
    );
    rig.refuses(
        &file("", "machine_type = 'm1.large'", ""),
        "login can't be given a root disk",
    );
    assert_eq!(rig.all("servers").len(), 4);
    rig.down(&cluster, true).unwrap();
    assert_eq!(rig.inventory(), [""; 0]);
}

#[test]
fn a_dropped_flavor_is_made_again_with_the_latest_script() {
    let rig = Rig::new();
    let mut earlier = rig.up(&file("", "", "machine_type = 'm1.large'"));
    create(&earlier, 0..1);
    let cluster = file("", "", "machine_type = 'm1.medium'");
    let latest = rig.try_up(&cluster, "moved").unwrap();
    earlier.catch_up(&latest);
    for daemon in [&latest, &earlier] {
        latest.delete(&latest.list());
        create(daemon, 0..1);
    }
    let requests = rig.cloud.requests();
    let scripts = requests
        .iter()
        .filter_map(|request| request.body.pointer("/server/user_data"));
    let scripts = Vec::from_iter(scripts.rev());
    assert!(scripts[0] == scripts[1] && scripts[1] != scripts[2]);
    let dropped = providers::dropped_template(&earlier.pool().template, &earlier.pool().choices[0]);
    assert_eq!(latest.list()[0].template, dropped);
}
