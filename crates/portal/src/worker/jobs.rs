//! A job's output and report, and cancelling, holding and releasing it.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use serde_json::{Value, json};
use slurm::client::{Client, Error, JobAction, Output, Runner};

use super::command;
use crate::messages::{Action, ApiError, ApiResult};

const MAX_CHUNK_BYTES: u64 = 256 << 10;

/// Starts again near the end if the file has shrunk, or has grown by more than is worth sending.
pub fn output(path: &Path, offset: Option<u64>) -> ApiResult<Value> {
    let mut file = super::paths::open_plain(path)?;
    let size = file.metadata()?.len();
    let earliest = size.saturating_sub(MAX_CHUNK_BYTES);
    let start = offset
        .filter(|offset| (earliest..=size).contains(offset))
        .unwrap_or(earliest);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.take(MAX_CHUNK_BYTES).read_to_end(&mut bytes)?;
    // The rest of a character may still be on its way.
    let last = bytes
        .utf8_chunks()
        .last()
        .map_or(&[][..], |chunk| chunk.invalid());
    if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
        bytes.truncate(bytes.len() - last.len());
    }
    let end = start + bytes.len() as u64;
    Ok(json!({"start": start, "end": end, "text": String::from_utf8_lossy(&bytes)}))
}

/// Runs Slurm's commands in the user's own environment.
struct AsUser;

impl Runner for AsUser {
    fn run(
        &self,
        argv: &[String],
        env: &[(String, String)],
        stdin: &str,
    ) -> Result<Output, String> {
        local::for_client(command(argv).envs(env).stdin(stdin.as_bytes()).output())
    }
}

pub fn control(job: &str, action: Action) -> ApiResult<()> {
    let action = match action {
        Action::Cancel => JobAction::Cancel,
        Action::Hold => JobAction::Hold,
        Action::Release => JobAction::Release,
    };
    let outcome = Client::new(&AsUser).control_job(&job.into(), action);
    outcome.map_err(|error| match error {
        Error::Failed { stderr, .. } => ApiError::conflict(format!("Slurm said: {stderr}")),
        other => ApiError::unavailable(other.to_string()),
    })
}

pub fn report(job: &str) -> ApiResult<Value> {
    let output = command([host::BINARY, "report", "--json", "--", job]).output()?;
    let report = serde_json::from_str(&output.stdout)
        .ok()
        .filter(|_| output.code == 0);
    let why = output.stderr.trim().trim_start_matches("error: ");
    report.ok_or_else(|| ApiError::unavailable(why))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_character_is_never_cut_in_two() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8], offset| {
            std::fs::write(file.path(), bytes).unwrap();
            let piece = super::output(file.path(), offset).unwrap();
            format!("{} {} {}", piece["start"], piece["end"], piece["text"])
        };
        assert_eq!(read(b"a\xc3", None), r#"0 1 "a""#);
        assert_eq!(read(b"a\xc3\xa9\xff", Some(1)), "1 4 \"\u{e9}\u{fffd}\"");
        assert_eq!(read(b"b", Some(4)), r#"0 1 "b""#);
    }
}
