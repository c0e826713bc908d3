//! Users from a real slapd, who log in to a host that is not the controller.

use std::fs;

use super::Site;
use crate::support::{Ran, assert_has, assert_lacks, eventually};

/// One list for all the tests of what users get, so that they share an image.
pub(super) const PACKAGES: &str = "ca-certificates ldap-utils libpam-systemd lmod msmtp openssl passt podman \
    python3-aiosmtpd slapd sssd-ldap sssd-tools uidmap";

const PASSWORD: &str = "s3cret; #with 'all' \"sorts\"";

/// Only a reader who has bound over TLS sees anything.
const SLAPD: &str = r#"
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
attributetype ( 1.3.6.1.4.1.24552.500.1.1.1.13 NAME 'sshPublicKey' SYNTAX 1.3.6.1.4.1.1466.115.121.1.40 )
moduleload back_mdb
TLSCertificateFile /srv/cert.pem
TLSCertificateKeyFile /srv/key.pem
database mdb
directory /srv
suffix dc=site
rootdn cn=admin,dc=site
rootpw admin
access to * by ssf=128 users read by anonymous auth
"#;

const START_SLAPD: &str = "systemd-run -q --unit=directory -p Type=forking \
    slapd -f /srv/slapd.conf -h ldap://:1389";

pub(super) fn machines(hostlist: &str) -> Site {
    let site = Site::with_packages(hostlist, &Vec::from_iter(PACKAGES.split_whitespace()));
    site.edit("n[1-2]", "n1");
    site
}

pub(super) fn put(site: &Site, machine: &str, path: &str, text: &str) {
    site.on(machine, &format!("cat >{path} <<'END'\n{text}\nEND"));
}

/// Gives the machine a certificate in /srv and the project `ca.pem`, and returns its address.
pub(super) fn certify(site: &Site, machine: &str) -> String {
    let address = site.on(machine, "hostname -I | cut -d ' ' -f 1");
    let make = format!(
        "cd /srv; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout key.pem \
         -out cert.pem -subj /CN=server -addext subjectAltName=IP:{address}; cat cert.pem"
    );
    fs::write(site.path("ca.pem"), site.on(machine, &make) + "\n").unwrap();
    address
}

fn change(site: &Site, ldif: &str) {
    let modify = "ldapmodify -a -x -H ldap://127.0.0.1:1389 -D cn=admin,dc=site -w admin";
    site.on("ldap", &format!("{modify} <<'END'\n{ldif}\nEND"));
}

fn person(site: &Site, name: &str, (uid, gid): (u32, u32), home: &str) -> String {
    format!(
        "dn: cn={uid},dc=site\nobjectClass: account\nobjectClass: posixAccount\nobjectClass: extensibleObject\n\
         cn: {uid}\nuid: {name}\nuidNumber: {uid}\ngidNumber: {gid}\nhomeDirectory: {home}\nsshPublicKey: {}\n",
        site.read("key.pub")
    )
}

fn group(name: &str, gid: u32, members: &[&str]) -> String {
    let members: String = members
        .iter()
        .map(|member| format!("memberUid: {member}\n"))
        .collect();
    format!(
        "dn: cn={name},dc=site\nobjectClass: posixGroup\ncn: {name}\ngidNumber: {gid}\n{members}\n"
    )
}

fn set_physicists(site: &Site, members: &[&str]) {
    let members: String = members
        .iter()
        .map(|member| format!("memberUid: {member}\n"))
        .collect();
    change(
        site,
        &format!("dn: cn=physics,dc=site\nchangetype: modify\nreplace: memberUid\n{members}"),
    );
}

/// With only the key that the directory has.
fn log_in(site: &Site, user: &str, script: &str) -> Ran {
    let config = site.read("ssh.conf");
    let lines = config.lines().filter(|line| !line.contains("IdentityFile"));
    fs::write(site.path("user.conf"), Vec::from_iter(lines).join("\n")).unwrap();
    let mut ssh = site.program("timeout");
    ssh.args("150 ssh -F user.conf -i key -oBatchMode=yes -l".split(' '));
    ssh.args([user, "door", script]).output().unwrap().into()
}

