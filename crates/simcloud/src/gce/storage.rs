//! The part of Cloud Storage that an image import uses: buckets and resumable uploads.
//!
//! Objects have no content, only a size and a flag for gzip.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{Failure, Kind, Result, require};
use super::json::Json;
use super::{Compute, Misbehaviour};
use crate::http::{Request, Response, split_target};
use crate::model::Answer;

const CHUNK_MULTIPLE: u64 = 256 << 10;
const GZIP: [u8; 2] = [0x1f, 0x8b];

#[derive(Default, Serialize, Deserialize)]
pub struct Storage {
    buckets: BTreeMap<String, BTreeMap<String, Object>>,
    /// By id.
    uploads: BTreeMap<String, Upload>,
}

#[derive(Default, Clone, Serialize, Deserialize)]
struct Object {
    size: u64,
    is_gzip: bool,
}

#[derive(Serialize, Deserialize)]
struct Upload {
    bucket: String,
    name: String,
    so_far: Object,
    is_done: bool,
}

enum Call<'r> {
    ListBuckets,
    InsertBucket,
    DeleteBucket(&'r str),
    DeleteObject(&'r str, &'r str),
    BeginUpload(&'r str),
    SendPiece,
}

type Query = BTreeMap<String, String>;

impl<'r> Call<'r> {
    fn of(verb: &str, path: &'r str) -> Option<Self> {
        Some(match (verb, &path.split('/').collect::<Vec<_>>()[1..]) {
            ("GET", ["storage", "v1", "b"]) => Self::ListBuckets,
            ("POST", ["storage", "v1", "b"]) => Self::InsertBucket,
            ("DELETE", ["storage", "v1", "b", bucket]) => Self::DeleteBucket(bucket),
            ("DELETE", ["storage", "v1", "b", bucket, "o", name]) => {
                Self::DeleteObject(bucket, name)
            }
            ("POST", ["upload", "storage", "v1", "b", bucket, "o"]) => Self::BeginUpload(bucket),
            ("PUT", ["upload", "storage", "v1", "b", _, "o"]) => Self::SendPiece,
            _ => return None,
        })
    }

    /// The call's method name and required permission.
    fn names(&self) -> (&'static str, &'static str) {
        match self {
            Self::ListBuckets => ("storage.buckets.list", "storage.buckets.list"),
            Self::InsertBucket => ("storage.buckets.insert", "storage.buckets.create"),
            Self::DeleteBucket(_) => ("storage.buckets.delete", "storage.buckets.delete"),
            Self::DeleteObject(..) => ("storage.objects.delete", "storage.objects.delete"),
            Self::BeginUpload(_) => ("storage.objects.insert", "storage.objects.create"),
            Self::SendPiece => ("storage.upload", "storage.objects.create"),
        }
    }
}

impl Storage {
    /// The buckets, with the size of each object.
    pub(super) fn inventory(&self) -> impl Iterator<Item = (String, Value)> {
        let buckets = self.buckets.iter();
        buckets.map(|(name, objects)| {
            (
                format!("buckets/{name}"),
                json!({"name": name, "objects": objects}),
            )
        })
    }

    /// The size of the archive that an image's `rawDisk.source` names.
    pub(super) fn archive(&self, source: &str) -> Result<u64> {
        let bad = |why| Failure::field("resource.rawDisk.source", source, why);
        let place = source.strip_prefix("https://storage.googleapis.com/");
        let place = place
            .and_then(|path| path.split_once('/'))
            .filter(|parts| parts.1.ends_with(".tar.gz"));
        let (bucket, name) =
            place.ok_or_else(|| bad("It must be the URL of a .tar.gz in Cloud Storage."))?;
        let object = self
            .buckets
            .get(bucket)
            .and_then(|objects| objects.get(name));
        match object.ok_or_else(|| Failure::not_found(source))? {
            Object {
                size,
                is_gzip: true,
            } => Ok(*size),
            _ => Err(bad("The tar archive is not a valid image.")),
        }
    }

    fn bucket(&mut self, name: &str) -> Result<&mut BTreeMap<String, Object>> {
        self.buckets
            .get_mut(name)
            .ok_or_else(|| Failure::not_found(name))
    }

    fn insert_bucket(&mut self, body: &[u8]) -> Result<Response> {
        let mut bucket: Value = serde_json::from_slice(body).unwrap_or_default();
        let name = bucket["name"].text().to_owned();
        let is_fit = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_');
        let is_name = (3..=63).contains(&name.len()) && name.chars().all(is_fit);
        require(is_name && !name.starts_with("goog"), "Invalid bucket name.")?;
        if self.buckets.contains_key(&name) {
            return Err(Failure::exists(&name));
        }
        self.buckets.insert(name, BTreeMap::new());
        bucket["kind"] = "storage#bucket".into();
        Ok(reply(200, &bucket))
    }

    fn delete_bucket(&mut self, name: &str) -> Result<Response> {
        if !self.bucket(name)?.is_empty() {
            return Err(Kind::Exists.because("The bucket you tried to delete is not empty."));
        }
        self.buckets.remove(name);
        self.uploads.retain(|_, upload| upload.bucket != name);
        Ok(empty(204))
    }

    fn take_piece(&mut self, id: &str, request: &Request) -> Result<Response> {
        let upload = self
            .uploads
            .get_mut(id)
            .ok_or_else(|| Failure::not_found(id))?;
        let range = request
            .header("content-range")
            .and_then(|header| header.strip_prefix("bytes "));
        let (range, total) = range
            .and_then(|range| range.split_once('/'))
            .unwrap_or_default();
        if range != "*" && !upload.is_done {
            let piece = request.upload.as_ref();
            let (size, had) = (piece.map_or(0, |piece| piece.size), upload.so_far.size);
            let follows = size > 0 && range == format!("{had}-{}", had + size - 1);
            require(
                follows,
                "Content-Range does not match the body, or what came before.",
            )?;
            let is_last = total.parse() == Ok(had + size);
            require(
                is_last || size % CHUNK_MULTIPLE == 0,
                "A piece must be a multiple of 256 KiB.",
            )?;
            upload.so_far.is_gzip |=
                had == 0 && piece.is_some_and(|piece| piece.start.starts_with(&GZIP));
            (upload.so_far.size, upload.is_done) = (had + size, is_last);
            if let Some(bucket) = self.buckets.get_mut(&upload.bucket).filter(|_| is_last) {
                bucket.insert(upload.name.clone(), upload.so_far.clone());
            }
        }
        let Upload { bucket, name, .. } = &*upload;
        let size = upload.so_far.size;
        if upload.is_done {
            let object = json!({"kind": "storage#object", "bucket": bucket, "name": name, "size": size.to_string()});
            return Ok(reply(200, &object));
        }
        let mut response = empty(308);
        (response.headers).extend(
            size.checked_sub(1)
                .map(|last| ("Range", format!("bytes=0-{last}"))),
        );
        Ok(response)
    }
}

impl Compute {
    /// `None` if the request is not for Cloud Storage.
    pub(super) fn answer_storage(&mut self, request: &Request) -> Option<Answer> {
        let (path, query) = split_target(&request.target);
        let call = Call::of(&request.verb, path.strip_prefix('/').map(|_| path)?)?;
        let (method, permission) = call.names();
        let misbehaviour = self.misbehaviour_of(method, false, &|_| false);
        let outcome = match misbehaviour {
            Some(Misbehaviour::Refuse) => Err(Failure::internal()),
            _ if self.faults.denies(permission) => {
                Err(Kind::Forbidden.because(format!("Permission '{permission}' denied")))
            }
            _ => self.carry_out(&call, request, &Query::from_iter(query)),
        };
        Some(Answer {
            method: method.into(),
            response: outcome.unwrap_or_else(|error| reply(error.status(), &error.refusal())),
            lost: misbehaviour == Some(Misbehaviour::LoseReply),
        })
    }

    fn carry_out(&mut self, call: &Call<'_>, request: &Request, query: &Query) -> Result<Response> {
        let (id, given) = (self.new_id(), |key| {
            query.get(key).map_or("", String::as_str)
        });
        if matches!(call, Call::ListBuckets | Call::InsertBucket) {
            require(
                given("project") == self.settings.project,
                "Unknown project id.",
            )?;
        }
        let storage = &mut self.storage;
        match *call {
            Call::ListBuckets => {
                let names = storage
                    .buckets
                    .keys()
                    .filter(|name| name.starts_with(given("prefix")));
                let items = Vec::from_iter(names.map(|name| json!({"name": name})));
                Ok(reply(
                    200,
                    &json!({"kind": "storage#buckets", "items": items}),
                ))
            }
            Call::InsertBucket => storage.insert_bucket(&request.body),
            Call::DeleteBucket(name) => storage.delete_bucket(name),
            Call::DeleteObject(bucket, name) => match storage.bucket(bucket)?.remove(name) {
                Some(_) => Ok(empty(204)),
                None => Err(Failure::not_found(name)),
            },
            Call::BeginUpload(bucket) => {
                storage.bucket(bucket)?;
                require(
                    given("uploadType") == "resumable",
                    "simcloud takes only resumable uploads.",
                )?;
                require(!given("name").is_empty(), "An object needs a name.")?;
                let host = request.header("host").unwrap_or_default();
                let session = format!("http://{host}{}&upload_id={id}", request.target);
                let upload = Upload {
                    bucket: bucket.into(),
                    name: given("name").into(),
                    so_far: Object::default(),
                    is_done: false,
                };
                storage.uploads.insert(id, upload);
                let mut response = empty(200);
                response.headers.push(("Location", session));
                Ok(response)
            }
            Call::SendPiece => storage.take_piece(given("upload_id"), request),
        }
    }
}

fn reply(status: u16, body: &Value) -> Response {
    Response::new(status, "application/json; charset=UTF-8", body.to_string())
}

fn empty(status: u16) -> Response {
    Response::new(status, "text/plain", String::new())
}
