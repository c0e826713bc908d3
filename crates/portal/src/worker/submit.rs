//! Submitting a job exactly once.
//!
//! When slurmctld is slow, sbatch gives up, and the job is made all the same. So the script is saved under the
//! submission's name first. Whoever finds it there never submits again, and only asks Slurm what became of it.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use host::command::last_lines;
use local::LocalSlurm;
use proto::portal::{App, PortalConfig};
use serde::Serialize;
use slurm::client::Client;

use super::{command, home, own_folder};
use crate::gate;
use crate::messages::{ApiError, ApiResult, Submission};

const OPTIONS: &str =
    "job-name partition account qos time nodes ntasks cpus-per-task mem gres array";
/// sbatch's errors after which slurmctld may or may not have the job.
const AMBIGUOUS_ERRORS: [&str; 4] = [
    "timed out",
    "Zero Bytes",
    "Unable to contact",
    "Communication",
];
/// How long a slurmctld that answers again may take to come to an earlier request.
const BACKLOG: Duration = Duration::from_secs(30);
/// How long the job is looked for where the home has no room to note the first miss.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(180);
const KEPT: Duration = Duration::from_secs(30 * 86_400);

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Job(u32),
    /// The job may exist. Repeating the submission finds out.
    Unknown(String),
}

pub fn submit(submission: &Submission, config: &PortalConfig) -> ApiResult<Outcome> {
    let once = &submission.once;
    if !(16..=64).contains(&once.len())
        || !once
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
    {
        return Err(ApiError::bad_request(
            "A submission needs an idempotency key in `once`: 16 to 64 hexadecimal digits.",
        ));
    }
    let mut options = options(submission)?;
    let script = match &submission.app {
        None if !config.submit => return Err(ApiError::switched_off("submitting jobs")),
        None if submission.script.trim().is_empty() => {
            return Err(ApiError::bad_request("The script is empty."));
        }
        None if submission.script.starts_with("#!") => submission.script.replace("\r\n", "\n"),
        None => format!("#!/bin/bash\n{}", submission.script.replace("\r\n", "\n")),
        Some(name) => {
            let app = config.apps.iter().find(|app| app.name == *name);
            let app = app.ok_or_else(|| ApiError::switched_off("that app"))?;
            let log = own_folder(gate::FOLDER).map_err(unsaved)?.join("%j.log");
            options.retain(|option| !option.starts_with("--array="));
            options.push(format!("--job-name={}{name}", gate::JOB_PREFIX));
            options.push(format!("--output={}", log.display()));
            app_script(app, &config.address)
        }
    };
    let given = Path::new(&submission.directory);
    let directory = home()?.join(given.strip_prefix("~").unwrap_or(given));
    if !directory.is_dir() {
        return Err(ApiError::bad_request(format!(
            "There is no folder {}.",
            directory.display()
        )));
    }
    let folder = own_folder("submitted").map_err(unsaved)?;
    let path = folder.join(format!("{once}.sh"));
    match File::create_new(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => find(&path),
        Err(error) => Err(unsaved(error)),
        Ok(mut file) => {
            forget_old(&folder);
            // NFS reports a full disk only when the file is synced.
            let written = (file.write_all(script.as_bytes())).and_then(|()| file.sync_all());
            let outcome = written.map_err(unsaved);
            let outcome = outcome.and_then(|()| sbatch(&path, &directory, &options));
            outcome.inspect_err(|_| drop(fs::remove_file(&path)))
        }
    }
}

/// A client error, because after a server error the page would treat the outcome as unknown.
fn unsaved(error: impl Into<anyhow::Error>) -> ApiError {
    let error = error.into();
    ApiError::conflict(match error.downcast_ref().map(std::io::Error::kind) {
        Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            "Your home is full, so nothing was submitted. Delete some files, and submit again."
                .into()
        }
        _ => format!(
            "Nothing was submitted, since the script can't be saved in ~/.slurmyard: {error:#}"
        ),
    })
}

fn options(submission: &Submission) -> ApiResult<Vec<String>> {
    let given = submission
        .options
        .iter()
        .filter(|(_, value)| !value.is_empty());
    let option = |(name, value): (&String, &String)| {
        let is_known = OPTIONS.split(' ').any(|known| known == name);
        match is_known && value.len() <= 1024 && !value.contains('\0') {
            true => Ok(format!("--{name}={value}")),
            false => Err(ApiError::bad_request(format!(
                "The option {name:.40} is not allowed, or is too long."
            ))),
        }
    };
    given.map(option).collect()
}

