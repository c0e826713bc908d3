//! A server's lifecycle: the states, and the tasks that change them asynchronously after an API call.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::json::Json;
use crate::openstack::error::{Result, refuse};
use crate::openstack::{Flavor, OpenStack, naive_timestamp, timestamp};

/// How long a guest is given to shut down.
const SHUTDOWN_MS: u64 = 60_000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Building,
    Active,
    Stopped,
    Error,
    SoftDelete,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Scheduling,
    Spawning,
    Rebuilding,
    RebuildSpawning,
    #[serde(rename = "powering-off")]
    PoweringOff,
    #[serde(rename = "powering-on")]
    PoweringOn,
    Rebooting,
    RebootingHard,
    #[serde(rename = "soft-deleting")]
    SoftDeleting,
    Deleting,
}

#[derive(Serialize, Deserialize)]
pub struct Server {
    pub id: String,
    /// Increases with each new server.
    pub serial: u64,
    pub name: String,
    pub hostname: String,
    pub description: Value,
    pub flavor: Flavor,
    pub image: Image,
    /// The key pair's name, and the public key when the server was created.
    pub key: Option<(String, String)>,
    pub metadata: Value,
    pub tags: Value,
    pub user_data: Option<String>,
    pub has_config_drive: bool,
    /// The requested zone, until the server has a host.
    pub zone: Option<String>,
    pub has_host: bool,
    pub created: u64,
    pub launched: Option<u64>,
    /// Ports and volumes that the server has yet to get.
    pub wanted_ports: Vec<Value>,
    pub wanted_volumes: Vec<Value>,
    pub ports: Vec<Port>,
    pub volumes: Vec<Volume>,
    pub state: State,
    pub task: Option<Task>,
    /// The server's current task will fail.
    pub is_doomed: bool,
    pub fault: Option<Value>,
    /// Oldest first.
    pub actions: Vec<Value>,
    pub is_locked: bool,
    pub is_on: bool,
    pub is_hung: bool,
    /// A real machine has been told to run, and has not been seen to end.
    pub has_live_machine: bool,
    pub shutdown_deadline: u64,
    pub boots: u32,
    /// How many times the root disk has been replaced.
    pub rebuilds: u32,
    /// The rebuild leaves the server's root volume unchanged.
    pub keeps_root: bool,
    pub console: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub id: String,
    /// Kept, since the image may go.
    pub name: String,
    /// The image was copied to a volume, from which the server boots.
    pub is_on_volume: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Port {
    pub id: String,
    /// Nova created the port, and deletes the port with the server.
    pub is_novas: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Volume {
    pub id: String,
    pub is_root: bool,
    pub goes_with_server: bool,
}

impl Server {
    pub fn status(&self) -> &'static str {
        match (self.state, self.task) {
            (State::Building, _) => "BUILD",
            (State::SoftDelete, _) => "SOFT_DELETED",
            (_, Some(Task::Rebuilding | Task::RebuildSpawning)) => "REBUILD",
            (State::Error, _) => "ERROR",
            (_, Some(Task::Rebooting)) => "REBOOT",
            (_, Some(Task::RebootingHard)) => "HARD_REBOOT",
            (State::Active, _) => "ACTIVE",
            (State::Stopped, _) => "SHUTOFF",
        }
    }

    pub fn is_listed(&self) -> bool {
        self.state != State::SoftDelete
    }

    /// Also clears the server's console.
    pub fn power_on(&mut self) {
        (self.state, self.is_on, self.is_hung) = (State::Active, true, false);
        self.boots += 1;
        self.console.clear();
    }

    pub fn halt(&mut self) {
        self.is_on = false;
        if self.state == State::Active {
            self.state = State::Stopped;
        }
    }

    pub fn fail(&mut self, now: u64, message: &str) {
        (self.state, self.task) = (State::Error, None);
        self.fault = Some(json!({"code": 500, "message": message, "created": timestamp(now)}));
        if let Some(action) = self.actions.last_mut() {
            action["message"] = "Error".into();
        }
    }

    pub fn next_device(&self) -> String {
        let others = self.volumes.iter().filter(|volume| !volume.is_root).count();
        format!("/dev/vd{}", char::from(b'b' + others.min(24) as u8))
    }
}

impl OpenStack {
    /// `action` is the task's name in the server's history.
    pub(in crate::openstack) fn begin(
        &mut self,
        id: &str,
        task: Task,
        action: &str,
        is_doomed: bool,
    ) {
        let (request, now) = (format!("req-{}", self.new_id()), self.now);
        let is_deletion = matches!(task, Task::Deleting | Task::SoftDeleting);
        let is_doomed = is_doomed || is_deletion && now < self.faults.deletes_fail_until;
        let Some(server) = self.servers.get_mut(id) else {
            return;
        };
        (server.task, server.is_doomed) = (Some(task), is_doomed);
        server.shutdown_deadline = now + SHUTDOWN_MS;
        server.is_on &= is_doomed || !(is_deletion || task == Task::RebootingHard);
        server.actions.push(
            json!({"action": action, "instance_uuid": id, "request_id": request,
            "message": null, "start_time": naive_timestamp(now)}),
        );
        self.plan(id, self.step_ms());
    }

