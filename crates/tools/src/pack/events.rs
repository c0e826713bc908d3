//! The events that `pack` waits for: signals, and messages from its srun.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::step_messages::StepMessage;

pub enum Event {
    Signal(i32),
    StepMessage(StepMessage),
    /// Nobody reads the command's output any more.
    Unread,
    /// srun has exited, with the end of its standard error.
    Closed(String),
}

pub struct Events {
    sender: Sender<Event>,
    receiver: Receiver<Event>,
}

impl Events {
    pub fn listen() -> Result<Self> {
        let hangup = (!ignores_hangup()).then_some(SIGHUP);
        let caught = [SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
        let mut signals = Signals::new(caught.into_iter().chain(hangup))?;
        let (sender, receiver) = channel();
        let copy = sender.clone();
        std::thread::spawn(move || {
            signals
                .forever()
                .try_for_each(|signal| copy.send(Event::Signal(signal)))
        });
        Ok(Self { sender, receiver })
    }

    pub fn sender(&self) -> Sender<Event> {
        self.sender.clone()
    }

    /// `None` at the deadline.
    pub fn next(&self, deadline: Instant) -> Option<Event> {
        let left = deadline.saturating_duration_since(Instant::now());
        self.receiver.recv_timeout(left).ok()
    }
}

/// Whether the signal cancels a command that has not started.
pub fn is_terminating(signal: i32) -> bool {
    ![SIGUSR1, SIGUSR2].contains(&signal)
}

/// As under nohup.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}
