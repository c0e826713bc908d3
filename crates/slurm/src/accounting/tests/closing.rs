//! Keeping usage: closing and reopening associations, and renaming users.

use super::*;

const OPEN: &str = "Fairshare=1 GrpWall=-1 GrpJobs=-1 GrpSubmitJobs=-1";

impl Site {
    /// As after a plan that closed these.
    fn close(&mut self, subjects: &[&str]) {
        for entity in subjects.iter().map(|subject| entity(subject)) {
            let settings = self.observed.entities.get_mut(&entity).unwrap();
            crate::accounting::closing::close(&entity, settings);
            self.owned.0.remove(&entity);
        }
    }
}

#[test]
fn what_is_removed_is_closed_and_lets_go_of_its_qos() {
    let mut all = wanted("lab u1:lab");
    all.qos.insert("high".to_owned(), Qos::default());
    all.accounts.get_mut("lab").unwrap().association.qos = Some(vec!["high".to_owned()]);
    let mut site = Site::with(&all);
    site.by_hand("user u1", Field::Admin, "Operator");
    assert_eq!(
        site.commands(&wanted("")),
        [
            &format!("modify account where Name=lab @ set {CLOSE}"),
            "modify user where Name=u1 @ set AdminLevel=None",
            &format!(r#"modify user where Name=u1 @ Account=lab Partition="" set {CLOSE}"#),
            "modify account where Name=lab @ set QOS=",
            "delete qos where Name=high",
        ]
    );
    let plan = site.plan(&wanted(""));
    let keeps = |change: &Change| change.detail.contains("its usage is kept");
    let keeps = Vec::from_iter(plan.changes.iter().map(keeps));
    assert_eq!(keeps, [true, true, true, false]);
    assert_eq!(plan.owned_after, Owned::default());
}

#[test]
fn what_is_closed_rests_until_any_planner_wants_it() {
    let mut site = Site::with(&wanted("dept dept/lab u1:lab"));
    site.close(&["account lab", "user u1 in lab", "user u1"]);
    assert_eq!(site.commands(&wanted("dept")), NOTHING);
    assert_eq!(site.plan(&wanted("dept")).notes, NOTHING);
    assert!(!site.observed.has_account("lab") && !site.observed.has_member("u1", "lab"));
    assert_eq!(
        site.commands(&wanted("")),
        [format!("modify account where Name=dept @ set {CLOSE}")]
    );

    site.owned = Owned::default();
    let back = wanted("dept dept/lab u1:lab");
    assert_eq!(
        site.commands(&back),
        [
            format!("modify account where Name=lab @ set {OPEN}"),
            format!(r#"modify user where Name=u1 @ Account=lab Partition="" set {OPEN}"#),
        ]
    );
    let plan = site.plan(&back);
    for owned in [plan.owned_during, plan.owned_after] {
        assert_eq!(Vec::from_iter(owned.made_members()), [("u1", "lab")]);
    }
}

#[test]
fn a_default_account_never_moves_to_a_closed_one() {
    let mut site = Site::with(&wanted("a b u1:b,a"));
    site.close(&["user u1 in a"]);
    site.by_hand("user u1 in root", Field::Fairshare, "1");
    let first = site.commands(&wanted("a b")).remove(0);
    assert_eq!(first, "modify user where Name=u1 @ set DefaultAccount=root");
}

#[test]
fn closed_associations_are_deleted_once_limits_no_longer_keep_jobs_out() {
    let mut site = Site::deleting(&wanted("lab u1:lab"));
    site.close(&["account lab", "user u1 in lab", "user u1"]);
    assert_eq!(
        site.commands(&wanted("")),
        [
            "delete user where Name=u1",
            "delete account where Name=lab @"
        ]
    );
}

#[test]
fn a_rename_is_one_command_and_can_be_resumed_or_abandoned() {
    let (before, mut after) = (wanted("lab a:lab"), wanted("lab b:lab"));
    after.renames.insert("a".into(), "b".into());
    let mut site = Site::with(&before);
    let (plan, owned_before) = (site.plan(&after), site.owned.clone());
    let rename = ["modify user where Name=a set NewName=b"];
    assert_eq!(site.commands(&after), rename);
    assert!(plan.changes.iter().all(|change| change.removes.is_none()));

    site.owned = plan.owned_during;
    assert_eq!(site.commands(&after), rename);
    assert_eq!(site.plan(&before).owned_after, owned_before);
    site.observed = Site::with(&after).observed;
    assert_eq!(site.commands(&after), NOTHING);
    assert_eq!(site.plan(&after).owned_after, Site::with(&after).owned);
}

#[test]
fn a_rename_takes_nobody_elses_associations() {
    let mut after = wanted("lab b:lab");
    after.renames.insert("a".into(), "b".into());
    let mut site = Site::with(&wanted("lab"));
    site.write(&wanted("a:lab"));
    assert!(site.commands(&after)[0].starts_with("add user Name=b"));

    let mut site = Site::with(&wanted("lab a:lab"));
    site.write(&wanted("b:lab"));
    assert!(site.plan(&after).blockers[0].contains("already has a user b"));
}
