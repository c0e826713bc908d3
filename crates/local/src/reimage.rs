//! What a node and its controller share about `scontrol reboot reason=reimage`.

use slurm::client::Node;

/// Whether the node's reason asks for a reimage. Slurm appends its own text to the reason.
pub fn is_for_reimaging(node: &Node) -> bool {
    node.reason
        .as_deref()
        .is_some_and(|reason| reason.split(" : ").next() == Some(fleet::rollout::REIMAGE))
}

/// Drains a node whose reimage failed, until `up` sets the node up or an administrator resumes it.
pub fn give_up(node: &str, error: &anyhow::Error) -> anyhow::Result<()> {
    let why = format!("{error:#}").replace(|c: char| c.is_control() || "\"\\".contains(c), " ");
    let reason = format!("{}reimaging failed: {why:.400}", proto::OUR_REASON);
    Ok(crate::slurm().drain(&[node.into()], &reason)?)
}
