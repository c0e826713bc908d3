//! The templates of a nodeset's earlier shapes that the daemon may still make nodes from. Pure.

use std::cmp::Reverse;

use fleet::{Pool, TEMPLATES_KEPT};
use serde_json::Value;

use super::inventory::{Inventory, Kind};
use crate::gce::api::{self, text};
use crate::gce::labels;

/// Their paths: those of the latest few, of any that a node has, and of the types that the nodeset has dropped.
pub fn templates<'s>(pool: &Pool, inventory: &'s Inventory, nodes: &[Value]) -> Vec<&'s str> {
    let shape = |template: &'s Value| labels::read(&template["properties"], labels::SHAPE);
    let is_chosen = |template: &Value| {
        let properties = &template["properties"];
        let own = (
            text(&properties["machineType"]),
            properties["scheduling"]["provisioningModel"] == "SPOT",
        );
        (pool.choices.iter()).any(|choice| (&*choice.machine_type, choice.spot) == own)
    };
    let mut old = Vec::from_iter(inventory.all(Kind::Template).filter(|template| {
        let is_earlier = shape(template) != pool.template || !is_chosen(template);
        pool.statics > 0 && labels::read(template, labels::POOL) == pool.name && is_earlier
    }));
    old.sort_by_key(|template| Reverse(text(&template["creationTimestamp"])));
    let mut latest = vec![&*pool.template];
    for template in &old {
        if latest.len() <= TEMPLATES_KEPT && !latest.contains(&shape(template)) {
            latest.push(shape(template));
        }
    }
    let is_in_use = |shape| {
        nodes
            .iter()
            .any(|node| labels::read(node, labels::SHAPE) == shape)
    };
    old.retain(|template| latest.contains(&shape(template)) || is_in_use(shape(template)));
    old.iter()
        .map(|template| api::path_of(&template["selfLink"]))
        .collect()
}
