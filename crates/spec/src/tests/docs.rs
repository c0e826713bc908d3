//! The templates and the manual's examples load, and the generated pages are current.

use std::path::Path;

use super::*;
use crate::file::File;
use crate::read::Reader;
use crate::report::Report;
use crate::templates;
use crate::tree::Document;

#[test]
fn every_template_loads_in_every_environment() {
    assert_eq!(
        templates::names(),
        [
            "sandbox",
            "minimal",
            "single",
            "ssh",
            "gce",
            "openstack",
            "grid",
            "full"
        ]
    );
    for name in templates::names() {
        let text = templates::render(name, "lab-1").unwrap();
        let loaded = valid(&text);
        assert_eq!(loaded.cluster.name, "lab-1");
        for env in loaded.environments() {
            let cluster = parse(&text, Some(&env)).unwrap().cluster;
            assert_eq!(cluster.name, format!("lab-1-{env}"));
        }
        valid(&text.replace("os = \"debian-13\"", "os = \"debian-12\""));
    }
    assert_eq!(templates::render("other", "demo"), None);
}

/// Most are parts of a file, so only their keys and values can be judged.
#[test]
fn every_example_in_the_manual_has_real_keys_and_values() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = std::fs::read_dir(root.join("docs")).unwrap();
    let pages = pages.map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let (mut count, mut mistakes) = (0, Vec::new());
    for page in pages.chain([root.join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        for rest in text.split("```toml\n").skip(1) {
            let (example, _) = rest.split_once("```").unwrap();
            // One of another file starts with that file's name.
            if example.starts_with("# ") && example.lines().next().unwrap().ends_with(".toml") {
                continue;
            }
            mistakes.extend(
                misreadings(example).map(|problems| format!("{}: {problems}", page.display())),
            );
            count += 1;
        }
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
    assert!(count > 30 && misreadings("[nodesets.cpu]\nburts = 1").is_some());
}

fn misreadings(example: &str) -> Option<Problems> {
    let document = Document::parse(example);
    let mut findings = document.syntax_errors.clone();
    let mut report = Report::new(document.root());
    let _: File = Reader::new(&mut report, &document.broken_lines).fields(document.root());
    findings.extend(report.into_findings());
    (!findings.is_empty()).then(|| Problems::new(Path::new("example"), example, findings))
}

#[test]
fn a_cluster_name_stays_inside_its_quotes() {
    let text = templates::render("minimal", "a\"\n[image]").unwrap();
    assert!(problems(&text)[0].contains("a cluster's name can't contain `\"`"));
}

#[test]
fn the_generated_pages_are_current() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let pages = [
        ("cluster.schema.json", crate::schema()),
        ("reference.md", crate::reference()),
    ];
    for (name, text) in pages {
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(docs.join(name), &text).unwrap();
        }
        assert!(
            std::fs::read_to_string(docs.join(name)).unwrap_or_default() == text,
            "docs/{name} is stale: run `UPDATE_DOCS=1 cargo test -p slurmyard-spec`"
        );
    }
}
