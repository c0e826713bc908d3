//! The stored files that need no cluster to open.

use host::disk::Stored;
use proto::monitor::usage::{AgentSettings, DaemonSettings, ReportSettings};
use providers::Places;
use providers::Provider;
use providers::sandbox::{Recipe, Sandbox};

use super::fixture;

const CLUSTERS: [&str; 3] = ["sandbox", "gce", "openstack"];

/// A field that this build skipped would be missing when it writes the file again.
#[track_caller]
fn assert_opens_whole<T: Stored>(name: &str) {
    host::released::check_round_trip::<T>(name).unwrap();
}

#[test]
fn a_controllers_files_open_whole() {
    for cluster in CLUSTERS {
        let setting = |name| format!("{cluster}/ctl/etc/slurmyard/{name}.json");
        assert_opens_whole::<proto::FleetConfig>(&setting("fleet/fleet"));
        assert_opens_whole::<proto::NodeSetups>(&setting("fleet/nodes"));
        assert_opens_whole::<roles::BackupSettings>(&setting("backup"));
        // The configuration to roll back to has the form of a set-up.
        for name in ["setup", "last-good"] {
            let file = format!("{cluster}/ctl/var/lib/slurmyard/{name}.json");
            assert_opens_whole::<host::Setup>(&file);
        }
    }
    assert_opens_whole::<host::Owner>("gce/ctl/var/lib/slurmyard/owner.json");
    assert_opens_whole::<proto::monitor::Access>("sandbox/ctl/etc/slurmyard/monitor/access.json");
    assert_opens_whole::<DaemonSettings>("sandbox/ctl/etc/slurmyard/monitor/daemon.json");
}

#[test]
fn a_nodes_files_open_whole() {
    for node in ["n1", "n2"] {
        let setting = |name| format!("sandbox/{node}/etc/slurmyard/{name}.json");
        assert_opens_whole::<proto::agent::AgentConfig>(&setting("agent"));
        assert_opens_whole::<proto::health::HealthConfig>(&setting("health"));
        assert_opens_whole::<AgentSettings>(&setting("monitor/agent"));
        assert_opens_whole::<ReportSettings>(&setting("monitor/report"));
    }
    assert_opens_whole::<host::Setup>("sandbox/n1/var/lib/slurmyard/setup.json");
}

#[test]
fn the_files_of_optional_features_open_whole() {
    let setting = |name| format!("features/ctl/etc/slurmyard/{name}.json");
    assert_opens_whole::<proto::tenants::Rules>(&setting("isolation"));
    assert_opens_whole::<proto::portal::PortalConfig>(&setting("portal/portal"));
    assert_opens_whole::<proto::portal::Entrance>(&setting("portal-entrance"));
    assert_opens_whole::<proto::portal::FeedConfig>(&setting("feed"));
    assert_opens_whole::<proto::logs::Shipping>(&setting("logs"));
    assert_opens_whole::<proto::logs::Server>(&setting("logs-search"));
    assert_opens_whole::<proto::directory::SyncSettings>("features/rendered/directory.json");
    assert_opens_whole::<proto::health::RunSummary>("features/verify-summary.json");
    assert_opens_whole::<proto::demand::Settings>("grid/ctl/etc/slurmyard/fleet/grid.json");
    assert_opens_whole::<proto::FleetConfig>("grid/ctl/etc/slurmyard/fleet/fleet.json");
}

#[test]
fn a_rehearsals_cloud_opens_whole() {
    assert_opens_whole::<simcloud::gce::Compute>("gce/data/cloud.json");
    assert_opens_whole::<simcloud::openstack::OpenStack>("openstack/data/openstack.json");
}

#[test]
fn a_sandboxs_machines_are_found() {
    assert_opens_whole::<Recipe>("sandbox/run/nodes.json");
    // The folder `sandbox` is laid out as one sandbox is in a state directory.
    let state = tempfile::tempdir().unwrap();
    std::fs::create_dir(state.path().join("sandbox")).unwrap();
    std::os::unix::fs::symlink(fixture("sandbox"), state.path().join("sandbox/old")).unwrap();
    let places = Places {
        state: state.path().into(),
        cache: state.path().join("cache"),
        binary: crate::support::binary().into(),
    };
    let machines = Sandbox::new("old", places).unwrap().machines().unwrap();
    let found = machines
        .iter()
        .map(|host| (&*host.name, &*host.address, host.controls));
    assert_eq!(
        Vec::from_iter(found),
        [
            ("ctl", "10.77.0.2", true),
            ("n1", "10.77.0.3", false),
            ("n2", "10.77.0.4", false)
        ]
    );
}
