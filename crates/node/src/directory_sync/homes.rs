//! Creates users' home directories, but only where root can do so safely.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::directory_sync::members::{Place, place_of};
use anyhow::{Context, Result, bail};
use host::Console;
use host::command::Run;
use host::disk;
use proto::directory::SyncSettings;

pub fn make(settings: &SyncSettings, user: &host::Passwd, console: &dyn Console) -> Result<()> {
    let (name, home) = (&user.name, Path::new(&user.home));
    let is_there =
        || disk::absent_is_fine(fs::symlink_metadata(home)).map(|metadata| metadata.is_some());
    let attempt = || {
        let mount = match place_of(settings, &user.home) {
            Place::Elsewhere => return Ok(()),
            _ if is_there()? => return Ok(()),
            Place::Refused => bail!(
                "the home is neither in {} nor on a share; change `homes` in `[directory]`",
                settings.homes
            ),
            Place::Here { mount } => mount,
        };
        if let Some(mount) = mount
            && Run::new(["findmnt", "--mountpoint", mount]).output()?.code != 0
        {
            bail!("{mount} is not mounted");
        }
        check_above(home)?;
        let _lock = super::lock(&format!("home-{}.lock", disk::digest(user.home.as_bytes())))?;
        if !is_there()? {
            host::make_home(home, user.uid, user.gid)?;
            console.note(&format!("created the home of {name}"));
        }
        Ok(())
    };
    attempt().with_context(|| format!("can't create {home:?}, the home of {name}"))
}

/// Whoever can change a folder above the home could lead root's writes elsewhere.
fn check_above(home: &Path) -> Result<()> {
    for folder in home.ancestors().skip(1) {
        let Some(itself) = disk::absent_is_fine(fs::symlink_metadata(folder))? else {
            continue;
        };
        let target = fs::metadata(folder)?;
        if itself.uid() != 0 || target.uid() != 0 || target.mode() & 0o022 != 0 {
            bail!("others than root can change {folder:?}; make root its owner, with mode 755");
        }
    }
    Ok(())
}

/// NFS remembers that a name was missing, until the folder that now has it is opened.
pub fn refresh_nfs_cache(user: &host::Passwd) {
    let above: Vec<&Path> = Path::new(&user.home).ancestors().skip(1).collect();
    for folder in above.into_iter().rev() {
        // The login goes on either way.
        let _ = fs::read_dir(folder);
    }
}
