//! The store of login sessions. Only digests of the secrets are stored, so the file lets nobody in.

use std::collections::BTreeMap;

use anyhow::Result;
use host::disk::{Stored, digest};
use serde::{Deserialize, Serialize};

use crate::messages::{ApiError, ApiResult, Login};
use crate::now;

const PATH: &str = "/var/lib/slurmyard/portal-sessions.json";
const MAX_SESSIONS_PER_USER: usize = 100;

#[derive(Default, Serialize, Deserialize)]
pub struct Sessions {
    sessions: BTreeMap<String, Session>,
    /// The links that were used, until they expire. munged forgets them when it restarts.
    spent: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize)]
struct Session {
    user: String,
    uid: u32,
    expires: u64,
}

impl Stored for Sessions {
    const FORMAT: u64 = 1;
}

impl Sessions {
    pub fn open() -> Result<Self> {
        Ok(Self::load(PATH.as_ref())?.unwrap_or_default())
    }

    pub fn spend(&mut self, link: &str) -> ApiResult<()> {
        let expires = now() + 2 * crate::link::LIFE.as_secs();
        match self.spent.insert(digest(link.as_bytes()), expires) {
            None => Ok(()),
            Some(_) => Err(ApiError::unauthorized("This link was used already.")),
        }
    }

    pub fn begin(&mut self, user: &str, uid: u32, seconds: u64) -> Result<Login> {
        let now = now();
        self.spent.retain(|_, expires| *expires > now);
        self.sessions.retain(|_, session| session.expires > now);
        let own = Vec::from_iter(
            self.sessions
                .iter()
                .filter(|(_, session)| session.uid == uid),
        );
        let oldest = own.iter().min_by_key(|(_, session)| session.expires);
        if let Some((key, _)) = oldest.filter(|_| own.len() >= MAX_SESSIONS_PER_USER) {
            self.sessions.remove(&String::clone(key));
        }
        let (cookie, key) = (host::random::hex(24)?, host::random::hex(24)?);
        let session = Session {
            user: user.into(),
            uid,
            expires: now + seconds,
        };
        let secret = format!("{cookie}.{key}");
        self.sessions.insert(digest(secret.as_bytes()), session);
        self.save(PATH.as_ref())?;
        Ok(Login { cookie, key })
    }

    pub fn user(&self, secret: &str) -> Option<(String, u32)> {
        let session = self.sessions.get(&digest(secret.as_bytes()))?;
        (session.expires > now()).then(|| (session.user.clone(), session.uid))
    }

    pub fn end(&mut self, secret: &str) -> Result<()> {
        self.sessions.remove(&digest(secret.as_bytes()));
        self.save(PATH.as_ref())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_releases_sessions_open_whole() {
        let name = "features/ctl/var/lib/slurmyard/portal-sessions.json";
        host::released::check_round_trip::<super::Sessions>(name).unwrap();
    }
}
