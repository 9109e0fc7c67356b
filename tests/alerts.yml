# For promtool test rules. Each case has a series just inside its alert's bound, and one just outside.
rule_files: [../integrations/prometheus-alerts.yml]
tests:
  - name: an error is reported once it has lasted, a warning after an hour, and a waived finding never
    interval: 1m
    input_series:
      - {series: 'kubeadm_etcd_findings{command="check",code="etcd-refused",severity="error"}', values: 1+0x70}
      - {series: 'kubeadm_etcd_findings{command="check",code="cert-expiring",severity="warning"}', values: 2+0x70}
      - {series: 'kubeadm_etcd_findings{command="check",code="etcd-plain-http",severity="note"}', values: 1+0x70}
    alert_rule_test:
      - {eval_time: 2m, alertname: KubeadmEtcdError}
      - {eval_time: 59m, alertname: KubeadmEtcdWarning}
      - eval_time: 3m
        alertname: KubeadmEtcdError
        exp_alerts:
          - exp_labels: {command: check, code: etcd-refused, severity: critical}
            exp_annotations: {summary: "check finds etcd-refused. See: kubeadm-etcd explain etcd-refused"}
      - eval_time: 60m
        alertname: KubeadmEtcdWarning
        exp_alerts:
          - exp_labels: {command: check, code: cert-expiring, severity: warning}
            exp_annotations: {summary: "check finds cert-expiring. See: kubeadm-etcd explain cert-expiring"}

  - name: a member that restarts raises nothing, and one that stays down does
    interval: 1m
    input_series:
      - {series: 'kubeadm_etcd_member_healthy{member="a"}', values: 1 0 0 1 1 1}
      - {series: 'kubeadm_etcd_member_healthy{member="b"}', values: 1 0 0 0 0 0}
      - {series: 'kubeadm_etcd_endpoint_healthy{endpoint="https://a:2379"}', values: 1 0 0 1 1 1}
      - {series: 'kubeadm_etcd_endpoint_healthy{endpoint="https://b:2379"}', values: 1 0 0 0 0 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: KubeadmEtcdMemberDown}
      - {eval_time: 2m, alertname: KubeadmEtcdEndpointDown}
      - eval_time: 4m
        alertname: KubeadmEtcdMemberDown
        exp_alerts:
          - exp_labels: {member: b, severity: warning}
            exp_annotations: {summary: "etcd member b is not healthy. On its host, run: kubeadm-etcd members check"}
      - eval_time: 4m
        alertname: KubeadmEtcdEndpointDown
        exp_alerts:
          - exp_labels: {endpoint: "https://b:2379", severity: warning}
            exp_annotations: {summary: "https://b:2379 serves no reads. On its host, run: kubeadm-etcd members check"}

  - name: half of the voters are no quorum, and neither are members without a leader
    interval: 1m
    input_series:
      - {series: 'kubeadm_etcd_voters{cluster_id="1"}', values: 3+0x5}
      - {series: 'kubeadm_etcd_healthy_voters{cluster_id="1"}', values: 2+0x5}
      - {series: 'kubeadm_etcd_has_leader{cluster_id="1"}', values: 1+0x5}
      - {series: 'kubeadm_etcd_voters{cluster_id="2"}', values: 4+0x5}
      - {series: 'kubeadm_etcd_healthy_voters{cluster_id="2"}', values: 2+0x5}
      - {series: 'kubeadm_etcd_has_leader{cluster_id="3"}', values: 0+0x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: KubeadmEtcdNoQuorum}
      - eval_time: 2m
        alertname: KubeadmEtcdNoQuorum
        exp_alerts:
          - exp_labels: {cluster_id: "2", severity: critical}
            exp_annotations: {summary: "etcd has no quorum. Run: kubeadm-etcd members status"}
          - exp_labels: {cluster_id: "3", severity: critical}
            exp_annotations: {summary: "etcd has no quorum. Run: kubeadm-etcd members status"}

  - name: space
    interval: 1m
    input_series:
      - {series: 'kubeadm_etcd_member_db_size_bytes{member="a"}', values: 79+0x10}
      - {series: 'kubeadm_etcd_member_db_size_bytes{member="b"}', values: 80+0x10}
      - {series: 'kubeadm_etcd_member_quota_bytes{member="a"}', values: 100+0x10}
      - {series: 'kubeadm_etcd_member_quota_bytes{member="b"}', values: 100+0x10}
      - {series: 'kubeadm_etcd_alarm{alarm="NOSPACE"}', values: 0 1}
      - {series: 'kubeadm_etcd_alarm{alarm="CORRUPT"}', values: 0 0}
    alert_rule_test:
      - eval_time: 10m
        alertname: KubeadmEtcdNearQuota
        exp_alerts:
          - exp_labels: {member: b, severity: warning}
            exp_annotations: {summary: "etcd member b has used 80% of its quota. Run: kubeadm-etcd members defrag"}
      - eval_time: 1m
        alertname: KubeadmEtcdAlarm
        exp_alerts:
          - exp_labels: {alarm: NOSPACE, severity: critical}
            exp_annotations: {summary: "etcd has raised NOSPACE, and refuses writes. Run: kubeadm-etcd members status"}

  - name: times, on a clock that starts at 0
    interval: 1m
    input_series:
      - {series: 'kubeadm_etcd_last_run_timestamp_seconds{command="check"}', values: 0+0x20}
      - {series: 'kubeadm_etcd_last_run_timestamp_seconds{command="members status"}', values: 0+60x20}
      - {series: 'kubeadm_etcd_snapshot_timestamp_seconds{folder="/b"}', values: 0+0x200}
      - {series: 'kubeadm_etcd_certificate_expiry_timestamp_seconds{source="/a.crt"}', values: 2592000+0x5}
    alert_rule_test:
      - {eval_time: 15m, alertname: KubeadmEtcdCheckStale}
      - {eval_time: 180m, alertname: KubeadmEtcdSnapshotStale}
      - {eval_time: 0m, alertname: KubeadmEtcdCertificateExpires}
      - eval_time: 16m
        alertname: KubeadmEtcdCheckStale
        exp_alerts:
          - exp_labels: {command: check, severity: warning}
            exp_annotations: {summary: "check has not reported for 15 minutes. See: journalctl -u kubeadm-etcd-check"}
      - eval_time: 181m
        alertname: KubeadmEtcdSnapshotStale
        exp_alerts:
          - exp_labels: {folder: /b, severity: warning}
            exp_annotations: {summary: "/b has no snapshot of the last 3 hours. See: journalctl -u kubeadm-etcd-snapshot"}
      - eval_time: 1m
        alertname: KubeadmEtcdCertificateExpires
        exp_alerts:
          - exp_labels: {source: /a.crt, severity: warning}
            exp_annotations: {summary: "/a.crt has less than 30 days left. Run: kubeadm-etcd check-expiration"}
  - name: a loss of data between two snapshots
    interval: 1m
    input_series:
      - {series: 'kubeadm_etcd_snapshot_setback{folder="/b"}', values: 0 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: KubeadmEtcdSnapshotSetback}
      - eval_time: 1m
        alertname: KubeadmEtcdSnapshotSetback
        exp_alerts:
          - exp_labels: {folder: /b, severity: critical}
            exp_annotations: {summary: "etcd has lost data between two snapshots. Run: kubeadm-etcd snapshot list /b"}
  - name: a backup that fails its verification, and one that is no longer verified
    interval: 1m
    input_series:
      - {series: 'kubeadm_etcd_snapshot_verified{path="/failed"}', values: 1 0}
      - {series: 'kubeadm_etcd_snapshot_verify_timestamp_seconds{path="/late"}', values: -172770 -172770}
    alert_rule_test:
      - {eval_time: 0m, alertname: KubeadmEtcdSnapshotUnverified}
      - eval_time: 1m
        alertname: KubeadmEtcdSnapshotUnverified
        exp_alerts:
          - exp_labels: {path: /failed, severity: critical}
            exp_annotations: {summary: "The newest backup is not known to work. Run: kubeadm-etcd snapshot verify /failed"}
          - exp_labels: {path: /late, severity: critical}
            exp_annotations: {summary: "The newest backup is not known to work. Run: kubeadm-etcd snapshot verify /late"}