/// Those that are open to jobs.
fn associations(site: &Site) -> String {
    let list = "sacctmgr -nP show associations format=User,Account,GrpSubmit | sed -n 's/|$//p' | grep -v -e '^|' -e ^root | sort | xargs";
    site.on("head", list)
}

fn sync(site: &Site) -> Ran {
    site.try_on("head", "slurmyard internal sync-directory")
}

fn start() -> Site {
    let site = machines("head,door,n1,ldap");
    let mut keygen = site.program("ssh-keygen");
    Ran::from(
        keygen
            .args(["-q", "-t", "ed25519", "-N", "", "-f", "key"])
            .output()
            .unwrap(),
    )
    .ok();
    let address = certify(&site, "ldap");
    put(&site, "ldap", "/srv/slapd.conf", SLAPD);
    site.on("ldap", START_SLAPD);
    let entries = [
        "dn: dc=site\nobjectClass: domain\ndc: site\n\n".into(),
        format!(
            "dn: cn=reader,dc=site\nobjectClass: person\ncn: reader\nsn: reader\nuserPassword: {PASSWORD}\n\n"
        ),
        group("people", 5000, &[]),
        group("physics", 6000, &["ann", "u1"]),
        person(&site, "ann", (5001, 5000), "/shared/ann"),
        person(&site, "outsider", (5002, 5000), "/shared/outsider"),
    ];
    change(&site, &entries.concat());
    fs::write(site.path("password"), PASSWORD).unwrap();
    site.append(&format!(
        "[hosts.door]\nroles = ['login']\n\
         [directory]\nuris = ['ldap://{address}:1389']\nbase = 'dc=site'\nca_file = 'ca.pem'\n\
         bind_dn = 'cn=reader,dc=site'\npassword.file = 'password'\nlogin_groups = ['physics']\n\
         every = '1h'\naccounts.physics = ['quarks', 'lab']"
    ));
    site.append(
        "[partitions]\nbatch.nodesets = ['cpu']\nlabs = { nodesets = ['cpu'], isolate = 'group' }\n\
         secure = { nodesets = ['cpu'], isolate = 'label' }\n[tenants.x]\ngroups = ['physics']",
    );
    site
}

#[test]
#[ignore = "needs root"]
fn a_user_added_to_the_directory_logs_in_and_runs_a_job() {
    let site = start();
    assert_lacks(&site.ok("up"), "s3cret");
    assert_eq!(associations(&site), "ann|lab ann|quarks u1|lab");
    assert_eq!(site.on("door", "stat -c '%U %a' /shared/ann"), "ann 700");
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");
    log_in(&site, "outsider", "true").fails(255);

    // The timer is an hour away, so it is the login that does this. `cy` is in by her primary group.
    change(&site, &person(&site, "bob", (5003, 5000), "/shared/b/bob"));
    change(&site, &person(&site, "cy", (5004, 6000), "/shared/cy"));
    set_physicists(&site, &["ann", "bob"]);
    let job = "srun sh -c 'echo $(id -un) $SLURM_JOB_ACCOUNT $(pwd) $(hostname)'";
    assert_eq!(
        log_in(&site, "bob", job).ok(),
        "bob quarks /shared/b/bob n1"
    );
    assert_eq!(log_in(&site, "cy", job).ok(), "cy quarks /shared/cy n1");

    let tenant = |options| format!("srun {options} sh -c 'squeue -hj $SLURM_JOB_ID -O MCSLabel'");
    let said = log_in(&site, "bob", &tenant("-p labs")).fails(1);
    assert_has(&said, "--mcs-label=people or --mcs-label=physics");
    assert_eq!(
        log_in(&site, "cy", &tenant("-p labs")).ok(),
        "group:physics"
    );
    assert_eq!(log_in(&site, "bob", &tenant("-p secure")).ok(), "label:x");

    odd_entries_stay_text(&site);
    only_the_syncs_own_associations_go(&site);
    an_outage_removes_nothing_and_keeps_nobody_out(&site);

    fs::write(site.path("password"), "n0t-it").unwrap();
    let said = site.run("up").fails(1);
    assert_has(&said, "Invalid credentials");
    assert_lacks(&said, "n0t-it");

    let file = site.read("cluster.toml");
    site.write(file.split("[directory]").next().unwrap());
    assert_has(
        &site.run("up").fails(1),
        "directory users: can no longer log in",
    );
    site.ok("up --yes");
    assert_eq!(associations(&site), "ann|root u1|lab");
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");
    site.try_on("door", "getent passwd bob").fails(2);
    site.on(
        "door",
        "test -d /shared/b/bob; ! grep at-login /etc/pam.d/sshd",
    );
}

