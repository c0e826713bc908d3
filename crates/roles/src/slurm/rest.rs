//! slurmrestd. It holds no secret: it passes each request's token on to slurmctld or slurmdbd.

use std::net::SocketAddr;
use std::time::Duration;

use host::{Check, Desired, File, Service, Stage};
use spec::{Machine, Role};

use crate::part::Part;
use crate::resources::system_user;
use crate::slurm::config::Settings;
use crate::{HEADER, Inputs, Secrets, words};

const JWT_KEY: &str = "/etc/slurmyard/jwt.key";
const DROP_IN: &str = "/etc/systemd/system/slurmrestd.service.d/50-slurmyard.conf";

pub(crate) const PART: Part = Part {
    add,
    slurm_conf,
    ..Part::EMPTY
};

/// The JWT key's path. slurmctld and slurmdbd restart when the key changes.
pub(crate) fn key_file(inputs: &Inputs<'_>) -> Option<String> {
    inputs.cluster.rest.as_ref().map(|_| JWT_KEY.into())
}

/// `None` if this machine does not run slurmrestd.
pub(crate) fn listen(inputs: &Inputs<'_>, machine: &Machine<'_>) -> Option<SocketAddr> {
    let rest = inputs.cluster.rest.as_ref()?;
    let is_here = rest.hosts.iter().any(|host| host == machine.name);
    is_here.then_some(rest.listen)
}

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if inputs.cluster.rest.is_none() || machine.is_standalone() {
        return;
    }
    // Everywhere, since Slurm's commands load it wherever a user has exported a token.
    out.add_packages(Stage::Base, ["slurm-wlm-jwt-plugin"]);
    if machine.has(Role::Control) || machine.has(Role::Accounting) {
        let user = inputs.inherited.slurm_user();
        let key = File::private(JWT_KEY, inputs.secrets.get(Secrets::JWT));
        out.add(Stage::Base, key.owned_by(user, user));
    }
    if let Some(listen) = listen(inputs, machine) {
        add_daemon(listen, out);
    }
}

fn add_daemon(listen: SocketAddr, out: &mut Desired) {
    out.add_packages(Stage::Base, ["slurmrestd"]);
    out.add(Stage::Base, system_user("slurmrestd", "userdel"));
    // The packaged unit wants /etc/slurm/slurm.conf, which a configless host lacks.
    let drop_in = format!(
        "{HEADER}[Unit]\nConditionPathExists=\nAfter=slurmd.service\nStartLimitIntervalSec=0\n\n\
         [Service]\nType=simple\nUser=slurmrestd\nGroup=slurmrestd\nEnvironment=SLURM_JWT=daemon\n\
         ExecStart=\nExecStart=slurmrestd -a rest_auth/jwt {listen}\nRestart=on-failure\nRestartSec=5\n\
         NoNewPrivileges=yes\nPrivateTmp=yes\nProtectHome=yes\nProtectSystem=strict\n"
    );
    out.add_file(Stage::Base, DROP_IN, drop_in);
    let address = match listen.ip() {
        any if any.is_unspecified() => if any.is_ipv4() { "127.0.0.1" } else { "::1" }.into(),
        address => address.to_string(),
    };
    let connect = r#": <"/dev/tcp/$1/$2""#;
    let service = Service {
        restart_on: words([DROP_IN, "/etc/slurm/slurm.conf"]),
        ready: Some(Check {
            argv: words([
                "bash",
                "-c",
                connect,
                "bash",
                &address,
                &listen.port().to_string(),
            ]),
            timeout: Duration::from_secs(60),
        }),
        ..Service::exclusive("slurmrestd")
    };
    // Only by then does every kind of host have Slurm's configuration.
    out.add(Stage::Finish, service);
}

/// slurmdbd.conf takes the same keys.
pub(crate) fn slurm_conf(inputs: &Inputs<'_>, conf: &mut Settings) {
    if let Some(key) = key_file(inputs) {
        conf.set("AuthAltTypes", "auth/jwt");
        conf.set("AuthAltParameters", format!("jwt_key={key}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{on_site, server, site, text_of};

    #[test]
    fn only_the_daemons_that_check_tokens_have_the_key() {
        let cluster = site("[hosts.api]\nroles = ['login']\n[rest]\nhosts = 'api'");
        let has = |name| {
            let desired = on_site(&cluster, &server(), name);
            [JWT_KEY, DROP_IN].map(|path| desired.files().any(|file| file.path == path))
        };
        assert_eq!(
            ["head", "api", "n1"].map(has),
            [[true, false], [false, true], [false, false]]
        );
    }

    #[test]
    fn the_sites_parameters_add_to_the_key() {
        let cluster = site("[rest]\n[slurm.conf]\nAuthAltParameters = 'max_token_lifespan=600'");
        let desired = on_site(&cluster, &server(), "head");
        let line = format!("AuthAltParameters=jwt_key={JWT_KEY},max_token_lifespan=600\n");
        assert!(text_of(&desired, "/slurm.conf").contains(&line));
    }
}
