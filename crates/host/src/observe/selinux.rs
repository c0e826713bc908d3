//! Whether SELinux enforces its policy.

use anyhow::Result;

use crate::disk;

/// Exists only where SELinux is enabled.
const ENFORCE: &str = "/sys/fs/selinux/enforce";
const CONFIG: &str = "/etc/selinux/config";

/// Now, or from the next boot.
pub fn enforces() -> Result<bool> {
    let Some(now) = disk::read(ENFORCE.as_ref())? else {
        return Ok(false);
    };
    let config = disk::read(CONFIG.as_ref())?.unwrap_or_default();
    Ok(now.starts_with(b"1") || enforces_at_boot(&String::from_utf8_lossy(&config)))
}

fn enforces_at_boot(config: &str) -> bool {
    let mut modes = config
        .lines()
        .filter_map(|line| line.strip_prefix("SELINUX="));
    modes.any(|mode| mode.to_lowercase().contains("enforcing"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_setting_counts_and_not_its_comment() {
        assert!(enforces_at_boot("SELINUX=enforcing\nSELINUXTYPE=targeted"));
        assert!(!enforces_at_boot("# SELINUX=enforcing\nSELINUX=permissive"));
    }
}
