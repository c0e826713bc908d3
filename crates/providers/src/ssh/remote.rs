//! The shell commands that a machine is sent. They need nothing but `sh` and coreutils.

use std::path::Path;

use anyhow::{Context, Result};
use host::session::{SEND_BINARY, SERVE_ARGS};
use host::{BUILDS_DIR, Content, disk};

/// The binary that machines get.
pub struct Build {
    pub bytes: Content,
    digest: String,
    architecture: &'static str,
}

impl Build {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes =
            std::fs::read(path).with_context(|| format!("can't read {}", path.display()))?;
        // ELF's number for the machine, under `uname`'s name.
        let architecture = match bytes.get(18..20).filter(|_| bytes.starts_with(b"\x7fELF")) {
            Some([62, 0]) => "x86_64",
            Some([183, 0]) => "aarch64",
            Some([21, 0]) => "ppc64le",
            Some([243, 0]) => "riscv64",
            _ => anyhow::bail!("{} is not a build of slurmyard for Linux", path.display()),
        };
        Ok(Self {
            digest: disk::digest(&bytes),
            bytes: bytes[..].into(),
            architecture,
        })
    }

    /// Asks for the binary unless the machine has it, then runs it, all on one connection.
    pub fn start_session(&self) -> String {
        // sudo stays where it starts, and would keep a shared home from being unmounted.
        "cd /; ".to_owned() + &as_root(&self.session_argv(BUILDS_DIR))
    }

    fn session_argv(&self, builds: &str) -> Vec<String> {
        // A login shell such as csh takes no line break inside quotes.
        let lines = include_str!("start_session.sh").lines();
        let script = Vec::from_iter(lines.filter(|line| !line.starts_with('#'))).join("; ");
        let folder = format!("{builds}/{:.16}", self.digest);
        let size = self.bytes.0.len().to_string();
        let words = [
            "sh",
            "-c",
            &script,
            "sh",
            &folder,
            self.architecture,
            &size,
            &self.digest,
            SEND_BINARY,
        ];
        words
            .into_iter()
            .chain(SERVE_ARGS)
            .map(String::from)
            .collect()
    }
}

/// A line for the login shell that runs a program as root.
pub fn as_root(argv: &[String]) -> String {
    const ELEVATE: &str = r#"[ "$(id -u)" = 0 ] && exec "$@"; exec sudo -n -- env "SSH_CONNECTION=$SSH_CONNECTION" "$@""#;
    let words = [ELEVATE, "sh"]
        .into_iter()
        .chain(argv.iter().map(String::as_str));
    let quoted: Vec<String> = words.map(host::command::quoted).collect();
    format!("exec sh -c {}", quoted.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_is_asked_for_once_and_a_damaged_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let (program, sent) = (b"#!/bin/sh\necho \"$@\"\n", folder.path().join("sent"));
        let build = Build {
            bytes: program[..].into(),
            digest: disk::digest(program),
            architecture: std::env::consts::ARCH,
        };
        let argv = build.session_argv(folder.path().to_str().unwrap());
        assert!(!as_root(&argv).contains('\n'));
        let run = |stdin: &[u8]| {
            std::fs::write(&sent, stdin).unwrap();
            let mut shell = std::process::Command::new(&argv[0]);
            shell
                .args(&argv[1..])
                .stdin(std::fs::File::open(&sent).unwrap());
            let output = shell.output().unwrap();
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
        };
        let (asks, serves) = (format!("\n{SEND_BINARY}\n"), SERVE_ARGS.join(" ") + "\n");
        assert_eq!(run(b"other"), format!("{asks}the binary arrived damaged\n"));
        assert_eq!(run(program), format!("{asks}{serves}"));
        assert_eq!(run(b""), serves);
    }
}
