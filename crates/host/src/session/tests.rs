//! What the log says of commands and requests, and what it must leave out.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use super::{READY, Session};
use crate::command::Run;

const SECRET: &str = "hunter2";

/// A session whose other end gives these replies, in order.
fn session_replying(replies: &[&str]) -> Session {
    let script = r#"echo "$0"; for reply; do read -r _; printf '%s\n' "$reply"; done"#;
    let mut command = Command::new("sh");
    command.args(["-c", script, READY]).args(replies);
    Session::open(command).unwrap().named("n1")
}

/// One test, since a process has only one global subscriber.
#[test]
fn the_log_has_each_command_and_request_with_its_result_and_no_secret() {
    let temporary = tempfile::NamedTempFile::new().unwrap();
    let file = Arc::new(temporary.reopen().unwrap());
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    subscriber.with_writer(file).init();

    let with_secrets = |script| {
        let run = Run::new(["sh", "-c", script]).env("KEY", SECRET);
        run.stdin(SECRET.as_bytes())
    };
    let failing = with_secrets("cat; exit 7");
    failing.output().unwrap();
    let slow = with_secrets("cat; sleep 601").timeout(Duration::from_secs(1));
    assert!(slow.output().unwrap_err().to_string().contains(SECRET));

    let session = session_replying(&[
        r#"[1, {"Done": {"code": 9, "stdout": "hunter2", "stderr": ""}}]"#,
        r#"[2, {"Failed": "the disk is full\n  hunter2"}]"#,
    ]);
    assert_eq!(session.output(&failing).unwrap().stdout, SECRET);
    assert!(session.write_state(SECRET.into()).is_err());

    let log = std::fs::read_to_string(temporary.path()).unwrap();
    for parts in [
        ["ran `sh -c cat; exit 7`", "ms=", "code=7"],
        ["failed to run `sh -c cat; sleep 601`", "ms=", "within 1 s"],
        ["run `sh -c cat; exit 7`", "machine=\"n1\"", "code=9"],
        [
            "write the cluster's state",
            "machine=\"n1\"",
            "disk is full",
        ],
    ] {
        let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
        assert!(log.lines().any(has_all), "no {parts:?} in {log}");
    }
    assert!(!log.contains(SECRET), "{log}");
}
