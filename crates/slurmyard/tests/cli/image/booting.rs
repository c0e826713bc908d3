//! One sandbox, on built images.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Project, assert_has, assert_lacks, eventually};

const SUPPLIED: &str = "a-licence-key-that-no-image-may-hold";

const FILE: &str = r#"
cluster.name = "baked"
users.u1 = { uid = 2001, accounts = ["lab"] }
files.licence = { path = "/etc/licence", secret = { file = "licence" } }
files.private = { path = "/etc/private", source = "licence", mode = "0600" }
image.files.note = { path = "/etc/release-note", source = "note" }
image.hooks.tidy.run = """
cp /etc/release-note /opt/copy
rm /usr/bin/nano
rm -r /usr/share/nano && mkdir /usr/share/nano && touch /usr/share/nano/only
# What packages do as they are installed.
ssh-keygen -A && mungekey && systemd-machine-id-setup
"""
env.staging.nodesets.cpu.burst = 0

[nodesets.cpu]
names = "n[0-1]"
burst = 1
"#;

/// What is in the cache is shared with other tests, so each image has a note of its own.
struct Built {
    name: String,
    root: PathBuf,
    note: String,
    made: Value,
}

fn build(project: &Project) -> Built {
    let note = host::random::hex(16).unwrap();
    fs::write(project.path("note"), &note).unwrap();
    let built = project.json("--yes image build");
    Built {
        name: built["name"].as_str().unwrap().into(),
        root: built["path"].as_str().unwrap().into(),
        made: built["made"].clone(),
        note,
    }
}

#[test]
#[ignore = "needs root"]
fn machines_boot_from_a_built_image_and_install_nothing() {
    let project = Project::with(FILE);
    fs::write(project.path("licence"), SUPPLIED).unwrap();
    let first = build(&project);
    assert_eq!(project.json("image build")["made"], json!([]));
    assert_eq!(project.ok("--env staging image name"), first.name);
    assert_has(&project.ok("image show"), "slurmd");

    project.append("image = 'slurmyard-debian-13-000000000000'");
    assert_has(&project.run("plan").fails(1), "there is no image");
    project.edit("slurmyard-debian-13-000000000000", &first.name);
    project.ok("--yes up");
    let look =
        "cat /opt/copy; echo \" $(wc -c </var/log/dpkg.log)\" /usr/share/nano/* /usr/bin/nan[o]";
    let seen = format!("{} 0 /usr/share/nano/only /usr/bin/nan[o]", first.note);
    let on_both = project.user(&format!("srun -Q -N2 sh -c '{look}'"));
    assert_eq!(on_both, format!("{seen}\n{seen}"));
    project.root("ctl", "test -e /usr/bin/nano -a ! -e /opt/copy");
    project.ok("plan --exit-code");
    let refusal = project.run(&format!("image remove {}", first.name));
    assert_has(&refusal.fails(1), "in use by the cluster baked");

    // A new package of the image waits for the next image, on the machines that have one.
    let file = project.read("cluster.toml");
    project.write(&format!("image.packages = ['bc']\n{file}"));
    let planned = project.json("plan")["changes"].clone();
    let adding = planned.as_array().unwrap().iter();
    let adding = adding.filter(|change| change["subject"] == "packages bc");
    assert_eq!(
        Vec::from_iter(adding.map(|change| &change["hosts"])),
        [&json!(["ctl"])],
        "{planned}"
    );
    project.write(&file);

    let second = build(&project);
    assert_ne!(second.name, first.name);
    assert_eq!(second.made, json!(["files and hooks"]));
    holds_no_secret(&project, &second);
    a_host_moves_to_it_with_its_data(&project, &second);
    a_failed_hook_leaves_no_image(&project);

    project.ok("--yes down --purge");
    project.ok(&format!("image remove {} {}", first.name, second.name));
    assert!(!first.root.exists());
    assert_lacks(&project.ok("image list"), &second.name);
}

/// It was built while the cluster and all of its secrets existed.
fn holds_no_secret(project: &Project, image: &Built) {
    let of_cluster = project.root(
        "ctl",
        "cat /etc/munge/munge.key; echo; sed -n 's/^StoragePass=//p' /etc/slurm/slurmdbd.conf; \
         sed -n 4p /etc/ssh/ssh_host_ed25519_key; cat /etc/machine-id /etc/licence",
    );
    let mut secrets = Vec::from_iter(of_cluster.lines().filter(|line| !line.is_empty()));
    assert!(
        secrets.len() == 5 && secrets.contains(&SUPPLIED),
        "{secrets:?}"
    );
    // The note shows that the search finds what is there.
    secrets.push(&image.note);
    fs::write(project.path("wanted"), secrets.join("\n")).unwrap();
    let wanted = format!("--file={}", project.path("wanted").display());
    let found = search(project, &image.root, &["-F", &wanted, "."]);
    assert_eq!(found, ["./etc/release-note", "./opt/copy"]);
    let keys = ["-E", "^-+BEGIN.*PRIVATE KEY", "etc", "var", "root", "opt"];
    assert_eq!(search(project, &image.root, &keys), [""; 0]);

    assert_eq!(fs::read(image.root.join("etc/machine-id")).unwrap(), b"");
    for absent in [
        "etc/munge/munge.key",
        "etc/hostname",
        "var/lib/slurmyard/ledger.json",
    ] {
        assert!(!image.root.join(absent).exists(), "{absent}");
    }
}

/// The files that match.
fn search(project: &Project, root: &Path, arguments: &[&str]) -> Vec<String> {
    let mut grep = project.program("grep");
    grep.current_dir(root).env("LC_ALL", "C").arg("-rl");
    let output = grep.args(arguments).output().unwrap();
    assert!(output.stderr.is_empty(), "{output:?}");
    let names = String::from_utf8(output.stdout).unwrap();
    let mut names = Vec::from_iter(names.lines().map(String::from));
    names.sort();
    names
}

fn a_host_moves_to_it_with_its_data(project: &Project, image: &Built) {
    let history = || project.user("sacct -nXP -j1 -o State");
    eventually("COMPLETED", history);
    project.append(&format!(
        "[hosts.ctl]\nroles = ['control']\nimage = '{}'",
        image.name
    ));
    assert_has(
        &project.ok("plan"),
        &format!("its image becomes {}", image.name),
    );
    project.ok("--yes up");
    assert_eq!(project.root("ctl", "cat /opt/copy"), image.note);
    assert_eq!(history(), "COMPLETED");
    project.user("srun true");
}

fn a_failed_hook_leaves_no_image(project: &Project) {
    project.edit("rm /usr/bin/nano", "echo out of cheese; exit 3");
    let said = project.run("image build").fails(1);
    assert_has(&said, "hook tidy");
    assert_has(&said, "out of cheese");
    assert_lacks(&project.ok("image list"), &project.ok("image name"));
}
