//! The portal's root process, which checks logins and starts workers.
//!
//! Only the front can connect, and the broker believes nothing that the front says about who is asking.

mod account;
mod id_token;
mod oidc;
mod sessions;

use std::collections::HashMap;
use std::io::BufReader;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use host::command::Run;
use proto::portal::{BROKER_SOCKET, PortalConfig, USER};
use serde_json::{Value, to_value};

use self::account::Account;
use self::sessions::Sessions;
use crate::link;
use crate::locked;
use crate::messages::{ApiError, ApiResult, Login, Request, receive};

const MAX_WORKERS_PER_USER: usize = 200;

struct Broker {
    config: PortalConfig,
    sessions: Mutex<Sessions>,
    /// By uid.
    workers: Mutex<HashMap<u32, usize>>,
}

pub fn run() -> Result<()> {
    let broker = Arc::new(Broker {
        config: crate::config()?,
        sessions: Mutex::new(Sessions::open()?),
        workers: Mutex::default(),
    });
    // The socket gets its final name only once it has the right owner.
    let staged = host::disk::temporary_name(BROKER_SOCKET.as_ref());
    host::disk::remove_file(&staged)?;
    let listener = UnixListener::bind(&staged).context("can't listen for the portal's front")?;
    std::fs::set_permissions(&staged, PermissionsExt::from_mode(0o600))?;
    Run::new(["chown", "--", USER, &staged.to_string_lossy()]).stdout()?;
    std::fs::rename(staged, BROKER_SOCKET)?;
    for stream in listener.incoming().flatten() {
        let broker = broker.clone();
        // The front sees any failure as no answer.
        let _ = std::thread::Builder::new().spawn(move || broker.serve_connection(stream));
    }
    Ok(())
}

impl Broker {
    fn serve_connection(&self, mut stream: UnixStream) -> Result<()> {
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        let request = receive(&mut BufReader::new(&stream))?;
        let answer = self.answer(&request);
        match (request, answer) {
            (Request::Work { runs_profile, .. }, Ok((Some(account), _))) => {
                self.work(stream, &account, runs_profile)
            }
            (_, answer) => proto::send(&mut stream, &answer.map(|(_, value)| value)),
        }
    }

    fn answer(&self, request: &Request) -> ApiResult<(Option<Account>, Value)> {
        let value = match request {
            Request::Link(token) => {
                let uid = link::redeem(&self.config.entrance, token)?;
                locked(&self.sessions).spend(token)?;
                to_value(self.log_in(&Account::by_uid(uid, &self.config)?, "a link")?)?
            }
            Request::BeginOidc(attempt) => {
                oidc::Provider::find(&self.config)?.begin(attempt)?.into()
            }
            Request::FinishOidc {
                attempt,
                code,
                state,
            } => {
                let name = oidc::Provider::find(&self.config)?.finish(attempt, code, state)?;
                to_value(self.log_in(&Account::by_name(&name, &self.config)?, "OIDC")?)?
            }
            Request::Who(session) => to_value(self.account(session)?.viewer(&self.config)?)?,
            Request::Logout(session) => to_value(locked(&self.sessions).end(session)?)?,
            Request::Work { session, .. } => {
                return Ok((Some(self.account(session)?), Value::Null));
            }
        };
        Ok((None, value))
    }

    fn log_in(&self, account: &Account, how: &str) -> ApiResult<Login> {
        account.pass_pam()?;
        tracing::info!(
            "{} logged in by {how}",
            account.user.name.replace(char::is_control, " ")
        );
        let seconds = self.config.session_seconds;
        Ok(locked(&self.sessions).begin(&account.user.name, account.user.uid, seconds)?)
    }

    /// Looked up each time, so that a user who is removed or locked is out at once.
    fn account(&self, session: &str) -> ApiResult<Account> {
        let ended = || ApiError::unauthorized("You are not logged in.");
        let (name, uid) = locked(&self.sessions).user(session).ok_or_else(ended)?;
        match Account::by_name(&name, &self.config) {
            Ok(account) if account.user.uid == uid => Ok(account),
            Err(failure) if failure.status >= 500 => Err(failure),
            _ => Err(ended()),
        }
    }

    fn work(&self, mut stream: UnixStream, account: &Account, runs_profile: bool) -> Result<()> {
        let count = |change| {
            let mut workers = locked(&self.workers);
            let count = workers.entry(account.user.uid).or_default();
            *count = count.saturating_add_signed(change);
            *count
        };
        let admission = match count(1) > MAX_WORKERS_PER_USER {
            true => Err(ApiError::unavailable(
                "You have too many terminals, transfers and apps open. Close some, and try again.",
            )),
            false => Ok(()),
        };
        let outcome = proto::send(&mut stream, &admission).and_then(|()| match admission {
            Ok(()) => account.run_worker(stream, runs_profile),
            Err(_) => Ok(()),
        });
        count(-1);
        outcome
    }
}
