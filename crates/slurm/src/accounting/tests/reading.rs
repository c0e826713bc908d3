//! Reading sacctmgr's output, and noticing when it refuses a change.

use super::*;
use crate::TimeLimit;
use crate::client::tests::Canned;
use crate::client::{Client, Error};

/// Pads each line with the blank columns that it leaves out, in place of its `…`.
fn table(columns: usize, lines: &[&str]) -> String {
    let pad = |line: &&str| {
        let (start, end) = line.split_once('…').unwrap();
        format!(
            "{start}{}{end}\n",
            "|".repeat(columns - 1 - start.matches('|').count())
        )
    };
    lines.iter().map(pad).collect()
}

fn associations(lines: &[&str]) -> String {
    table(
        24,
        &[&["demo|root||||1|normal…", "demo|root|root|||1…"], lines].concat(),
    )
}

fn qos(lines: &[&str]) -> String {
    table(
        27,
        &[&["normal||0…Normal QOS default|normal"], lines].concat(),
    )
}

/// Fills in a fresh database's replies, as 22.05 gives them, after any that `slurm` has.
fn read(slurm: Canned) -> Result<Observed, Error> {
    let slurm = slurm
        .exits("Lineage", 1, "", "Unknown field 'lineage'\n")
        .prints("ParentName", &associations(&[]))
        .prints("show qos", &qos(&[]))
        .prints("Account,Description", "root|default root account|root\n")
        .prints("Account,Organization", "root|root|root\n")
        .prints("OnlyDefaults", "root|root\n")
        .prints("RPC", "9728\n")
        .prints("show users", "root|Administrator|\n");
    Client::new(&slurm).accounting("demo")
}

#[test]
fn a_fresh_database_is_the_default() {
    let of_23_11 = Canned::default().prints("RPC", "10240\n");
    assert_eq!(read(of_23_11), Ok(Observed::default()));
    assert!(read(Canned::default()).unwrap().has_nested_sets);
}

#[test]
fn values_match_however_slurm_prints_them() {
    let mut wanted = lab(|lab| {
        lab.qos = Some(vec!["normal".to_owned(), "high".to_owned()]);
        lab.max_time = Some(TimeLimit::Unlimited);
        lab.limits.memory_mib = Some(1536);
        lab.limits.gpus = Some(0);
    });
    wanted.accounts.get_mut("lab").unwrap().description = Some("My Lab|lab, É".to_owned());
    let high = Qos {
        description: Some("A|B".to_owned()),
        max_time: Some(TimeLimit::Minutes(1440)),
        per_user: Limits {
            memory_mib: Some(1_049_088),
            ..Limits::default()
        },
        ..Qos::default()
    };
    wanted.qos.insert("high".to_owned(), high);
    let slurm = Canned::default()
        .prints(
            "ParentName",
            &associations(&["demo|lab|||root|1|high,normal|||||||||gres/gpu=0,mem=1.50G…"]),
        )
        .prints(
            "show qos",
            &qos(&["high||0|||mem=1.00T|||||||||1-00:00:00…a|b|high"]),
        )
        .prints(
            "Account,Description",
            "lab|my lab|lab, É|lab\nroot|two\nlines|root\n",
        );
    let site = Site {
        observed: read(slurm).unwrap(),
        ..Site::default()
    };
    assert_eq!(site.commands(&wanted), NOTHING);
}

#[test]
fn things_that_we_never_make_keep_what_they_need() {
    let mut ours = wanted("a b c c/sub d u1:d");
    ours.qos
        .extend(["q1", "q2"].map(|name| (name.to_owned(), Qos::default())));
    let slurm = Canned::default()
        .prints(
            "ParentName",
            &associations(&[
                "demo|a|||root|1|||5…",
                "demo|b|||root|1||||||||||billing=5…",
                "demo|c|||root|1…",
                "demo|sub|||c|1…",
                "demo|d|||root|1…",
                "demo|d|u1|||1…",
                "demo|d|u1|batch||1|q1…",
            ]),
        )
        .prints(
            "show qos",
            &qos(&["q1||0…q1|q1", "q2||0…q2|q2", "urgent|q2|0…urgent|urgent"]),
        )
        .prints("OnlyDefaults", "root|root\nu1|d\n")
        .prints("show users", "root|Administrator|c,sub\nu1|None|\n");
    let site = Site {
        observed: read(slurm).unwrap(),
        ..Site::with(&ours)
    };
    assert_eq!(
        site.commands(&wanted("")),
        [format!("modify account where Name=sub @ set {CLOSE}")]
    );
    assert_eq!(site.plan(&wanted("")).notes.len(), 8);
}

#[test]
fn an_account_of_another_cluster_is_joined_and_closed_but_not_deleted() {
    let slurm = Canned::default()
        .prints("ParentName", &associations(&["other|lab|||root|7…"]))
        .prints("Account,Description", "lab|theirs|lab\n");
    let mut site = Site {
        observed: read(slurm).unwrap(),
        ..Site::default()
    };
    assert_eq!(
        site.commands(&wanted("lab")),
        ["add account Name=lab @ Parent=root"]
    );
    site.owned = site.plan(&wanted("lab")).owned_after;
    site.observed = Site::with(&wanted("lab")).observed;
    assert_eq!(
        site.commands(&wanted("")),
        [format!("modify account where Name=lab @ set {CLOSE}")]
    );
}

#[test]
fn stale_paths_are_noticed() {
    let slurm = Canned::default()
        .prints("Lineage", "root|/\nlab|/lab/\nlab|/old/lab/0-u1/\n")
        .prints("ParentName", &associations(&["demo|lab|||root|1…"]));
    assert_eq!(
        Vec::from_iter(read(slurm).unwrap().stale_ancestors),
        [entity("account old")]
    );
}

#[test]
fn odd_or_empty_output_is_an_error() {
    for query in [
        "ParentName",
        "show qos",
        "Account,Description",
        "show users",
    ] {
        for stdout in ["", "a|b\n"] {
            let result = read(Canned::default().prints(query, stdout));
            assert!(
                matches!(result, Err(Error::Unreadable { .. })),
                "{query}: {result:?}"
            );
        }
    }
}

#[test]
fn a_refusal_stops_the_plan_even_with_exit_code_zero() {
    let plan = Site::default().plan(&wanted("lab u1:lab"));
    let warns = Canned::default().exits("add", 0, "", "sacctmgr: warning: an old key\n");
    assert_eq!(Client::new(&warns).apply_accounting(&plan), Ok(()));
    let refuses = Canned::default().exits("add", 0, "", " These associations don't have access\n");
    assert!(Client::new(&refuses).apply_accounting(&plan).is_err());
    assert_eq!(refuses.calls.lock().unwrap().len(), 1);
}
