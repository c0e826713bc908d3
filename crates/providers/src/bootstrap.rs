//! What the roles need on a machine before `up` first reaches the machine.

use anyhow::{Context, Result};
use spec::Os;

#[derive(Debug, Clone, Default)]
pub struct Bootstrap {
    /// By OS, the packages with which an image can serve any role.
    pub packages: Vec<(Os, Vec<String>)>,
    /// The first line that a host on Compute Engine runs at each boot.
    pub gce_startup_line: String,
}

impl Bootstrap {
    pub fn packages(&self, os: Os) -> Result<impl Iterator<Item = &str>> {
        let found = self.packages.iter().find(|(own, _)| *own == os);
        let (_, packages) =
            found.with_context(|| format!("the packages of {} are not known", os.name()))?;
        Ok(packages.iter().map(String::as_str))
    }
}
