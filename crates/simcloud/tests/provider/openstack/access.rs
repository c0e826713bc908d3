//! Credentials, tokens, and images that are pushed.

use providers::ImageFile;

use super::*;

fn credential(rig: &Rig) -> std::path::PathBuf {
    rig.folder
        .path()
        .join("first/openstack/demo.credential.json")
}

fn secret(rig: &Rig) -> String {
    let file: Value = serde_json::from_slice(&std::fs::read(credential(rig)).unwrap()).unwrap();
    let secret = &file["clouds"]["slurmyard"]["auth"]["application_credential_secret"];
    secret.as_str().unwrap().into()
}

#[test]
fn the_daemon_has_a_credential_of_its_own_which_no_server_or_plan_holds() {
    let (rig, cluster) = (Rig::new(), plain());
    let daemon = rig.up(&cluster);
    create(&daemon, 0..1);
    let first = secret(&rig);
    let requests = rig.cloud.requests();
    let sent = requests
        .iter()
        .filter(|request| !request.target.starts_with("/identity"));
    let mut public = String::from_iter(sent.map(|request| request.body.to_string()));
    public += &serde_json::to_string(&daemon.plan.cloud).unwrap();
    assert!(public.contains("user_data") && !public.contains(&first));
    public += &std::fs::read_to_string(credential(&rig)).unwrap();
    assert!(!public.contains(openstack::PASSWORD));

    // As when the controller has been given a new root.
    std::fs::remove_file(credential(&rig)).unwrap();
    assert_eq!(
        rig.changes(&cluster),
        ["add application credential on ctl live"]
    );
    rig.up(&cluster);
    assert!(secret(&rig) != first && rig.all("application_credentials").len() == 1);
    rig.inject(Fault::ExpireTokens);
    assert_eq!(daemon.list().len(), 1, "it logs in again, with the new one");
    rig.down(&cluster, false).unwrap();
    assert!(
        daemon
            .cloud
            .list()
            .unwrap_err()
            .to_string()
            .contains("can't log in")
    );
}

#[test]
fn an_application_credential_is_handed_on_and_outlives_the_cluster() {
    let (mut rig, cluster) = (Rig::new(), plain());
    let (id, given) = (openstack::CREDENTIAL_ID, openstack::CREDENTIAL_SECRET);
    rig.login =
        format!("application_credential_id: '{id}', application_credential_secret: 'wrong'");
    rig.refuses(&cluster, "can't log in to");
    rig.login = rig.login.replace("wrong", given);
    assert_eq!(create(&rig.up(&cluster), 0..1).done.len(), 1);
    assert_eq!(secret(&rig), given);
    rig.down(&cluster, true).unwrap();
    assert!(rig.provider(&cluster).machines().unwrap().is_empty() && rig.inventory().is_empty());
}

#[test]
fn an_image_is_pushed_once_and_a_failed_upload_leaves_none() {
    let rig = Rig::new();
    let image = ImageFile {
        name: "built".into(),
        os: spec::Os::Debian13,
        path: rig.folder.path().join("built.qcow2"),
    };
    let mut bytes = b"QFI\xfb\0\0\0\x03".to_vec();
    bytes.resize(3 << 20, 0);
    std::fs::write(&image.path, bytes).unwrap();
    let provider = rig.provider(&plain());
    rig.misbehave("images.file", 1, Misbehaviour::Refuse);
    assert!(provider.push_image(&image, &rig.notes).is_err() && rig.inventory().is_empty());
    for _ in 0..2 {
        assert_eq!(provider.push_image(&image, &rig.notes).unwrap(), "built");
    }
    assert!(rig.all("images").len() == 1 && rig.get("images", "built")["size"] == 3 << 20);
    assert_eq!(
        create(&rig.up(&file("", "", "image = 'built'")), 0..1)
            .done
            .len(),
        1
    );
}
