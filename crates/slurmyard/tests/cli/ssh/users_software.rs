//! What users get: modules, containers, mail about their jobs, and limits on the login host.

use std::fs;

use super::Site;
use super::directory::{certify, machines, put};
use crate::support::{Ran, assert_has, assert_lacks, eventually};

/// Takes mail only after STARTTLS and a login, and writes a line of what it read in each.
const RELAY: &str = r##"
import email, email.policy, ssl, threading
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

class Sink:
    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        with open("/srv/mail", "a", encoding="utf-8") as out:
            print(envelope.mail_from, *envelope.rcpt_tos, mail["Bcc"], mail["Subject"], file=out)
        return "250 OK"

def check(server, session, envelope, mechanism, given):
    return AuthResult(success=(given.login, given.password) == (b"cluster", b"a \"s3cret\" #1"), handled=False)

tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/srv/cert.pem", "/srv/key.pem")
Controller(Sink(), hostname="0.0.0.0", port=587, server_hostname="relay", tls_context=tls,
           require_starttls=True, auth_required=True, authenticator=check).start()
threading.Event().wait()
"##;

const START_RELAY: &str = "systemd-run -q --unit=relay python3 /srv/relay.py";

const TREES: &str = r#"
cd /shared
core=spack/share/spack/lmod/linux-debian13-x86_64/Core
mkdir -p modules/hello $core/zlib spack/share/spack/lmod/linux-rocky9-x86_64/Core
echo 'setenv("HELLO", "site")' >modules/hello/1.lua
echo 'setenv("ZLIB", "spack")' >$core/zlib/1.3.lua
mkdir -p /srv/image/bin
cp /bin/cat /srv/image/bin
cp --parents $(ldd /bin/cat | grep -o '/lib[^ ]*') /srv/image
tar -C /srv/image --owner=1234 -cf image.tar .
"#;

#[test]
#[ignore = "needs root"]
fn modules_containers_mail_and_login_limits() {
    let site = machines("head,n1");
    let relay = certify(&site, "n1");
    put(&site, "n1", "/srv/relay.py", RELAY);
    site.on("n1", START_RELAY);
    site.on("head", TREES);
    fs::write(site.path("password"), "a \"s3cret\" #1\n").unwrap();
    let plain = site.read("cluster.toml");
    site.append(&format!(
        "[software]\nmodule_paths = '/shared/modules'\nspack = '/shared/spack'\npodman = true\n\
         [mail]\nrelay = '{relay}'\nfrom = 'slurm@example.org'\nca_file = 'ca.pem'\n\
         user = 'cluster'\npassword.file = 'password'\n\
         [login_limits]\ncpus = 2\nmemory = '1G'\ntasks = 100"
    ));
    assert_lacks(&site.ok("up"), "s3cret");
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");

    modules(&site);
    podman(&site);
    mail(&site);
    let users = "CPUQuotaPerSecUSec=2s MemoryMax=1073741824 TasksMax=100";
    assert_eq!(limits(&site, 2001), users);
    let unlimited = "CPUQuotaPerSecUSec=infinity MemoryMax=infinity";
    assert_has(&limits(&site, 0), unlimited);

    site.write(&plain);
    site.ok("up");
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");
    assert_has(&limits(&site, 2001), unlimited);
    assert_lacks(&site.on("head", "scontrol show config"), "slurmyard/mail");
    assert_lacks(&site.user("srun bash -lc env"), "/shared/modules");
    assert_lacks(&site.user("srun env"), "podman");
}

#[track_caller]
fn by_ssh(site: &Site, script: &str) -> String {
    let mut ssh = site.program("timeout");
    ssh.args("150 ssh -F ssh.conf -oBatchMode=yes -l u1 head".split(' '));
    Ran::from(ssh.arg(script).output().unwrap()).ok()
}

fn limits(site: &Site, uid: u32) -> String {
    let keys = "CPUQuotaPerSecUSec,MemoryMax,TasksMax";
    site.on(
        "head",
        &format!("systemctl show -p {keys} user-{uid}.slice | sort | xargs"),
    )
}

fn modules(site: &Site) {
    let job = "#!/bin/bash\nset -eu\nmodule load hello zlib\necho $HELLO $ZLIB";
    put(site, "head", "/shared/job.sh", job);
    // From a shell that never read the profile, from one that did, and with nothing passed on.
    let submit = "sbatch -Q -o 1 /shared/job.sh; bash -lc 'sbatch -Q -o 2 /shared/job.sh'; \
                  sbatch -Q -o 3 --export=NONE /shared/job.sh";
    site.user(submit);
    eventually("", || site.user("squeue -h"));
    assert_eq!(site.user("cat 1 2 3"), ["site spack"; 3].join("\n"));
    assert_lacks(&site.user("bash -lc 'echo $MODULEPATH'"), "rocky");
    let command = "module load hello; srun bash -c 'module load zlib; echo $HELLO $ZLIB'";
    assert_eq!(by_ssh(site, command), "site spack");
}

fn podman(site: &Site) {
    // As for a user whom `useradd` never saw.
    for machine in ["head", "n1"] {
        site.on(machine, ": >/etc/subuid; : >/etc/subgid");
    }
    let script =
        "podman import -q /shared/image.tar tiny >/dev/null; podman info -f {{.Store.GraphRoot}}";
    let run = "podman run --rm tiny /bin/cat /proc/self/uid_map /proc/self/cgroup";
    let said = site.user(&format!("srun sh -ec '{script}; {run}' >said; xargs <said"));
    assert!(said.starts_with("/tmp/podman-"), "{said}");
    assert_has(&said, "/storage 0 2001 1 1 2147483648 65536");
    assert_has(&said, "/job_");

    let said = by_ssh(site, script);
    assert_eq!(said, "/var/lib/containers/users/2001");
}

fn mail(site: &Site) {
    let submit = r#"sbatch --parsable -o /dev/null --mail-type=BEGIN --wrap true \
        -J "$(printf 'größe $(id)\nBcc: eve@example.org')""#;
    let id = site.user(submit);
    let start = format!(
        "slurm@example.org u1@example.org None Slurm Job_id={id} Name=größe $(id) Bcc: eve@example.org"
    );
    eventually(&start, || {
        site.on("n1", "touch /srv/mail; sed 's/ Began.*//' /srv/mail")
    });

    site.on("n1", "systemctl stop relay; : >/srv/mail");
    site.user("sbatch -o /dev/null --mail-type=BEGIN -J late --wrap true");
    let queued = || site.on("head", "ls /var/spool/slurmyard-mail | wc -l");
    eventually("1", queued);
    site.on("n1", START_RELAY);
    eventually("0", || {
        site.on("head", "systemctl start slurmyard-mail.service");
        queued()
    });
    assert_eq!(site.on("n1", "grep -c Name=late /srv/mail"), "1");
}
