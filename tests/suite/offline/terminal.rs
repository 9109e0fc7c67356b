//! Whole reports at the usual widths of a terminal.

use lab::{Lab, Run, project_file};

#[test]
fn a_report_fits_80_and_120_columns() {
    let lab = Lab::new();
    let config =
        std::fs::read_to_string(project_file("kubeadm-configs/three-members.yaml")).unwrap();
    lab.write(
        "broken.yaml",
        config
            .replace("endpoints:", "endpoint:")
            .replace("v1beta4", "v1beta3"),
    );
    lab.write(
        "local.yaml",
        std::fs::read(project_file("kubeadm-configs/local-etcd.yaml")).unwrap(),
    );
    for columns in [80, 120] {
        let mut check = lab.command(lab::program(), "check --config-only broken.yaml local.yaml");
        let report = Run::of(check.env("COLUMNS", columns.to_string()))
            .exits(1)
            .stdout;
        assert!(
            report.lines().all(|line| line.chars().count() <= columns),
            "{report}"
        );
        insta::assert_snapshot!(format!("at_{columns}_columns"), report);
    }
}
