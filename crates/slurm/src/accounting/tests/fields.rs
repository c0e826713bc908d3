//! Adding entities, and setting and clearing their fields.

use super::*;

#[test]
fn a_fresh_cluster_takes_few_commands_and_then_none() {
    let wanted = wanted("dept dept/lab dept/ci u1:lab,ci u2:lab,ci U3:ci");
    assert_eq!(
        Site::default().commands(&wanted),
        [
            "add account Name=dept @ Parent=root",
            "add account Name=ci,lab @ Parent=dept",
            "add user Name=u3 @ Account=ci DefaultAccount=ci",
            "add user Name=u1,u2 @ Account=ci,lab DefaultAccount=lab",
        ]
    );
    let site = Site::with(&wanted);
    assert_eq!(site.commands(&wanted), NOTHING);
    assert_eq!(site.plan(&wanted).owned_after, site.owned);
}

#[test]
fn many_users_are_split_over_commands() {
    let users: String = (0..1200).map(|number| format!(" u{number}:lab")).collect();
    assert_eq!(
        Site::with(&wanted("lab"))
            .commands(&wanted(&format!("lab{users}")))
            .len(),
        3
    );
}

#[test]
fn new_users_of_many_accounts_are_loaded_at_once() {
    let accounts: String = (10..30).map(|number| format!(" a{number}")).collect();
    let users: String = (10..30).map(|n| format!(" u{n}:a{n}")).collect();
    let mut site = Site::with(&wanted(&format!("{accounts} old:a10")));
    let mut wanted = wanted(&format!(
        "{accounts}{users} old:a10,a11 o'neil:a10 b:a12,a10"
    ));
    let user = wanted.users.get_mut("b").unwrap();
    (user.admin, user.association.fairshare) = (Some(AdminLevel::Operator), Some(7));

    let commands = site.commands(&wanted);
    let lines = Vec::from_iter(commands[0].lines());
    let b = "User - 'b':DefaultAccount='a12':AdminLevel='Operator':Fairshare='7'";
    let start = [
        "load File=/dev/stdin",
        "Cluster - 'demo'",
        "Parent - 'a10'",
        b,
        "Parent - 'a12'",
        b,
        "Parent - 'a10'",
        "User - 'u10':DefaultAccount='a10'",
    ];
    assert_eq!((&lines[..8], lines.len()), (&start[..], 46));
    assert_eq!(
        commands[1..],
        [
            "add user Name=o'neil @ Account=a10 DefaultAccount=a10",
            "add user Name=old @ Account=a11",
        ]
    );
    assert_eq!(site.plan(&wanted).command_timeout().as_secs(), 1800);
    site.observed.has_nested_sets = true;
    assert_eq!(site.plan(&wanted).command_timeout().as_secs(), 60);
    assert_eq!(site.commands(&wanted).len(), 22);
}

