//! One-time links. A link holds a munge credential, so any host of the cluster can make one, and only for its caller.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use host::command::Run;
use proto::portal::Entrance;

use crate::messages::{ApiError, ApiResult};

pub const LIFE: Duration = Duration::from_secs(600);

/// No credential that Slurm makes has this payload.
fn purpose(entrance: &Entrance) -> String {
    format!("portal {}", entrance.cluster_id)
}

/// What follows the portal's URL. The secret is in the fragment, which reaches no log.
pub fn make(entrance: &Entrance) -> Result<String> {
    let life = format!("--ttl={}", LIFE.as_secs());
    let munge = Run::new(["munge", "--restrict-uid=0", &life]);
    let text = munge.stdin(purpose(entrance).as_bytes()).stdout()?;
    let encoded = text.split(':').nth(1).context("munge gave no credential")?;
    let token = URL_SAFE_NO_PAD.encode(STANDARD.decode(encoded)?);
    Ok(format!("/login#{token}"))
}

/// Returns the uid of the user who made the link.
pub(crate) fn redeem(entrance: &Entrance, token: &str) -> ApiResult<u32> {
    let failure = || {
        ApiError::unauthorized(
            "This link was used already, or has expired. Run `slurmyard portal login` for another.",
        )
    };
    let bytes = URL_SAFE_NO_PAD.decode(token).map_err(|_| failure())?;
    let credential = format!("MUNGE:{}:", STANDARD.encode(bytes));
    let unmunge = Run::new(["unmunge", "--keys=UID"]).timeout(Duration::from_secs(20));
    let output = unmunge.stdin(credential.as_bytes()).output()?;
    let uid = read_uid(&output.stdout, &purpose(entrance));
    uid.filter(|_| output.code == 0).ok_or_else(failure)
}

/// From `UID: name (2001)`, an empty line, and the payload.
fn read_uid(text: &str, purpose: &str) -> Option<u32> {
    let (line, payload) = text.split_once("\n\n")?;
    let (_, uid) = line.strip_prefix("UID:")?.rsplit_once('(')?;
    let uid = uid.strip_suffix(')')?.parse().ok();
    uid.filter(|_| payload == purpose)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_credential_made_for_something_else_is_no_login() {
        let read = |payload| super::read_uid(&format!("UID:   u1 (2001)\n\n{payload}"), "portal 7");
        assert_eq!(read("portal 7"), Some(2001));
        for other in ["", "portal 8", "UID: root (0)\n\nportal 7"] {
            assert_eq!(read(other), None);
        }
    }
}
