//! One layer of an image: the resources that are applied over the layers beneath.

use std::time::Duration;

use host::{Desired, Step};

pub struct Layer {
    pub title: &'static str,
    pub desired: Desired,
}

/// A step that runs `text` with `sh -e`.
pub fn script<'a>(name: &str, text: &'a str, args: impl IntoIterator<Item = &'a str>) -> Step {
    let argv = ["sh", "-ec", text, "sh"].into_iter().chain(args);
    Step {
        timeout: Duration::from_secs(600),
        ..Step::new(name, argv.map(String::from).collect())
    }
}
