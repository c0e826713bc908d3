//! Mail about jobs, which slurmctld hands to the site's relay through msmtp.

use host::{Content, Desired, Directory, File, Stage};
use spec::features::mail::Mail;
use spec::{Machine, Role};

use crate::identity::directory::reaches;
use crate::part::Part;
use crate::resources::add_activated;
use crate::slurm::config::Settings;
use crate::{HEADER, Inputs, Limitation, script};

const PROGRAM: &str = "/etc/slurmyard/mail/send";
const QUEUE: &str = "/etc/slurmyard/mail/queue";
pub const SPOOL: &str = "/var/spool/slurmyard-mail";
const CONF: &str = "/etc/slurmyard/mail/msmtprc";
const PASSWORD: &str = "/etc/slurmyard/mail/password";
const AUTHORITY: &str = "/etc/slurmyard/mail/ca.pem";
/// Where a sandbox keeps what it can't send.
const MAILBOX: &str = "/var/log/slurm/mail.log";

pub(crate) const PART: Part = Part {
    add,
    slurm_conf,
    limitations,
    ..Part::EMPTY
};

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let Some(mail) = (inputs.cluster.mail.as_ref()).filter(|_| machine.has(Role::Control)) else {
        return;
    };
    let deliver = if reaches(inputs, &mail.relay) {
        add_client(inputs, mail, out);
        add_queue(inputs, out);
        format!("{QUEUE} add \"$@\"")
    } else {
        format!("cat >>{MAILBOX}")
    };
    out.add(
        Stage::Base,
        File::executable(PROGRAM, program(mail, &deliver)),
    );
}

fn program(mail: &Mail, deliver: &str) -> String {
    let script = script::with_header(include_str!("send.sh"));
    let settings = format!("from='{}' domain='{}'", mail.from, mail.domain);
    (script.replace("| deliver", &format!("| {deliver}"))).replace("from='' domain=''", &settings)
}

fn queue_program(spool: &str, client: &str) -> String {
    let script = script::with_header(include_str!("queue.sh"));
    script.replace(
        "spool='' client=''",
        &format!("spool='{spool}' client='{client}'"),
    )
}

/// Keeps what the relay does not take, and offers it again.
fn add_queue(inputs: &Inputs<'_>, out: &mut Desired) {
    let user = inputs.inherited.slurm_user();
    let spool = Directory {
        group: "root".into(),
        ..Directory::of(user, SPOOL, 0o700)
    };
    out.add(Stage::Base, spool);
    let program = queue_program(SPOOL, &format!("msmtp --file={CONF}"));
    out.add(Stage::Base, File::executable(QUEUE, program));
    let service = format!(
        "[Unit]\nDescription=Job mail that the relay has yet to take\n\
         ConditionDirectoryNotEmpty={SPOOL}\n\n\
         [Service]\nType=oneshot\nUser={user}\nTimeoutStartSec=1h\nExecStart={QUEUE} flush\n"
    );
    let timer = "[Timer]\nOnCalendar=*:0/5\n\n[Install]\nWantedBy=timers.target\n";
    let service = ("slurmyard-mail.service", &*service);
    add_activated(service, ("slurmyard-mail.timer", timer), out);
}

fn add_client(inputs: &Inputs<'_>, mail: &Mail, out: &mut Desired) {
    let Mail {
        relay,
        port,
        from,
        domain,
        ..
    } = mail;
    let on = |is: bool| if is { "on" } else { "off" };
    let mut conf = format!(
        "{HEADER}account default\nhost {relay}\nport {port}\nfrom {from}\ndomain {domain}\n\
         timeout 30\nsyslog LOG_MAIL\ntls {}\ntls_starttls {}\n",
        on(mail.tls),
        on(*port != 465)
    );
    out.add_packages(Stage::Base, ["msmtp", "ca-certificates"]);
    if let Some(ca) = &mail.ca {
        conf += &format!("tls_trust_file {AUTHORITY}\n");
        out.add_file(Stage::Base, AUTHORITY, Content(ca.clone()));
    }
    if let Some(user) = &mail.user {
        // In a file of its own, the password needs no quoting.
        conf += &format!("auth on\nuser {user}\npasswordeval cat {PASSWORD}\n");
        let file = File::private(PASSWORD, inputs.secrets.get("mail.password"));
        let file = file.owned_by(inputs.inherited.slurm_user(), "root");
        out.add(Stage::Base, file);
    }
    out.add_file(Stage::Base, CONF, conf);
}

fn slurm_conf(inputs: &Inputs<'_>, conf: &mut Settings) {
    conf.set_some("MailProg", inputs.cluster.mail.as_ref().map(|_| PROGRAM));
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let unsent = (inputs.cluster.mail.iter()).filter(|mail| !reaches(inputs, &mail.relay));
    let limitation = |mail: &Mail| {
        Limitation::new(
            format!("job mail goes to {MAILBOX} on the controller"),
            format!("a sandbox can't reach {}", mail.relay),
        )
    };
    unsent.map(limitation).collect()
}

#[cfg(test)]
mod tests {
    use host::command::{Output, Run};

    use crate::tests::site;

    /// The message, and then a line with its recipients.
    fn send(subject: &str, recipients: &str) -> Output {
        let mail = site("[mail]\nrelay = 'smtp'\nfrom = 'slurm@example.org'").mail;
        let script = super::program(&mail.unwrap(), r#"{ cat; echo "for $*"; }"#);
        let run = Run::new(["sh", "-c", &script, "send", "-s", subject, recipients]);
        run.env("SLURM_JOB_NAME", subject).output().unwrap()
    }

    #[test]
    fn a_jobs_name_stays_text() {
        let mail = send("a\r\nBcc: b@example.org $(id) %s \\n *", "u1").stdout;
        assert!(
            mail.contains("\nSubject: a  Bcc: b@example.org $(id) %s \\n *\n"),
            "{mail}"
        );
        assert!(!mail.contains("\nBcc"), "{mail}");
        assert!(
            send("größe", "u1")
                .stdout
                .contains("\nSubject: =?UTF-8?B?Z3LDtsOfZQ==?=\n")
        );
    }

    #[test]
    fn only_plain_addresses_are_written_to() {
        let mail = send("a", "u1,-C/etc/x,a b,c@d\nBcc: e,*,ann@example.com").stdout;
        assert!(
            mail.ends_with("\nfor u1@example.org,ann@example.com\n"),
            "{mail}"
        );
        let none = send("a", "$(id)");
        assert_eq!((none.code, &*none.stdout), (1, ""));
    }
}
