//! Makes a backup. It runs on a controller, while jobs do.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use host::Lock;
use host::command::Run;
use host::disk::{self, Stored};
use roles::BACKUP_SETTINGS;
use roles::BackupSettings;
use roles::CLIENT_OPTIONS;
use roles::Secrets;
use slurm::client::Client;

use super::common::{Manifest, file_name, gpg, script};
use super::job_state::{Header, JobState};
use super::replaced::{Replaced, SAFETY_COPIES, SafetyCopy};
use crate::state::State;

const WORK: &str = "/var/lib/slurmyard/backup";
/// What belongs with accounting: the associations from the directory, and the policies by which past jobs are audited.
const BESIDE: [&str; 2] = ["directory.json", "isolation-history.json"];

const DUMP: &str = r#"mariadb-dump --defaults-file="$2" --single-transaction --no-tablespaces -- "$3" >"$1/accounting.sql""#;
/// Joins the job scripts and the rest.
const ARCHIVE: &str = r#"cd "$1"; find . -maxdepth 1 -name '*.part' -exec cat {} + >backup.tar.gz
tar -c manifest.json state.json beside daemon slurmctld accounting.sql | gzip -1 >>backup.tar.gz"#;

/// Removes the work folder, which has secrets in the clear.
struct Packed {
    file: PathBuf,
    name: String,
    cluster: String,
    /// Why it has no accounting.
    dump_failure: Option<String>,
    _lock: Lock,
}

impl Drop for Packed {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(WORK);
    }
}

pub fn pack_to(out: &mut impl Write) -> Result<()> {
    let packed = pack(settings()?, None)?;
    std::io::copy(&mut File::open(&packed.file)?, out)?;
    Ok(out.flush()?)
}

/// Then deletes all but the newest `keep` of this cluster's backups there.
pub fn pack_into(folder: &Path, keep: Option<usize>) -> Result<PathBuf> {
    let packed = pack(settings()?, None)?;
    let file = packed.put_in(folder)?;
    let names = fs::read_dir(folder)?
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    for old in expired(names.collect(), &packed.cluster, keep.unwrap_or(usize::MAX)) {
        disk::remove_file(&folder.join(old))?;
    }
    Ok(file)
}

/// Saves all that a damaged cluster still has, before a restore. `None` on a machine that is not yet a controller.
pub fn pack_replaced(request: impl Read) -> Result<Option<SafetyCopy>> {
    let replaced = Replaced::decode(std::io::read_to_string(request)?.as_bytes())?;
    // The restore writes a missing or damaged one again before the copy that counts.
    let Ok(Some(settings)) = BackupSettings::load(BACKUP_SETTINGS.as_ref()) else {
        return Ok(None);
    };
    let mut packed = pack(settings, Some(replaced))?;
    let file = packed.put_in(SAFETY_COPIES.as_ref())?;
    Ok(Some(SafetyCopy {
        file: file.to_string_lossy().into(),
        dump_failure: packed.dump_failure.take(),
    }))
}

impl Packed {
    fn put_in(&self, folder: &Path) -> Result<PathBuf> {
        disk::make_dir(folder, 0o700)?;
        let staged = disk::temporary_name(&folder.join(&self.cluster));
        let paths = [&self.file, &staged].map(|path| path.to_string_lossy());
        let copy = r#"install -m 600 -- "$1" "$2" && sync -- "$2" || { rm -f -- "$2"; exit 1; }"#;
        (script(copy, &[&paths[0], &paths[1]]).stdout())
            .with_context(|| format!("can't write to {}", folder.display()))?;
        let file = folder.join(&self.name);
        fs::rename(&staged, &file)?;
        Ok(file)
    }
}

fn settings() -> Result<BackupSettings> {
    BackupSettings::load(BACKUP_SETTINGS.as_ref())?
        .context("this machine is not set up as a controller; run `slurmyard up`")
}

fn expired(mut names: Vec<String>, cluster: &str, keep: usize) -> Vec<String> {
    names.retain(|name| {
        let rest = name.strip_prefix(cluster).unwrap_or_default();
        let shape = rest
            .trim_end_matches(".gpg")
            .replace(|c: char| c.is_ascii_digit(), "0");
        shape == "-00000000T000000Z.tar.gz"
    });
    names.sort();
    names.truncate(names.len().saturating_sub(keep));
    names
}

