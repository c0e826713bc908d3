//! Watches cgroup directories with inotify, so that even the shortest job is seen.

use std::collections::{HashMap, HashSet};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

const WITHOUT_INOTIFY: Duration = Duration::from_millis(500);

pub struct Watcher {
    inotify: Option<OwnedFd>,
    folders: HashMap<i32, PathBuf>,
}

impl Watcher {
    pub fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        if let Err(error) = &inotify {
            tracing::warn!("can't use inotify ({error}), so the shortest jobs may go unmeasured");
        }
        Self {
            inotify: inotify.ok(),
            folders: HashMap::new(),
        }
    }

    pub fn watch(&mut self, folder: &Path) {
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_TO;
        let added =
            (self.inotify.as_ref()).map(|descriptor| inotify::add_watch(descriptor, folder, flags));
        if let Some(Ok(watch)) = added
            && !self.folders.contains_key(&watch)
        {
            self.forget(folder);
            self.folders.insert(watch, folder.into());
        }
    }

    /// The kernel may keep a watch on a cgroup that has been removed.
    fn forget(&mut self, folder: &Path) {
        for (watch, _) in self.folders.extract_if(|_, known| known == folder) {
            let _ =
                (self.inotify.as_ref()).map(|descriptor| inotify::remove_watch(descriptor, watch));
        }
    }

    /// The watched folders whose entries changed, if any did in this time.
    pub fn wait(&mut self, time: Duration) -> HashSet<PathBuf> {
        let mut changed = HashSet::new();
        let Some(inotify) = &self.inotify else {
            std::thread::sleep(time.min(WITHOUT_INOTIFY));
            return changed;
        };
        let mut wanted = [PollFd::new(inotify, PollFlags::IN)];
        let _ = poll(&mut wanted, time.try_into().ok().as_ref());
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let mut gone = Vec::new();
        while let Ok(event) = reader.next() {
            let Some(folder) = self.folders.get(&event.wd()) else {
                continue;
            };
            if event.events().contains(inotify::ReadFlags::DELETE) {
                let name = event.file_name().and_then(|name| name.to_str().ok());
                gone.extend(name.map(|name| folder.join(name)));
            }
            changed.insert(folder.clone());
        }
        for folder in gone.iter().filter(|folder| !folder.exists()) {
            self.forget(folder);
        }
        changed
    }
}
