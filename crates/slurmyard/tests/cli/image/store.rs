//! Listing, removing and pruning, in a cache of the test's own with stand-ins for images.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Project, Ran, assert_has};

pub fn name(number: u8) -> String {
    format!("slurmyard-debian-13-{number:012}")
}

pub fn in_own_cache(project: &Project, args: &str) -> Ran {
    let mut command = project.command(args);
    command.env("SLURMYARD_CACHE_DIR", project.path("cache"));
    command.output().unwrap().into()
}

/// A disk and its layer. The higher its number, the newer it is.
pub fn plant(project: &Project, number: u8, (format, extension): (&str, &str), bytes: &[u8]) {
    let (name, built) = (name(number), project.path("cache/built"));
    let manifest = json!({
        "format": 1, "name": name, "os": "debian-13", "built": format!("2026-01-0{number}T00:00:00.000Z"),
        "by": "", "layers": [number.to_string()], "sha256": host::disk::digest(bytes), "packages": {"bc": "1.0"},
    });
    fs::create_dir_all(&built).unwrap();
    fs::create_dir_all(project.path(&format!("cache/images/layer-{number}"))).unwrap();
    fs::write(built.join(format!("{name}.{extension}")), bytes).unwrap();
    fs::write(
        built.join(format!("{name}.{format}.json")),
        manifest.to_string(),
    )
    .unwrap();
}

#[test]
#[ignore = "needs root"]
fn pruning_keeps_the_newest_and_those_that_the_file_names() {
    let project = Project::with(&format!(
        "cluster.name = 'c'\nnodesets.a.static = 1\nenv.production.nodesets.a.image = '{}'",
        name(1)
    ));
    let run = |args: &str| in_own_cache(&project, args);
    let json = |args: &str| serde_json::from_str::<Value>(&run(args).ok()).unwrap();
    let listed = || {
        let images = json("image list --json")["images"]
            .as_array()
            .unwrap()
            .clone();
        Vec::from_iter(
            images
                .iter()
                .map(|image| image["name"].as_str().unwrap().to_owned()),
        )
    };
    assert_has(&run("image list").ok(), "no image");
    (1..=4).for_each(|number| plant(&project, number, ("qcow2", "qcow2"), b"disk"));
    assert_eq!(listed(), [4, 3, 2, 1].map(name));
    assert_eq!(
        json(&format!("image show {} --json", name(2)))["packages"]["bc"],
        "1.0"
    );

    for bad in [
        "show ../images",
        "show",
        &format!("remove {} ..", name(2)),
        "push",
    ] {
        run(&format!("image {bad}")).fails(2);
    }
    assert_ne!(run("image prune --keep 1").code, 0, "it asks first");
    assert_eq!(listed().len(), 4);

    let pruned = json("--yes image prune --keep 1 --json");
    assert_eq!(pruned, json!({"removed": [name(3), name(2)], "layers": 2}));
    assert_eq!(listed(), [4, 1].map(name));
    assert!(project.path("cache/images/layer-1").exists());
    assert_eq!(
        fs::read_dir(project.path("cache/built")).unwrap().count(),
        4
    );
}
