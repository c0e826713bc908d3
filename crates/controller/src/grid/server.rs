//! Serves the demand API.

use std::sync::Arc;

use anyhow::Result;
use host::disk;
use net::server::{self, Handler, Reply, Request};
use net::tls::Authority;
use proto::demand::{self, Call, Refusal};
use rustls::ServerConfig;
use serde::Serialize;

use super::store::DemandStore;
use super::view;
use crate::autoscaler::handle::Handle;

struct Server {
    autoscaler: Arc<Handle>,
    demand_store: Arc<DemandStore>,
    tls: Arc<ServerConfig>,
}

pub fn serve(autoscaler: &Arc<Handle>, demand_store: &Arc<DemandStore>) -> Result<()> {
    let authority = Authority::open(
        &disk::read_text(proto::CA_CERTIFICATE)?,
        &disk::read_text(proto::CA_KEY)?,
    )?;
    let server = Server {
        tls: authority.server_for_callers(&demand_store.settings.names)?,
        autoscaler: autoscaler.clone(),
        demand_store: demand_store.clone(),
    };
    server::start(demand::PORT, Arc::new(server)).map(drop)
}

fn json(value: &impl Serialize) -> Result<Reply, Refusal> {
    let text =
        serde_json::to_string(value).map_err(|error| Refusal::new(500, error.to_string()))?;
    Ok(Reply::Json(text + "\n"))
}

impl Server {
    fn route(&self, request: &Request) -> Result<Reply, Refusal> {
        let path = request.path.split('?').next().unwrap_or_default();
        let parts = Vec::from_iter(path.trim_matches('/').split('/'));
        if parts == ["openapi.json"] {
            return json(&demand::openapi());
        }
        if !request.has_token {
            return Err(Refusal::new(
                401,
                "this needs the cluster's token, as `Authorization: Bearer TOKEN`",
            ));
        }
        let method = match parts[..] {
            ["v1", "nodesets", _, "demand"] => "PUT",
            ["v1", "nodesets", _, "leases"] | ["v1", "returns"] => "POST",
            ["v1", "nodesets" | "machines" | "requests"] | ["v1", "requests", _] | ["metrics"] => {
                "GET"
            }
            _ => {
                return Err(Refusal::new(
                    404,
                    "there is no such path; see /openapi.json",
                ));
            }
        };
        if request.method != method {
            return Err(Refusal::new(405, format!("this path takes {method}")));
        }
        if method != "GET" && request.body.is_empty() {
            return Err(Refusal::new(
                400,
                "this needs a JSON body, with its Content-Length",
            ));
        }
        let (body, overview) = (&request.body, || {
            self.demand_store.overview(&self.autoscaler)
        });
        let call = match parts[..] {
            [_, _, nodeset, "demand"] => Call::Scale(nodeset.into(), demand::parse(body)?),
            [_, _, nodeset, _] => Call::Lease(nodeset.into(), demand::parse(body)?),
            [_, _, id] => Call::Follow(id.into()),
            [_, "returns"] => Call::Return(demand::parse(body)?),
            [_, "nodesets"] => return json(&overview().nodesets),
            [_, "machines"] => return json(&overview().machines),
            [_, _] => return json(&overview().requests),
            _ => {
                return Ok(Reply::Page(view::metrics(
                    &overview(),
                    local::service::now(),
                )));
            }
        };
        json(&self.demand_store.take(&call, &self.autoscaler)?)
    }
}

impl Handler for Server {
    fn tls(&self) -> Option<Arc<ServerConfig>> {
        Some(self.tls.clone())
    }

    fn token(&self) -> Option<&str> {
        Some(&self.demand_store.settings.token)
    }

    fn handle(&self, request: Request) -> Result<Reply> {
        self.route(&request)
            .or_else(|refusal| self.refuse(refusal.status, &refusal.error))
    }

    fn refuse(&self, status: u16, why: &str) -> Result<Reply> {
        let text = serde_json::to_string(&Refusal::new(status, why))?;
        Ok(Reply::JsonError(status, text + "\n"))
    }
}
