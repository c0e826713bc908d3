//! A MySQL or MariaDB server that the site runs.

use super::Context;
use crate::read::table;
use crate::values::{Address, Int, Label};
use crate::{SecretForm, SecretSource};

/// The password is the secret `database.password`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ExternalDatabase {
    pub host: String,
    pub port: u32,
    pub name: String,
    pub user: String,
}

table! {
    pub struct DatabaseTable {
        /// The site's own MySQL or MariaDB server. Default: a MariaDB on the `accounting` host.
        pub host: Option<Address>,
        /// The server's port. Default: `3306`.
        pub port: Option<Int<1, 65_535>>,
        /// The name of the database on that server. The database must exist. Default: `"slurm_acct_db"`.
        pub name: Option<Label>,
        /// A user of that server with all privileges on the database. Default: `"slurm"`.
        pub user: Option<Label>,
        /// The user's password, in ASCII without spaces, quotes, backslashes or `#`. Required with `host`. Default:
        /// generated.
        pub password: Option<SecretSource>,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<ExternalDatabase> {
    let (table, report) = (&context.file.database, &mut *context.report);
    let password =
        context
            .secrets
            .add(&["database", "password"], &table.password, SecretForm::Word);
    let Some(host) = table.host.as_deref() else {
        if ["port", "name", "user"]
            .iter()
            .any(|key| report.has(&["database", key]))
        {
            report.missing(
                &["database"],
                "host",
                "name the server, like `host = \"db.example.org\"`",
            );
        }
        return None;
    };
    if password.is_none() {
        report.missing(
            &["database"],
            "password",
            "set its source, like `password = { env = \"DB_PASSWORD\" }`",
        );
    }
    let name = table.name.as_deref().unwrap_or("slurm_acct_db");
    if name.contains(['.', '-']) {
        let help = "use letters, digits and `_`";
        report.value(
            &["database", "name"],
            "invalid name for slurmdbd's database",
            help,
        );
    }
    Some(ExternalDatabase {
        host: host.into(),
        port: table.port.map_or(3306, Int::u32),
        name: name.into(),
        user: table.user.as_deref().unwrap_or("slurm").into(),
    })
}
