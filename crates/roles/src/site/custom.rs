//! The site's own files and hooks.

use host::{Content, Desired, File, Secrecy, Stage, Step};
use spec::{HookTime, Machine};

use crate::Inputs;
use crate::part::Part;

const READABLE_BY_ALL: u32 = 0o004;

pub(crate) const FILES: Part = Part {
    add: add_files,
    ..Part::EMPTY
};

pub(crate) const HOOKS: Part = Part {
    add: |inputs, machine, out| {
        add_hooks(inputs, machine, HookTime::Before, out);
        add_hooks(inputs, machine, HookTime::After, out);
    },
    ..Part::EMPTY
};

fn add_files(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    for file in inputs
        .cluster
        .files
        .iter()
        .filter(|file| file.on.matches(machine))
    {
        let is_public = file.mode & READABLE_BY_ALL != 0 && file.secret.is_none();
        let secrecy = if is_public {
            Secrecy::None
        } else {
            Secrecy::Whole
        };
        let content = file
            .secret
            .as_ref()
            .map_or(Content(file.content.clone()), |key| inputs.secrets.get(key));
        let placed = File::new(&file.path, content).mode(file.mode);
        out.add(
            Stage::Base,
            placed.owned_by(&file.owner, &file.group).secret(secrecy),
        );
    }
}

fn add_hooks(inputs: &Inputs<'_>, machine: &Machine<'_>, when: HookTime, out: &mut Desired) {
    let stage = match when {
        HookTime::Before => Stage::Base,
        HookTime::After => Stage::Finish,
    };
    let roles: Vec<&str> = machine.role_names().collect();
    let env = [
        ("HOME", "/root"),
        ("SLURMYARD_CLUSTER", &inputs.cluster.name),
        ("SLURMYARD_HOST", machine.name),
        (
            "SLURMYARD_NODESET",
            machine.nodeset.map_or("", |nodeset| &nodeset.name),
        ),
        ("SLURMYARD_ROLES", &roles.join(",")),
    ];
    let hooks = inputs.cluster.hooks.iter();
    for hook in hooks.filter(|hook| hook.when == when && hook.on.matches(machine)) {
        let path = format!("/etc/slurmyard/hooks/{}", hook.name);
        out.add(stage, File::new(&path, hook.script.as_str()).mode(0o700));
        let step = Step {
            env: env
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),

            inputs: hook.script.as_str().into(),
            timeout: hook.timeout,
            ..Step::new(format!("hook {}", hook.name), vec![path])
        };
        out.add(stage, step);
    }
}
