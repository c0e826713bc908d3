//! Where a cloud is and how to log in to it, from clouds.yaml and secure.yaml, or the `OS_*` variables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use host::disk;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::Service;

/// Those that are read. Each has a variable: `OS_` and its name in capitals.
const KEYS: &str = "auth_type auth_url region_name interface endpoint_type verify insecure cacert cert \
    username user_id password user_domain_name user_domain_id project_name project_id tenant_name tenant_id \
    project_domain_name project_domain_id domain_name domain_id default_domain \
    application_credential_id application_credential_name application_credential_secret \
    compute_endpoint_override network_endpoint_override image_endpoint_override block_storage_endpoint_override";
const FORMAT: u32 = 1;
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Clone)]
pub struct Profile {
    pub(in crate::openstack) site: Site,
    pub(in crate::openstack) credential: Credential,
}

/// All but the secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub auth_url: String,
    pub region: Option<String>,
    pub interface: String,
    /// By the service's key, what stands for its entry in the catalog.
    pub overrides: BTreeMap<String, String>,
    pub verify: bool,
    /// In PEM. With none, the system's are trusted.
    pub authorities: Option<String>,
}

/// What Keystone is sent. It can't be printed.
#[derive(Clone)]
pub struct Credential(pub(super) Value);

/// One cloud's keys, with those under `auth` among them. Each is kept as it was typed, as `007` must be.
#[derive(Clone, Default)]
struct Keys(BTreeMap<String, String>);

#[derive(Default, Deserialize)]
struct File {
    format: Option<u32>,
    clouds: Option<BTreeMap<String, Option<Keys>>>,
}

type Variables<'v> = &'v dyn Fn(&str) -> Option<String>;

impl Profile {
    /// From a clouds.yaml. One that has a single cloud needs no name.
    pub fn parse(text: &str, cloud: Option<&str>) -> Result<Self> {
        let mut clouds = clouds(text)?;
        let only = (cloud.is_none() && clouds.len() == 1).then(|| clouds.pop_first());
        let keys = match only.flatten() {
            Some((_, keys)) => keys,
            None => pick(clouds, cloud.unwrap_or_default())?,
        };
        keys.profile()
    }

    /// As OpenStack's own client finds it.
    pub(in crate::openstack) fn load(cloud: Option<&str>) -> Result<Self> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let config = variable("XDG_CONFIG_HOME").map(PathBuf::from);
        let home = variable("HOME").map(|home| Path::new(&home).join(".config"));
        let own = [config, home].into_iter().flatten();
        let folders = own.chain(["/etc/xdg".into(), "/etc".into()]);
        let folders = folders.map(|folder| folder.join("openstack"));
        let folders = Vec::from_iter([".".into()].into_iter().chain(folders));
        Self::find(cloud, &variable, &folders)
    }

    fn find(cloud: Option<&str>, variable: Variables<'_>, folders: &[PathBuf]) -> Result<Self> {
        let Some(name) = cloud.map(String::from).or_else(|| variable("OS_CLOUD")) else {
            let of_key =
                |key: &str| Some((key.into(), variable(&format!("OS_{}", key.to_uppercase()))?));
            let keys = Keys(KEYS.split_whitespace().filter_map(of_key).collect());
            ensure!(
                keys.get("auth_url").is_some(),
                "no OpenStack cloud is named: give the provider a `cloud` of clouds.yaml, set OS_CLOUD, or source an openrc file"
            );
            return keys.profile().context("in the OS_* variables");
        };
        let path = locate("clouds", variable("OS_CLIENT_CONFIG_FILE"), folders).with_context(|| {
            format!("there is no clouds.yaml for the cloud `{name}` here, in ~/.config/openstack or in /etc/openstack")
        })?;
        let mut all = read(&path)?;
        if let Some(secure) = locate("secure", variable("OS_CLIENT_SECURE_FILE"), folders) {
            for (cloud, keys) in read(&secure)? {
                all.entry(cloud).or_default().0.extend(keys.0);
            }
        }
        let mut keys = pick(all, &name).with_context(|| format!("in {}", path.display()))?;
        // The dashboard's download leaves it out.
        if let Some(password) = variable("OS_PASSWORD") {
            keys.0.entry("password".into()).or_insert(password);
        }
        (keys.profile()).with_context(|| format!("in the cloud `{name}` of {}", path.display()))
    }
}

impl Credential {
    /// From a controller's file, whose only cloud is taken whatever its name.
    pub fn parse(text: &str, cloud: Option<&str>) -> Result<Self> {
        let clouds = clouds(text)?;
        let only = clouds.keys().next().filter(|_| clouds.len() == 1).cloned();
        pick(clouds, only.as_deref().or(cloud).unwrap_or_default())?.credential()
    }

    /// A clouds.yaml with nothing but this application credential.
    pub fn file(id: &str, secret: &str) -> String {
        let auth =
            json!({"application_credential_id": id, "application_credential_secret": secret});
        let cloud = json!({"auth_type": "v3applicationcredential", "auth": auth});
        json!({"format": FORMAT, "clouds": {"slurmyard": cloud}}).to_string()
    }

