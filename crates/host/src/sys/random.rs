//! Random text for secrets and ids.

use anyhow::{Result, anyhow};

/// `bytes` random bytes from the kernel, in hexadecimal.
pub fn hex(bytes: usize) -> Result<String> {
    let mut buffer = vec![0; bytes];
    getrandom::fill(&mut buffer).map_err(|error| anyhow!("can't get random bytes: {error}"))?;
    Ok(buffer.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Makes an SSH key without a passphrase, and its public half beside it with `.pub` added.
pub fn ssh_key(path: &std::path::Path, comment: &str) -> anyhow::Result<()> {
    let keygen = crate::command::Run::new([
        "ssh-keygen",
        "-qt",
        "ed25519",
        "-N",
        "",
        "-C",
        comment,
        "-f",
    ]);
    keygen.args([path.to_string_lossy()]).stdout().map(drop)
}
