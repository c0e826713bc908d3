//! The site's lines for those of Slurm's files that are not lists of keys.

use schemars::JsonSchema;
use toml::de::DeValue;

use super::Context;
use crate::read::{Scalar, table, wrong_type};
use crate::report::Mistake;
use crate::values::{check_chars, string};

table! {
    pub struct LinesTable {
        /// The file's lines, in Slurm's own syntax. slurmyard does not check them.
        pub lines: Option<Lines>,
    }
}

/// A list of lines of text, without line breaks.
#[derive(JsonSchema)]
pub struct Lines(Vec<String>);

impl Scalar for Lines {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let help = "write a list with one string for each line";
        let list = value
            .as_array()
            .ok_or_else(|| wrong_type("a list", value, help))?;
        let line = |item: &toml::Spanned<DeValue<'_>>| {
            let text = string(item.get_ref())?;
            check_chars("a line", text, |c| c == '\t' || !c.is_control(), help)?;
            Ok(format!("{text}\n"))
        };
        list.iter().map(line).collect::<Result<_, _>>().map(Self)
    }
}

impl LinesTable {
    pub fn text(&self) -> String {
        self.lines
            .as_ref()
            .map(|lines| lines.0.concat())
            .unwrap_or_default()
    }
}

/// Refuses two sources for one file.
pub(crate) fn check(context: &mut Context<'_, '_>) {
    let Context { file, cluster, .. } = *context;
    if !cluster.slurm.topology.is_empty() && !file.switches.is_empty() {
        let message = "`[slurm.topology]` and `[switches]` both describe topology.conf";
        context
            .report
            .key(&["slurm", "topology"], message, "keep one of them");
    }
    for own in &cluster.files {
        if own.path == "/etc/slurm/oci.conf" && !cluster.slurm.oci.is_empty() {
            let message = "`[slurm.oci]` writes this file too";
            context
                .report
                .value(&["files", &own.name, "path"], message, "keep one of them");
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::refused;

    #[test]
    fn mistakes() {
        for (more, words) in [
            ("[slurm.plugstack]\nlines = [\"a\\nb\"] #!!", "a line break"),
            ("[slurm.plugstack]\nlines = 'a' #!!", "expected a list"),
            (
                "[switches.s]\nnodesets = 'cpu'\n[slurm.topology] #!!\nlines = ['a']",
                "both describe",
            ),
            (
                "[slurm.oci]\nRunTimeRun = 'a'\n[files.f]\ncontent = ''\npath = '/etc/slurm/oci.conf' #!!",
                "this file too",
            ),
            (
                "[slurm.conf]\nPMIxTimeout = 5 #!!",
                "move the key to `[slurm.mpi]`",
            ),
            (
                "[files.f]\ncontent = ''\npath = '/etc/slurm/mpi.conf' #!!",
                "`[slurm.mpi]`",
            ),
        ] {
            refused(more, words);
        }
    }
}
