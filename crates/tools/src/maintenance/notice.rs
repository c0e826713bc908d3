//! The notice of maintenance that users see when they log in.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use host::disk::{self, Stored};
use local::LocalSlurm;
use proto::maintenance::{NOTICE, WINDOWS, Windows};
use slurm::client::Client;
use slurm::client::maintenance::Window;

use super::Clock;

/// More would push the rest of the login's text off the screen.
const MOST_SHOWN: usize = 4;

/// Runs as root, who sees every reservation despite `PrivateData`. While Slurm is down, the last copy stands.
pub fn refresh() -> Result<()> {
    let (path, clock) = (Path::new(WINDOWS), Clock::here());
    let stored = Windows::load(path).map(Option::unwrap_or_default);
    let known = match Client::new(&LocalSlurm(Duration::from_secs(20))).maintenance_windows() {
        Ok(windows) => {
            let live = Windows { windows };
            if stored.ok().as_ref() != Some(&live) {
                write_public(path, &live.encode()?)?;
            }
            live
        }
        Err(error) => {
            local::service::log(&format!(
                "the maintenance notice may be out of date: {error}"
            ));
            stored?
        }
    };
    match notice(&known.without_past(clock.now), &clock) {
        Some(text) => write_public(NOTICE.as_ref(), &text),
        None => disk::remove_file(NOTICE.as_ref()),
    }
}

fn write_public(path: &Path, text: &str) -> Result<()> {
    disk::write(path, text.as_bytes(), 0o644, None)
}

/// One line that says when, where and why.
pub fn describe(window: &Window, clock: &Clock) -> String {
    let end = (window.end).map_or("further notice".into(), |end| clock.show(end));
    let when = match window.is_under_way(clock.now) {
        true => format!("is under way until {end}"),
        false => format!("is planned from {} until {end}", clock.show(window.start)),
    };
    let nodes = match window.all_nodes {
        true => "all nodes".into(),
        false if window.nodes.len() > 100 => format!("{:.80}...", window.nodes),
        false => window.nodes.clone(),
    };
    // Where Slurm keeps no reason, the name is all that says why.
    let why = window.reason.as_ref().unwrap_or(&window.name);
    format!("Maintenance of {nodes} {when}: {why}").replace(char::is_control, " ")
}

fn notice(windows: &[Window], clock: &Clock) -> Option<String> {
    let lines = windows.iter().take(MOST_SHOWN);
    let mut text = String::from_iter(lines.map(|window| describe(window, clock) + "\n"));
    if windows.len() > MOST_SHOWN {
        text += &format!("{} more windows follow.\n", windows.len() - MOST_SHOWN);
    }
    text += match windows.first()?.is_under_way(clock.now) {
        true => "Jobs that need those nodes wait until the maintenance is over.",
        false => {
            "Until then, a job starts on those nodes only if its time limit ends before the maintenance begins.\n\
             Give your jobs a --time, or they may wait until the maintenance is over."
        }
    };
    Some(format!("\n{text}\n\n"))
}

#[cfg(test)]
mod tests {
    use super::super::times::tests::{MARCH, in_berlin};
    use super::*;

    #[test]
    fn the_notice_follows_the_clock_without_slurm() {
        let at = |now| {
            let windows = vec![Window {
                start: MARCH,
                end: Some(MARCH + 3600),
                nodes: "n[1-2]".into(),
                reason: Some("New disks".into()),
                ..Window::default()
            }];
            notice(&Windows { windows }.without_past(now), &in_berlin(now))
        };
        let before = at(MARCH - 1).unwrap();
        let planned = "Maintenance of n[1-2] is planned from Sat 2030-03-09 08:00 CET until Sat 2030-03-09 09:00 CET: New disks\n";
        assert!(
            before.contains(planned) && before.contains("--time"),
            "{before}"
        );
        assert!(
            at(MARCH)
                .unwrap()
                .contains("is under way until Sat 2030-03-09 09:00 CET")
        );
        assert_eq!(at(MARCH + 3600), None);
    }
}
