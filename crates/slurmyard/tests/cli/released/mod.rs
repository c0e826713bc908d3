//! What the release c26205c stored opens whole. `make-fixtures` made the files with that release's binary; never edit
//! them. Their secrets are throwaway, and belong to clusters that no longer exist.

mod files;
mod restore;

use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/released/c26205c");
    folder.join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(fixture(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}