fn app_script(app: &App, portal: &str) -> String {
    let [portal, script] = [portal, &app.script].map(host::command::quoted);
    format!(
        "#!/bin/sh\nexec {} internal portal-gate -- {portal} {script}\n",
        host::BINARY
    )
}

fn sbatch(script: &Path, directory: &Path, options: &[String]) -> ApiResult<Outcome> {
    // Either the login shell removes this marker just before it runs sbatch, or this function does, and then sbatch
    // never runs.
    let unsent = script.with_extension("unsent");
    File::create(&unsent).map_err(unsaved)?;
    // Through a login shell, so that the job has the environment that it would have from a terminal.
    let paths = [&unsent, directory].map(Path::to_string_lossy);
    let run = command(["bash", "-lc", include_str!("sbatch.sh"), "bash"]).args(paths);
    let output = run.args(options).args([script.to_string_lossy()]).output();
    if fs::remove_file(&unsent).is_ok() {
        let said = output.map_or_else(
            |error| format!(": {error:#}"),
            |output| last_lines(&output.stderr),
        );
        return Err(ApiError::conflict(format!(
            "Nothing was submitted, since your login profile exits, hangs or starts another program with `exec`. \
             In ~/.bash_profile or ~/.profile, do that only in an interactive shell{said}"
        )));
    }
    let Ok(output) = output else {
        return Ok(Outcome::Unknown("sbatch did not end in time".into()));
    };
    let last = output
        .stdout
        .lines()
        .last()
        .and_then(|line| line.split(';').next());
    let said = output.stderr.trim().replace("sbatch: error: ", "");
    match last.and_then(|id| id.parse().ok()) {
        Some(id) => Ok(note(script, id)),
        // A signal may have ended sbatch after slurmctld had the job.
        None if matches!(output.code, 0 | 129..=192)
            || AMBIGUOUS_ERRORS.iter().any(|phrase| said.contains(phrase)) =>
        {
            Ok(Outcome::Unknown(said))
        }
        None => Err(ApiError::bad_request(said)),
    }
}

fn note(script: &Path, id: u32) -> Outcome {
    // Without the note, Slurm is asked.
    let _ = fs::write(script.with_extension("job"), id.to_string());
    Outcome::Job(id)
}

fn age(path: &Path) -> Option<Duration> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok()
}

fn find(script: &Path) -> ApiResult<Outcome> {
    let noted = fs::read_to_string(script.with_extension("job")).ok();
    if let Some(id) = noted.and_then(|id| id.parse().ok()) {
        return Ok(Outcome::Job(id));
    }
    let (runner, since) = (
        LocalSlurm(Duration::from_secs(20)),
        age(script).unwrap_or_default(),
    );
    let found =
        Client::new(&runner).job_of_script(&script.to_string_lossy(), since.as_secs() + 600);
    let missed = script.with_extension("missed");
    match found {
        Ok(Some(id)) => Ok(note(script, id)),
        Err(error) => Ok(Outcome::Unknown(error.to_string())),
        Ok(None) => {
            // Slurm gets time to work off its backlog, from the first answer that lacked the job.
            let is_lost = match File::create_new(&missed) {
                Ok(_) => false,
                Err(_) => age(&missed).map_or(since > SEARCH_TIMEOUT, |waited| waited > BACKLOG),
            };
            match is_lost && since > 2 * BACKLOG {
                true => Err(ApiError::conflict(
                    "Slurm never received the job. Submit it again.",
                )),
                false => Ok(Outcome::Unknown("Slurm does not have the job yet".into())),
            }
        }
    }
}

fn forget_old(folder: &Path) {
    let paths = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    for path in paths.filter(|path| age(path).is_some_and(|elapsed| elapsed > KEPT)) {
        let _ = fs::remove_file(path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_switched_off_or_unknown_is_refused_before_anything_is_written() {
        let failure = |app: Option<&str>, option: &str| {
            let submission = Submission {
                once: "0".repeat(32),
                app: app.map(String::from),
                script: "true".into(),
                options: [(option.into(), "x".into())].into(),
                ..Submission::default()
            };
            submit(&submission, &PortalConfig::default())
                .err()
                .unwrap()
                .message
        };
        assert!(failure(None, "mem").contains("switched off submitting"));
        assert!(failure(Some("jupyter"), "mem").contains("switched off that app"));
        assert!(failure(Some("jupyter"), "wrap").contains("is not allowed"));
    }
}