fn odd_entries_stay_text(site: &Site) {
    let odd = "x AdminLevel=Admin $(touch odd)";
    change(site, &person(site, odd, (5005, 5000), "/shared/x"));
    change(site, &person(site, "dee", (5006, 5000), "/etc/dee"));
    change(site, &person(site, "eve", (5007, 5000), "/shared/ann/eve"));
    set_physicists(site, &["ann", "bob", "dee", "eve", odd, "root", "mysql"]);
    let said = sync(site).fails(1);
    assert_has(&said, &format!("skipped {odd:?}"));
    assert_has(&said, "neither in /home nor on a share");
    assert_has(&said, "others than root can change \"/shared/ann\"");
    site.on(
        "head",
        "! ls -d /odd /etc/dee /shared/x /shared/ann/eve | grep .",
    );
    let users = site.on("head", "sacctmgr -nP show users format=User | sort | xargs");
    assert_eq!(users, "ann bob cy dee eve root u1");
}

fn only_the_syncs_own_associations_go(site: &Site) {
    site.on("head", "sacctmgr -i add user ann account=root");
    site.on(
        "head",
        "truncate -s 20 /var/lib/slurmyard/cluster/directory.json",
    );
    set_physicists(site, &["bob"]);
    site.edit("'1h'", "'2s'");
    site.ok("up");
    assert_eq!(
        associations(site),
        "ann|root bob|lab bob|quarks cy|lab cy|quarks u1|lab"
    );
    // And this is the timer's doing.
    change(site, "dn: cn=5004,dc=site\nchangetype: delete");
    site.on("head", "sss_cache --user cy");
    eventually("ann|root bob|lab bob|quarks u1|lab", || associations(site));

    // Back under another name, the user has the same associations, and so their usage.
    let ids = |user| {
        let show = format!("sacctmgr -nP show associations user={user} format=ID | sort | xargs");
        site.on("head", &show)
    };
    let before = ids("cy");
    change(site, &person(site, "cyd", (5004, 6000), "/shared/cy"));
    set_physicists(site, &["bob", "cyd"]);
    let both = "ann|root bob|lab bob|quarks cyd|lab cyd|quarks u1|lab";
    eventually(both, || associations(site));
    assert_eq!(ids("cyd"), before);
}

fn an_outage_removes_nothing_and_keeps_nobody_out(site: &Site) {
    let before = associations(site);
    site.on("ldap", "systemctl stop directory");
    site.on("head", "systemctl stop slurmyard-logins.socket sssd; rm /var/lib/sss/db/* /var/lib/sss/mc/*; systemctl start sssd");
    assert_has(&sync(site).fails(1), "gave no member of physics");
    assert_eq!(associations(site), before);
    site.on("door", "rm -rf /run/slurmyard-directory");
    assert_eq!(log_in(site, "bob", "id -un").ok(), "bob");
    site.on("ldap", START_SLAPD);
}
