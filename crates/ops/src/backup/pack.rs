//! Makes a backup. It runs on a controller, while jobs do.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use host::command::Run;
use host::disk::{self, Stored};
use host::{Lock, wait};
use roles::{BACKUP_SETTINGS, BackupSettings, CLIENT_OPTIONS, Secrets};
use slurm::client::Client;

use super::{Manifest, file_name, gpg, script};
use crate::state::State;

const WORK: &str = "/var/lib/slurmyard/backup";
/// slurmctld writes a change to its queue down within five seconds.
const SAVE_DELAY: Duration = Duration::from_secs(6);

/// Each state file is replaced whole. The job scripts come after the list of jobs, and the
/// database after both, so that nothing refers to what is missing. tar's 1 says that a file changed.
const COPY: &str = r#"
    cd "$1"
    mkdir slurmctld
    copy() { { runuser -u "$3" -- tar -C "$2" --warning=none --exclude='./slurmyard-*' -c "${@:6}" . || [ $? = 1 ]; } | tar -C slurmctld -x; }
    for _ in 1 2 3; do
        copy "$@" --exclude='./hash.*' --exclude='*.new'
        [ ! -e slurmctld/job_state ] || break
    done
    copy "$@" --exclude='./*_state*' --exclude='*.new'
    mariadb-dump --defaults-file="$5" --single-transaction --no-tablespaces -- "$4" >accounting.sql
    mkdir beside
    [ ! -e ../cluster/directory.json ] || cp ../cluster/directory.json beside
    tar -czf backup manifest.json state.json beside daemon slurmctld accounting.sql
"#;

/// Removes the work folder, which has secrets in the clear.
struct Packed {
    file: PathBuf,
    name: String,
    cluster: String,
    _lock: Lock,
}

impl Drop for Packed {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(WORK);
    }
}

pub fn pack_to(out: &mut impl Write) -> Result<()> {
    let packed = pack()?;
    std::io::copy(&mut File::open(&packed.file)?, out)?;
    Ok(out.flush()?)
}

/// Then deletes all but the newest `keep` of this cluster's backups there.
pub fn pack_into(folder: &Path, keep: Option<usize>) -> Result<PathBuf> {
    let packed = pack()?;
    disk::make_dir(folder, 0o700)?;
    let (file, staged) = (
        folder.join(&packed.name),
        disk::temporary_name(&folder.join(&packed.cluster)),
    );
    let paths = [&packed.file, &staged].map(|path| path.to_string_lossy());
    script(
        r#"install -m 600 -- "$1" "$2"; sync -- "$2""#,
        &[&paths[0], &paths[1]],
    )
    .stdout()?;
    fs::rename(&staged, &file)?;
    let names = fs::read_dir(folder)?
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    for old in expired(names.collect(), &packed.cluster, keep.unwrap_or(usize::MAX)) {
        disk::remove_file(&folder.join(old))?;
    }
    Ok(file)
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

fn pack() -> Result<Packed> {
    let start = SystemTime::now();
    let work = Path::new(WORK);
    let lock = Lock::take(
        &work.with_extension("lock"),
        "another backup",
        Duration::from_secs(3600),
        &|_| (),
    )?;
    let settings =
        BackupSettings::load(BACKUP_SETTINGS.as_ref())?.context("this is not a controller")?;
    let mut state = State::load_here()?.context("the cluster has no state here")?;
    let passphrase = state.secrets.supplied.get(Secrets::BACKUP).cloned();
    let mut packed = Packed {
        file: work.join("backup"),
        name: file_name(&state.name, passphrase.is_some()),
        cluster: state.name.clone(),
        _lock: lock,
    };
    disk::remove_tree(work)?;
    disk::make_dir(work, 0o700)?;

    if Run::new(["systemctl", "is-active", "slurmctld"])
        .output()?
        .code
        == 0
    {
        // With these, a restore can refuse a file that has no room for them.
        state.parked_jobs = Client::new(&api::LocalSlurm::USUAL)
            .jobs()
            .unwrap_or_default();
        wait_for_save(
            &Path::new(&settings.state_location).join("job_state"),
            start,
        );
    }
    let made = jiff::Timestamp::now().strftime("%F %T UTC").to_string();
    Manifest {
        cluster: state.name.clone(),
        made,
    }
    .save(&work.join("manifest.json"))?;
    state.save(&work.join("state.json"))?;
    super::records::copy(host::STATE_DIR.as_ref(), &work.join("daemon"))?;
    let BackupSettings {
        state_location,
        slurm_user,
        database,
    } = &settings;
    script(
        COPY,
        &[WORK, state_location, slurm_user, database, CLIENT_OPTIONS],
    )
    .stdout()
    .context("can't copy the queue and accounting")?;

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
        packed.file.set_extension("gpg");
    }
    Ok(packed)
}

/// Returns once the file has every job that was submitted before `start`.
fn wait_for_save(job_state: &Path, start: SystemTime) {
    let is_current = || {
        let saved = fs::metadata(job_state).and_then(|found| found.modified());
        let is_long_ago = |saved: SystemTime| saved.elapsed().is_ok_and(|age| age > SAVE_DELAY);
        let has_had_a_moment = start
            .elapsed()
            .is_ok_and(|waited| waited > Duration::from_millis(500));
        saved.is_ok_and(|saved| saved > start || (is_long_ago(saved) && has_had_a_moment))
    };
    // By the deadline it has been saved, whatever the clock of a file server says.
    let _ = wait::until_true("slurmctld to save its queue", SAVE_DELAY, is_current);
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
