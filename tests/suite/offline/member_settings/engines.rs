//! Members behind `docker run` and its like, and behind Flatcar's wrapper.

use lab::{Ca, Lab, Run};

use super::{check, effective, member, write_pki};

const IMAGE: &str = "registry.example.test/etcd:v3.4.30";
const DOCKER: &str = "docker run --rm --net=host --env-file /etc/etcd/etcd.env -v \
                      /mnt/a:/srv/etcd -v /opt/tls:/etc/etcd/pki:ro,z";

fn unit(command: &str) -> String {
    format!("[Service]\nExecStart=/usr/bin/{command}\n")
}

fn on_a_host(unit: &str, variables: &str) -> Lab {
    let lab = Lab::new();
    lab.write("root/etc/systemd/system/etcd.service", unit);
    lab.write("root/etc/etcd/etcd.env", variables);
    write_pki(&lab, "root/opt/tls", &Ca::new("etcd"), 'a');
    lab
}

fn check_host(lab: &Lab) -> Run {
    lab.json("members check --offline --rootfs root --show-effective")
}

#[test]
fn every_engine_gives_the_variables_the_mounts_and_the_release() {
    let mounts = "--mount type=bind,src=/mnt/a,dst=/srv/etcd,options=rbind:rw \
                  --mount=type=bind,source=/opt/tls,target=/etc/etcd/pki";
    for command in [
        format!("{DOCKER} {IMAGE}"),
        format!("{DOCKER} -itd --name store {IMAGE} /usr/local/bin/etcd"),
        format!("{DOCKER} --entrypoint sh {IMAGE} -c 'exec etcd'"),
        format!("{DOCKER} --entrypoint=/usr/bin/etcd {IMAGE} --max-wals 5"),
        format!("sh -c 'exec {DOCKER} {IMAGE}'"),
        format!(
            "podman --log-level info container run --replace --network host \
             --env-file=/etc/etcd/etcd.env {mounts} {IMAGE}"
        ),
        format!(
            "ctr -n k8s.io run --rm --net-host --env-file /etc/etcd/etcd.env {mounts} {IMAGE} \
             store /usr/local/bin/etcd"
        ),
    ] {
        let run = check_host(&on_a_host(&unit(&command), &member('a')))
            .warns(&[])
            .says("the peer certificate of a");
        assert_eq!(run.json["members"][0]["etcdVersion"], "3.4", "{command}");
    }
    let unmounted = unit(&format!("{DOCKER} {IMAGE}")).replace(":/etc/etcd/pki", ":/tls");
    check_host(&on_a_host(&unmounted, &member('a'))).fails_only_with("file-missing");
}

#[test]
fn an_env_file_is_taken_as_it_stands() {
    let docker = unit(&format!("{DOCKER} {IMAGE}"));
    let with = |unit: &str, line: &str| {
        check_host(&on_a_host(unit, &member('a').replace("ETCD_NAME=a", line)))
    };
    with(&docker, "ETCD_NAME=\"a\"")
        .fails_only_with("member-value-mangled")
        .says("keeps its quotes");
    with(&docker, "export ETCD_NAME=a").fails_only_with("member-start-refused");
    with(&docker.replace("docker", "podman"), "export ETCD_NAME=a")
        .fails_only_with("member-line-dropped");
    with(
        &docker,
        "\u{feff}# a = comment\r\n[Member]\r\n  ETCD_NAME=a\r",
    )
    .warns(&[]);
    with(&docker.replace("--rm", "-e ETCD_NAME=a"), "ETCD_NAME=b").warns(&[]);
    with(&docker.replace("etcd.env", "absent.env"), "").fails_only_with("member-start-refused");
}

#[test]
fn the_units_variables_arrive_only_if_they_are_handed_over() {
    let text = format!(
        "{}Environment=ETCD_NAME=a ETCD_MAX_WALS=7 TAG=v3.6.4\n",
        unit("docker run -v d:/ -e ETCD_NAME etcd:${TAG}")
    );
    let run = check(text, "").warns(&[]);
    assert_eq!(effective(&run, "name"), "a");
    assert!(
        effective(&run, "max-wals").is_null() && run.json["members"][0]["etcdVersion"] == "3.6",
        "{run}"
    );
    let unknown = "#!/bin/sh\n$ENGINE run $OPTIONS $IMAGE etcd --name a --data-dir /d\n";
    assert_eq!(effective(&check(unknown, "").warns(&[]), "name"), "a");
}

#[test]
fn a_unit_is_followed_through_its_script() {
    let script = format!(
        "#!/bin/bash\nset -e\n/usr/bin/{DOCKER} \\\n  {IMAGE} /usr/local/bin/etcd \"$@\"\n"
    );
    for name in ["etcd", "start-store"] {
        let text = format!(
            "[Service]\nExecStartPre=-/usr/bin/docker rm a\nExecStart=/usr/local/bin/{name} \
             --max-wals=7\n"
        );
        let lab = on_a_host(&text, &member('a'));
        lab.write(&format!("root/usr/local/bin/{name}"), &script);
        let run = check_host(&lab)
            .warns(&[])
            .says("the peer certificate of a");
        assert_eq!(effective(&run, "max-wals"), "7");
    }
}

