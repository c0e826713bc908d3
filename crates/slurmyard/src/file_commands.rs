//! The commands that need only the cluster file.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result, bail};
use host::BadRequest;
use serde_json::json;

use crate::Exit;
use crate::args::{FileCommand, Global, ImportKind};
use crate::console::Terminal;
use crate::show::counted;

pub fn run(command: FileCommand, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let load = || spec::load(&global.file, global.env.as_deref());
    match command {
        FileCommand::Init { template, name } => init(&template, &name, global, terminal)?,
        FileCommand::Check => check(&load()?, global, terminal)?,
        FileCommand::Import { kind, path } => {
            let imported = match kind {
                ImportKind::SlurmConf => import::slurm_conf(&path),
                ImportKind::Ansible => import::ansible(&path),
                ImportKind::Blueprint => import::blueprint(&path),
            };
            let imported = imported.map_err(|error| BadRequest(error.to_string()))?;
            terminal.result(&imported, |it| it.file.trim_end().into())?;
            for import::Remark { place, text } in &imported.remarks {
                host::Console::note(terminal, &format!("{place}: {text}"));
            }
        }
        FileCommand::Render { out, host } => {
            let folders = deploy::render(&load()?, &out, host.as_deref())?;
            let text = format!(
                "Wrote the files of {} under {}.",
                counted(folders.len(), "machine"),
                out.display()
            );
            terminal.result(&json!({ "folders": folders }), |_| text)?;
        }
    }
    Ok(Exit::Done)
}

fn init(template: &str, name: &str, global: &Global, terminal: &Terminal) -> Result<()> {
    let path = &global.file;
    let text = spec::templates::render(template, name).context("there is no such template")?;
    if spec::parse(&text, path, None)?.cluster.name != name {
        bail!(BadRequest(format!("{name:?} can't be a cluster's name")));
    }
    match OpenOptions::new().write(true).create_new(true).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!(BadRequest(format!(
                "{} exists, and was left alone; name another file with -f",
                path.display()
            )))
        }
        file => file
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("can't write {}", path.display()))?,
    }
    let result = json!({ "file": path.to_string_lossy(), "cluster": name, "template": template });
    terminal.result(&result, |_| {
        format!("Wrote {}. Next: slurmyard up", path.display())
    })
}

fn check(loaded: &spec::Loaded, global: &Global, terminal: &Terminal) -> Result<()> {
    let cluster = &loaded.cluster;
    let nodes: usize = cluster
        .nodesets
        .iter()
        .map(|nodeset| nodeset.nodes.len())
        .sum();
    let (hosts, partitions, users) = (
        cluster.hosts.len(),
        cluster.partitions.len(),
        cluster.users.len(),
    );
    let result = json!({
        "valid": true,
        "problems": [],
        "cluster": cluster.name,
        "hosts": hosts,
        "nodes": nodes,
        "partitions": partitions,
        "users": users,
        "environments": loaded.environments(),
    });
    let counts = [
        (hosts, "host"),
        (nodes, "node"),
        (partitions, "partition"),
        (users, "user"),
    ];
    let counts = counts.map(|(count, what)| counted(count, what)).join(", ");
    terminal.result(&result, |_| {
        format!(
            "{} is valid: {} has {counts}.",
            global.file.display(),
            cluster.name
        )
    })
}
