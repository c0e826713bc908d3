//! Nova's calls on an existing server: actions, metadata, volume attachments and deletion.

use serde_json::{Value, json};

use super::create::check_metadata;
use super::lifecycle::{Server, State, Task, Volume};
use crate::http::Response;
use crate::json::Json;
use crate::openstack::OpenStack;
use crate::openstack::call::{Call, reply};
use crate::openstack::error::{Result, refuse};
use crate::openstack::schema::{self, Field, Is, TEXT, is_true, may, must, since};
use crate::openstack::store::overlay;

const REBUILD: &[Field] = &[
    must("imageRef", Is::Uuid),
    may("metadata", Is::Metadata),
    may("preserve_ephemeral", Is::Flag),
    since(19, "description", Is::OrNull(&TEXT)),
    since(54, "key_name", Is::OrNull(&Is::Name)),
    since(57, "user_data", Is::OrNull(&Is::UserData)),
];
const REBOOT: &[Field] = &[must(
    "type",
    Is::OneOf(&["HARD", "Hard", "hard", "SOFT", "Soft", "soft"]),
)];
const CONSOLE: &[Field] = &[may("length", Is::OrNull(&Is::AtLeast(-1)))];
const METADATA: &[Field] = &[must("metadata", Is::Metadata)];
const ATTACHMENT: &[Field] = &[
    must("volumeId", Is::Uuid),
    may("device", Is::OrNull(&TEXT)),
    since(49, "tag", Is::Tag),
    since(79, "delete_on_termination", Is::Flag),
];
/// The microversion from which a root volume can be given a new image.
const REIMAGES_VOLUMES: u32 = 93;
const CONSOLE_BYTES: usize = 100 << 10;
const SETTLED: &[State] = &[State::Active, State::Stopped, State::Error];
const ACTIVE_OR_STOPPED: &[State] = &[State::Active, State::Stopped];

impl Server {
    fn check_unlocked(&self) -> Result<()> {
        match self.is_locked {
            true => refuse(409, format!("Instance {} is locked", self.id)),
            false => Ok(()),
        }
    }

    fn check_state(&self, action: &str, states: &[State]) -> Result<()> {
        self.check_unlocked()?;
        match states.contains(&self.state) {
            true => Ok(()),
            false => self.conflict(action, "vm_state", json!(self.state)),
        }
    }

    fn check_idle(&self, action: &str, states: &[State]) -> Result<()> {
        self.check_state(action, states)?;
        if self.task.is_some() {
            return self.conflict(action, "task_state", json!(self.task));
        }
        match self.launched {
            Some(_) => Ok(()),
            None => refuse(
                409,
                format!(
                    "Cannot '{action}' instance {} while it is in launched_at None",
                    self.id
                ),
            ),
        }
    }

    fn conflict(&self, action: &str, field: &str, value: Value) -> Result<()> {
        refuse(
            409,
            format!(
                "Cannot '{action}' instance {} while it is in {field} {}",
                self.id,
                value.text()
            ),
        )
    }

    fn console_output(&self, call: &Call) -> Result<Response> {
        let lines = call.wrapped("os-getConsoleOutput", CONSOLE)?["length"].number();
        if !self.has_host || self.state == State::Building {
            return refuse(409, format!("Instance {} is not ready", self.id));
        }
        // Ironic's driver has none.
        if self.flavor.is_bare_metal {
            return refuse(501, "The requested functionality is not supported.");
        }
        let start = self
            .console
            .ceil_char_boundary(self.console.len().saturating_sub(CONSOLE_BYTES));
        let all: Vec<&str> = self.console[start..].split('\n').collect();
        let lines = lines
            .and_then(|count| usize::try_from(count).ok())
            .unwrap_or(usize::MAX);
        reply(
            200,
            json!({"output": all[all.len().saturating_sub(lines)..].join("\n")}),
        )
    }
}

impl OpenStack {
    pub(super) fn server_call(&mut self, call: &Call, id: &str) -> Result<Response> {
        let server = &self.servers[id];
        let (verb, parts) = call.route();
        match (verb, &parts[2..]) {
            ("GET", []) => reply(
                200,
                json!({"server": self.show_server(server, call.version, &call.origin)}),
            ),
            ("DELETE", []) => {
                let is_soft = self.settings.soft_deletes && server.launched.is_some();
                self.delete_server(
                    call,
                    id,
                    if is_soft {
                        Task::SoftDeleting
                    } else {
                        Task::Deleting
                    },
                )?;
                reply(204, Value::Null)
            }
            ("POST", ["action"]) if call.body.entries().count() == 1 => self.act(call, id),
            ("POST", ["action"]) => refuse(400, "Malformed request body: it must name one action"),
            ("GET", ["metadata"]) => reply(200, json!({"metadata": server.metadata})),
            ("POST" | "PUT", ["metadata"]) => {
                schema::check("body", &call.body, METADATA, call.version)?;
                server.check_state("update metadata", ACTIVE_OR_STOPPED)?;
                let mut metadata = if verb == "PUT" {
                    json!({})
                } else {
                    server.metadata.clone()
                };
                overlay(&mut metadata, &call.body["metadata"]);
                check_metadata(&metadata)?;
                self.change(id, |server| server.metadata = metadata.clone());
                reply(200, json!({"metadata": metadata}))
            }
            ("GET", ["os-instance-actions"]) => reply(
                200,
                json!({"instanceActions": Vec::from_iter(server.actions.iter().rev())}),
            ),
            (_, ["os-volume_attachments", rest @ ..]) => self.attachment_call(call, id, rest),
            _ => call.unknown(),
        }
    }

