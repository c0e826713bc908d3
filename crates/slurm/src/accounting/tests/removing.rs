//! Deleting what we made, and sparing what we didn't.

use super::*;
use crate::client::Job;

#[test]
fn ours_go_from_the_bottom_up() {
    let mut all = wanted("dept dept/lab u1:lab u2:lab,dept");
    all.qos.insert("high".to_owned(), Qos::default());
    all.accounts.get_mut("lab").unwrap().association.qos = Some(vec!["high".to_owned()]);
    let site = Site::deleting(&all);
    assert_eq!(
        site.commands(&wanted("")),
        [
            "delete user where Name=u1,u2",
            "delete account where Name=lab",
            "delete account where Name=dept",
            "delete qos where Name=high"
        ]
    );
    assert_eq!(site.plan(&wanted("")).owned_after, Owned::default());
}

#[test]
fn what_was_made_by_hand_is_not_even_mentioned() {
    let mut site = Site::default();
    site.write(&wanted("lab u1:lab"));
    assert_eq!(site.plan(&wanted("")), Plan::default());
}

#[test]
fn what_was_there_first_is_managed_but_never_deleted() {
    let mut site = Site::default();
    site.write(&wanted("lab"));
    let limited = lab(|lab| lab.limits.nodes = Some(2));
    assert_eq!(
        site.commands(&limited),
        ["modify account where Name=lab @ set GrpTRES=node=2"]
    );
    site.owned = site.plan(&limited).owned_after;
    site.write(&limited);
    assert_eq!(
        site.commands(&wanted("")),
        ["modify account where Name=lab @ set GrpTRES=node=-1"]
    );
    assert_eq!(site.plan(&wanted("")).owned_after, Owned::default());
}

#[test]
fn the_default_account_moves_before_the_old_one_goes() {
    assert_eq!(
        Site::deleting(&wanted("old u1:old")).commands(&wanted("new u1:new")),
        [
            "add account Name=new @ Parent=root",
            "add user Name=u1 @ Account=new",
            "modify user where Name=u1 @ set DefaultAccount=new",
            r#"delete user where Name=u1 @ Account=old Partition="""#,
            "delete account where Name=old",
        ]
    );
}

#[test]
fn accounts_stay_while_a_hand_made_user_needs_them() {
    let mut site = Site::deleting(&wanted("dept dept/lab"));
    site.write(&wanted("guest:lab"));
    let plan = site.plan(&wanted(""));
    assert_eq!((plan.commands.len(), &plan.owned_after), (0, &site.owned));
    assert_eq!(
        plan.notes,
        [
            "account dept is no longer in the cluster file, but stays because account lab needs it",
            "account lab is no longer in the cluster file, but stays because user guest in lab needs it",
        ]
    );
    site.observed
        .entities
        .retain(|entity, _| entity.name() != "guest");
    assert_eq!(site.commands(&wanted("")).len(), 2);
}

#[test]
fn a_qos_stays_while_a_hand_made_list_names_it() {
    let mut high = wanted("");
    high.qos.insert("high".to_owned(), Qos::default());
    let mut site = Site::deleting(&high);
    site.by_hand("user root in root", Field::Qos, "+high");
    assert_eq!(site.commands(&wanted("")), NOTHING);
    assert_eq!(site.plan(&wanted("")).notes.len(), 1);
}

#[test]
fn a_limit_set_by_hand_keeps_our_entity() {
    let mut site = Site::deleting(&wanted("lab u1:lab"));
    site.by_hand("user u1 in lab", Field::Gpus, "1");
    assert_eq!(site.commands(&wanted("lab")), NOTHING);
    assert!(site.plan(&wanted("lab")).notes[1].ends_with("its GrpTRES was set by hand"));
}

#[test]
fn a_user_who_stays_for_a_hand_made_account_loses_all_that_we_gave() {
    let mut operator = wanted("lab u1:lab");
    operator.users.get_mut("u1").unwrap().admin = Some(AdminLevel::Operator);
    let mut site = Site::deleting(&operator);
    site.by_hand("user u1 in root", Field::Fairshare, "1");
    assert_eq!(
        site.commands(&wanted("lab")),
        [
            "modify user where Name=u1 @ set DefaultAccount=root AdminLevel=None",
            r#"delete user where Name=u1 @ Account=lab Partition="""#,
        ]
    );
}

#[test]
fn a_user_who_was_there_first_keeps_a_last_association() {
    let mut site = Site::deleting(&wanted("a b u1:b,a"));
    site.owned.0.remove(&entity("user u1"));
    assert_eq!(
        site.commands(&wanted("a b")),
        [r#"delete user where Name=u1 @ Account=a Partition="""#]
    );
}

#[test]
fn what_another_cluster_shares_only_leaves_this_one() {
    let mut site = Site::deleting(&wanted("lab u1:lab"));
    site.observed
        .in_other_clusters
        .extend([entity("account lab"), entity("user u1")]);
    assert_eq!(
        site.commands(&wanted("")),
        [
            "delete user where Name=u1 @",
            "delete account where Name=lab @"
        ]
    );
}

#[test]
fn an_account_record_stays_if_slurmdbd_would_delete_others_with_it() {
    let last = |site: &Site, text| site.commands(&wanted(text)).pop().unwrap();
    let deep = Site::deleting(&wanted("old old/dept dept/lab u1:lab"));
    assert_eq!(
        last(&deep, "dept dept/lab u1:lab"),
        "delete account where Name=old @"
    );
    let shallow = Site::deleting(&wanted("old old/lab u1:lab"));
    assert_eq!(
        last(&shallow, "lab u1:lab"),
        "delete account where Name=old"
    );
    assert_eq!(
        last(&Site::deleting(&wanted("a_b a-b")), "a-b"),
        "delete account where Name=a_b @"
    );
}

#[test]
fn removals_are_blocked_by_the_jobs_that_use_them() {
    let mut all = wanted("lab u1:lab");
    all.qos.insert("high".to_owned(), Qos::default());
    let changes = Site::deleting(&all).plan(&wanted("")).changes;
    let blocked = |user: &str, account: &str, qos: &str| -> Vec<String> {
        let job = Job {
            user: user.to_owned(),
            account: account.to_owned(),
            qos: qos.to_owned(),
            ..Job::default()
        };
        let blocked = changes
            .iter()
            .filter(|change| change.removes.as_ref().unwrap().blocked_by(&job));
        blocked.map(|change| change.subject.to_string()).collect()
    };
    assert_eq!(
        blocked("u1", "lab", "normal"),
        ["user u1 in lab", "user u1", "account lab"]
    );
    assert_eq!(
        blocked("u1", "other", "normal,high"),
        ["user u1", "qos high"]
    );
    assert_eq!(blocked("u2", "other", "higher"), NOTHING);
}
