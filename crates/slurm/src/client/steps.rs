//! Job steps, and what `pack` needs beside the queue: time limits and Slurm's sizes.

use super::records::Format;
use super::{Client, Result};
use crate::TimeLimit;

impl Client<'_> {
    /// The longest that a job may run in all of these partitions, or else in the default one.
    pub fn longest_time(&self, partitions: Option<&str>) -> Result<TimeLimit> {
        let read = |[name, limit]: [&str; 2]| {
            let is_meant = match partitions {
                Some(list) => list
                    .split(',')
                    .any(|listed| listed == name.trim_end_matches('*')),
                None => name.ends_with('*'),
            };
            Ok(limit.parse().ok().filter(|_| is_meant))
        };
        let limits = self.records(&["sinfo"], Format::Letters, ["%P", "%l"], read)?;
        let shortest = limits.into_iter().flatten().min();
        Ok(shortest.unwrap_or(TimeLimit::Unlimited))
    }

    /// Whether the machine that runs the command has a step of this job, or of any job. slurmctld is not asked.
    pub fn has_local_steps(&self, job: Option<u32>) -> Result<bool> {
        let mut argv = vec!["scontrol".to_owned(), "listpids".to_owned()];
        argv.extend(job.map(|number| number.to_string()));
        let reply = self.run(&argv)?;
        let denials = [
            "No job steps exist",
            "no steps for job",
            "does not exist on",
        ];
        match denials
            .iter()
            .any(|denial| reply.output.stderr.contains(denial))
        {
            true => Ok(false),
            false => reply.checked().map(|_| true),
        }
    }

    /// Sends a signal to every process of a step.
    pub fn signal_step(&self, job: u32, step: u32, signal: i32) -> Result<()> {
        let (signal, step) = (format!("--signal={signal}"), format!("{job}.{step}"));
        self.run_checked(&["scancel", &signal, &step]).map(drop)
    }

    /// Cancels a job, unless it has started.
    pub fn withdraw(&self, job: u32) -> Result<()> {
        self.run_checked(&["scancel", "--state=PENDING", &job.to_string()])
            .map(drop)
    }
}

/// Reads a size as Slurm writes it, like `512M` or `1.50G`, or with `B` or `iB`. A bare number is MiB.
pub fn mebibytes(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match unit.to_ascii_uppercase().as_str() {
        "K" | "KB" | "KIB" => -1,
        "" | "M" | "MB" | "MIB" => 0,
        "G" | "GB" | "GIB" => 1,
        "T" | "TB" | "TIB" => 2,
        _ => return None,
    };
    let size = digits.parse::<f64>().ok()? * 1024_f64.powi(power);
    (0.0..=f64::from(u32::MAX))
        .contains(&size)
        .then_some(size.ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::super::tests::Canned;
    use super::*;

    #[test]
    fn only_slurms_own_denial_means_that_a_machine_has_no_steps() {
        let ask = |code, stderr| {
            let slurm = Canned::default().exits("listpids", code, "", stderr);
            Client::new(&slurm).has_local_steps(None).ok()
        };
        assert_eq!(ask(0, ""), Some(true));
        assert_eq!(ask(1, "No job steps exist on this node."), Some(false));
        assert_eq!(
            ask(1, "fatal: Could not establish a configuration source"),
            None
        );
    }

    #[test]
    fn sizes() {
        let read = ["100", "2g", "1GiB", "1K", "", "-1", "1X", "1e9", "9999999T"].map(mebibytes);
        assert_eq!(read[..4], [100, 2048, 1024, 1].map(Some));
        assert_eq!(read[4..], [None; 5]);
    }
}
