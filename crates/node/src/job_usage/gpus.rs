//! Samples the load and memory of NVIDIA GPUs, through nvidia-smi.

use std::time::Duration;

use anyhow::{Context, Result};
use host::command::Run;

/// A GPU in MIG mode, or one that has failed, does not report all of these.
#[derive(Debug, Clone, PartialEq)]
pub struct Gpu {
    pub index: u32,
    pub busy: Option<f64>,
    pub used_bytes: Option<u64>,
    pub total_bytes: Option<u64>,
}

pub fn sample() -> Result<Vec<Gpu>> {
    let run = Run::new([
        "nvidia-smi",
        "--query-gpu=index,utilization.gpu,memory.used,memory.total",
        "--format=csv,noheader,nounits",
    ]);
    parse(&run.timeout(Duration::from_secs(30)).stdout()?)
}

pub fn parse(text: &str) -> Result<Vec<Gpu>> {
    let gpu = |line: &str| {
        let numbers = line
            .split(',')
            .map(|field| field.trim().parse::<u32>().ok());
        let [index, busy, used, total] = Vec::from_iter(numbers).try_into().ok()?;
        let bytes = |mib| u64::from(mib) << 20;
        Some(Gpu {
            index: index?,
            busy: busy.map(|percent| f64::from(percent) / 100.0),
            used_bytes: used.map(bytes),
            total_bytes: total.map(bytes),
        })
    };
    let read =
        |line| gpu(line).with_context(|| format!("can't parse nvidia-smi's line: {line:.200}"));
    text.lines().map(read).collect()
}
