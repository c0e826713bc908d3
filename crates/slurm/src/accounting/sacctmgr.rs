//! Reading the accounting database and running a plan, through sacctmgr.
//!
//! sacctmgr separates fields only with `|`, and escapes nothing. So free text is asked for last,
//! followed by the entity's name once more to mark where it ends. The `%1` is a width, which
//! is ignored but stops sacctmgr from dropping the repeated column.

use std::thread;

use super::entity::{Entity, ROOT, named_qos};
use super::field::{Field, Settings, Tres, qos_list};
use super::observed::Observed;
use super::plan::Plan;
use crate::client::{Client, Error, Reply, Result, unexpected};

const PROTOCOL_OF_23_11: u16 = 40 << 8;

#[derive(Clone, Copy)]
enum Column {
    Managed(Field),
    /// A list of resources, of which we manage some.
    Resources(fn(Tres) -> Field),
    /// A limit that only an administrator sets. It is blank until then.
    Other(&'static str),
}

use Column::{Managed, Other, Resources};

const COMMON_COLUMNS: &[Column] = &[
    Managed(Field::MaxTime),
    Managed(Field::RunningJobs),
    Managed(Field::SubmittedJobs),
    Resources(Field::total),
    Other("GrpJobsAccrue"),
    Other("GrpTRESMins"),
    Other("GrpTRESRunMins"),
    Managed(Field::TotalTime),
    Other("MaxTRESMinsPerJob"),
    Other("MaxTRESPerJob"),
    Other("MaxTRESPerNode"),
    Other("MinPrioThreshold"),
];

const ASSOCIATION_COLUMNS: &[Column] = &[
    Managed(Field::Fairshare),
    Managed(Field::Qos),
    Managed(Field::DefaultQos),
    Other("MaxJobs"),
    Other("MaxJobsAccrue"),
    Other("MaxSubmitJobs"),
    Other("Priority"),
];

const QOS_COLUMNS: &[Column] = &[
    Managed(Field::Priority),
    Managed(Field::UserRunningJobs),
    Managed(Field::UserSubmittedJobs),
    Resources(Field::per_user),
    Other("Flags"),
    Other("MaxJobsAccruePerAccount"),
    Other("MaxJobsAccruePerUser"),
    Other("MaxJobsPerAccount"),
    Other("MaxSubmitJobsPerAccount"),
    Other("MaxTRESPerAccount"),
    Other("MinTRESPerJob"),
    Other("UsageThreshold"),
];

impl Client<'_> {
    /// Reads the database. The cluster must have registered in it.
    pub fn accounting(&self, cluster: &str) -> Result<Observed> {
        let cluster = cluster.to_ascii_lowercase();
        // Without WOPInfo, slurmdbd looks up each association's parent, which is slow for thousands of users.
        let associations = |filter: &str| {
            let limits = headings(ASSOCIATION_COLUMNS);
            format!(
                "associations WOPLimits WithRawQOSLevel {filter} format=Cluster,Account,User,Partition,ParentName,{limits}"
            )
        };
        let queries = [
            associations("WOPInfo"),
            // The literal quotes leave out all users.
            associations("User=\"\""),
            format!(
                "qos format=Name,Preempt,{},Description,Name%1",
                headings(QOS_COLUMNS)
            ),
            "accounts format=Account,Description,Account%1".to_owned(),
            "accounts format=Account,Organization,Account%1".to_owned(),
            "users WithCoord format=User,AdminLevel,Coordinators".to_owned(),
            format!(
                "associations OnlyDefaults WOPLimits WOPInfo Cluster={cluster} format=User,Account"
            ),
            format!("associations WOPLimits WOPInfo Cluster={cluster} format=Account,Lineage"),
            format!("clusters Cluster={cluster} format=RPC"),
        ];
        let [
            associations,
            with_parents,
            qos,
            descriptions,
            organizations,
            users,
            defaults,
            paths,
            protocol,
        ] = thread::scope(|scope| {
            queries
                .each_ref()
                .map(|query| scope.spawn(|| self.show(query)))
                .map(|thread| {
                    thread
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
        });
        let mut observed = Observed::empty();
        associations?.parse(|text| observed.read_associations(&cluster, text))?;
        with_parents?.parse(|text| observed.read_associations(&cluster, text))?;
        qos?.parse(|text| observed.read_qos(text))?;
        descriptions?.parse(|text| observed.read_accounts(Field::Description, text))?;
        organizations?.parse(|text| observed.read_accounts(Field::Organization, text))?;
        users?.parse(|text| observed.read_users(text))?;
        defaults?.parse(|text| observed.read_default_accounts(text))?;
        match paths {
            // Releases before 23.11 store no paths.
            Err(Error::Failed { stderr, .. }) if stderr.contains("Unknown field") => {}
            paths => paths?.parse(|text| observed.read_paths(text))?,
        }
        let protocol: u16 =
            protocol?.parse(|text| text.trim().parse().map_err(|_| unexpected(text)))?;
        observed.has_nested_sets = protocol < PROTOCOL_OF_23_11;
        Ok(observed)
    }

    /// Adds the cluster to the database, as its controller does when it first starts. Says whether it was missing.
    pub fn register(&self, cluster: &str) -> Result<bool> {
        let known = self.show("clusters format=Cluster")?;
        let is_missing = !known.output.stdout.lines().any(|name| name == cluster);
        if is_missing {
            self.sacctmgr(&["sacctmgr", "--immediate", "add", "cluster", cluster], "")?;
        }
        Ok(is_missing)
    }

    /// Runs a plan's commands, and stops at the first that fails.
    pub fn apply_accounting(&self, plan: &Plan) -> Result<()> {
        plan.commands
            .iter()
            .try_for_each(|command| self.sacctmgr(&command.argv, &command.stdin).map(drop))
    }

    fn show(&self, query: &str) -> Result<Reply> {
        let start = ["sacctmgr", "--noheader", "--parsable2", "show"];
        let argv = Vec::from_iter(start.into_iter().chain(query.split(' ')));
        self.sacctmgr(&argv, "")
    }

    fn sacctmgr<S: AsRef<str>>(&self, argv: &[S], stdin: &str) -> Result<Reply> {
        let reply = self.run_with_stdin(argv, stdin)?.checked()?;
        // It can refuse a change and still exit 0. Mere log lines start with its name.
        let refused = reply
            .output
            .stderr
            .lines()
            .any(|line| line.starts_with(' '));
        if refused {
            Err(reply.failure())
        } else {
            Ok(reply)
        }
    }
}

fn columns(own: &'static [Column]) -> impl Iterator<Item = Column> {
    own.iter().chain(COMMON_COLUMNS).copied()
}

fn headings(own: &'static [Column]) -> String {
    let heading = |column| match column {
        Managed(field) => field.option(),
        Resources(field) => field(Tres::Cpu).option(),
        Other(name) => name,
    };
    columns(own).map(heading).collect::<Vec<_>>().join(",")
}

/// An entity's own values, and the first limit on it that we never set.
fn read_limits(own: &'static [Column], cells: &[&str]) -> Option<(Settings, Option<String>)> {
    if cells.len() != columns(own).count() {
        return None;
    }
    let mut settings = Settings::new();
    let mut others = Vec::new();
    for (column, &cell) in columns(own).zip(cells).filter(|(_, cell)| !cell.is_empty()) {
        match column {
            Managed(Field::Qos) => drop(settings.insert(Field::Qos, qos_list(cell.split(',')))),
            Managed(field) => drop(settings.insert(field, cell.to_owned())),
            Other(name) => others.push(name),
            Resources(field) => {
                for item in cell.split(',') {
                    let (name, amount) = item.split_once('=')?;
                    match Tres::ALL.into_iter().find(|tres| tres.name() == name) {
                        Some(tres) => drop(settings.insert(field(tres), amount.to_owned())),
                        None => others.push(field(Tres::Cpu).option()),
                    }
                }
            }
        }
    }
    Some((
        settings,
        others
            .first()
            .map(|name| format!("its {name} was set by hand")),
    ))
}

/// Cuts `name|...|name` records, which may hold line breaks, into the name and what is between.
/// There is always one, since Slurm starts with an account and a QOS.
fn named_records(mut text: &str) -> Result<Vec<(&str, &str)>, String> {
    let mut records = Vec::new();
    while records.is_empty() || !text.is_empty() {
        let record = text.split_once('|').and_then(|(name, rest)| {
            let (between, rest) = rest.split_once(&format!("|{name}\n"))?;
            Some((name, between, rest))
        });
        let (name, between, rest) = record.ok_or_else(|| unexpected(text))?;
        records.push((name, between));
        text = rest;
    }
    Ok(records)
}

impl Observed {
    fn read_associations(&mut self, cluster: &str, text: &str) -> Result<(), String> {
        for line in text.lines() {
            let cells: Vec<_> = line.split('|').collect();
            let [
                in_cluster,
                account,
                user,
                partition,
                parent,
                ref limits @ ..,
            ] = *cells
            else {
                return Err(unexpected(line));
            };
            let (mut settings, anchor) =
                read_limits(ASSOCIATION_COLUMNS, limits).ok_or_else(|| unexpected(line))?;
            let user = user.to_ascii_lowercase();
            let entity = match user.as_str() {
                "" => Entity::Account(account.to_owned()),
                user => Entity::member(user, account),
            };
            if in_cluster != cluster {
                self.anchor_qos(&settings, &format!("cluster {in_cluster} uses it"));
                self.in_other_clusters.insert(if user.is_empty() {
                    entity
                } else {
                    Entity::User(user)
                });
            } else if !partition.is_empty() {
                self.anchor_qos(
                    &settings,
                    &format!("{entity} needs it for partition {partition}"),
                );
                self.partition_members.insert(entity);
            } else {
                if user.is_empty() && !parent.is_empty() {
                    settings.insert(Field::Parent, parent.to_owned());
                }
                self.insert(entity, settings, anchor);
            }
        }
        if !self
            .entities
            .contains_key(&Entity::Account(ROOT.to_owned()))
        {
            return Err(format!(
                "cluster {cluster} is not registered in the database"
            ));
        }
        Ok(())
    }

    fn read_qos(&mut self, text: &str) -> Result<(), String> {
        for (name, record) in named_records(text)? {
            let cells: Vec<_> = record
                .splitn(columns(QOS_COLUMNS).count() + 2, '|')
                .collect();
            let [preempts, ref limits @ .., description] = *cells else {
                return Err(unexpected(record));
            };
            let (mut settings, mut anchor) =
                read_limits(QOS_COLUMNS, limits).ok_or_else(|| unexpected(record))?;
            settings.insert(Field::Description, description.to_owned());
            for preempted in preempts.split(',').filter(|name| !name.is_empty()) {
                self.anchors.insert(
                    Entity::Qos(preempted.to_owned()),
                    format!("qos {name} preempts it"),
                );
                anchor = Some("its Preempt was set by hand".to_owned());
            }
            self.insert(Entity::Qos(name.to_owned()), settings, anchor);
        }
        Ok(())
    }

    fn read_accounts(&mut self, field: Field, text: &str) -> Result<(), String> {
        for (name, text) in named_records(text)? {
            let account = Entity::Account(name.to_owned());
            let settings = match self.entities.get_mut(&account) {
                Some(settings) => settings,
                None => self.outside_accounts.entry(account).or_default(),
            };
            settings.insert(field, text.to_owned());
        }
        Ok(())
    }

    fn read_users(&mut self, text: &str) -> Result<(), String> {
        if text.is_empty() {
            return Err("it lists no users, not even root".to_owned());
        }
        for line in text.lines() {
            let [name, admin, coordinates] = *line.split('|').collect::<Vec<_>>() else {
                return Err(unexpected(line));
            };
            let user = Entity::User(name.to_ascii_lowercase());
            let mut anchor = None;
            let names = coordinates.split(',').filter(|name| !name.is_empty());
            let coordinated: Vec<_> = names.map(|name| Entity::Account(name.to_owned())).collect();
            for account in &coordinated {
                // The list also holds every account beneath the one that was named.
                if account
                    .parent(&self.entities)
                    .is_some_and(|parent| coordinated.contains(&parent))
                {
                    continue;
                }
                anchor = Some(format!("it was made a coordinator of {account} by hand"));
                self.anchors.insert(
                    account.clone(),
                    format!("{user} was made its coordinator by hand"),
                );
            }
            let settings = [(Field::Admin, admin), (Field::DefaultAccount, "")];
            self.insert(
                user,
                settings
                    .map(|(field, value)| (field, value.to_owned()))
                    .into(),
                anchor,
            );
        }
        Ok(())
    }

    fn read_default_accounts(&mut self, text: &str) -> Result<(), String> {
        for line in text.lines() {
            let (user, account) = line.split_once('|').ok_or_else(|| unexpected(line))?;
            if let Some(settings) = self
                .entities
                .get_mut(&Entity::User(user.to_ascii_lowercase()))
            {
                settings.insert(Field::DefaultAccount, account.to_owned());
            }
        }
        Ok(())
    }

    /// Reads lines such as `lab|/dept/lab/0-u1/batch/`.
    fn read_paths(&mut self, text: &str) -> Result<(), String> {
        for line in text.lines() {
            let (account, path) = line.split_once('|').ok_or_else(|| unexpected(line))?;
            let actual: Vec<_> = Entity::Account(account.to_owned())
                .lineage(&self.entities)
                .collect();
            // A partition's name counts too, since slurmdbd matches any part of the path.
            let names = path
                .split('/')
                .filter(|name| !name.is_empty() && !name.starts_with("0-"));
            let stored = names.map(|name| Entity::Account(name.to_owned()));
            self.stale_ancestors
                .extend(stored.filter(|above| !actual.contains(above)));
        }
        Ok(())
    }

    fn insert(&mut self, entity: Entity, settings: Settings, anchor: Option<String>) {
        self.anchors
            .extend(anchor.map(|reason| (entity.clone(), reason)));
        self.entities.insert(entity, settings);
    }

    fn anchor_qos(&mut self, settings: &Settings, reason: &str) {
        self.anchors
            .extend(named_qos(settings).map(|qos| (qos, reason.to_owned())));
    }
}
