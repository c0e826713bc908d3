//! Who gets which id, over a cluster's life. user499 and user712 have the same hash.

use super::*;
use crate::state::{Home, Ids, IdsInUse};

const HASH: u32 = 46824;

#[derive(Default)]
struct Site {
    ids: Ids,
    in_use: IdsInUse,
}

impl Site {
    /// The record changes only if nothing is refused.
    fn try_up(&mut self, file: &str) -> People {
        let file = format!("[cluster]\nname = 'c'\n[nodesets.g]\nstatic = 1\n{file}");
        let mut cluster = spec::parse(&file, "c.toml".as_ref(), None).unwrap().cluster;
        let mut ids: Ids =
            serde_json::from_value(serde_json::to_value(&self.ids).unwrap()).unwrap();
        let (renames, conflicts) = ids.assign(&mut cluster, &self.in_use);
        if conflicts.is_empty() {
            self.ids = ids;
        }
        People {
            cluster,
            renames,
            conflicts,
        }
    }

    /// The users' ids, then the groups'.
    #[track_caller]
    fn up(&mut self, file: &str) -> Vec<u32> {
        let People {
            cluster, conflicts, ..
        } = self.try_up(file);
        assert_eq!(conflicts, [""; 0]);
        let groups = cluster.groups.iter().map(|group| group.gid);
        cluster
            .users
            .iter()
            .map(|user| user.uid)
            .chain(groups)
            .collect()
    }

    #[track_caller]
    fn refuses(&mut self, file: &str, words: &str) {
        let conflicts = self.try_up(file).conflicts.join("\n");
        assert!(conflicts.contains(words), "{conflicts:?}");
    }

    fn with_home(path: &str, uid: u32) -> Self {
        let (mut site, path) = (Self::default(), path.to_owned());
        site.in_use.homes.insert(
            path.clone(),
            Home {
                path,
                uid,
                gid: uid,
            },
        );
        site
    }
}

#[test]
fn an_id_stays_with_its_name_through_removals_and_collisions() {
    let mut site = Site::default();
    assert_eq!(site.up("[users.user712]"), [HASH]);
    assert_eq!(
        site.up("[users.user499]\n[users.user712]"),
        [HASH + 1, HASH]
    );
    assert_eq!(site.up("[users.user499]"), [HASH + 1]);
    site.up("");
    assert_eq!(site.up("[users.user712]"), [HASH]);

    let mut site = Site::default();
    site.up("[groups.user499]\n[users.a]\nuid = 2001");
    assert_eq!(site.up("[users.user712]\n[users.a]"), [HASH + 1, 2001]);
    site.refuses(
        &format!("[groups.g]\ngid = {HASH}"),
        "`renamed_from = \"user499\"` to [groups.g]",
    );
    site.refuses("[users.a]\n[users.b]\nuid = 2001", "belongs to a");
}

#[test]
fn a_home_from_before_the_record_keeps_its_id() {
    let kept = || Site::with_home("/home/user499", HASH);
    assert_eq!(kept().up("[users.user712]"), [HASH + 1]);
    assert_eq!(
        kept().up("[users.user712]\n[users.user499]"),
        [HASH + 1, HASH]
    );
    assert_eq!(kept().up("[users.b]\nrenamed_from = 'user499'"), [HASH]);
    kept().refuses(&format!("[users.b]\nuid = {HASH}"), "owns /home/user499");
    assert_eq!(Site::with_home("/home/a", 2001).up("[users.a]"), [2001]);

    let mut site = kept();
    site.up("[users.user499]");
    site.refuses("[users.b]\nhome = '/home/user499'", "belongs to user499");
}

#[test]
fn an_id_changes_only_by_way_of_a_removal() {
    let mut site = Site::default();
    site.up("[users.a]\nuid = 2001");
    site.refuses("[users.a]\nuid = 2002", "has uid 2001, not 2002");
    site.up("");
    site.up("[users.a]\nuid = 2002");
    assert_eq!(site.up("[users.a]"), [2002]);
    site.refuses("[users.b]\nuid = 2001", "was given to a");
}

#[test]
fn a_rename_needs_its_key_and_no_jobs() {
    let mut site = Site::default();
    site.up("[users.a]\nuid = 2001\n[users.c]");
    site.refuses(
        "[users.b]\nuid = 2001",
        "`renamed_from = \"a\"` to [users.b]",
    );
    site.refuses("[users.b]\nuid = 2002\nrenamed_from = 'a'", "has uid 2001");
    site.refuses("[users.c]\nrenamed_from = 'a'", "can't be renamed to c");

    let jobs = [Job {
        user: "a".into(),
        ..Job::default()
    }];
    let people = site.try_up("[users.b]\nrenamed_from = 'a'");
    assert!(renames_with_jobs(&people, &[], None).is_empty());
    assert!(
        renames_with_jobs(&people, &jobs, None)[0]
            .to_string()
            .contains("while they have jobs")
    );
    for file in ["[users.b]\nrenamed_from = 'a'", "[users.b]"] {
        let people = site.try_up(file);
        assert!(renames_with_jobs(&people, &jobs, None).is_empty());
        let user = &people.cluster.users[0];
        assert_eq!(
            (user.uid, user.former_home.as_deref()),
            (2001, Some("/home/a"))
        );
        assert_eq!(site.ids.renamed_users(), [("a".into(), "b".into())].into());
    }

    site.refuses("[users.a]", "`renamed_from = \"b\"` to [users.a]");
    assert_ne!(site.up("[users.a]\n[users.b]")[0], 2001);
    assert!(site.ids.renamed_users().is_empty());
}

#[test]
fn an_older_backup_forgets_no_id() {
    let mut site = Site::default();
    site.up("[users.a]\nuid = 2001");
    let backup = site.ids.clone();
    site.up("[users.b]\nrenamed_from = 'a'\n[users.user499]");
    site.ids = site.ids.over(&backup);
    assert_eq!(site.up("[users.b]\n[users.user712]"), [2001, HASH + 1]);
}
