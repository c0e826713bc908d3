//! Snapshots of the help and of common errors. `INSTA_UPDATE=always cargo test output::` accepts a change.

use crate::support::Project;

/// The help of a command, and then of each of its subcommands.
fn help(project: &Project, command: &str) -> String {
    let text = project.ok(&format!("{command} -h"));
    let subcommands = text.lines().skip_while(|line| *line != "Commands:").skip(1);
    let subcommands = subcommands.map_while(|line| line.split_whitespace().next());
    let own = match command {
        "" => &text,
        _ => text.split("\nGlobal options:").next().unwrap(),
    };
    let mut all = format!("$ slurmyard{command} -h\n{}\n\n", own.trim_end());
    for name in subcommands.filter(|name| *name != "help") {
        all += &help(project, &format!("{command} {name}"));
    }
    all
}

#[test]
fn every_commands_help() {
    insta::assert_snapshot!(help(&Project::empty(), ""));
}

#[test]
fn a_first_session_with_mistakes() {
    let project = Project::empty();
    let mut transcript = String::new();
    let mut run = |args: &str| {
        let ran = project.run(args);
        transcript += &format!(
            "$ slurmyard {args}\n{}{}[exit {}]\n\n",
            ran.stdout, ran.stderr, ran.code
        );
    };
    for args in [
        "check",
        "init minimal --name a.b",
        "init minimal",
        "init minimal",
        "check",
        "check --env staging",
        "render --out files --host nowhere",
        "up --drain-timeout soon",
        "doctor --nodes n[1-",
        "status --rehearse",
        "import slurm-conf missing.conf",
    ] {
        run(args);
    }
    project.append("[nodesets.gpu]\nstatc = 2");
    run("check");
    insta::assert_snapshot!(transcript);
}