#[test]
fn texts_are_quoted_for_sacctmgr_and_never_empty() {
    let mut wanted = wanted("lab");
    let lab = wanted.accounts.get_mut("lab").unwrap();
    (lab.description, lab.organization) = (Some("=A|b, c".to_owned()), Some(String::new()));
    assert_eq!(
        Site::default().commands(&wanted),
        [r#"add account Name=lab @ Parent=root Description="=A|b, c" Organization="lab""#]
    );
}

#[test]
fn the_file_wins_over_a_hand_edit_which_is_drift() {
    let shares = |fairshare| lab(|lab| lab.fairshare = Some(fairshare));
    let mut site = Site::with(&shares(10));
    let change = |site: &Site, wanted| site.plan(&wanted).changes.remove(0);
    assert!(!change(&site, shares(20)).drift);

    site.by_hand("account lab", Field::Fairshare, "3");
    let expected = Change {
        action: Action::Modify,
        subject: entity("account lab"),
        detail: "fairshare 3 -> 10".to_owned(),
        drift: true,
        removes: None,
    };
    assert_eq!(change(&site, shares(10)), expected);

    site.observed = Observed::default();
    let again = change(&site, shares(10));
    assert_eq!((again.action, again.drift), (Action::Add, true));
}

#[test]
fn a_dropped_field_is_cleared_only_if_it_is_still_ours() {
    let mut site = Site::with(&lab(|lab| {
        lab.fairshare = Some(10);
        lab.limits = Limits {
            cpus: Some(4),
            memory_mib: Some(2048),
            gpus: Some(1),
            ..Limits::default()
        };
    }));
    site.by_hand("account lab", Field::Cpus, "8");
    site.by_hand("account lab", Field::Nodes, "2");
    assert_eq!(
        site.commands(&wanted("lab")),
        ["modify account where Name=lab @ set Fairshare=1 GrpTRES=mem=-1,gres/gpu=-1"]
    );
}

#[test]
fn a_value_that_was_already_there_is_never_cleared() {
    let limited = lab(|lab| lab.limits.cpus = Some(4));
    let mut site = Site::default();
    site.write(&limited);
    site.owned = site.plan(&limited).owned_after;
    assert_eq!(site.commands(&wanted("lab")), NOTHING);
}

#[test]
fn accounts_move_from_the_top_down() {
    assert_eq!(
        Site::with(&wanted("a a/b")).commands(&wanted("b b/a")),
        [
            "modify account where Name=b @ set Parent=root",
            "modify account where Name=a @ set Parent=b"
        ]
    );
}

#[test]
fn a_default_qos_stays_usable_while_it_changes() {
    let only = |qos: &str| {
        let mut wanted = wanted("lab u1:lab");
        wanted
            .qos
            .extend(["high", "low"].map(|name| (name.to_owned(), Qos::default())));
        wanted.users.get_mut("u1").unwrap().association.qos = Some(vec![qos.to_owned()]);
        let lab = &mut wanted.accounts.get_mut("lab").unwrap().association;
        (lab.qos, lab.default_qos) = (Some(vec![qos.to_owned()]), Some(qos.to_owned()));
        wanted
    };
    let mut site = Site::with(&only("low"));
    assert_eq!(
        site.commands(&only("high")),
        [
            r#"modify user where Name=u1 @ Account=lab Partition="" set QOS=high,low"#,
            "modify account where Name=lab @ set QOS=high,low",
            "modify account where Name=lab @ set DefaultQOS=high",
            "modify account where Name=lab @ set QOS=high",
            r#"modify user where Name=u1 @ Account=lab Partition="" set QOS=high"#,
        ]
    );

    // Killed after the first command, the wider list is still known to be ours.
    site.owned = site.plan(&only("high")).owned_during;
    site.by_hand("user u1 in lab", Field::Qos, "high,low");
    assert_eq!(site.commands(&only("high")).len(), 4);
    assert!(
        site.plan(&only("high"))
            .changes
            .iter()
            .all(|change| !change.drift)
    );
}

#[test]
fn a_default_qos_stranded_by_a_move_is_replaced_first() {
    let mut before = wanted("dept dept/lab u1:lab");
    before.qos.insert("high".to_owned(), Qos::default());
    before.accounts.get_mut("dept").unwrap().association.qos = Some(vec!["high".to_owned()]);
    let mut after = before.clone();
    before.users.get_mut("u1").unwrap().association.default_qos = Some("high".to_owned());
    let lab = after.accounts.get_mut("lab").unwrap();
    (lab.parent, lab.association.default_qos) = (None, Some("normal".to_owned()));
    assert_eq!(
        Site::with(&before).commands(&after),
        [
            "modify account where Name=lab @ set Parent=root",
            r#"modify user where Name=u1 @ Account=lab Partition="" set DefaultQOS=normal"#,
            "modify account where Name=lab @ set DefaultQOS=normal",
            r#"modify user where Name=u1 @ Account=lab Partition="" set DefaultQOS=-1"#,
        ]
    );
}

#[test]
fn after_a_kill_both_the_old_and_the_new_value_are_ours() {
    let jobs = |count| lab(|lab| lab.limits.running_jobs = Some(count));
    let mut site = Site::with(&jobs(1));
    site.owned = site.plan(&jobs(2)).owned_during;
    for reached in [1, 2] {
        site.write(&jobs(reached));
        assert_eq!(
            site.commands(&wanted("lab")),
            ["modify account where Name=lab @ set GrpJobs=-1"]
        );
    }
}

#[test]
fn after_a_kill_what_was_added_is_ours_and_the_rest_is_not_drift() {
    let both = wanted("lab u1:lab");
    let mut site = Site::default();
    site.owned = site.plan(&both).owned_during;
    site.write(&wanted("lab"));
    assert_eq!(
        site.commands(&both),
        ["add user Name=u1 @ Account=lab DefaultAccount=lab"]
    );
    assert!(site.plan(&both).changes.iter().all(|change| !change.drift));
    assert_eq!(
        site.commands(&wanted("")),
        [format!("modify account where Name=lab @ set {CLOSE}")]
    );
}

#[test]
fn the_stored_record_keeps_its_shape() {
    let mut wanted = wanted("lab u1:lab");
    wanted
        .accounts
        .get_mut("lab")
        .unwrap()
        .association
        .fairshare = Some(10);
    let plan = Site::default().plan(&wanted);
    let stored = serde_json::json!({
        "account lab": { "origin": "created", "set": { "parent": "root", "fairshare": "10" } },
        "user u1": { "origin": "created", "set": { "default_account": "lab" } },
        "user u1 in lab": { "origin": "created" },
    });
    assert_eq!(serde_json::to_value(&plan.owned_after).unwrap(), stored);
    for owned in [plan.owned_during, plan.owned_after] {
        let text = serde_json::to_string(&owned).unwrap();
        assert_eq!(serde_json::from_str::<Owned>(&text).unwrap(), owned);
    }
}
