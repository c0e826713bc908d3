//! One module for each kind of resource: how to compare it with the host, and how to apply it.

mod binary;
mod directory;
mod file;
mod file_text;
mod leftover;
mod mount;
mod packages;
mod service;
mod step;
mod user;

use anyhow::Result;

pub use binary::Binary;
pub use directory::make_home;
pub(crate) use file_text::diff as file_diff;
pub use leftover::{Leftover, leftovers};
pub use packages::{Family, Installed, Packages, Sources, installed, patch};
pub use service::{Enabled, note_preexisting, refresh_systemd};
pub use user::AccountEdits;

use crate::Change;
use crate::apply::Applier;
use crate::apply::applied_state::AppliedState;
use crate::observe::system::Expected;

pub trait Kind {
    /// Names the users, groups and units that `change` will look up, so that one query serves all resources.
    fn expect(&self, _expected: &mut Expected) {}

    /// How the host differs. An error means that the resource can't safely be applied.
    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>>;

    /// Files, users and groups come by the thousand, so they only add their work to [`Applier::batch`].
    fn apply(&self, host: &mut Applier<'_>, change: &Change) -> Result<()>;

    /// Records that the host now has the resource.
    fn record(&self, _ledger: &mut AppliedState) {}
}
