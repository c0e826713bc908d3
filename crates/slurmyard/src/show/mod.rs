//! Formats results and failures as text for the terminal.

mod changes;
pub mod grid;
mod status;

use deploy::{Failure, Removed};
use host::BadRequest;
use serde_json::json;

pub use changes::{deployed, plan};
pub use status::{explanation, status, table};
pub use tools::verify::counted;

use crate::{
    Exit,
    console::{Terminal, harmless, has_colour},
};

pub fn failure(error: &anyhow::Error, terminal: &Terminal) -> Exit {
    let Some(problems) = error.downcast_ref::<spec::Problems>() else {
        terminal.say(&format!("error: {}", harmless(&format!("{error:#}"))));
        return if error.is::<BadRequest>() {
            Exit::BadInput
        } else {
            Exit::Failed
        };
    };
    terminal.say(&problems.render(has_colour(std::io::stderr())));
    if terminal.json {
        // The mistakes are already printed, and they decide the exit code.
        let _ = terminal.result(&json!({ "valid": false, "problems": problems }), |_| {
            String::new()
        });
    }
    Exit::BadInput
}

/// Prints each distinct error once, with its machines.
pub fn failures(failures: &[Failure], terminal: &Terminal) -> Exit {
    let mut alike = std::collections::BTreeMap::<&str, Vec<&str>>::new();
    for Failure { host, error } in failures {
        alike.entry(error).or_default().push(host);
    }
    for (error, hosts) in alike {
        terminal.say(&format!(
            "error: on {}: {}",
            slurm::hostlist::short_list(&hosts),
            harmless(error)
        ));
    }
    if failures.is_empty() {
        Exit::Done
    } else {
        Exit::Failed
    }
}

pub fn removed(removed: &Removed) -> String {
    let (cluster, machines) = (&removed.cluster, counted(removed.machines.len(), "machine"));
    let data = match (&removed.kept_data, &removed.data_on[..]) {
        (Some(path), _) => format!(
            "Its data stays in {}; `down --purge` deletes it.",
            path.display()
        ),
        (None, []) if removed.borrowed => "None of its data is left on them.".into(),
        (None, []) => "It has no data left.".into(),
        (None, hosts) => format!(
            "Its data stays on {}; `down --purge` deletes it.",
            slurm::hostlist::short_list(hosts)
        ),
    };
    match (removed.borrowed, removed.failures.len()) {
        (false, _) if removed.on_cloud => format!(
            "{cluster} is down: no machine or network of its own is left in the cloud. {data}"
        ),
        (false, _) => format!(
            "{cluster} is down: removed {machines}, and no process or cgroup remains. {data}"
        ),
        (true, 0) => format!(
            "{cluster} is down: its services, settings and users were removed from {machines}, and packages \
             stay. {data}"
        ),
        (true, left) => {
            format!(
                "{cluster} was uninstalled from {machines}, but {left} more failed; run `slurmyard down` again."
            )
        }
    }
}

pub fn saved(saved: &deploy::backup::Saved) -> String {
    let secrecy = match saved.encrypted {
        true => "The backup is encrypted.",
        false => {
            "The backup has the cluster's secrets in the clear; set `passphrase` in `[backup]` to encrypt it."
        }
    };
    format!(
        "Wrote {} ({} KiB). {secrecy}",
        saved.file.display(),
        saved.bytes.div_ceil(1024)
    )
}