    pub fn application_secret(&self) -> Option<&str> {
        self.0["identity"]["application_credential"]["secret"].as_str()
    }
}

fn locate(stem: &str, given: Option<String>, folders: &[PathBuf]) -> Option<PathBuf> {
    let in_folder =
        |folder: &PathBuf| ["yaml", "yml", "json"].map(|end| folder.join(format!("{stem}.{end}")));
    let mut usual = folders.iter().flat_map(in_folder);
    // A file that is named but missing is an error, since the next might be of another cloud.
    given
        .map(PathBuf::from)
        .or_else(|| usual.find(|path| path.is_file()))
}

fn read(path: &Path) -> Result<BTreeMap<String, Keys>> {
    let size = std::fs::metadata(path).map_or(0, |metadata| metadata.len());
    ensure!(size <= LARGEST_FILE, "{} is over 1 MiB", path.display());
    clouds(&disk::read_text(path)?).with_context(|| format!("can't read {}", path.display()))
}

fn clouds(text: &str) -> Result<BTreeMap<String, Keys>> {
    // The parser's own words may quote a password.
    let file: Option<File> = serde_saphyr::from_str(text).map_err(|error| {
        let line = error
            .location()
            .map(|place| format!(" at line {}", place.line()));
        anyhow!(
            "it is not in the form of a clouds.yaml{}",
            line.unwrap_or_default()
        )
    })?;
    let File { format, clouds } = file.unwrap_or_default();
    ensure!(
        format <= Some(FORMAT),
        "a later release of slurmyard wrote it"
    );
    let clouds = clouds.into_iter().flatten();
    Ok(clouds
        .map(|(name, keys)| (name, keys.unwrap_or_default()))
        .collect())
}

fn pick(mut clouds: BTreeMap<String, Keys>, name: &str) -> Result<Keys> {
    let found = clouds.remove(name);
    let others = Vec::from_iter(clouds.into_keys()).join(", ");
    found
        .with_context(|| format!("there is no cloud `{name}` under `clouds`, which has [{others}]"))
}

impl Keys {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn need(&self, key: &str) -> Result<&str> {
        self.get(key)
            .with_context(|| format!("there is no `{key}`"))
    }

