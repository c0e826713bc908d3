//! A stateless provider plug-in for IBM Spectrum Symphony's Host Factory, which forwards each call to the demand API.

mod wire;

use std::{io::Read, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context as _, Result, ensure};
use host::disk;
use proto::demand::{self, Lease, Refusal, Request, Return};
use serde::de::DeserializeOwned;
use serde_json::{Value, json, to_value};

use super::{
    Grid,
    access::{Client, refuse_foreign, write_access, write_for_operator},
};

pub const CALLS: [&str; 5] = [
    "getAvailableTemplates",
    "requestMachines",
    "getRequestStatus",
    "requestReturnMachines",
    "getReturnRequests",
];
const LARGEST_INPUT: u64 = 16 << 20;

/// Returns the demand API's URL.
pub fn write_plugin(
    grid: &Grid<'_>,
    out: &Path,
    host: Option<&str>,
    binary: &Path,
) -> Result<String> {
    let conf = out.join("conf");
    refuse_foreign(out, &conf)?;
    let binary =
        std::fs::read(binary).with_context(|| format!("can't read {}", binary.display()))?;
    let url = write_access(grid, &conf, host)?;
    write_for_operator(&out.join("bin/slurmyard"), &binary, 0o755)?;
    for call in CALLS {
        let script = format!(
            "#!/bin/sh\n# Written by `slurmyard grid plugin`.\nhome=$(dirname \"$0\")/..\n\
             exec \"$home/bin/slurmyard\" internal host-factory \"$home/conf\" {call} \"$@\"\n"
        );
        write_for_operator(
            &out.join(format!("scripts/{call}.sh")),
            script.as_bytes(),
            0o755,
        )?;
    }
    Ok(url)
}

/// The call's input, and an idempotency key that stays the same while the input file is untouched.
///
/// Host Factory gives a request no id, and sends identical input to ask for the same number of machines again.
fn read<T: DeserializeOwned>(path: Option<&Path>) -> Result<(T, Option<String>)> {
    let path = path.context("this call needs `-f FILE`")?;
    let read = || -> Result<_> {
        let (file, mut text) = (std::fs::File::open(path)?, Vec::new());
        let about = file.metadata()?;
        file.take(LARGEST_INPUT + 1).read_to_end(&mut text)?;
        ensure!(
            text.len() as u64 <= LARGEST_INPUT,
            "the input has over {LARGEST_INPUT} bytes"
        );
        let written = (path, about.ino(), about.ctime(), about.ctime_nsec());
        let key = match about.is_file() {
            true => disk::digest(&[format!("{written:?}").as_bytes(), &text].concat()),
            false => host::random::hex(32)?,
        };
        Ok((demand::parse(&text)?, Some(key)))
    };
    read().with_context(|| path.display().to_string())
}

/// The output of a call in [`CALLS`].
pub fn answer(conf: &Path, call: &str, input: Option<&Path>) -> Result<Value> {
    let api = Client::open(conf)?;
    let nodesets = || api.call::<Vec<demand::Nodeset>>(&["nodesets"], None);
    let accepted = |request: Request| {
        let message = format!(
            "{} of {} machines",
            demand::word(request.kind),
            request.count
        );
        json!({"requestId": request.id, "message": message})
    };
    Ok(match call {
        "getAvailableTemplates" => wire::templates(&nodesets()?),
        "requestMachines" => {
            let (wire::RequestMachines { template }, key) = read(input)?;
            let count = template.machine_count;
            let path = ["nodesets", &template.template_id, "leases"];
            accepted(api.call(&path, Some(to_value(Lease { count, key })?))?)
        }
        "requestReturnMachines" => {
            let (wire::ReturnMachines { machines }, key) = read(input)?;
            let machines = machines.0.into_iter().map(Into::into).collect();
            accepted(api.call(&["returns"], Some(to_value(Return { machines, key })?))?)
        }
        "getRequestStatus" => {
            let (wire::RequestStatus { requests }, _) = read(input)?;
            let status =
                |asked: &wire::Asked| match api.call(&["requests", &asked.request_id], None) {
                    Ok(request) => Ok(wire::status(&request)),
                    Err(error)
                        if error
                            .downcast_ref::<Refusal>()
                            .is_some_and(|error| error.status == 404) =>
                    {
                        Ok(wire::unknown_status(&asked.request_id))
                    }
                    Err(error) => Err(error),
                };
            json!({"requests": requests.0.iter().map(status).collect::<Result<Vec<_>>>()?})
        }
        "getReturnRequests" => {
            let known = input.map(|input| read(Some(input))).transpose()?;
            let known: wire::KnownMachines = known.map(|(known, _)| known).unwrap_or_default();
            wire::return_requests(
                &known,
                &nodesets()?,
                &api.call::<Vec<_>>(&["machines"], None)?,
            )?
        }
        other => anyhow::bail!("there is no call {other}"),
    })
}
