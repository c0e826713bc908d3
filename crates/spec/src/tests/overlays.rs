//! Environments laid over the file.

use super::*;

#[test]
fn tables_merge_and_other_values_replace() {
    let text = format!(
        "{BASE}features = ['a']\nmemory = '1G'\n\
         [env.test.nodesets.cpu]\nstatic = 1\nfeatures = ['b']\n[env.test.nodesets.big]\nstatic = 1"
    );
    assert_eq!(valid(&text).environments(), ["test"]);
    assert_eq!(valid(&text).cluster.nodesets.len(), 1);

    let cluster = parse(&text, Some("test")).unwrap().cluster;
    let [cpu, big] = &cluster.nodesets[..] else {
        panic!()
    };
    assert_eq!(cpu.nodes, ["demo-test-cpu-0"]);
    assert_eq!(cpu.features, ["b"]);
    assert_eq!(cpu.memory_mib, Some(1024));
    assert_eq!(big.nodes, ["demo-test-big-0"]);
}

#[test]
fn a_mistake_is_reported_once_and_names_its_environment() {
    let text = format!("{BASE}cpus = 0\n[env.a.nodesets.cpu]\nstatc = 1\n[env.b]");
    assert_eq!(
        problems(&text),
        [
            "5: the number is too small; use a whole number from 1 to 65533",
            "7: unknown key `statc` in `[nodesets.cpu]` (with `--env a`); did you mean `static`?",
        ]
    );
    assert_eq!(lines(&parse(&text, Some("b")).unwrap_err()).len(), 1);
}

#[test]
fn an_unknown_environment_is_refused() {
    let found = parse(&format!("{BASE}[env.staging]"), Some("stagin")).unwrap_err();
    let expected = "0: the file has no table `[env.stagin]`; did you mean `staging`?";
    assert_eq!(lines(&found), [expected]);
}

#[test]
fn overlays_are_tables_with_short_names() {
    refused("[env]\nstaging = 1 #!!", "expected a table");
    refused("[env.a.env.b] #!!", "can't be nested");
    refused(
        &format!("[env.{}] #!!", "e".repeat(36)),
        "over 40 characters",
    );
}
