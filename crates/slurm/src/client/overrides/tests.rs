//! Which running settings count as set by hand, and what a new slurm.conf does to them.

use super::*;

const FILE: &str = "\
SlurmctldDebug=3
PreemptMode=REQUEUE
NodeName=n[1-2] Gres=gpu:a100:2,big:2048 Features=b,a
PartitionName=batch Nodes=n1,n2 Default=YES MaxTime=24:00:00 DefMemPerCPU=512 OverSubscribe=FORCE DefMemPerGPU=9
";

/// What Slurm 24.11 shows for that file.
const SHOWN: &str = "\
SlurmctldDebug=info DebugFlags=(null)
NodeName=n[1-2] Weight=1 AvailableFeatures=a,b Gres=gpu:a100:2(S:0,1),big:2K
PartitionName=batch AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL AllocNodes=ALL Default=YES QoS=N/A \
DefaultTime=NONE DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO MaxNodes=UNLIMITED MaxTime=1-00:00:00 \
MinNodes=0 Nodes=n[1-2] PriorityTier=1 OverSubscribe=FORCE:4 OverTimeLimit=NONE PreemptMode=REQUEUE State=DRAIN \
TotalCPUs=4 JobDefaults=DefMemPerGPU=9 DefMemPerCPU=512 MaxMemPerNode=UNLIMITED
";

fn found(by_hand: (&str, &str), edit: (&str, &str)) -> Vec<String> {
    let parse = |text: &str| Conf::parse(text).unwrap();
    let running = parse(&SHOWN.replacen(by_hand.0, by_hand.1, 1));
    let all = overrides(
        &running,
        &parse(FILE),
        &parse(&FILE.replace(edit.0, edit.1)),
    );
    all.iter()
        .map(|(setting, fate)| format!("{setting}: {fate:?}"))
        .collect()
}

const NOTHING: (&str, &str) = ("#", "#");

#[test]
fn what_the_file_sets_is_no_override_however_slurm_spells_it() {
    assert_eq!(found(NOTHING, NOTHING), [""; 0]);
    assert_eq!(found(NOTHING, ("24:00:00", "10")), [""; 0]);
    assert_eq!(found(NOTHING, ("REQUEUE", "OFF")), [""; 0]);
}

#[test]
fn an_override_is_kept_unless_the_edit_is_to_the_same_setting() {
    let limit = ("MaxTime=1-00:00:00", "MaxTime=01:00:00");
    let of_batch = "MaxTime=01:00:00 of partition batch";
    assert_eq!(found(limit, ("512", "256")), [format!("{of_batch}: Kept")]);
    assert_eq!(
        found(limit, ("24:00:00", "10")),
        [format!("{of_batch}: Replaced")]
    );
    assert_eq!(found(limit, ("24:00:00", "60")), [""; 0]);
    assert_eq!(
        found(("DefMemPerCPU=512", "DefMemPerNode=512"), ("512", "256")),
        ["DefMemPerNode=512 of partition batch: Replaced"]
    );
    assert_eq!(
        found(("AllowAccounts=ALL", "DenyAccounts=x"), NOTHING),
        ["DenyAccounts=x of partition batch: Kept"]
    );
    assert_eq!(
        found(("Weight=1", "Weight=7"), NOTHING),
        ["Weight=7 of node n[1-2]: Kept"]
    );
}

#[test]
fn a_partition_made_by_hand_is_kept_while_its_nodes_are() {
    let added = (
        "NodeName",
        "PartitionName=hand Nodes=n2 MinNodes=1 State=DOWN\nNodeName",
    );
    let state = "State=DOWN of partition hand: Kept";
    assert_eq!(
        found(added, NOTHING),
        [state, "Nodes=n2 of partition hand: Kept"]
    );
    assert_eq!(
        found(added, ("n[1-2]", "n1")),
        [state, "Nodes=n2 of partition hand: NodeRemoved"]
    );
}

#[test]
fn a_file_offers_its_licences_features_and_gres_by_name() {
    let conf = Conf::parse(&format!("Licenses=matlab:2,ansys\n{FILE}")).unwrap();
    assert_eq!(Vec::from_iter(conf.licenses()), ["ansys", "matlab"]);
    assert_eq!(Vec::from_iter(conf.features()), ["a", "b"]);
    assert_eq!(Vec::from_iter(conf.gres()), ["big", "gpu", "gpu:a100"]);
}
