//! Tells from Slurm's view of a node whether `up` has anything left to wait for.

use slurm::client::Node;

use crate::scheduler::is_ours_to_resume;

/// In service, or taken out of service by an administrator.
pub fn is_settled(node: &Node) -> bool {
    let state = &node.state;
    let is_set_down = state.is_down() && node.reason.as_deref() != Some("Not responding");
    !state.is_invalid() && !is_ours_to_resume(node) && (state.is_responding() || is_set_down)
}

/// Likewise for a node whose machine the autoscaler creates, repairs and replaces.
pub fn is_settled_on_cloud(node: &Node) -> bool {
    let is_out = node.state.is_down() || node.state.is_drained();
    let reason = is_out.then(|| node.reason.as_deref().unwrap_or_default());
    let is_fleets = reason.is_some_and(|reason| {
        reason.is_empty()
            || reason.starts_with(proto::AUTO_DRAIN_PREFIX)
            || reason == fleet::GROUP_REPAIR
    });
    // A node that is to be replaced serves until its jobs end, however long that is.
    let is_being_replaced = reason.is_some_and(|reason| reason.starts_with(proto::REPLACE_PREFIX))
        && !node.state.is_busy();
    !is_fleets && !is_being_replaced && is_settled(node)
}

/// No job runs on the node, and no administrator has drained it.
pub fn can_be_replaced_now(node: &Node) -> bool {
    let is_doomed = node
        .reason
        .as_deref()
        .is_some_and(|reason| reason.starts_with(proto::REPLACE_PREFIX));
    let is_held = !is_doomed && (node.state.is_drained() || node.state.is_down());
    !is_held && (!node.state.is_busy() || node.allocated_cpus == 0)
}
