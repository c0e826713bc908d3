//! The isolation keys, and the settings that `check` refuses beside them.

use slurm::Version;

use super::*;
use crate::tests::{cluster, refused, refused_alone};

const CI: &str = "[partitions.ci]\nnodesets = ['cpu']\nisolate = 'user'\n";

#[test]
fn settings_that_would_undo_isolation_are_refused() {
    for (setting, words) in [
        ("preemptmode = 'suspend,gang'", "suspended job"),
        ("PreemptMode = 'REQUEUE'", "any preemption"),
        ("PreemptType = 'preempt/qos'", "any preemption"),
        ("MCSParameters = 'noselect'", "keep tenants apart"),
        ("MCSPlugin = 'mcs/user'", "keep tenants apart"),
        (
            "JobSubmitPlugins = ['lua', 'all_partitions']",
            "must come last",
        ),
        ("JobSubmitPlugins = 'require_timelimit'", "must come last"),
        ("AccountingStorageEnforce = 'none'", "any account"),
        ("AccountingStorageEnforce = 'limits,nojobs'", "audit"),
        (
            "SchedulerParameters = 'defer,permit_job_expansion'",
            "take over",
        ),
        ("ReconfigFlags = 'KeepPartInfo'", "old policy"),
        ("ProctrackType = 'proctrack/pgid'", "outlive"),
        ("JobContainerType = 'job_container/none'", "share /tmp"),
        ("PrologFlags = 'RunInJob'", "can't clean"),
    ] {
        refused(&format!("{CI}[slurm.conf]\n{setting} #!!"), words);
        cluster(&format!("[slurm.conf]\n{setting}"));
    }
    cluster(&format!(
        "{CI}[slurm.conf]\nJobSubmitPlugins = 'require_timelimit,lua'\nPreemptMode = 'OFF'"
    ));
}

#[test]
fn so_are_those_of_a_partition_on_the_same_nodes() {
    let open = format!("{CI}[partitions.open]\nnodesets = ['cpu']\nslurm.");
    refused(&format!("{open}oversubscribe = 'FORCE:2' #!!"), "forced");
    refused(&format!("{open}PreemptMode = 'SUSPEND' #!!"), "suspended");
    refused(&format!("{open}Alternate = 'ci' #!!"), "`isolate` differs");
    refused(&format!("{CI}slurm.ExclusiveUser = 'NO' #!!"), "sets it");
    cluster(&format!(
        "{CI}[nodesets.far]\nstatic = 1\n[partitions.open]\nnodesets = ['far']\nslurm.OverSubscribe = 'FORCE:2'"
    ));
}

#[test]
fn a_login_host_is_nobodys_alone() {
    let host = "[hosts.head]\nroles = ['control', 'compute']\n";
    let partition = "[partitions.ci]\nisolate = 'user'\nnodesets = ['cpu', 'head']";
    refused(&format!("{host}{partition} #!!"), "every user can log in");
    cluster(&format!(
        "{host}[hosts.door]\nroles = ['login']\n{partition}"
    ));
}

#[test]
fn a_sites_lua_runs_before_the_policy_and_never_in_its_place() {
    let own = "[files.own]\ncontent = 'x'\npath = '/etc/slurm/job_submit.lua'";
    refused(&format!("{CI}{own} #!!"), "job_submit.d/site.lua");
    assert!(!cluster(own).has_submit_policy());
    let script =
        |name| format!("[files.{name}]\ncontent = 'x'\npath = '{SITE_SCRIPTS}{name}.lua'\n");
    let both = cluster(&(script("b") + &script("a")));
    assert!(both.has_submit_policy() && both.isolation.site_scripts[0].ends_with("/a.lua"));
    let elsewhere = script("a").replacen('\n', " #!!\nroles = ['compute']\n", 1);
    refused(&elsewhere, "would not get this");
}

#[test]
fn older_slurm_keeps_what_it_can_and_refuses_the_rest() {
    let file = |first: &str, second: &str| {
        format!(
            "[cluster]\nname = 'c'\nos = 'debian-12'\n[nodesets.cpu]\nstatic = 1\n\
             [partitions.a]\nnodesets = ['cpu']\nisolate = {first}\n\
             [partitions.b]\nnodesets = ['cpu']\nisolate = {second}\n"
        )
    };
    let scheme = |first, second| {
        let cluster = crate::tests::valid(&file(first, second)).cluster;
        cluster.isolation_scheme(Version::OLDEST).unwrap()
    };
    assert_eq!(scheme("'user'", "'none'"), Scheme::Owners);
    assert_eq!(scheme("'account'", "'account'"), Scheme::Accounts);
    refused_alone(
        &file("'user'", "'group' #!!"),
        "\"group\"` needs Slurm 24.11",
    );
    refused_alone(&file("'account' #!!", "'none'"), "unless every partition");
}

#[test]
fn tenants_need_members_who_exist() {
    refused("[tenants.x] #!!", "has no `users`");
    refused(
        "[users.anna]\n[tenants.x]\nusers = ['ana'] #!!",
        "did you mean `anna`",
    );
    refused("[tenants.x]\ngroups = ['lab'] #!!", "there is no group");
    refused(&CI.replace("'user'", "'label' #!!"), "declares no label");
}

#[test]
fn carriers_fill_a_node_and_never_fit_beside_an_avoider() {
    for max_per_node in [1, 2, 7, 10_000] {
        let name = String::new();
        let label = JobLabel { name, max_per_node };
        assert!(label.carriers_share() * max_per_node <= label.pool());
        assert!(label.carriers_share() + label.avoiders_share() > label.pool());
        assert!(label.avoiders_share() <= label.pool());
    }
    let gres = &cluster("[job_labels.big]").nodesets[0].gres;
    assert_eq!((gres["big"], gres["no_big"]), (1, 10_000));
    refused("[job_labels.no_big] #!!", "avoids a label");
    refused("[job_labels.gpu] #!!", "reserved by Slurm");
    refused("gres.fpga = 1\n[job_labels.fpga] #!!", "also a resource");
}
