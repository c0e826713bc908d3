//! The demand API's description, made from the types that it serves.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::{Demand, Lease, Machine, Nodeset, PORT, Refusal, Request, Return};

fn content<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    json!({"application/json": {"schema": schemas.subschema_for::<T>()}})
}

pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12();
    let settings =
        settings.with(|settings| settings.definitions_path = "/components/schemas".into());
    let schemas = &mut settings.into_generator();
    let (refusal, request) = (content::<Refusal>(schemas), content::<Request>(schemas));
    let operation = |id: &str, summary: &str, answer: &Value| {
        json!({"operationId": id, "summary": summary, "responses": {
            "200": {"description": "The answer", "content": answer},
            "default": {"description": "A refusal. Nothing was changed", "content": refusal},
        }})
    };
    let change = |id, summary, body: Value| {
        let mut operation = operation(id, summary, &request);
        operation["requestBody"] = json!({"required": true, "content": body});
        operation
    };
    let takes = |name| json!([{"name": name, "in": "path", "required": true, "schema": {"type": "string"}}]);
    let paths = json!({
        "/v1/nodesets": {"get": operation("listNodesets", "The nodesets", &content::<Vec<Nodeset>>(schemas))},
        "/v1/machines": {"get": operation("listMachines", "The machines", &content::<Vec<Machine>>(schemas))},
        "/v1/nodesets/{nodeset}/demand": {
            "parameters": takes("nodeset"),
            "put": change("setDemand", "Say how many machines are needed, and which are busy", content::<Demand>(schemas)),
        },
        "/v1/nodesets/{nodeset}/leases": {
            "parameters": takes("nodeset"),
            "post": change("lease", "Ask for machines, and keep them until they are returned", content::<Lease>(schemas)),
        },
        "/v1/returns": {"post": change("return", "Return machines that are on lease", content::<Return>(schemas))},
        "/v1/requests": {"get": operation("listRequests", "The recent requests, the oldest first", &content::<Vec<Request>>(schemas))},
        "/v1/requests/{id}": {
            "parameters": takes("id"),
            "get": operation("getRequest", "One request's progress, errors and machines", &request),
        },
        "/metrics": {"get": operation("getMetrics", "Metrics for Prometheus", &json!({"text/plain": {"schema": {"type": "string"}}}))},
    });
    json!({
        "openapi": "3.1.0",
        "info": {"title": "slurmyard's demand API", "version": "1"},
        "servers": [{"url": format!("https://{{controller}}:{PORT}"), "variables": {"controller": {"default": "ctl"}}}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas.take_definitions(true),
        },
    })
}
