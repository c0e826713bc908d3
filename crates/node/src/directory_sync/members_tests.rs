use slurm::accounting::{Observed, Owned};
use slurm::client::{Client, Job, Output, Runner};

use proto::directory::SyncSettings;

use super::members::*;

/// A database with the accounts `lab`, `ci` and `hand`, and these users. Each one's first is the default.
struct Database(&'static [(&'static str, &'static [&'static str])]);

impl Runner for Database {
    fn run(&self, argv: &[String], _: &[(String, String)], _: &str) -> Result<Output, String> {
        let format = argv.last().unwrap();
        let row = |start: String| {
            let blanks = format.matches(',').count() - start.matches('|').count();
            format!("{start}{}\n", "|".repeat(blanks))
        };
        let accounts = ["root", "lab", "ci", "hand"].into_iter();
        let stdout: String = match &*argv[4] {
            "associations" if format.contains("Lineage") => String::new(),
            "associations" if argv[5] == "OnlyDefaults" => (self.0.iter())
                .map(|(user, all)| format!("{user}|{}\n", all[0]))
                .collect(),
            "associations" => {
                let members = self.0.iter().flat_map(|(user, all)| {
                    all.iter().map(move |account| format!("c|{account}|{user}"))
                });
                accounts
                    .map(|account| format!("c|{account}"))
                    .chain(members)
                    .map(row)
                    .collect()
            }
            "clusters" => "10752\n".into(),
            "qos" => row("normal".into()).replace('\n', "normal\n"),
            "accounts" => accounts
                .map(|account| format!("{account}|{account}|{account}\n"))
                .collect(),
            _ => {
                let users = self.0.iter().map(|(user, _)| format!("{user}|None|\n"));
                users.chain(["root|Administrator|\n".into()]).collect()
            }
        };
        Ok(Output {
            stdout,
            ..Output::default()
        })
    }
}

fn observed(users: &'static [(&str, &[&str])]) -> Observed {
    Client::new(&Database(users)).accounting("c").unwrap()
}

fn settings() -> SyncSettings {
    let group = |name: &str, account: &str| (name.into(), vec![account.into()]);
    SyncSettings {
        cluster: "c".into(),
        accounts: vec![group("physics", "lab"), group("robots", "ci")],
        file_users: vec!["u1".into()],
        homes: "/home".into(),
        shares: vec![("/data".into(), true)],
        ..SyncSettings::default()
    }
}

fn answer(physics: &[&str], robots: &[&str]) -> Answer {
    let groups = [("physics", physics), ("robots", robots)];
    let members = groups.map(|(name, all)| {
        (
            name.into(),
            all.iter().map(|member| member.to_string()).collect(),
        )
    });
    Answer {
        members: members.into(),
        ..Answer::default()
    }
}

/// `ann` was put in `lab` and `ci`, and `bob` in `lab`, where `eve` already was.
fn synced() -> (Observed, Owned) {
    let first = answer(&["ann", "bob", "eve"], &["ann"]);
    let before = observed(&[("eve", &["lab"])]);
    let owned = decide(&settings(), &first, (&before, &Owned::default()), &[], true)
        .plan
        .owned_after;
    (
        observed(&[
            ("ann", &["ci", "lab"]),
            ("bob", &["lab"]),
            ("eve", &["lab"]),
        ]),
        owned,
    )
}

fn changes(
    settings: &SyncSettings,
    answer: &Answer,
    jobs: &[Job],
    may_remove: bool,
) -> Vec<String> {
    let (observed, owned) = synced();
    let changes = decide(settings, answer, (&observed, &owned), jobs, may_remove)
        .plan
        .changes;
    changes
        .iter()
        .map(|change| format!("{:?} {}", change.action, change.subject))
        .collect()
}

#[test]
fn only_what_the_sync_made_is_removed_and_a_chosen_default_stays() {
    let found = changes(&settings(), &answer(&["ann"], &["ann"]), &[], true);
    assert_eq!(found, ["Remove user bob in lab", "Remove user bob"]);
}

#[test]
fn nothing_is_removed_on_doubt() {
    let without_bob = answer(&["ann"], &["ann"]);
    let job = Job {
        user: "bob".into(),
        account: "lab".into(),
        ..Job::default()
    };
    let unusable = Answer {
        unusable: ["bob".into()].into(),
        ..answer(&["ann", "bob"], &["ann"])
    };
    let in_file = SyncSettings {
        file_users: vec!["bob".into()],
        ..settings()
    };
    let all = [
        changes(&settings(), &Answer::default(), &[], true),
        changes(&settings(), &answer(&[], &["ann"]), &[], true),
        changes(&settings(), &unusable, &[], true),
        changes(&settings(), &without_bob, &[job], true),
        changes(&settings(), &without_bob, &[], false),
        changes(&in_file, &without_bob, &[], true),
    ];
    assert!(all.iter().all(Vec::is_empty), "{all:?}");
}

#[test]
fn an_account_that_is_no_longer_mapped_is_left_without_asking() {
    let mut settings = settings();
    settings.accounts.pop();
    let found = changes(&settings, &Answer::default(), &[], true);
    assert_eq!(found, ["Modify user ann", "Remove user ann in ci"]);
}

#[test]
fn odd_names_and_the_files_users_never_reach_slurm() {
    let odd = [
        "u1",
        "root",
        "all",
        "a,b",
        "x AdminLevel=Admin",
        "-i",
        "Eve",
        "1000",
        "$(id)",
        "",
        "new",
    ];
    let found = changes(&settings(), &answer(&odd, &[]), &[], false);
    assert_eq!(found, ["Add user new", "Add user new in lab"]);
}

#[test]
fn homes_are_made_only_where_homes_belong() {
    let mut settings = settings();
    for home in [
        "/etc/cron.d/a",
        "/home",
        "/home/",
        "/data",
        "/home/../etc/a",
        "/homes/a",
        "home/a",
        "",
    ] {
        assert_eq!(place_of(&settings, home), Place::Refused, "{home}");
    }
    assert_eq!(
        place_of(&settings, "/data/a/ann"),
        Place::Here {
            mount: Some("/data")
        }
    );
    settings.controller = Some("head".into());
    assert_eq!(place_of(&settings, "/data/ann"), Place::Elsewhere);
    assert_eq!(
        place_of(&settings, "/home/ann"),
        Place::Here { mount: None }
    );
}
