//! What the operator has agreed to. Each new plan is checked against that, since a controller that was stopped, or a
//! wait for jobs, can bring losses to light that the first plan did not show.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::Context;
use crate::up::observed::Observed;
use crate::up::plan::{Loss, Plan, Question, loss_lines};

#[derive(Default)]
pub struct Consent {
    questions: Vec<Question>,
    losses: BTreeSet<Loss>,
    has_name: bool,
}

impl Consent {
    /// Asks whatever has not been answered, and fails unless all of it is agreed to.
    pub fn obtain(&mut self, context: Context<'_>, observed: &Observed, plan: &Plan) -> Result<()> {
        for question in &plan.questions {
            if !self.questions.contains(question) {
                context.console.confirm(&format!("{question}. Go on?"))?;
                self.questions.push(question.clone());
            }
        }
        let new = plan
            .losses
            .iter()
            .filter(|loss| !self.losses.contains(loss));
        let lines = loss_lines(new);
        if !lines.is_empty() {
            let lines = lines.join("\n  ");
            (context.console).confirm(&format!("This change takes away:\n  {lines}\nGo on?"))?;
            self.losses.extend(plan.losses.iter().cloned());
        }
        // Protection that the file has just lost still holds for the change that takes it away.
        let mut states = observed.stored.iter().chain(&observed.state);
        let is_protected = context.protected || states.any(|state| state.applied.protected);
        if is_protected && !self.has_name && plan.has_work {
            context.console.confirm_name(context.name)?;
            self.has_name = true;
        }
        Ok(())
    }
}