/// With `replaced`, it does without a slurmctld or a database that fails.
fn pack(settings: BackupSettings, replaced: Option<Replaced>) -> Result<Packed> {
    let work = Path::new(WORK);
    let lock = Lock::take(
        &work.with_extension("lock"),
        "another backup",
        Duration::from_secs(3600),
        &|_| (),
    )?;
    let salvages = replaced.is_some();
    let (mut state, mut lists_jobs) = match replaced {
        Some(replaced) => (replaced.state, replaced.lists_jobs),
        None => (
            State::load_here()?
                .context("this machine has no state.json; run the backup on the controller")?,
            false,
        ),
    };
    let passphrase = state.secrets.supplied.get(Secrets::BACKUP).cloned();
    let mut packed = Packed {
        file: work.join("backup.tar.gz"),
        name: file_name(&state.name, passphrase.is_some()),
        cluster: state.name.clone(),
        dump_failure: None,
        _lock: lock,
    };
    disk::remove_tree(work)?;
    disk::make_dir(work, 0o700)?;

    let (queue, slurm) = (
        JobState::here(settings),
        Client::new(&local::LocalSlurm::USUAL),
    );
    let is_active = Run::new(["systemctl", "is-active", "slurmctld"])
        .output()?
        .code
        == 0;
    // The other controller may have taken over.
    let is_live = (is_active && !salvages) || slurm.ping().is_ok();
    let mut saved_after = None;
    if is_live {
        saved_after = Some(queue.await_full_save(slurm)?);
        // With these, a restore can refuse a file that has no room for them.
        match slurm
            .jobs()
            .and_then(|jobs| Ok((jobs, slurm.reservations()?)))
        {
            Ok((jobs, reservations)) => {
                state.park(jobs, reservations);
                lists_jobs = true;
            }
            Err(_) if salvages => lists_jobs = false,
            Err(error) => return Err(error).context("can't list the queue's jobs"),
        }
    } else if !salvages {
        warn("slurmctld is stopped, so the backup has the queue as it was last saved");
    }
    let made = jiff::Timestamp::now().strftime(Manifest::TIME).to_string();
    let BackupSettings {
        state_location,
        slurm_user,
        database,
    } = &queue.settings;
    let copy = |what| {
        script(
            include_str!("copy-queue.sh"),
            &[WORK, state_location, slurm_user, what],
        )
        .stdout()
    };
    copy("state").context("can't copy the queue")?;
    let header = copied_header(work)?;
    ensure!(
        header.map_or(salvages && !is_live, |header| Some(header.saved_at)
            > saved_after),
        "{state_location}/job_state is missing or damaged, so the backup would have no jobs; see `slurmyard logs slurmctld`"
    );

    // After the queue, so that no job in it lacks its script or its account.
    let dump = || script(DUMP, &[WORK, CLIENT_OPTIONS, database]).stdout();
    let (copied, dumped) = host::parallel::both(|| copy("scripts"), dump);
    copied.context("can't copy the jobs' scripts")?;
    match dumped.context("can't dump the accounting database") {
        Err(error) if salvages => {
            packed.dump_failure = Some(format!("{error:#}"));
            fs::write(work.join("accounting.sql"), "")?;
        }
        dumped => drop(dumped?),
    }
    let state_dir = Path::new(host::STATE_DIR);
    for warning in super::records::copy(state_dir, &work.join("daemon"))? {
        warn(&warning);
    }
    disk::make_dir(&work.join("beside"), 0o700)?;
    for name in BESIDE {
        if let Some(bytes) = disk::read(&state_dir.join(name))? {
            disk::write(&work.join("beside").join(name), &bytes, 0o600, None)?;
        }
    }
    let manifest = Manifest {
        cluster: state.name.clone(),
        made,
        lacks_job_list: !lists_jobs,
        lacks_accounting: packed.dump_failure.is_some(),
    };
    manifest.save(&work.join("manifest.json"))?;
    state.save(&work.join("state.json"))?;
    script(ARCHIVE, &[WORK])
        .stdout()
        .context("can't make the archive")?;

    if let Some(passphrase) = passphrase {
        let encrypt = [
            "--symmetric",
            "--cipher-algo=AES256",
            "--s2k-digest-algo=SHA512",
            "--s2k-count=65011712",
            "--compress-algo=none",
        ];
        gpg(work, &passphrase)
            .args(encrypt)
            .args([packed.file.to_string_lossy()])
            .stdout()?;
        packed.file.set_extension("gz.gpg");
    }
    Ok(packed)
}

/// Standard error reaches the operator's terminal, or the timer's journal.
fn warn(text: &str) {
    // The backup is good whether or not anybody listens.
    let _ = writeln!(std::io::stderr(), "note: {text}");
}

fn copied_header(work: &Path) -> Result<Option<Header>> {
    let mut start = Vec::new();
    if let Some(file) = disk::absent_is_fine(File::open(work.join("slurmctld/job_state")))? {
        file.take(64).read_to_end(&mut start)?;
    }
    Ok(Header::parse(&start))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_this_clusters_oldest_backups_expire() {
        let names = [
            "lab-20260102T000000Z.tar.gz.gpg",
            "lab-20260101T000000Z.tar.gz",
            "lab-20260103T000000Z.tar.gz",
            "lab-2-20250101T000000Z.tar.gz",
            "lab-before-upgrade.tar.gz",
        ];
        assert_eq!(
            super::expired(names.map(String::from).into(), "lab", 2),
            ["lab-20260101T000000Z.tar.gz"]
        );
    }
}
