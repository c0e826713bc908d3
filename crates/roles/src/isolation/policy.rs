//! job_submit.lua: a fixed program, and the cluster's rules as data in it.

use host::File;
use host::disk::digest;
use spec::Cluster;
use spec::features::isolation::{SUBMIT_SCRIPT, Scheme};

use crate::{HEADER, Inputs};

const PROGRAM: &str = include_str!("policy.lua");
const PLACE: &str = "local config = {} -- filled in\n";

/// The policy refuses root's job of this name, and names its revision as it does.
pub const PROBE: &str = "slurmyard-policy-probe";

/// Changes with all that the policy reads once, or remembers.
pub fn revision(cluster: &Cluster) -> String {
    let mut all = [PROGRAM, &rules(cluster)].concat().into_bytes();
    let is_run = |file: &&spec::SiteFile| cluster.isolation.site_scripts.contains(&file.path);
    for file in cluster.files.iter().filter(is_run) {
        all.extend(file.content.iter());
    }
    for user in &cluster.users {
        all.extend(format!("{} {:?}", user.name, user.groups).bytes());
    }
    digest(&all).chars().take(16).collect()
}

pub fn submit_script(inputs: &Inputs<'_>) -> Option<File> {
    let cluster = Some(inputs.cluster).filter(|cluster| cluster.has_submit_policy())?;
    let scheme = match cluster.isolation_scheme(inputs.slurm) {
        Ok(Scheme::Labels) => "labels",
        Ok(Scheme::Accounts) => "accounts",
        Ok(Scheme::Owners) | Err(_) => "owners",
    };
    let texts = [
        ("revision", &*revision(cluster)),
        ("probe", PROBE),
        ("scheme", scheme),
        ("gres_prefix", inputs.slurm.gres_prefix()),
    ]
    .map(|(key, value)| format!("    {key} = {},\n", text(value)));
    let config = format!(
        "local config = {{\n{}{}}}\n",
        texts.concat(),
        rules(cluster)
    );
    let header = HEADER.replacen('#', "--", 1);
    let script = header + &PROGRAM.replacen(PLACE, &config, 1);
    Some(File::new(SUBMIT_SCRIPT, script))
}

/// The part of the Lua table that is the same for every release of Slurm.
fn rules(cluster: &Cluster) -> String {
    let isolation = &cluster.isolation;
    let partitions = cluster.isolated_partitions().map(|partition| {
        let (isolate, groups) = (
            text(partition.isolate.name()),
            list(&partition.allow_groups),
        );
        (
            &partition.name,
            format!("isolate = {isolate}, groups = {groups}"),
        )
    });
    let tenants = isolation.tenants.iter().map(|tenant| {
        let (users, groups) = (list(&tenant.users), list(&tenant.groups));
        (&tenant.name, format!("users = {users}, groups = {groups}"))
    });
    let job_labels = isolation.job_labels.iter().map(|label| {
        let (pool, carrier, avoider) =
            (label.pool(), label.carriers_share(), label.avoiders_share());
        let shares =
            format!("pool = {pool}, carriers_share = {carrier}, avoiders_share = {avoider}");
        (&label.name, shares)
    });
    let default = cluster
        .partitions
        .iter()
        .find(|partition| partition.default);
    let isolated = Vec::from_iter(
        cluster
            .isolated_partitions()
            .map(|partition| partition.name.as_str()),
    );
    [
        (
            "default_partition",
            text(default.map_or("", |partition| &partition.name)),
        ),
        ("isolated", text(&isolated.join(", "))),
        ("site_scripts", list(&isolation.site_scripts)),
        ("partitions", by_name(partitions)),
        ("tenants", by_name(tenants)),
        ("job_labels", by_name(job_labels)),
    ]
    .map(|(key, value)| format!("    {key} = {value},\n"))
    .concat()
}

fn by_name<'a>(rows: impl Iterator<Item = (&'a String, String)>) -> String {
    let rows = rows.map(|(name, fields)| format!("        [{}] = {{ {fields} }},\n", text(name)));
    format!("{{\n{}    }}", String::from_iter(rows))
}

fn list(items: &[String]) -> String {
    let items = Vec::from_iter(items.iter().map(|item| text(item)));
    format!("{{{}}}", items.join(", "))
}

/// A Lua string literal.
fn text(value: &str) -> String {
    let escaped = value.bytes().map(|byte| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03}"),
    });
    format!("\"{}\"", String::from_iter(escaped))
}
