//! What the operator has agreed to. Each new proposal is held against it, since a controller that was stopped, or a
//! wait for jobs, can bring losses to light that the first one did not show.

use std::collections::BTreeSet;

use anyhow::Result;

use super::losses::{self, Loss};
use super::proposal::Proposal;
use crate::Context;

#[derive(Default)]
pub struct Consent {
    questions: BTreeSet<String>,
    losses: BTreeSet<Loss>,
    has_name: bool,
}

impl Consent {
    /// Asks whatever has not been answered, and fails unless all of it is agreed to.
    pub fn obtain(&mut self, context: Context<'_>, proposal: &Proposal) -> Result<()> {
        for question in &proposal.questions {
            if !self.questions.contains(question) {
                context.console.confirm(&format!("{question}. Go on?"))?;
                self.questions.insert(question.clone());
            }
        }
        let new = proposal
            .losses
            .iter()
            .filter(|it| !self.losses.contains(it));
        let lines = losses::lines(new);
        if !lines.is_empty() {
            let lines = lines.join("\n  ");
            (context.console).confirm(&format!("This change takes away:\n  {lines}\nGo on?"))?;
            self.losses.extend(proposal.losses.iter().cloned());
        }
        // Protection that the file has just lost still holds for the change that takes it away.
        let mut states = proposal.stored.iter().chain(&proposal.state);
        let is_protected = context.protected || states.any(|state| state.applied.protected);
        if is_protected && !self.has_name && proposal.has_work() {
            context.console.confirm_name(context.name)?;
            self.has_name = true;
        }
        Ok(())
    }
}
