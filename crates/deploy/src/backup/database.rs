//! What a restore asks of the accounting database's table of jobs, whether or not slurmdbd runs.

use std::collections::HashMap;

use anyhow::{Context, Result};
use host::command::Run;
use host::session::Session;
use roles::CLIENT_OPTIONS;
use slurm::client::JobId;

use super::common::BACKUP_TIMEOUT;
use super::history::{JobRun, Outcome, Record};

/// Slurm's mark for a number that is not set.
const NO_VAL: u32 = 0xffff_fffe;
/// Slurm's job states, by number.
const STATES: &str = "PENDING RUNNING SUSPENDED COMPLETED CANCELLED FAILED TIMEOUT NODE_FAIL PREEMPTED BOOT_FAIL DEADLINE OUT_OF_MEMORY";
/// How far a backup's queue may be from the time in its manifest, in seconds.
const MARGIN: u64 = 600;

type Steps = Vec<(i64, String)>;

pub struct JobTable<'a> {
    pub control: &'a Session,
    pub database: &'a str,
    pub cluster: &'a str,
}

impl JobTable<'_> {
    pub fn has_jobs(&self) -> Result<bool> {
        let name = self.name();
        let tables = self.query(&format!(
            "SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = '{name}'"
        ))?;
        let any = format!("SELECT EXISTS (SELECT 1 FROM `{name}`)");
        Ok(count(&tables)? > 0 && count(&self.query(&any)?)? > 0)
    }

    /// The id after the last that was given out since this time, or 1.
    pub fn next_id(&self, since: u64) -> Result<u32> {
        // Higher ids are those of a federation's other clusters.
        count(&self.query(&format!(
            "SELECT coalesce(max(id_job), 0) + 1 FROM `{}` WHERE time_submit >= {} AND id_job < 1 << 26",
            self.name(),
            since.saturating_sub(MARGIN)
        ))?)
    }

    /// Every run, from then on, of the jobs that were in the queue at this time.
    pub fn runs(&self, at: u64) -> Result<Vec<JobRun>> {
        let columns = assignments(
            "",
            "state exit_code derived_ec nodes_alloc time_eligible time_start time_end",
            "nodelist node_inx tres_alloc",
        );
        let (name, late) = (self.name(), at + MARGIN);
        let is_recent = format!(
            "(time_end = 0 OR time_end >= {})",
            at.saturating_sub(MARGIN)
        );
        let rows = self.query(&format!(
            "SELECT id_job, id_array_job, id_array_task, het_job_id, het_job_offset, time_submit, state, nodes_alloc, \
             {columns} FROM `{name}` WHERE {is_recent} \
             AND id_job IN (SELECT id_job FROM `{name}` WHERE {is_recent} AND time_submit <= {late})"
        ))?;
        let read = |row| run(row).with_context(|| format!("can't read MariaDB's {row:?}"));
        let mut runs = rows.lines().map(read).collect::<Result<Vec<_>>>()?;
        let mut steps = self.steps_at(at)?;
        for record in runs.iter_mut().filter_map(|run| run.record.as_mut()) {
            record.steps = steps
                .remove(&(record.number, record.submitted))
                .unwrap_or_default();
        }
        Ok(runs)
    }

    /// How the steps that were running at this time ended, by their job's number and time of submission.
    fn steps_at(&self, at: u64) -> Result<HashMap<(u32, u64), Steps>> {
        let columns = assignments(
            "s.",
            "state exit_code kill_requid time_end user_sec user_usec sys_sec sys_usec",
            "tres_usage_in_ave tres_usage_in_max tres_usage_in_tot tres_usage_out_tot",
        );
        let rows = self.query(&format!(
            "SELECT j.id_job, j.time_submit, s.id_step, {columns} FROM {} WHERE s.time_start <= {} AND s.time_end >= {}",
            self.with_steps(),
            at + MARGIN,
            at.saturating_sub(MARGIN)
        ))?;
        let mut steps = HashMap::<_, Steps>::new();
        for row in rows.lines() {
            let read = || {
                let [job, submitted, step, columns] =
                    Vec::from_iter(row.split('\t')).try_into().ok()?;
                Some((
                    (job.parse().ok()?, submitted.parse().ok()?),
                    (step.parse().ok()?, columns.into()),
                ))
            };
            let (job, step) = read().with_context(|| format!("can't read MariaDB's {row:?}"))?;
            steps.entry(job).or_default().push(step);
        }
        Ok(steps)
    }

    fn with_steps(&self) -> String {
        format!(
            "`{}` j JOIN `{}_step_table` s USING (job_db_inx)",
            self.name(),
            self.cluster
        )
    }

    pub fn put_back(&self, records: &[Record]) -> Result<()> {
        let name = self.name();
        let (with_steps, mut updates) = (self.with_steps(), String::new());
        for Record {
            number,
            submitted,
            columns,
            steps,
        } in records
        {
            let job = format!("id_job = {number} AND time_submit = {submitted}");
            updates += &format!("UPDATE `{name}` SET {columns} WHERE {job};\n");
            for (step, columns) in steps {
                updates += &format!(
                    "UPDATE {with_steps} SET {columns} WHERE {job} AND s.id_step = {step};\n"
                );
            }
        }
        self.query(&format!("BEGIN;\n{updates}COMMIT;")).map(drop)
    }

    fn name(&self) -> String {
        format!("{}_job_table", self.cluster)
    }

    fn query(&self, sql: &str) -> Result<String> {
        let options = format!("--defaults-file={CLIENT_OPTIONS}");
        let run = Run::new(["mariadb", &options, "--skip-column-names", "--"]);
        let run = run.args([self.database]).stdin(sql.as_bytes());
        self.control.stdout(&run.timeout(BACKUP_TIMEOUT))
    }
}

/// An SQL expression whose value is the assignments that would give a row these columns again.
fn assignments(table: &str, numbers: &str, texts: &str) -> String {
    let numbers = numbers
        .split(' ')
        .map(|column| format!("CONCAT('{table}{column}=', IFNULL({table}{column}, 'NULL'))"));
    let texts = texts
        .split(' ')
        .map(|column| format!("CONCAT('{table}{column}=UNHEX(''', HEX({table}{column}), ''')')"));
    format!(
        "CONCAT_WS(',', {})",
        Vec::from_iter(numbers.chain(texts)).join(", ")
    )
}

fn count(reply: &str) -> Result<u32> {
    (reply.trim().parse()).with_context(|| format!("can't read MariaDB's {reply:?}"))
}

fn run(row: &str) -> Option<JobRun> {
    let (numbers, columns) = row.rsplit_once('\t')?;
    let numbers: Option<Vec<u32>> = numbers
        .split('\t')
        .map(|number| number.parse().ok())
        .collect();
    let [number, array, task, leader, offset, submitted, state, nodes] =
        numbers?.try_into().ok()?;
    let id = match (array, leader) {
        (0, 0 | NO_VAL) => number.to_string().into(),
        (0, _) => format!("{leader}+{offset}").into(),
        _ if task == NO_VAL => array.to_string().into(),
        _ => JobId::task(array, task),
    };
    let state = STATES.split(' ').nth(state as usize).unwrap_or_default();
    let submitted = submitted.into();
    Some(JobRun {
        id,
        submitted,
        outcome: Outcome::of(state, nodes > 0),
        has_started: nodes > 0,
        record: Some(Record {
            number,
            submitted,
            columns: columns.into(),
            steps: Vec::new(),
        }),
    })
}
