use super::*;

fn job(id: u32, uid: u32, state: &str) -> JobRecord {
    let is_over = !matches!(slurm_text::phase(state), Phase::Running | Phase::Waiting);
    JobRecord {
        id,
        uid,
        shown_id: id.to_string().into(),
        state: state.into(),
        name: format!("Name-{id}"),
        nodes: "n[1-2]".into(),
        tres: "billing=9,cpu=4".into(),
        submitted: Some(90),
        started: Some(100),
        ended: is_over.then_some(160),
        ..JobRecord::default()
    }
}

fn queue(jobs: &[JobRecord]) -> Update {
    Update::Queue {
        nodes: None,
        changed: jobs.into(),
        present: Some(jobs.iter().map(|job| job.id).collect()),
        events: Vec::new(),
    }
}

fn viewer(uid: u32) -> Viewer {
    Viewer {
        name: String::new(),
        uid,
        home: String::new(),
        is_admin: uid == 0,
    }
}

fn view(updates: impl IntoIterator<Item = Update>) -> ClusterView {
    let mut view = ClusterView::default();
    updates
        .into_iter()
        .for_each(|update| view.apply(update, 200));
    view
}

#[test]
fn a_job_is_finished_only_when_accounting_says_how() {
    let phase = |updates: Vec<Update>| view(updates).job("7", &viewer(1)).unwrap().phase;
    let (running, failed) = (
        || queue(&[job(7, 1, "RUNNING")]),
        || Update::Finished(vec![job(7, 1, "FAILED")]),
    );
    assert_eq!(phase(vec![running(), queue(&[])]), Phase::Unknown);
    assert_eq!(phase(vec![running(), queue(&[]), failed()]), Phase::Failed);
    assert_eq!(phase(vec![running(), failed(), queue(&[])]), Phase::Failed);
    assert_eq!(phase(vec![failed(), running(), failed()]), Phase::Running);
    assert_eq!(
        phase(vec![running(), Update::QueueProblem("paused".into())]),
        Phase::Running
    );
}

#[test]
fn an_earlier_run_never_replaces_the_last() {
    let earlier = JobRecord {
        ended: Some(110),
        ..job(7, 1, "NODE_FAIL")
    };
    let view = view([job(7, 1, "COMPLETED"), earlier].map(|record| Update::Finished(vec![record])));
    assert_eq!(view.job("7", &viewer(1)).unwrap().phase, Phase::Completed);
}

#[test]
fn trouble_and_silence_are_both_stale() {
    let mut view = view([queue(&[]), Update::Finished(Vec::new())]);
    assert_eq!([view.stale(210).len(), view.stale(300).len()], [0, 2]);
    view.apply(Update::HistoryProblem("paused".into()), 210);
    assert!(view.stale(210).len() == 1 && !view.is_queue_stale(210));
}

#[test]
fn users_find_only_their_own_jobs() {
    let view = view([Update::Finished(
        (1..=120)
            .map(|id| job(id, id % 2 + 1, "COMPLETED"))
            .collect(),
    )]);
    let found = |uid, search: serde_json::Value| {
        let found = view.search(&serde_json::from_value(search).unwrap(), &viewer(uid));
        (
            found.total,
            found.jobs.len(),
            found.jobs.first().map(|shown| shown.job.id),
        )
    };
    use serde_json::json;
    assert_eq!(found(0, json!({})), (120, 50, Some(120)));
    assert_eq!(
        found(2, json!({"page": "1", "node": "n2"})),
        (60, 10, Some(19))
    );
    assert_eq!(found(1, json!({"text": "NAME-12 0"})), (1, 1, Some(120)));
    for nothing in [
        json!({"text": "name-120"}),
        json!({"phase": "failed"}),
        json!({"node": "n"}),
    ] {
        assert_eq!(found(2, nothing), (0, 0, None));
    }
    assert_eq!(view.job("120", &viewer(2)).err().unwrap().status, 403);
}

#[test]
fn the_overview_counts_others_jobs_without_naming_them() {
    let waiting = JobRecord {
        shown_id: "9_[1-9:2,20%4]".into(),
        ..job(9, 2, "PENDING")
    };
    assert_eq!(slurm_text::scontrol_id(&waiting), "9_[1-9:2,20]");
    let view = view([
        Update::Finished(vec![job(7, 2, "FAILED")]),
        queue(&[job(8, 2, "RUNNING"), waiting]),
    ]);
    let audience = Audience {
        viewer: &viewer(1),
        is_private: true,
        nodesets: &HashMap::new(),
        span: (80, 200),
    };
    let overview = view.overview(&audience);
    assert_eq!(overview["partitions"][0]["waiting"], 6);
    assert_eq!(
        [10, 50, 110].map(|step| &overview["allocated"][step][1]),
        [0.0, 8.0, 4.0]
    );
    assert!(!overview.to_string().contains("Name-"));
}

#[test]
fn output_patterns_are_filled_in() {
    let path = |pattern: &str| {
        let (shown_id, directory) = ("5_3".into(), "/w".into());
        slurm_text::output_path(&JobRecord {
            shown_id,
            directory,
            output: pattern.into(),
            ..job(7, 1, "RUNNING")
        })
    };
    assert_eq!(path(""), "/w/slurm-5_3.out");
    assert_eq!(
        path("/o/%x.%4j.%N.%%.%\u{e9}%"),
        "/o/Name-7.0007.n1.%.%\u{e9}%"
    );
    assert_eq!(path("a\\%j"), "/w/a%j");
}

#[test]
fn reasons_are_put_plainly() {
    let why = |state, reason: &str| {
        slurm_text::why_waiting(&JobRecord {
            reason: reason.into(),
            ..job(7, 1, state)
        })
    };
    assert!(
        why("PENDING", "PartitionTimeLimit")
            .unwrap()
            .contains("--time")
    );
    assert!(
        why("PENDING", "QOSMaxCpuPerJobLimit")
            .unwrap()
            .contains("QOS allows one job")
    );
    assert!(why("PENDING", "Novel").unwrap().contains("Novel"));
    assert_eq!(why("RUNNING", "None"), None);
}
