//! Tests of the package plan, and of reading dpkg's and rpm's lists.

use super::*;

/// Each is `WANT NAME VERSION`. Those that start with `suite` are of one source.
fn host_with(packages: &[&str]) -> Installed {
    let paragraph = |line: &&str| {
        let [want, name, version] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let source = name.split('-').next().unwrap();
        format!(
            "Package: {name}\nStatus: {want} ok installed\nSource: {source} (1)\nVersion: {version}\n\n"
        )
    };
    apt::parse_status(&packages.iter().map(paragraph).collect::<String>())
}

fn suite(version: Option<&str>) -> Packages {
    let packages = Packages::named(["suite-a", "suite-b"]);
    let family = Family {
        title: "Suite".into(),
        origin: "here".into(),
        source: "suite".into(),
        names: packages.names.clone(),
        release: "2.1".into(),
        version: version.map(String::from),
        is_held: true,
        services: Vec::new(),
    };
    Packages {
        family: Some(family),
        ..packages
    }
}

fn holding(names: &[&str]) -> AppliedState {
    AppliedState {
        held: names.iter().map(|name| name.to_string()).collect(),
        ..AppliedState::default()
    }
}

fn requests(wanted: &Packages, there: &[&str], ours: &[&str]) -> Result<String> {
    let plan = PackagePlan::of(wanted, &host_with(there), &holding(ours))?;
    let each = plan
        .requests
        .iter()
        .map(|request| format!("{}={}", request.name, request.version.as_ref().unwrap()));
    Ok(each.collect::<Vec<_>>().join(" "))
}

#[test]
fn a_package_counts_if_it_is_installed_or_provided() {
    let found = apt::parse_status(
        "Package: mawk\nStatus: install ok installed\nProvides: awk, other (= 1)\n\n\
         Package: vim\nStatus: deinstall ok config-files\nProvides: editor\n\n\
         Package: cut\nStatus: install reinstreq half-installed\n",
    );
    let names = ["mawk", "awk", "other", "vim", "editor", "cut"];
    assert_eq!(
        names.map(|name| found.has(name)),
        [true, true, true, false, false, false]
    );
}

#[test]
fn rpm_tells_sources_and_versionlock_holds() {
    let found = dnf::parse(
        "a-libs 1:2.0-3.el9 a-b-2.0-3.el9.src.rpm a-libs liba.so\ngpg-pubkey 1-2 (none)\n",
        "# Added lock on Monday\na-libs-1:2.0-3.el9.*\n",
    );
    assert_eq!(found.all["a-libs"].source, "a-b");
    assert!(found.is_held("a-libs") && found.has("liba.so") && !found.is_held("gpg-pubkey"));
    assert_eq!(
        dnf::newest_first("2.9-9.el9\n1:1.0-1\n2.10-1.el9\n2.9.1-1.el9\n"),
        ["1:1.0-1", "2.10-1.el9", "2.9.1-1.el9", "2.9-9.el9"]
    );
}

#[test]
fn a_version_is_matched_by_whole_parts() {
    let offered = ["2.10-1", "1:2.1.5-1+u1", "1:2.1.5-1", "2.1.4-1"].map(String::from);
    let choose = |version: &str| {
        let version = Some(version.into());
        InstallRequest {
            version,
            ..InstallRequest::default()
        }
        .choose(&offered)
        .ok()
    };
    assert_eq!(choose("2.1").unwrap(), "1:2.1.5-1+u1");
    assert_eq!(choose("1:2.1.5-1").unwrap(), "1:2.1.5-1");
    assert_eq!(choose("2.1.40"), None);
}

#[test]
fn a_family_stays_at_one_version() {
    assert_eq!(
        requests(&suite(None), &[], &[]).unwrap(),
        "suite-a=2.1 suite-b=2.1"
    );
    let there = ["hold suite-a 2.1.4-1", "install suite-oldlib 1.9-1"];
    assert_eq!(
        requests(&suite(None), &there, &[]).unwrap(),
        "suite-b=2.1.4-1"
    );
    assert_eq!(
        requests(&suite(Some("2.1.5")), &there, &["suite-a"]).unwrap(),
        "suite-b=2.1.5 suite-a=2.1.5"
    );
}

#[test]
fn a_new_release_takes_along_the_members_that_it_still_has() {
    let there = host_with(&["install suite-a 2.0.9-1", "install suite-lib 2.0.9-1"]);
    let plan = PackagePlan::of(&suite(Some("2.1")), &there, &holding(&[])).unwrap();
    let requests = plan
        .requests
        .iter()
        .map(|request| (&*request.name, request.may_be_gone));
    assert_eq!(
        Vec::from_iter(requests),
        [("suite-b", false), ("suite-a", false), ("suite-lib", true)]
    );
    assert!(plan.moves_family());
    assert!(suite(Some("2.1.5")).moves_family_from(&suite(None)));
    assert!(!suite(Some("2.1")).moves_family_from(&suite(Some("2.1.5"))));
}

#[test]
fn an_origin_and_the_sites_hold_are_never_overridden() {
    let refusal = |there| {
        requests(&suite(Some("2.1.5")), &[there], &[])
            .unwrap_err()
            .to_string()
    };
    assert!(refusal("hold suite-a 2.1.4-1").contains("somebody else holds it"));
    let applied = AppliedState {
        origin: Some("there".into()),
        services: [("suited".into(), String::new())].into(),
        ..AppliedState::default()
    };
    let error = PackagePlan::of(&suite(None), &host_with(&[]), &applied).unwrap_err();
    assert!(error.to_string().contains("is from \"there\""), "{error}");
}

#[test]
fn only_our_own_holds_are_lifted() {
    let there = host_with(&[
        "install suite-a 2.1",
        "hold suite-b 2.1",
        "hold ours 1",
        "hold theirs 1",
    ]);
    let applied = holding(&["ours", "gone"]);
    let change = PackagePlan::of(&suite(None), &there, &applied)
        .unwrap()
        .change(&applied);
    assert_eq!(change.unwrap().detail.unwrap(), "hold suite-a; unhold ours");
}
