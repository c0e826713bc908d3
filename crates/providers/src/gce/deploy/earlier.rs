//! The templates of a nodeset's earlier shapes that the daemon may still make nodes from. Pure.

use std::cmp::Reverse;

use fleet::{Pool, TEMPLATES_KEPT};

use super::inventory::Inventory;
use crate::gce::api::{Instance, InstanceTemplate, Resource};
use crate::gce::labels;

type Template = Resource<InstanceTemplate>;

/// The paths of the latest few templates, of any that a node has, and of the types that the nodeset has dropped.
pub fn templates<'s>(pool: &Pool, inventory: &'s Inventory, nodes: &[Instance]) -> Vec<&'s str> {
    let shape =
        |template: &'s Template| labels::read(&template.details.properties.labels, labels::SHAPE);
    let is_chosen = |template: &Template| {
        let properties = &template.details.properties;
        let spot = properties.scheduling.provisioning_model == "SPOT";
        (pool.choices.iter())
            .any(|choice| choice.machine_type == properties.machine_type && choice.spot == spot)
    };
    let mut old = Vec::from_iter(inventory.templates.iter().filter(|template| {
        let is_earlier = shape(template) != pool.template || !is_chosen(template);
        pool.statics > 0 && labels::read(template, labels::POOL) == pool.name && is_earlier
    }));
    old.sort_by_key(|template| Reverse(&template.details.creation_timestamp));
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
    old.into_iter().map(Resource::path).collect()
}
