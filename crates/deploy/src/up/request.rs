//! What the operator asked for, worked out once however often the cluster is then observed.

use std::time::Duration;

use anyhow::Result;
use spec::Loaded;

use super::limit::Limit;
use crate::Context;
use crate::backup::Archive;
use crate::secrets::Supplied;

#[derive(Clone, Copy)]
pub struct UpOptions<'a> {
    /// How long to wait for jobs on nodes that must be empty.
    pub drain_timeout: Duration,
    /// Hostlists, nodesets and roles. With any, other machines are left alone.
    pub limit: &'a [String],
}

pub struct Request<'a> {
    pub context: Context<'a>,
    pub loaded: &'a Loaded,
    /// What others are told of the lock. `None` for a command that changes nothing.
    pub holder: Option<String>,
    pub supplied: Supplied,
    /// The backup to start from.
    pub archive: Option<Archive>,
    /// The hosts that `reimage` named, until they have been reinstalled.
    pub reimaged: Vec<String>,
    pub limit: Limit<'a>,
}

impl<'a> Request<'a> {
    pub fn new(
        context: Context<'a>,
        loaded: &'a Loaded,
        limit: &[String],
        command: Option<&str>,
    ) -> Result<Self> {
        Ok(Self {
            limit: Limit::new(&loaded.cluster, limit)?,
            holder: command.map(|command| context.holder(command)),
            supplied: Supplied::read(&loaded.cluster)?,
            archive: None,

            reimaged: Vec::new(),
            context,
            loaded,
        })
    }
}
