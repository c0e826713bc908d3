//! Reads the secrets that the site supplies, on the operator's machine.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use host::Content;
use spec::{Cluster, MAX_FILE_BYTES, Secret, SecretSource};

use host::BadRequest;

/// A password manager may have to ask for its own password.
const COMMAND_TIME: Duration = Duration::from_secs(300);

/// By key, each secret, or why this operator does not have it.
pub struct Supplied(BTreeMap<String, Result<Content, String>>);

impl Supplied {
    /// A secret that is there but unfit is an error at once.
    pub fn read(cluster: &Cluster) -> Result<Self> {
        let mut all = BTreeMap::new();
        for secret in &cluster.secrets {
            let value = match fetch(secret) {
                Ok(bytes) => {
                    let unfit =
                        |why| BadRequest(format!("can't use the secret `{}`: {why}", secret.key));
                    Ok(secret.form.check(&bytes).map_err(unfit)?.into())
                }
                Err(error) => Err(format!("can't read the secret `{}`: {error:#}", secret.key)),
            };
            all.insert(secret.key.clone(), value);
        }
        Ok(Self(all))
    }

    pub fn get(&self, key: &str) -> Option<Result<Content>> {
        Some(
            self.0
                .get(key)?
                .clone()
                .map_err(|why| BadRequest(why).into()),
        )
    }

    /// Those that this operator lacks keep the values that the cluster has.
    pub fn over(
        &self,
        stored: &BTreeMap<String, Content>,
        notes: &mut Vec<String>,
    ) -> Result<BTreeMap<String, Content>> {
        let mut all = BTreeMap::new();
        for (key, value) in &self.0 {
            let value = match (value, stored.get(key)) {
                (Ok(value), _) => value,
                (Err(why), Some(stored)) => {
                    notes.push(format!("{why}; the cluster keeps its current value"));
                    stored
                }
                (Err(why), None) => return Err(BadRequest(why.clone()).into()),
            };
            all.insert(key.clone(), value.clone());
        }
        Ok(all)
    }
}

fn fetch(secret: &Secret) -> Result<Vec<u8>> {
    let folder = std::path::absolute(secret.folder.join("."))?;
    let file = match &secret.source {
        SecretSource::Env(name) => {
            return std::env::var_os(name)
                .map(OsStringExt::into_vec)
                .ok_or_else(|| anyhow!("${name} is not set"));
        }
        SecretSource::File(path) => {
            std::fs::File::open(folder.join(path)).with_context(|| path.clone())?
        }
        SecretSource::Command(argv) => output(argv, &folder)?,
    };
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MAX_FILE_BYTES,
        "the value is over {} MiB",
        MAX_FILE_BYTES >> 20
    );
    Ok(bytes)
}

fn output(argv: &[String], folder: &std::path::Path) -> Result<std::fs::File> {
    // A sandbox's commands run under sudo, but the password manager is the operator's own.
    let operator = std::env::var("SUDO_USER")
        .ok()
        .filter(|_| rustix::process::geteuid().is_root());
    let as_operator = operator
        .into_iter()
        .flat_map(|user| ["runuser".into(), "-u".into(), user, "--".into()]);
    let argv: Vec<String> = as_operator.chain(argv.iter().cloned()).collect();
    let (program, args) = argv.split_first().context("no command")?;
    let mut output = host::command::memory_file()?;
    let child = Command::new(program)
        .args(args)
        .current_dir(folder)
        .stdout(output.try_clone()?)
        .spawn();
    let mut child = child.with_context(|| format!("can't run {program}"))?;
    let status = host::command::wait_within(program, &mut child, COMMAND_TIME)?;
    ensure!(
        status.success(),
        "the command exited with {}",
        host::command::exit_code(status)
    );
    output.rewind()?;
    Ok(output)
}
