//! `init`: writes a cluster file from a template.

use std::{
    fs::OpenOptions,
    io::{ErrorKind, Write},
};

use anyhow::{Context, Result, bail};
use host::BadRequest;
use serde_json::json;

use crate::{Exit, args::Global, console::Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The kind of cluster
    #[arg(default_value = "sandbox", value_parser = clap::builder::PossibleValuesParser::new(templates()))]
    template: String,
    /// The cluster's name
    #[arg(long, default_value = "demo")]
    name: String,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let (template, name) = (args.template.as_str(), args.name.as_str());
    let path = &global.file;
    let text = spec::templates::render(template, name).context("there is no such template")?;
    if spec::parse(&text, path, None)?.cluster.name != name {
        bail!(BadRequest(format!(
            "{name:?} is not a valid cluster name; use lower-case letters, digits and `-`"
        )));
    }
    match OpenOptions::new().write(true).create_new(true).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!(BadRequest(format!(
                "{} already exists; name another file with -f",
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
    })?;
    Ok(Exit::Done)
}

fn templates() -> Vec<clap::builder::PossibleValue> {
    let value =
        |name| clap::builder::PossibleValue::new(name).help(spec::templates::describe(name));
    spec::templates::names().into_iter().map(value).collect()
}
