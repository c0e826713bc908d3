//! Work that is collected and then written at once, so that thousands of users cost one save of the applied state.

use anyhow::Result;

use super::Applier;
use crate::disk::{self, NewFile};
use crate::resources::AccountEdits;
use crate::{Placement, Resource};

#[derive(Default)]
pub struct Batch {
    pub files: Vec<NewFile>,
    pub accounts: AccountEdits,
}

/// Whether `next` can be compared with the host before `one` has been written.
pub fn can_share(one: &Resource, next: &Resource) -> bool {
    let is_account =
        |resource: &Resource| matches!(resource, Resource::User(_) | Resource::Group(_));
    let is_whole_file = |resource: &Resource| matches!(resource, Resource::File(file) if file.placement == Placement::Whole);
    is_account(one) && is_account(next) || is_whole_file(one) && is_whole_file(next)
}

impl Applier<'_> {
    pub fn write_batch(&mut self) -> Result<()> {
        let Batch { files, accounts } = std::mem::take(&mut self.batch);
        if files.is_empty() && accounts.is_empty() {
            return Ok(());
        }
        accounts.record(&mut self.applied);
        self.save()?;
        accounts.write(self.root)?;
        disk::write_all(&files)
    }
}
