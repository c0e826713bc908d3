//! One job's page. Nothing here is reached without the check that the job is the viewer's to see.

use serde_json::{Value, to_value};

use super::http::{self, Request};
use super::login::Session;
use super::{Portal, monitoring};
use crate::messages::{ApiError, ApiResult, Task};
use crate::view::slurm_text;

pub async fn about(
    portal: &Portal,
    session: &Session,
    (method, id, rest): (&str, &str, &[&str]),
    request: Request,
) -> ApiResult<Value> {
    let (job, mut shown) = {
        let view = portal.view();
        let row = view.job(id, &session.viewer)?;
        (row.job.clone(), to_value(row.shown())?)
    };
    let path = slurm_text::output_path(&job);
    match (method, rest) {
        ("GET", []) => {
            shown["output"] = path.into();
            shown["node_names"] = slurm::hostlist::expand(&job.nodes, 64)
                .unwrap_or_default()
                .into();
            Ok(shown)
        }
        ("GET", ["output"]) => {
            let offset = http::parameter(&request, "offset").and_then(|offset| offset.parse().ok());
            session.ask(&Task::Output { path, offset }).await
        }
        ("GET", ["charts"]) => {
            let charts = monitoring::job_charts(portal, &job);
            portal.cache.get(format!("charts {}", job.id), charts).await
        }
        ("GET", ["report"]) if portal.view().stale(crate::now()).is_empty() => {
            let name = format!("report {} for {}", job.id, session.viewer.uid);
            let task = Task::Report(slurm_text::scontrol_id(&job));
            portal.cache.get(name, session.ask(&task)).await
        }
        ("GET", ["report"]) => Err(ApiError::unavailable(
            "There is no report while Slurm does not answer.",
        )),
        ("POST", []) => {
            let (job, action) = (slurm_text::scontrol_id(&job), http::body(request).await?);
            session.ask(&Task::Steer { job, action }).await
        }
        _ => Err(ApiError::not_found("There is nothing at this address.")),
    }
}