    fn flag(&self, key: &str) -> Result<Option<bool>> {
        match self.get(key).map(str::to_ascii_lowercase).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "on" | "1") => Ok(Some(true)),
            Some("false" | "no" | "off" | "0") => Ok(Some(false)),
            Some(_) => bail!("`{key}` must be true or false"),
        }
    }

    fn profile(&self) -> Result<Profile> {
        let auth_url = self.need("auth_url")?.trim();
        let url = reqwest::Url::parse(auth_url).ok();
        ensure!(
            url.is_some_and(
                |url| matches!(url.scheme(), "http" | "https") && url.password().is_none()
            ),
            "`auth_url` is not a plain http or https URL"
        );
        ensure!(
            self.get("cert").is_none(),
            "client certificates (`cert`) are not supported"
        );
        let interface = self.get("interface").or(self.get("endpoint_type"));
        let overridden = |service: Service| {
            let url = self.get(&format!("{}_endpoint_override", service.key()))?;
            Some((service.key().into(), url.into()))
        };
        let verify = self.flag("verify")? != Some(false) && self.flag("insecure")? != Some(true);
        let cacert = self.get("cacert").filter(|_| verify).map(|path| {
            let in_home = || Some(std::env::home_dir()?.join(path.strip_prefix("~/")?));
            disk::read_text(in_home().unwrap_or(path.into())).context("can't read `cacert`")
        });
        let site = Site {
            auth_url: auth_url.into(),
            region: self.get("region_name").map(String::from),
            interface: interface.unwrap_or("public").trim_end_matches("URL").into(),
            overrides: Service::LISTED.into_iter().filter_map(overridden).collect(),
            authorities: cacert.transpose()?,
            verify,
        };
        Ok(Profile {
            credential: self.credential()?,
            site,
        })
    }

    fn credential(&self) -> Result<Credential> {
        let has_secret = self.get("application_credential_secret").is_some();
        let is_application = match self.get("auth_type") {
            None => has_secret,
            Some("v3applicationcredential") => true,
            Some("password" | "v3password") => false,
            Some(other) => bail!(
                "`auth_type` {other} is not supported; make an application credential, and use that"
            ),
        };
        if is_application {
            let mut fields = match (
                self.get("application_credential_id"),
                self.get("application_credential_name"),
            ) {
                (None, Some(name)) => json!({"name": name, "user": self.user()?}),
                _ => json!({"id": self.need("application_credential_id")?}),
            };
            fields["secret"] = self.need("application_credential_secret")?.into();
            // It is tied to one project, and Keystone refuses a scope beside it.
            let identity =
                json!({"methods": ["application_credential"], "application_credential": fields});
            return Ok(Credential(json!({"identity": identity})));
        }
        let mut user = self.user()?;
        let password = self.get("password");
        user["password"] = password
            .context("there is no `password`; put it in secure.yaml or OS_PASSWORD")?
            .into();
        let project = match self.get("project_id").or(self.get("tenant_id")) {
            Some(id) => json!({"id": id}),
            None => {
                let name = self
                    .need("project_name")
                    .or_else(|error| self.get("tenant_name").ok_or(error));
                json!({"name": name?, "domain": self.domain("project_")})
            }
        };
        let identity = json!({"methods": ["password"], "password": {"user": user}});
        Ok(Credential(
            json!({"identity": identity, "scope": {"project": project}}),
        ))
    }

    fn user(&self) -> Result<Value> {
        Ok(match self.get("user_id") {
            Some(id) => json!({"id": id}),
            None => json!({"name": self.need("username")?, "domain": self.domain("user_")}),
        })
    }

    fn domain(&self, whose: &str) -> Value {
        let ways = [(whose, "id"), (whose, "name"), ("", "id"), ("", "name")];
        let given = |(whose, by): (&str, &str)| {
            Some(json!({by: self.get(&format!("{whose}domain_{by}"))?}))
        };
        let usual = || json!({"id": self.get("default_domain").unwrap_or("default")});
        ways.into_iter().find_map(given).unwrap_or_else(usual)
    }
}

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Keys {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a cloud's keys")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let key = key.replace('-', "_");
            if key == "auth" {
                self.0
                    .extend(map.next_value::<Option<Self>>()?.unwrap_or_default().0);
            } else if KEYS.split_whitespace().any(|known| known == key) {
                let value = map
                    .next_value::<Option<String>>()?
                    .filter(|value| !value.is_empty());
                self.0.extend(value.map(|value| (key, value)));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOUDS: &str = "\
clouds:
  lab: &lab
    auth:
      auth_url: https://keystone.example.org:5000
      username: u1
      project_id: 00123
      user_domain_name: Default
    region_name: One
    regions: [One, {name: Two}]
    identity_api_version: 3
  other:
    <<: *lab
    verify: False
";

    fn find(
        files: &[(&str, &str)],
        cloud: Option<&str>,
        variables: &[(&str, &str)],
    ) -> Result<Profile> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let variable = |name: &str| {
            Some(
                variables
                    .iter()
                    .find(|variable| variable.0 == name)?
                    .1
                    .to_owned(),
            )
        };
        Profile::find(cloud, &variable, &[folder.path().into()])
    }

    #[test]
    fn secure_yaml_is_laid_over_clouds_yaml_and_numbers_stay_as_typed() {
        let secure = "clouds:\n  lab:\n    auth:\n      password: 1e3\n";
        let files = [("clouds.yaml", CLOUDS), ("secure.yml", secure)];
        let others = [
            ("OS_CLOUD", "other"),
            ("OS_PASSWORD", "x"),
            ("OS_REGION_NAME", "Two"),
        ];
        let Profile { site, credential } = find(&files, Some("lab"), &others).unwrap();
        let user = json!({"name": "u1", "domain": {"name": "Default"}, "password": "1e3"});
        assert_eq!(credential.0["identity"]["password"]["user"], user);
        assert_eq!(credential.0["scope"], json!({"project": {"id": "00123"}}));
        assert_eq!((site.region.as_deref(), site.verify), (Some("One"), true));

        let Profile { site, credential } = find(&files, None, &others).unwrap();
        assert_eq!(
            credential.0["identity"]["password"]["user"]["password"],
            "x"
        );
        assert!(!site.verify);
    }

    #[test]
    fn the_variables_are_a_cloud_of_their_own() {
        let variables = [
            ("OS_AUTH_URL", "https://keystone.example.org/v3"),
            ("OS_APPLICATION_CREDENTIAL_ID", "id"),
            ("OS_APPLICATION_CREDENTIAL_SECRET", "hush"),
            ("OS_PROJECT_NAME", "lab"),
            ("OS_ENDPOINT_TYPE", "internalURL"),
        ];
        let Profile { site, credential } =
            find(&[("clouds.yaml", CLOUDS)], None, &variables).unwrap();
        assert_eq!((&*site.interface, site.region), ("internal", None));
        assert_eq!(
            credential.0,
            Credential::parse(&Credential::file("id", "hush"), None)
                .unwrap()
                .0
        );
        assert!(credential.0.get("scope").is_none());
    }

    #[test]
    fn a_mistake_is_named_and_no_secret_is_quoted() {
        let error = |text, cloud| {
            format!(
                "{:#}",
                find(&[("clouds.yaml", text)], cloud, &[]).err().unwrap()
            )
        };
        assert!(error(CLOUDS, None).contains("no OpenStack cloud is named"));
        assert!(
            error(CLOUDS, Some("lob"))
                .contains("no cloud `lob` under `clouds`, which has [lab, other]")
        );
        assert!(error(CLOUDS, Some("lab")).contains("no `password`"));
        assert!(error("", Some("lab")).contains("no cloud `lab`"));
        let broken = error(
            "clouds:\n  lab:\n    auth:\n      password: *hush\n",
            Some("lab"),
        );
        assert!(
            broken.contains("line 4") && !broken.contains("hush"),
            "{broken}"
        );
    }
}