    fn change(&mut self, id: &str, change: impl FnOnce(&mut Server)) {
        self.counter += 1;
        self.servers.get_mut(id).map(change);
    }

    /// A repeated call does not speed up the deletion.
    fn delete_server(&mut self, call: &Call, id: &str, task: Task) -> Result<()> {
        let server = &self.servers[id];
        server.check_unlocked()?;
        if server.task != Some(task) {
            self.begin(id, task, "delete", call.is_doomed);
        }
        Ok(())
    }

    fn act(&mut self, call: &Call, id: &str) -> Result<Response> {
        let server = &self.servers[id];
        let (task, name, states) = match call.action() {
            "os-getConsoleOutput" => return server.console_output(call),
            "rebuild" => return self.rebuild(call, id),
            "forceDelete" => {
                self.delete_server(call, id, Task::Deleting)?;
                return reply(202, Value::Null);
            }
            "os-start" => (Task::PoweringOn, "start", &[State::Stopped][..]),
            "os-stop" => (
                Task::PoweringOff,
                "stop",
                &[State::Active, State::Error][..],
            ),
            "reboot" => match call.wrapped("reboot", REBOOT)?["type"]
                .text()
                .eq_ignore_ascii_case("hard")
            {
                true => (Task::RebootingHard, "reboot", SETTLED),
                false => (Task::Rebooting, "reboot", &[State::Active][..]),
            },
            other => return refuse(400, format!("There is no such action: {other}")),
        };
        match (task, server.task) {
            (Task::RebootingHard, Some(Task::Rebooting | Task::RebootingHard)) => {
                server.check_unlocked()?
            }
            _ => server.check_idle(name, states)?,
        }
        self.begin(id, task, name, call.is_doomed);
        reply(202, Value::Null)
    }

    /// The server shows the new image at once, even if the rebuild fails. New metadata replaces the old.
    fn rebuild(&mut self, call: &Call, id: &str) -> Result<Response> {
        let (asked, server) = (call.wrapped("rebuild", REBUILD)?, &self.servers[id]);
        server.check_idle("rebuild", SETTLED)?;
        let root = server.volumes.iter().find(|volume| volume.is_root);
        let size = root.and_then(|volume| self.find("volumes", &volume.id)?["size"].as_u64());
        let image = self.usable_image(asked["imageRef"].text(), &server.flavor, size)?;
        let keeps_root = image.is_on_volume && call.version < REIMAGES_VOLUMES;
        if keeps_root && image.id != server.image.id {
            return refuse(
                400,
                format!(
                    "Image {} is unacceptable: Unable to rebuild with a different image for a volume-backed server.",
                    image.id
                ),
            );
        }
        check_metadata(&asked["metadata"])?;
        let key = asked
            .get("key_name")
            .map(|name| self.key(name))
            .transpose()?;
        self.change(id, |server| {
            (server.image, server.keeps_root) = (image, keeps_root);
            server.key = key.unwrap_or(server.key.take());
            for (name, field) in [
                ("metadata", &mut server.metadata),
                ("description", &mut server.description),
            ] {
                *field = asked.get(name).unwrap_or(field).clone();
            }
            if let Some(data) = asked.get("user_data") {
                server.user_data = data.as_str().map(Into::into);
            }
        });
        self.begin(id, Task::Rebuilding, "rebuild", call.is_doomed);
        reply(
            202,
            json!({"server": self.show_server(&self.servers[id], call.version, &call.origin)}),
        )
    }

    fn attachment_call(&mut self, call: &Call, id: &str, rest: &[&str]) -> Result<Response> {
        let server = &self.servers[id];
        let show = |volume: &str, device: &Value| json!({"id": volume, "volumeId": volume, "serverId": id, "device": device});
        match (call.route().0, rest) {
            ("GET", []) => {
                let device = |id: &str| {
                    self.document("volumes", &id.into())["attachments"][0]["device"].clone()
                };
                let all = server
                    .volumes
                    .iter()
                    .map(|volume| show(&volume.id, &device(&volume.id)));
                reply(200, json!({"volumeAttachments": Vec::from_iter(all)}))
            }
            ("POST", []) => {
                let asked = call.wrapped("volumeAttachment", ATTACHMENT)?;
                let (volume, device) = (asked["volumeId"].text(), server.next_device());
                server.check_idle("attach_volume", ACTIVE_OR_STOPPED)?;
                self.check_free(volume)?;
                // Ironic's driver can't, which only the volume's return to `available` shows.
                match call.is_doomed || server.flavor.is_bare_metal {
                    true => self.set_volume(volume, "attaching"),
                    false => self.attach_volume(volume, id, &device, "attaching"),
                }
                let goes_with_server = is_true(&asked["delete_on_termination"]);
                self.change(id, |server| {
                    server.volumes.push(Volume {
                        id: volume.into(),
                        is_root: false,
                        goes_with_server,
                    })
                });
                reply(
                    200,
                    json!({"volumeAttachment": show(volume, &device.into())}),
                )
            }
            ("DELETE", [volume]) => {
                server.check_idle("detach_volume", ACTIVE_OR_STOPPED)?;
                match server
                    .volumes
                    .iter()
                    .find(|attached| attached.id == *volume)
                {
                    None => {
                        return refuse(
                            404,
                            format!("Instance {id} is not attached to volume {volume}"),
                        );
                    }
                    Some(found) if found.is_root => {
                        return refuse(400, "Cannot detach a root device volume");
                    }
                    Some(_) => self.release_volume(volume, false),
                }
                reply(202, Value::Null)
            }
            _ => call.unknown(),
        }
    }
}
