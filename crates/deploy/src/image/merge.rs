//! Makes one tree of an overlay's two. It shares the lower's files by hard links, so it costs almost
//! no time or room, and either can be removed without the other.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use host::command::Run;
use host::disk;

/// Moves what `upper` has into the result.
pub fn flatten(lower: &Path, upper: &Path, result: &Path) -> Result<()> {
    Run::new(["cp", "--archive", "--link", "--no-target-directory", "--"])
        .args([lower.to_string_lossy(), result.to_string_lossy()])
        .timeout(Duration::from_secs(30 * 60))
        .stdout()?;
    lay_over(upper, result).context("can't merge a layer")
}

/// It never writes to a file of `onto`, nor follows a link there.
fn lay_over(upper: &Path, onto: &Path) -> Result<()> {
    for entry in fs::read_dir(upper)?.collect::<Result<Vec<_>, _>>()? {
        let (from, to) = (entry.path(), onto.join(entry.file_name()));
        let new = entry.metadata()?;
        let old = disk::absent_is_fine(fs::symlink_metadata(&to))?;
        let was_folder = old.is_some_and(|old| old.is_dir());
        let is_kept = was_folder && new.is_dir() && !is_opaque(&from);
        match (is_kept, was_folder) {
            (true, _) => {}
            (false, true) => disk::remove_tree(&to)?,
            (false, false) => disk::remove_file(&to)?,
        }
        let is_whiteout = new.file_type().is_char_device() && new.rdev() == 0;
        if new.is_dir() {
            // Never moved, since it may bear overlayfs's marks.
            disk::make_dir(&to, 0o700)?;
            lay_over(&from, &to)?;
            lchown(&to, Some(new.uid()), Some(new.gid()))?;
            fs::set_permissions(&to, new.permissions())?;
        } else if !is_whiteout {
            let _ = rustix::fs::lremovexattr(&from, "trusted.overlay.origin");
            fs::rename(&from, &to)?;
        }
    }
    Ok(())
}

/// It was made anew, and hides all that the lower has there.
fn is_opaque(folder: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(folder, "trusted.overlay.opaque", &mut value).is_ok() && value == *b"y"
}
