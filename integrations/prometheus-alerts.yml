# For the metrics that the timers beside this file write. The times assume their schedules.
groups:
  - name: kubeadm-etcd
    rules:
      - alert: KubeadmEtcdError
        expr: kubeadm_etcd_findings{severity="error"} > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.command }} finds {{ $labels.code }}. See: kubeadm-etcd explain {{ $labels.code }}"
      - alert: KubeadmEtcdWarning
        expr: kubeadm_etcd_findings{severity="warning"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.command }} finds {{ $labels.code }}. See: kubeadm-etcd explain {{ $labels.code }}"
      - alert: KubeadmEtcdCheckStale
        expr: time() - kubeadm_etcd_last_run_timestamp_seconds > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.command }} has not reported for 15 minutes. See: journalctl -u kubeadm-etcd-check"
      - alert: KubeadmEtcdEndpointDown
        expr: kubeadm_etcd_endpoint_healthy == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.endpoint }} serves no reads. On its host, run: kubeadm-etcd members check"
      - alert: KubeadmEtcdMemberDown
        expr: kubeadm_etcd_member_healthy == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "etcd member {{ $labels.member }} is not healthy. On its host, run: kubeadm-etcd members check"
      - alert: KubeadmEtcdNoQuorum
        expr: 2 * kubeadm_etcd_healthy_voters <= kubeadm_etcd_voters or kubeadm_etcd_has_leader == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "etcd has no quorum. Run: kubeadm-etcd members status"
      - alert: KubeadmEtcdAlarm
        expr: kubeadm_etcd_alarm == 1
        labels: {severity: critical}
        annotations:
          summary: "etcd has raised {{ $labels.alarm }}, and refuses writes. Run: kubeadm-etcd members status"
      - alert: KubeadmEtcdNearQuota
        expr: kubeadm_etcd_member_db_size_bytes / kubeadm_etcd_member_quota_bytes >= 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "etcd member {{ $labels.member }} has used {{ $value | humanizePercentage }} of its quota. Run: kubeadm-etcd members defrag"
      - alert: KubeadmEtcdCertificateExpires
        expr: kubeadm_etcd_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} has less than 30 days left. Run: kubeadm-etcd check-expiration"
      - alert: KubeadmEtcdSnapshotStale
        expr: time() - kubeadm_etcd_snapshot_timestamp_seconds > 3 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.folder }} has no snapshot of the last 3 hours. See: journalctl -u kubeadm-etcd-snapshot"
      - alert: KubeadmEtcdSnapshotSetback
        expr: kubeadm_etcd_snapshot_setback == 1
        labels: {severity: critical}
        annotations:
          summary: "etcd has lost data between two snapshots. Run: kubeadm-etcd snapshot list {{ $labels.folder }}"
      - alert: KubeadmEtcdSnapshotUnverified
        expr: kubeadm_etcd_snapshot_verified == 0 or time() - kubeadm_etcd_snapshot_verify_timestamp_seconds > 2 * 86400
        labels: {severity: critical}
        annotations:
          summary: "The newest backup is not known to work. Run: kubeadm-etcd snapshot verify {{ $labels.path }}"
