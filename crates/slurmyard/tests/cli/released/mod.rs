//! What the release c26205c stored opens whole. `make-fixtures` made the files with that release's binary; never edit
//! them. Their secrets are throwaway, and belong to clusters that no longer exist.

mod files;
mod restore;

use std::path::{Path, PathBuf};

use serde_json::Value;

fn fixture(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/released/c26205c");
    folder.join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(fixture(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// Every value of `old` must be in `new`, which may have more keys. `place` says where they are.
#[track_caller]
fn assert_kept(place: &str, old: &Value, new: &Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(_)) => {
            for (key, value) in old {
                assert_kept(&format!("{place}.{key}"), value, &new[key]);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                assert_kept(&format!("{place}[{index}]"), old, new);
            }
        }
        _ => assert_eq!(old, new, "{place} was not kept"),
    }
}
