---
# Alerting rules for the metrics that docs/reports.md describes.
groups:
  - name: lifeboat
    rules:
      - alert: LifeboatSilent
        expr: time() - lifeboat_run_timestamp_seconds > 2 * 3600
        labels: {severity: warning}
        annotations:
          summary: "No run has looked at {{ $labels.instance }} for two hours"
      - alert: LifeboatNeedsOperator
        expr: lifeboat_host_outcome{outcome=~"needs_operator|rolled_back"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} needs an operator; run the playbook status"
      - alert: LifeboatSandboxDown
        expr: lifeboat_sandbox_outcome{outcome=~"planned|deferred"} == 1 and ignoring (outcome) lifeboat_sandbox_healthy == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sandbox }} on {{ $labels.instance }} has waited half an hour for a repair"
      - alert: LifeboatRepairedOften
        expr: increase(lifeboat_sandbox_repairs_total{result="succeeded"}[6h]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sandbox }} on {{ $labels.instance }} keeps breaking"
      - alert: LifeboatBackupFailing
        expr: lifeboat_sandbox_backup_failing == 1
        labels: {severity: critical}
        annotations:
          summary: "The last {{ $labels.step }} of {{ $labels.sandbox }} on {{ $labels.instance }} failed"
      - alert: LifeboatBackupOld
        expr: time() - lifeboat_sandbox_last_backup_check_timestamp_seconds > 26 * 3600
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sandbox }} on {{ $labels.instance }} has no good backup from the last 26 hours"
      - alert: LifeboatUploadOld
        expr: time() - (lifeboat_sandbox_last_upload_timestamp_seconds > 0) > 50 * 3600
        labels: {severity: warning}
        annotations:
          summary: "Nothing of {{ $labels.sandbox }} on {{ $labels.instance }} has reached restic for two days"
      - alert: LifeboatNothingWatched
        expr: lifeboat_host_sandboxes == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The runs on {{ $labels.instance }} find no sandbox"
