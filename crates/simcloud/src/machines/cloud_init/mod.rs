//! Sets up a guest's first boot from a config drive. An image without cloud-init gets a much faster stand-in.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use host::disk;
use serde::Deserialize;
use serde_json::Value;

use super::environment::{enable, put};
use crate::json::Json;

const STAND_IN: &str = "/usr/libexec/simcloud-guest";
const DRIVE: &str = "var/lib/cloud/seed/config_drive/openstack/latest";
/// The sandbox has set the network up, and a root that is a folder can't grow.
const SETTINGS: &str = "datasource_list: [ConfigDrive]\nnetwork: {config: disabled}\ngrowpart: {mode: 'off'}\n\
    resize_rootfs: false\napt: {preserve_sources_list: true}\noutput: {all: '| tee -a /var/log/cloud-init-output.log /dev/ttyS0'}\n";

pub struct Seed {
    pub meta_data: Value,
    pub user_data: Option<Vec<u8>>,
}

/// The subset of `#cloud-config` that the stand-in supports. Other keys are refused, since ignoring them would mislead.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    hostname: Option<String>,
    fqdn: Option<String>,
    prefer_fqdn_over_hostname: bool,
    manage_etc_hosts: bool,
    users: Option<Vec<Value>>,
    disable_root: Option<bool>,
    ssh_authorized_keys: Vec<String>,
    write_files: Vec<File>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    path: String,
    content: String,
    permissions: Option<String>,
}

pub fn install_guest_files(upper: &Path, image: &Path, seed: &Seed) -> Result<()> {
    let drive = upper.join(DRIVE);
    disk::make_dir(&drive, 0o755)?;
    put(&drive, "meta_data.json", &seed.meta_data.to_string(), 0o600)?;
    if let Some(data) = &seed.user_data {
        disk::write(&drive.join("user_data"), data, 0o600, None)?;
    }
    if image.join("usr/bin/cloud-init").exists() {
        put(
            upper,
            "etc/cloud/ds-identify.cfg",
            "policy: enabled\n",
            0o644,
        )?;
        return put(
            upper,
            "etc/cloud/cloud.cfg.d/90-simcloud.cfg",
            SETTINGS,
            0o644,
        );
    }
    disk::make_dir(&upper.join("root"), 0o700)?;
    disk::make_dir(&upper.join("root/.ssh"), 0o700)?;
    for (path, (text, mode)) in files(seed)? {
        put(upper, &path, &text, mode)?;
    }
    put(upper, &STAND_IN[1..], include_str!("guest.sh"), 0o755)?;
    for (name, order, job) in [
        ("cloud-init", "Before", "keys"),
        ("cloud-final", "After", "scripts"),
    ] {
        let unit = format!(
            "[Unit]\n{order}=ssh.service\n[Service]\nType=oneshot\nRemainAfterExit=yes\nKillMode=process\nExecStart={STAND_IN} {job}\n"
        );
        enable(upper, name, &unit)?;
    }
    Ok(())
}

/// By path, the text and the mode of what cloud-init would write.
fn files(seed: &Seed) -> Result<BTreeMap<String, (String, u32)>> {
    let mut files = BTreeMap::new();
    let data = String::from_utf8_lossy(seed.user_data.as_deref().unwrap_or_default());
    let config: Config = match data.strip_prefix("#cloud-config\n") {
        Some(text) => serde_saphyr::from_str(text)
            .context("the stand-in for cloud-init can't follow this user data")?,
        None if data.is_empty() => Config::default(),
        None if data.starts_with("#!") => {
            files.insert(
                "var/lib/cloud/scripts/per-instance/user-data".into(),
                (data.into(), 0o700),
            );
            Config::default()
        }
        None => bail!("the stand-in for cloud-init takes only a script or `#cloud-config`"),
    };
    ensure!(
        !config.manage_etc_hosts && config.users.as_ref().is_none_or(Vec::is_empty),
        "the stand-in for cloud-init makes only the default user, and leaves /etc/hosts alone"
    );
    if let Some(name) = config
        .fqdn
        .filter(|_| config.prefer_fqdn_over_hostname)
        .or(config.hostname)
    {
        files.insert("etc/hostname".into(), (name + "\n", 0o644));
    }
    let given = seed.meta_data["public_keys"]
        .entries()
        .map(|(_, key)| key.text().trim().to_owned());
    let keys: String = given
        .chain(config.ssh_authorized_keys)
        .map(|key| key + "\n")
        .collect();
    if config.disable_root == Some(false) {
        files.insert("root/.ssh/authorized_keys".into(), (keys.clone(), 0o600));
    }
    if config.users.is_none() {
        files.insert("var/lib/cloud/default-user-keys".into(), (keys, 0o600));
    }
    for File {
        path,
        content,
        permissions,
    } in config.write_files
    {
        let within = path.trim_start_matches('/');
        let is_plain = Path::new(within)
            .components()
            .all(|component| matches!(component, Component::Normal(_)));
        ensure!(is_plain, "`write_files` has the odd path {path}");
        let mode = u32::from_str_radix(permissions.as_deref().unwrap_or("644"), 8)?;
        files.insert(within.into(), (content, mode & 0o777));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files_of(config: &str) -> Result<BTreeMap<String, (String, u32)>> {
        files(&Seed {
            meta_data: serde_json::json!({"public_keys": {"mine": "ssh-ed25519 AAAA\n"}}),
            user_data: Some(format!("#cloud-config\n{config}").into()),
        })
    }

    #[test]
    fn root_gets_the_key_only_if_asked_and_what_would_be_ignored_is_refused() {
        let key = |config| {
            files_of(config)
                .unwrap()
                .remove("root/.ssh/authorized_keys")
        };
        assert_eq!(key("hostname: a"), None);
        assert_eq!(
            key(r#"{"disable_root": false}"#),
            Some(("ssh-ed25519 AAAA\n".into(), 0o600))
        );
        for config in [
            "packages: [vim]",
            "users: [ann]",
            "write_files: [{path: /a/../../b, content: c}]",
        ] {
            assert!(files_of(config).is_err(), "{config}");
        }
    }
}
