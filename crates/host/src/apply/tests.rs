//! Tests of plans and applies, with a temporary folder as the root.

use std::fs;

use super::*;
use crate::{Action, File, Step};

struct Host(tempfile::TempDir);

impl Host {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn plan(&self, desired: &Desired) -> Vec<Change> {
        Applier::open(self.0.path(), desired, &|_| ())
            .unwrap()
            .plan()
            .unwrap()
    }

    fn apply(&self, desired: &Desired) -> Result<()> {
        for stage in [Stage::Base, Stage::Finish] {
            Applier::open(self.0.path(), desired, &|_| ())?.apply(stage)?;
        }
        Ok(())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

fn only(resource: impl Into<Resource>) -> Desired {
    let mut desired = Desired::default();
    desired.add(Stage::Base, resource);
    desired
}

/// Owned by whoever runs the tests.
fn motd(text: &str) -> Desired {
    let id = |flag| crate::command::Run::new(["id", flag]).stdout().unwrap();
    only(File::new("/motd", text).owned_by(id("-un").trim(), id("-gn").trim()))
}

#[test]
fn an_edit_by_hand_is_drift_and_new_content_is_not() {
    let host = Host::new();
    host.apply(&motd("one\n")).unwrap();
    assert_eq!(host.plan(&motd("one\n")), []);
    assert!(!host.plan(&motd("two\n"))[0].drift);

    fs::write(host.path("motd"), "edited\n").unwrap();
    let change = &host.plan(&motd("one\n"))[0];
    assert!(change.drift);
    assert_eq!(change.diff.as_deref(), Some("@@ -1 +1 @@\n-edited\n+one\n"));
}

#[test]
fn a_file_that_was_there_first_comes_back() {
    let host = Host::new();
    fs::write(host.path("motd"), "theirs").unwrap();
    host.apply(&motd("one")).unwrap();
    host.apply(&motd("two")).unwrap();
    assert_eq!(host.read("motd"), "two");

    assert_eq!(host.plan(&Desired::default())[0].action, Action::Remove);
    host.apply(&Desired::default()).unwrap();
    assert_eq!(host.read("motd"), "theirs");
    assert_eq!(host.plan(&Desired::default()), []);
}

#[test]
fn a_step_runs_until_it_succeeds_and_again_when_its_input_changes() {
    let host = Host::new();
    let step = |inputs: &str| {
        let script = r#"echo run >> "$DIR/runs"; test -e "$DIR/ok""#;
        only(Step {
            env: vec![("DIR".into(), host.0.path().display().to_string())],
            inputs: inputs.into(),
            ..Step::new("hook", ["sh", "-c", script].map(String::from).into())
        })
    };
    assert_eq!(
        host.apply(&step("a")).unwrap_err().to_string(),
        "can't run hook"
    );
    fs::write(host.path("ok"), "").unwrap();
    for inputs in ["a", "a", "b", "b"] {
        host.apply(&step(inputs)).unwrap();
    }
    assert_eq!(host.read("runs").lines().count(), 3);
}

#[test]
fn a_restart_is_owed_from_before_the_file_is_written() {
    let host = Host::new();
    let mut desired = motd("one");
    let service = crate::Service {
        restart_on: vec!["/motd".into()],
        ..crate::Service::new("reader")
    };
    desired.add(Stage::Control, service);
    Applier::open(host.0.path(), &desired, &|_| ())
        .unwrap()
        .apply(Stage::Base)
        .unwrap();

    let next_run = Applier::open(host.0.path(), &desired, &|_| ()).unwrap();
    assert_eq!(next_run.applied.pending["reader"], Cost::Restart);
}

#[test]
fn the_hosts_own_file_comes_back_even_after_the_record_was_lost() {
    let host = Host::new();
    fs::write(host.path("motd"), "theirs").unwrap();
    host.apply(&motd("one")).unwrap();
    fs::remove_file(host.path(&APPLIED_STATE[1..])).unwrap();
    host.apply(&motd("two")).unwrap();
    host.apply(&Desired::default()).unwrap();
    assert_eq!(host.read("motd"), "theirs");
}
