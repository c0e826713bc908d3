//! Files on disk: encodings, sizes, `source` and half-edited files.

use std::fs;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;
use crate::{MAX_FILE_BYTES, load, load_identity};

fn with_file<T>(bytes: impl AsRef<[u8]>, test: impl FnOnce(&Path) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cluster.toml");
    fs::write(&path, bytes).unwrap();
    test(&path)
}

fn refusal(path: &Path) -> String {
    lines(&load(path, None).unwrap_err()).join("\n")
}

#[test]
fn other_encodings_and_line_ends_give_the_same_cluster() {
    let text = format!("{BASE}[files.f]\npath = '/f'\ncontent = '''\né\nb\n'''\n");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let little = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let old_mac = text.replace('\n', "\r");
    for bytes in [windows.into_bytes(), little, big, old_mac.into_bytes()] {
        let loaded = with_file(bytes, |path| load(path, None)).unwrap();
        assert_eq!(loaded.cluster, valid(&text).cluster);
    }
    let latin1 = with_file(b"[cluster]\n# caf\xe9\n", refusal);
    assert_eq!(latin1, "2: the file is not UTF-8 text; save it as UTF-8");
}

#[test]
fn what_is_not_a_small_file_is_refused_at_once() {
    with_file("", |path| {
        assert!(refusal(&path.with_file_name("none")).contains("`slurmyard init`"));
        assert!(refusal(path.parent().unwrap()).contains("is a folder"));
        assert!(refusal(Path::new("/dev/zero")).contains("not a regular file"));

        let pipe = path.with_file_name("pipe");
        mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
        assert!(refusal(&pipe).contains("has no `name`"));
        fs::write(path, format!("{BASE}[hooks.h]\nsource = 'pipe'")).unwrap();
        assert!(refusal(path).starts_with("6: can't read `pipe`: the path is not a regular file"));

        let file = fs::File::create(path).unwrap();
        file.set_len(MAX_FILE_BYTES as u64 + 1).unwrap();
        assert!(refusal(path).contains("limit of 16 MiB"));
    });
}

#[test]
fn a_source_is_copied_as_it_is_unless_it_is_a_script() {
    let text = format!("{BASE}[files.f]\npath = '/f'\nsource = 's'\n[prolog.p]\nsource = 's'");
    let source = "\u{feff}#!/bin/bash\r\ntrue\r\n";
    let cluster = with_file(text, |path| {
        fs::write(path.with_file_name("s"), source).unwrap();
        load(path, None).unwrap().cluster
    });
    assert_eq!(&*cluster.files[0].content, source.as_bytes());
    assert_eq!(cluster.prologs[0].script, "#!/bin/bash\ntrue\n");
}

#[test]
fn the_name_is_read_from_a_half_edited_file() {
    let name = |text: &str, env| {
        with_file(text, |path| {
            load_identity(path, env).map(|identity| identity.name)
        })
        .map_err(|e| lines(&e))
    };
    let text = format!("{BASE}memory = 2 GiB\nbogus = [\n1]\n[env.test]\n[partitions.\n");
    assert_eq!(name(&text, None).unwrap(), "demo");
    assert_eq!(name(&text, Some("test")).unwrap(), "demo-test");
    assert!(name(&text, Some("prod")).unwrap_err()[0].contains("`[env.prod]`"));
    // A guess could be the name of another cluster.
    assert!(name("[cluster]\nname = \"demo\n", None).unwrap_err()[0].starts_with("2: "));
    assert!(name("[cluster]\nname = '../x'", None).is_err());
    assert!(name("[cluster]", None).is_err());
}

#[test]
fn a_mistake_never_makes_a_cloud_cluster_pass_for_a_sandbox() {
    let is_sandbox = |more: &str| {
        with_file(format!("{BASE}{more}"), |path| {
            load_identity(path, None).unwrap().is_sandbox
        })
    };
    assert!(is_sandbox("statc = 1\n[partitions.\n"));
    assert!(is_sandbox("[providers.local]\nkind = 'sandbox'\nmiror = 1"));
    assert!(!is_sandbox("[provider.google]\nkind = 'gce'"));
    assert!(!is_sandbox("[providers.google\nkind = 'gce'"));
    assert!(!is_sandbox("[providers.google]\nkind = 'gec'"));
}

#[test]
fn no_cut_or_lost_character_causes_a_panic() {
    let text = format!(
        "{BASE}gpus = {{ count = 1 }} # é\n[hooks.h]\nrun = '''\né'''\nhosts = [\"ctl\"]\n"
    );
    for (at, lost) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + lost.len_utf8()..]);
        for text in [
            before.to_owned(),
            format!("{before}{after}"),
            format!("{before}“{after}"),
        ] {
            if let Err(problems) = parse(&text, None) {
                assert!(problems.to_string().starts_with("error: "));
            }
        }
    }
}
