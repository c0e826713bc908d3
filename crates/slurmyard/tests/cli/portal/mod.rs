//! The portal of a sandbox, in real Chromium. The browser's steps are in `crates/portal/web/test`.

use std::process::Stdio;

use host::disk::Stored;
use proto::health::{REPORT_FILE, RUNS_DIR, RunSummary, SUMMARY_FILE};
use serde_json::Value;

use crate::support::{Project, REPOSITORY, Ran, assert_has, binary};

#[test]
#[ignore = "needs root"]
fn users_work_in_a_browser_and_are_kept_apart() {
    let web = format!("{REPOSITORY}/crates/portal/web");
    let project = Project::with(include_str!("cluster.toml"));
    std::fs::write(project.path("oidc.secret"), "a secret: with+odd%signs").unwrap();
    project.ok("up --yes");

    let mut lab = project.program(&format!("{web}/test/jupyterlab"));
    let lab = lab
        .arg(env!("CARGO_TARGET_TMPDIR"))
        .stderr(Stdio::inherit());
    let mut lab = lab.spawn().unwrap();
    let mut unpack = project.command("exec -- tar -xC /home");
    let unpacked = unpack.stdin(lab.stdout.take().unwrap()).output().unwrap();
    assert!(lab.wait().unwrap().success());
    Ran::from(unpacked).ok();

    keep_a_run_of_verify(&project);

    let mut browser = project.program("node");
    let browser = browser.arg(format!("{web}/test/run.js"));
    let said = Ran::from(browser.env("SLURMYARD", binary()).output().unwrap()).ok();
    println!("{said}");
    assert_has(&said, "ok: OIDC");

    the_front_has_no_privileges(&project);
    features_are_switched_off_and_a_certificate_is_supplied(&project);
}

/// Its page has a script, as if a node had slipped one in.
fn keep_a_run_of_verify(project: &Project) {
    let run = RunSummary {
        id: "20260131-093000-4f2a".into(),
        started: 1_769_851_800,
        ..RunSummary::default()
    };
    let page = "<p>Kept page</p><script>document.body.append('The script ran')</script>";
    for (name, text) in [(SUMMARY_FILE, &*run.encode().unwrap()), (REPORT_FILE, page)] {
        let install = format!(
            "exec --on ctl -- install -D /dev/stdin {RUNS_DIR}/{}/{name}",
            run.id
        );
        project.with_input(&install, text).ok();
    }
}

fn the_front_has_no_privileges(project: &Project) {
    let owner = "ps -o user:20= -p $(systemctl show -P MainPID slurmyard-portal)";
    assert_eq!(project.root("login", owner), "slurmyard-portal");
    let readable = "find /etc/slurmyard/portal /run/slurmyard-portal ! -type d -readable -printf '%f\n' | sort";
    assert_eq!(project.user(readable), "ca.pem\nportal.json");
    let front = "--user slurmyard-portal";
    for secret in ["/etc/slurmyard/portal/oidc.secret", "/home/u1/.bashrc"] {
        let said = project.shell(front, &format!("cat {secret}")).fails(1);
        assert_has(&said, "Permission denied");
    }
    assert_has(
        &project.shell("", "slurmyard portal login").fails(2),
        "root",
    );
}

fn features_are_switched_off_and_a_certificate_is_supplied(project: &Project) {
    let (authority, key) = net::tls::Authority::generate().unwrap();
    let issuer = net::tls::Authority::open(&authority, &key).unwrap();
    let (certificate, key) = issuer.certify("127.0.0.1").unwrap();
    let chain = certificate + &authority;
    for (name, text) in [("ca.pem", authority), ("web.pem", chain), ("web.key", key)] {
        std::fs::write(project.path(name), text).unwrap();
    }
    let browser = Curl::log_in(project, &project.ok("portal login --user u1"));
    project.edit(
        "[portal]",
        "[portal]\nsubmit = false\nfiles = false\nterminal = false\njupyter = false\n\
         certificate = { file = 'web.pem' }\nkey = { file = 'web.key' }",
    );
    project.ok("up --yes");

    // The session has outlived the restart.
    let refuses = |what: &str, path: &str, more: &[&str]| {
        let said = browser.ask(path, &[&["--cacert", "ca.pem"], more].concat());
        assert_has(&said, &format!("has switched off {what}."));
    };
    for (what, job) in [
        ("submitting jobs", r#""script": "true""#),
        ("that app", r#""app": "jupyter""#),
    ] {
        refuses(
            what,
            "api/jobs",
            &["-d", &format!(r#"{{"once": "0123456789abcdef", {job}}}"#)],
        );
    }
    refuses("access to files", "api/file?path=/home/u1/notes", &[]);
    let ticket = browser.ask("api/ticket", &["-kd", ""]).replace('"', "");
    let upgrade = ["-H", "upgrade: websocket", "-H", "sec-websocket-key: a"];
    refuses(
        "the terminal",
        &format!("open/terminal?ticket={ticket}"),
        &upgrade,
    );
}

/// A session, for checks that need no browser.
pub struct Curl<'a> {
    project: &'a Project,
    origin: String,
    key: String,
}

impl<'a> Curl<'a> {
    pub fn log_in(project: &'a Project, link: &str) -> Self {
        let (origin, token) = link.split_once("/login#").unwrap();
        let mut curl = Self {
            project,
            origin: origin.into(),
            key: String::new(),
        };
        let said = curl.ask("api/login", &["-kd", &format!(r#"{{"link": "{token}"}}"#)]);
        curl.key = serde_json::from_str::<Value>(&said).unwrap()["key"]
            .as_str()
            .expect(&said)
            .into();
        curl
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.ask(&format!("api/{path}"), &["-k"])).unwrap()
    }

    pub fn ask(&self, path: &str, more: &[&str]) -> String {
        let mut curl = self.project.program("curl");
        curl.args("-sS --noproxy * --max-time 150 -b jar -c jar".split(' '))
            .args(["-H", &format!("origin: {}", self.origin)])
            .args(["-H", &format!("x-portal-key: {}", self.key)])
            .args(more)
            .arg(format!("{}/{path}", self.origin));
        Ran::from(curl.output().unwrap()).ok()
    }
}