    pub(in crate::openstack) fn step_server(&mut self, id: &str) {
        let Some(mut server) = self.servers.remove(id) else {
            return;
        };
        match self.step(&mut server) {
            Ok(true) => return self.finish_deletion(server),
            Ok(false) => {}
            Err(refusal) => server.fail(self.now, &refusal.message),
        }
        self.servers.insert(id.into(), server);
    }

    /// Advances the server's task, and returns whether the server is gone.
    fn step(&mut self, server: &mut Server) -> Result<bool> {
        let Some(task) = server.task else {
            return Ok(false);
        };
        if server.is_doomed && task != Task::Scheduling {
            return refuse(500, "The hypervisor reported an internal error.");
        }
        if server.has_live_machine {
            // The machine's report of being off brings the next step forward.
            server.is_on &= self.now < server.shutdown_deadline;
            self.plan(&server.id, 1000);
            return Ok(false);
        }
        let spawning_ms = self.step_ms()
            + self.settings.boot_ms * if server.flavor.is_bare_metal { 3 } else { 1 };
        server.task = None;
        match task {
            Task::Scheduling => {
                self.schedule(server)?;
                server.task = Some(Task::Spawning);
                self.plan(&server.id, spawning_ms);
            }
            Task::Rebuilding => {
                (server.task, server.is_on) = (Some(Task::RebuildSpawning), false);
                server.rebuilds += u32::from(!server.keeps_root);
                server.console.clear();
                self.plan(&server.id, spawning_ms);
            }
            Task::RebuildSpawning if server.state == State::Stopped => {}
            Task::Spawning | Task::RebuildSpawning => {
                server.launched = Some(self.now);
                server.power_on();
            }
            Task::PoweringOn | Task::Rebooting | Task::RebootingHard => server.power_on(),
            Task::PoweringOff => (server.state, server.is_on) = (State::Stopped, false),
            Task::SoftDeleting => server.state = State::SoftDelete,
            Task::Deleting => return Ok(true),
        }
        Ok(false)
    }

    /// Finds a host for the server, and attaches the ports and volumes.
    fn schedule(&mut self, server: &mut Server) -> Result<()> {
        let zones = server
            .zone
            .clone()
            .map_or_else(|| self.settings.zones.clone(), |zone| vec![zone]);
        let Some(zone) = zones
            .into_iter()
            .find(|zone| self.faults.take_room(zone, &server.flavor.name))
        else {
            return refuse(
                500,
                "No valid host was found. There are not enough hosts available.",
            );
        };
        (server.zone, server.has_host) = (Some(zone), true);
        let aborted = format!("Build of instance {} aborted", server.id);
        for wanted in std::mem::take(&mut server.wanted_ports) {
            let Some(port) = self.bind_port(&wanted, server) else {
                return refuse(
                    500,
                    format!("{aborted}: Failed to allocate the network(s), not rescheduling."),
                );
            };
            server.ports.push(port);
        }
        for wanted in std::mem::take(&mut server.wanted_volumes) {
            let id = self
                .create_volume(&wanted["volume"])
                .or_else(|error| refuse(500, format!("{aborted}: {}", error.message)))?;
            let (is_root, goes_with_server) = (
                wanted["is_root"] == true,
                wanted["goes_with_server"] == true,
            );
            self.edit("volumes", &id, |volume| {
                volume["bootable"] = is_root.to_string().into()
            });
            if let Some(milliseconds) = self.faults.image_copy_ms.filter(|_| is_root) {
                self.set_volume(&id, "downloading");
                self.plan(&id, milliseconds);
                return refuse(
                    500,
                    format!(
                        "{aborted}: Volume {id} did not finish being created even after we waited 187 seconds or 61 attempts. And its status is downloading."
                    ),
                );
            }
            server.volumes.push(Volume {
                id,
                is_root,
                goes_with_server,
            });
        }
        let mut letters = 'b'..='z';
        for volume in &server.volumes {
            let letter = if volume.is_root {
                'a'
            } else {
                letters.next().unwrap_or('z')
            };
            self.attach_volume(
                &volume.id,
                &server.id,
                &format!("/dev/vd{letter}"),
                "in-use",
            );
        }
        Ok(())
    }

    /// Another server may have taken the port since this server was accepted.
    fn bind_port(&mut self, wanted: &Value, server: &Server) -> Option<Port> {
        let is_novas = wanted["id"].is_null();
        let id = match is_novas {
            true => self.create_network_resource("ports", wanted).ok()?,
            false => self
                .find("ports", wanted["id"].text())
                .filter(|port| port["device_id"] == "")?["id"]
                .text()
                .into(),
        };
        self.set_port_device(
            &id,
            &server.id,
            &format!("compute:{}", server.zone.as_deref()?),
        );
        Some(Port { id, is_novas })
    }

    fn finish_deletion(&mut self, server: Server) {
        for port in &server.ports {
            match port.is_novas {
                true => self.drop_port(&port.id),
                false => self.set_port_device(&port.id, "", ""),
            }
        }
        for volume in &server.volumes {
            self.release_volume(&volume.id, volume.goes_with_server);
        }
        if let Some(zone) = server.zone.filter(|_| server.has_host) {
            self.faults.return_room(&zone, &server.flavor.name);
        }
        self.deleted_servers.insert(server.id, server.serial);
    }
}