#[test]
fn a_wrapper_that_is_not_at_hand_is_no_error() {
    let wrapped = unit("run-etcd");
    check(&wrapped, "")
        .warns(&["member-form"])
        .says("no setting is checked");
    check(wrapped.clone() + "Environment=ETCD_NAME=a\n", "")
        .warns(&[])
        .says("only the settings in these files");
    check(wrapped + "Environment=ETCD_MAX_WALS=many\n", "").fails_only_with("member-value-invalid");
    let rkt = unit(
        "rkt run --net=host coreos.com/etcd -- --name a --listen-peer-urls http://127.0.0.1:2380",
    );
    assert_eq!(effective(&check(rkt, "").warns(&[]), "name"), "a");
    for other in [
        "etcd grpc-proxy start",
        "etcdctl snapshot save /b",
        "docker run nginx",
    ] {
        check(unit(other), "").fails_only_with("member-form");
    }

    let lab = on_a_host(&unit(&format!("{DOCKER} {IMAGE}")), &member('a'));
    lab.write(
        "root/etc/systemd/system/etcd-backup.service",
        unit("etcd-backup") + "EnvironmentFile=/etc/etcd/etcd.env\n",
    );
    assert_eq!(
        check_host(&lab).warns(&[]).json["members"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_published_port_must_be_listened_on() {
    let docker = unit(&format!(
        "docker run -v d:/ -p 12379-12380:2379-2380 {IMAGE}"
    ));
    check(&docker, "").warns(&["member-port-unreached"]);
    let open = " --listen-client-urls=http://0.0.0.0:2379 --advertise-client-urls=http://192.0.2.1:12379\n";
    check(docker.trim_end().to_owned() + open, "").warns(&["etcd-plain-http"]);
    check(
        format!("store:\n  image: {IMAGE}\n  ports: ['2379:2379']\n  volumes: [d:/]\n"),
        "",
    )
    .warns(&["member-port-unreached"]);
}

#[test]
fn quadlet_makes_a_podman_run() {
    let lab = on_a_host("", &member('a'));
    let volumes = "Volume=/mnt/a:/srv/etcd\nVolume=/opt/tls:/etc/etcd/pki:ro";
    let text = format!(
        "[Container]\nImage={IMAGE}\nNetwork=host\nEnvironmentFile=/etc/etcd/etcd.env\n{volumes}\nExec=etcd --max-wals 7\n"
    );
    lab.write("etcd.container", text + "[Service]\nRestart=always\n");
    let run = lab
        .json("members check etcd.container --offline --rootfs root --show-effective")
        .warns(&[]);
    assert_eq!(
        effective(&run.says("the peer certificate of a"), "max-wals"),
        "7"
    );
}

#[test]
fn flatcars_wrapper_mounts_its_directories_and_drops_a_second_name() {
    let variables = member('a')
        .replace("/etc/etcd/pki", "/etc/ssl/certs")
        .replace("NAME=a", "NAME=%m");
    let text = "[Service]\nEnvironment=ETCD_IMAGE_TAG=v3.4.30 ETCD_SSL_DIR=/opt/tls \
                \"ETCD_OPTS=--name \
                a\"\nEnvironmentFile=/etc/etcd/etcd.env\nExecStart=/usr/lib/flatcar/etcd-wrapper \
                $ETCD_OPTS\n";
    let run = check_host(&on_a_host(text, &variables))
        .succeeds()
        .says("the peer certificate of a");
    assert_eq!(run.json["members"][0]["etcdVersion"], "3.4");
    check_host(&on_a_host(
        &text.replace("/opt/tls", "/opt/other"),
        &variables,
    ))
    .fails_only_with("file-missing");
}

#[test]
fn butane_and_cloud_init_are_judged_by_the_files_that_they_hold() {
    let butane = "variant: flatcar
systemd:
  units:
  - name: other.service
    contents: |
      [Service]
      ExecStart=/bin/true
  - name: etcd-member.service
    dropins:
    - name: 20-member.conf
      contents: |
        [Service]
        Environment=ETCD_NAME=a
        Environment=ETCD_MAX_WALS=many
";
    let cloud_init = "#cloud-config
write_files:
- path: /etc/default/etcd
  content: |
    ETCD_LISTEN_PEER_URLS=http://$private_ipv4:2380
    ETCD_MAX_WALS=many
";
    let config_map = "kind: ConfigMap\ndata:\n  etcd.yml: |\n    listen-peer-urls: http://127.0.0.1:2380\n    \
         max-wals: many\n";
    for (text, line) in [(butane, 14), (cloud_init, 6), (config_map, 5)] {
        let run = check(text, "").fails_only_with("member-value-invalid");
        let place = &run.finding("member-value-invalid")["location"];
        assert!(place["file"] == "file" && place["line"] == line, "{run}");
        check(text.replace("many", "5"), "").warns(&[]);
    }
}

#[test]
fn a_container_of_another_image_or_job_is_left_open_or_alone() {
    let services = "services:
  store: {image: bitnami/etcd:3.5.9, command: /opt/bitnami/scripts/etcd/run.sh, environment: [ETCD_NAME=a]}
  backup: {image: etcd:v3.5.9, command: etcdctl snapshot save /b}
  client: {image: etcd:v3.5.9, command: /bin/sh}
  keeper: {image: etcdkeeper:0.7}
";
    assert_eq!(
        check(services, "").warns(&[]).json["members"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let custom =
        "services:\n  etcd: {image: patroni:4.0.1, command: etcd --enable-v2, volumes: [d:/]}\n";
    assert_eq!(
        check(custom, "").warns(&[]).json["members"][0]["etcdVersion"],
        "3.5"
    );
    let flags = "--name=m --listen-peer-urls=http://0.0.0.0:2380 --initial-advertise-peer-urls=http://0.0.0.0:2380";
    check(
        format!("services:\n  a: {{command: etcd {flags}}}\n  b: {{command: etcd {flags}}}\n"),
        "",
    )
    .succeeds();
}
