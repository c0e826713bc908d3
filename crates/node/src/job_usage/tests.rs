//! Trees of plain files stand in for the kernel's.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use host::disk::Stored;
use proto::monitor::usage::{Batch, Usage};

use super::outbox::Outbox;
use super::tracker::{Locations, Tracker};
use super::{cgroups, check_names, gpus, metrics};

const SCOPE: &str = "v2/system.slice/slurmstepd.scope";

struct Node {
    root: tempfile::TempDir,
    tracker: Tracker,
    now_ms: u64,
}

impl Node {
    fn new() -> Self {
        Self {
            root: tempfile::tempdir().unwrap(),
            tracker: Tracker::default(),
            now_ms: 1_000_000,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// A job under version 2, with one process.
    fn job(&self, folder: &str, [anon, file, peak]: [u64; 3]) {
        let stat = format!("anon_thp 9\nanon {anon}\nfile {file}\nshmem 0\n");
        self.write(&format!("{folder}/memory.stat"), &stat);
        self.write(&format!("{folder}/memory.peak"), &format!("{peak}\n"));
        self.write(&format!("{folder}/memory.max"), "max\n");
        self.write(&format!("{folder}/cpu.stat"), "usage_usec 1500000\n");
        self.write(&format!("{folder}/step_0/user/task_0/cgroup.procs"), "42\n");
    }

    /// Lets five seconds pass, and gives the jobs that ended.
    fn tick(&mut self) -> Vec<Usage> {
        let root = self.root.path().display();
        let mountinfo = format!(
            "1 0 0:1 / {root}/v2 rw - cgroup2 cgroup2 rw\n2 0 0:2 / {root}/memory rw - cgroup cgroup rw,memory\n\
             3 0 0:3 / {root}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n4 0 0:4 / / rw - ext4 /dev/a rw\n"
        );
        let locations = Locations {
            node: "n1".into(),
            mounts: cgroups::mounts(&mountinfo),
            notes: self.path("notes"),
            proc: self.path("proc"),
        };
        self.now_ms += 5000;
        self.tracker.search(&locations, self.now_ms, &mut |_| {});
        let ended = self
            .tracker
            .sample(&locations, &HashSet::new(), self.now_ms);
        self.tracker.refresh(&locations.proc, self.now_ms, 0);
        ended
    }

    /// The page's samples of a metric, without its name.
    fn samples(&self, name: &str) -> Vec<String> {
        let (page, name) = (metrics::of(&self.tracker).0, format!("slurmyard_{name}"));
        let lines = page.lines().filter_map(|line| line.strip_prefix(&name));
        lines.map(String::from).collect()
    }

    /// The peak of a job with these samples: heap, cache, the kernel's peak, and what it has yet to list.
    fn peak(samples: &[[u64; 4]]) -> u64 {
        let (mut node, job) = (Self::new(), format!("{SCOPE}/job_7"));
        for &[anon, file, peak, unlisted] in samples {
            node.job(&job, [anon, file, peak]);
            let total = anon + file + unlisted;
            node.write(&format!("{job}/memory.current"), &format!("{total}\n"));
            node.tick();
            // As if the agent restarted between any two.
            node.tracker = Tracker::decode(node.tracker.encode().unwrap().as_bytes()).unwrap();
        }
        node.tracker.jobs["7"].usage.peak_memory_bytes.unwrap()
    }
}

#[test]
fn each_layout_gives_the_right_job() {
    let mut node = Node::new();
    for (root, id) in [("slurm", 1), ("slurm_n1", 2), ("slurm_n10", 90)] {
        let job = format!("{root}/uid_2001/job_{id}");
        node.write(
            &format!("memory/{job}/memory.stat"),
            "rss 1\ntotal_rss 10\ntotal_cache 7\ntotal_shmem 5\n",
        );
        node.write(&format!("memory/{job}/step_batch/cgroup.procs"), "42\n");
        node.write(&format!("cpu/{job}/step_batch/cgroup.procs"), "42\n");
        node.write(&format!("cpu/{job}/cpuacct.usage"), "1500000000\n");
    }
    for folder in [
        &format!("{SCOPE}/job_3"),
        &format!("{SCOPE}/system"),
        "v2/system.slice/n1_slurmstepd.scope/job_4",
        "v2/system.slice/n10_slurmstepd.scope/job_91",
        "v2/hpc.slice/slurmstepd.scope/sEKNKTV3WPV500",
    ] {
        node.job(folder, [15, 0, 15]);
    }
    node.write(
        "notes/sEKNKTV3WPV500",
        "uid=2002\nuser=u2\ncpus=2\ngpus=\njob=5\n",
    );
    node.tick();
    let all = |value| {
        let users = ["", "", "", "", "u2"].iter().zip(1..);
        Vec::from_iter(
            users.map(|(user, id)| format!("{{job_id=\"{id}\",user=\"{user}\"}} {value}")),
        )
    };
    assert_eq!(node.samples("job_cpu_seconds_total"), all(1.5));
    assert_eq!(node.samples("job_memory_bytes"), all(15.0));
    assert_eq!(node.samples("job_memory_limit_bytes"), [""; 0]);
    assert_eq!(node.tracker.jobs["2"].usage.uid, Some(2001));
    assert!(check_names(&node.tracker).is_ok());
}

#[test]
fn an_opaque_name_that_nothing_explains_is_an_error() {
    let mut node = Node::new();
    node.job(&format!("{SCOPE}/sEKNKTV3WPV500"), [1, 0, 1]);
    node.tick();
    assert_eq!(node.samples("job_memory_bytes"), [""; 0]);
    assert_eq!(node.samples("agent_unknown_cgroups"), [" 1"]);
    let error = check_names(&node.tracker).unwrap_err();
    assert!(error.to_string().contains("sEKNKTV3WPV500"));
}

#[test]
fn a_peak_between_samples_counts_and_the_page_cache_does_not() {
    assert_eq!(Node::peak(&[[5, 10, 15, 0], [5, 10, 210, 0]]), 200);
    assert_eq!(Node::peak(&[[5, 0, 5, 0], [50, 900, 950, 0]]), 50);
    // The file was deleted, before the heap grew and after.
    assert_eq!(
        Node::peak(&[[50, 900, 950, 0], [50, 0, 950, 0], [60, 0, 950, 0]]),
        60
    );
    assert_eq!(Node::peak(&[[50, 900, 950, 0], [70, 0, 970, 0]]), 70);
}

#[test]
fn a_deleted_file_does_not_hide_a_later_peak() {
    let (mut node, job) = (Node::new(), format!("{SCOPE}/job_7"));
    let kernels_peak = node.path(&job).join("memory.peak");
    let mut sample = |counters| {
        node.job(&job, counters);
        node.tick();
        let is_reset = fs::read_to_string(&kernels_peak).unwrap() == "0\n";
        let peak = node.tracker.jobs["7"].usage.peak_memory_bytes;
        (peak.unwrap(), is_reset)
    };
    assert_eq!(sample([50, 900, 950]), (50, false));
    assert_eq!(sample([50, 0, 950]), (50, true));
    assert_eq!(sample([50, 0, 400]), (400, false));
    let usage = &node.tracker.jobs["7"].usage;
    assert_eq!(usage.peak_memory_with_cache_bytes, Some(950));
}

#[test]
fn no_cgroup_is_held_after_monitoring_is_removed() {
    let (mut node, running, ended) = (
        Node::new(),
        format!("{SCOPE}/job_7"),
        format!("{SCOPE}/job_8"),
    );
    node.job(&running, [1, 0, 1]);
    fs::create_dir_all(node.path(&ended).join("step_0")).unwrap();
    node.tick();
    fs::remove_dir(node.path(&ended).join("step_0")).unwrap();
    node.tracker.release_all();
    assert_eq!(cgroups::children(&node.path(&running)), ["step_0"]);
    assert!(!node.path(&ended).exists());
}

#[test]
fn a_file_that_came_and_went_between_samples_is_not_memory() {
    let (mut node, job) = (Node::new(), format!("{SCOPE}/job_7"));
    let mut peak_after = |kernels_peak, discarded| {
        node.job(&job, [5, 0, kernels_peak]);
        node.write(
            "proc/42/io",
            &format!("cancelled_write_bytes: {discarded}\n"),
        );
        node.tick();
        node.tracker.jobs["7"].usage.peak_memory_bytes.unwrap()
    };
    assert_eq!([peak_after(5, 0), peak_after(905, 900)], [5, 5]);
    // A later heap is not explained by the same file again.
    assert_eq!(peak_after(1000, 900), 1000);
}

#[test]
fn what_the_kernel_has_yet_to_list_is_judged_later() {
    let lagging = [5, 130, 205, 70];
    assert_eq!(Node::peak(&[lagging]), 5);
    assert_eq!(Node::peak(&[lagging, [5, 200, 205, 0], [5, 0, 205, 0]]), 5);
    // It was a heap, and has gone by the next sample.
    assert_eq!(Node::peak(&[[5, 0, 205, 200], [5, 0, 205, 0]]), 205);
    // Some is never listed, and the file is deleted.
    assert_eq!(Node::peak(&[[5, 800, 905, 100], [5, 0, 905, 100]]), 105);
}

#[test]
fn a_job_is_read_once_more_after_its_last_step() {
    let (mut node, job) = (Node::new(), format!("{SCOPE}/job_7"));
    node.job(&job, [1, 0, 1]);
    node.write("proc/42/io", "read_bytes: 3\nwrite_bytes: 4\n");
    assert_eq!(node.tick(), []);
    assert!(node.path(&job).join("slurmyard").is_dir());

    node.job(&job, [0, 0, 300]);
    node.write(&format!("{job}/cpu.stat"), "usage_usec 2000000\n");
    node.write(
        &format!("{job}/io.stat"),
        "8:0 rbytes=1 wbytes=5\n8:1 rbytes=1 wbytes=5\n",
    );
    fs::remove_dir_all(node.path(&job).join("step_0")).unwrap();
    let slurms_lock = fs::File::open(node.path(SCOPE)).unwrap();
    slurms_lock.lock().unwrap();
    assert_eq!(node.tick(), []);
    slurms_lock.unlock().unwrap();
    let [usage] = &node.tick()[..] else { panic!() };
    assert!(usage.is_final && !node.path(&job).join("slurmyard").exists());
    assert_eq!(
        (usage.cpu_seconds, usage.peak_memory_bytes),
        (Some(2.0), Some(300))
    );
    assert_eq!((usage.read_bytes, usage.written_bytes), (Some(3), Some(10)));
}

#[test]
fn a_cgroup_that_slurm_left_behind_ends_once() {
    let (mut node, job) = (Node::new(), format!("{SCOPE}/job_7"));
    node.job(&job, [1, 0, 1]);
    node.tick();
    node.write(&format!("{job}/step_0/user/task_0/cgroup.procs"), "");
    let ended = [(); 4].map(|()| node.tick().len());
    assert_eq!(ended, [0, 1, 0, 0]);
    assert_eq!(node.samples("job_memory_bytes"), [""; 0]);
}

#[test]
fn a_job_has_only_its_own_gpus() {
    let mut node = Node::new();
    node.job(&format!("{SCOPE}/job_7"), [1, 0, 1]);
    node.write("notes/7", "user=u1\ngpus=1,2\njob=7\n");
    node.tick();
    for busy in [100, 50] {
        let said = format!("0, 9, 9, 80\n1, {busy}, {busy}, 800\n2, [N/A], [N/A], [N/A]\n");
        let (tracker, gpus) = (&mut node.tracker, gpus::parse(&said).unwrap());
        tracker.jobs.get_mut("7").unwrap().take_gpus(&gpus);
        tracker.gpus = gpus;
    }
    assert_eq!(
        node.samples("job_gpu_busy_ratio"),
        [r#"{job_id="7",user="u1",gpu="1"} 0.5"#]
    );
    let seen = node.tracker.jobs["7"].usage.gpus.iter();
    assert_eq!(
        Vec::from_iter(seen.map(|gpu| (gpu.busy, gpu.peak_memory_bytes))),
        [(Some(0.75), Some(100 << 20)), (None, None)]
    );
    assert!(gpus::parse("No devices were found").is_err());
}

#[test]
fn what_could_not_be_sent_outlives_the_agent() {
    let folder = tempfile::tempdir().unwrap();
    let mut outbox = Outbox::open(folder.path());
    let usage = vec![Usage::default()];
    outbox.add(&Batch { usage }).unwrap();
    assert!(outbox.flush(|_| anyhow::bail!("down")).is_err());
    let sent = std::cell::Cell::new(0);
    for _ in 0..2 {
        let send = |batch: &Batch| {
            sent.set(sent.get() + batch.usage.len());
            Ok(())
        };
        Outbox::open(folder.path()).flush(send).unwrap();
    }
    assert_eq!(sent.get(), 1);
}
