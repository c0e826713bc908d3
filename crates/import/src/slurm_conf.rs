//! Reads slurm.conf, what it includes, and the files beside it, as Slurm does.

use std::path::{Path, PathBuf};

use crate::draft::Draft;
use crate::lines::{Conf, Line};
use crate::{Error, Imported, Result, read, site};

const MAX_FILES: usize = 1000;
const MAX_DEPTH: usize = 16;
const MAX_KEYS: usize = 256;
/// Beside slurm.conf, and not read.
const OTHERS: [&str; 10] = [
    "slurmdbd.conf",
    "plugstack.conf",
    "job_container.conf",
    "mpi.conf",
    "oci.conf",
    "helpers.conf",
    "burst_buffer.conf",
    "topology.yaml",
    "job_submit.lua",
    "cli_filter.lua",
];

/// `path` is slurm.conf, or its folder.
pub fn slurm_conf(path: &Path) -> Result<Imported> {
    let path = if path.is_dir() {
        path.join("slurm.conf")
    } else {
        path.into()
    };
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut reader = Reader {
        folder,
        draft: Draft::default(),
        cluster: String::new(),
        files: 0,
        bytes: 0,
    };
    let slurm = reader.lines(&path, 0)?;
    let mut beside = |name| match folder.join(name) {
        path if path.exists() => reader.lines(&path, 0),
        _ => Ok(Vec::new()),
    };
    let conf = Conf {
        slurm,
        cgroup: beside("cgroup.conf")?,
        acct_gather: beside("acct_gather.conf")?,
        gres: beside("gres.conf")?,
        topology: beside("topology.conf")?,
        dbd: Vec::new(),
    };
    let mut draft = reader.draft;
    for other in OTHERS
        .map(|name| folder.join(name))
        .iter()
        .filter(|path| path.exists())
    {
        draft.remark(
            &other.display().to_string(),
            "this file is not imported; copy any settings that you need by hand",
        );
    }
    site::describe(&conf, &site::InventoryHosts::default(), &path, &mut draft)?;
    draft.finish(&path)
}

struct Reader<'a> {
    folder: &'a Path,
    draft: Draft,
    /// What `%c` stands for.
    cluster: String,
    files: usize,
    bytes: usize,
}

impl Reader<'_> {
    fn lines(&mut self, path: &Path, depth: usize) -> Result<Vec<Line>> {
        let text = read(path)?;
        (self.files, self.bytes) = (self.files + 1, self.bytes + text.len());
        if depth > MAX_DEPTH || self.files > MAX_FILES || self.bytes > spec::MAX_FILE_BYTES {
            let cause =
                "the file includes itself, or its includes exceed 16 levels, 1000 files or 16 MiB";
            return Err(Error::at(path.display(), cause));
        }
        let mut all = Vec::new();
        for (number, text) in logical_lines(&text) {
            let place = format!("{}:{number}", path.display());
            if let Some(target) = included(&text) {
                let target = self.find(&target.replace("%c", &self.cluster), path, &place)?;
                all.extend(self.lines(&target, depth + 1)?);
                continue;
            }
            let pairs = pairs(&text).map_err(|cause| Error::at(&place, cause))?;
            let line = Line { place, pairs };
            if let Some(name) = line.get("ClusterName") {
                self.cluster = name.to_lowercase();
            }
            all.push(line);
        }
        Ok(all)
    }

    /// Prefers a copy beside slurm.conf: a copied /etc/slurm still refers to /etc/slurm, which here may be another
    /// cluster's.
    fn find(&mut self, target: &str, from: &Path, place: &str) -> Result<PathBuf> {
        let written = from.with_file_name("").join(target);
        let parts = Vec::from_iter(Path::new(target).iter());
        let copies =
            (1..parts.len()).map(|skipped| self.folder.join(PathBuf::from_iter(&parts[skipped..])));
        let copy = copies
            .filter(|_| target.starts_with('/'))
            .find(|path| path.is_file());
        match copy {
            Some(copy) if copy.canonicalize().ok() != written.canonicalize().ok() => {
                self.draft.remark(
                    place,
                    format!("{} was read in place of {target}", copy.display()),
                );
                Ok(copy)
            }
            _ if written.exists() => Ok(written),
            _ => Err(Error::at(
                place,
                format!("the included file {target} does not exist; copy it beside slurm.conf"),
            )),
        }
    }
}

/// The lines without comments, escapes or blanks, and with continuations joined, each with its starting line number.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let (mut all, mut joined, mut first) = (Vec::new(), String::new(), None);
    for (index, line) in text.lines().chain([""]).enumerate() {
        let (mut characters, mut goes_on) = (line.chars(), false);
        while let Some(character) = characters.next() {
            let ends_here = |rest: &str| {
                rest.starts_with(char::is_whitespace) && rest.trim_start().starts_with('#')
                    || rest.trim_start().is_empty()
            };
            match character {
                '#' => break,
                '\\' if ends_here(characters.as_str()) => {
                    goes_on = true;
                    break;
                }
                '\\' => joined.extend(characters.next()),
                _ => joined.push(character),
            }
        }
        let number = *first.get_or_insert(index + 1);
        if !goes_on {
            all.extend((!joined.trim().is_empty()).then(|| (number, joined.trim().to_owned())));
            (joined, first) = (String::new(), None);
        }
    }
    all
}

fn included(line: &str) -> Option<&str> {
    let (word, rest) = line.split_once(char::is_whitespace)?;
    rest.split_whitespace()
        .next()
        .filter(|_| word.eq_ignore_ascii_case("include"))
}

fn pairs(mut rest: &str) -> std::result::Result<Vec<(String, String)>, String> {
    let mut all = Vec::<(String, String)>::new();
    while !rest.is_empty() {
        let after = || {
            all.last()
                .map_or("at the start of the line".into(), |(key, _)| {
                    format!("after `{key}`")
                })
        };
        let is_key = |key: &str| {
            !key.is_empty()
                && key
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_.".contains(c))
        };
        let Some((key, value)) = rest
            .split_once('=')
            .filter(|(key, _)| is_key(key.trim_end()))
        else {
            return Err(format!("expected Key=value {}", after()));
        };
        let (key, value) = (key.trim_end(), value.trim_start());
        let (value, later) = match value.strip_prefix('"') {
            Some(quoted) => quoted
                .split_once('"')
                .ok_or(format!("the quote of `{key}` is never closed"))?,
            None => value.split_once(char::is_whitespace).unwrap_or((value, "")),
        };
        all.push((key.into(), value.into()));
        if all.len() > MAX_KEYS {
            return Err(format!("the line has over {MAX_KEYS} keys"));
        }
        rest = later.trim_start();
    }
    Ok(all)
}
