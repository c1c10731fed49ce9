# Alerts for ncclwatch, for a scrape job that is named "ncclwatch". docs/monitoring.md explains them.
# Replace file:///usr/share/doc/ncclwatch/docs/runbook.md with an address that your pager can open.
groups:
  - name: ncclwatch-jobs
    rules:
      # Each node's alerts. The value is the start time of the daemon that raised it. If that daemon
      # is down or has been replaced, its alert stays for up to 5 minutes, so a restart pages nobody twice.
      # Another node's alert ends that, unless it knows less.
      # All of a target's labels are matched, since two clusters may have a node of the same name.
      - record: ncclwatch:alert:due
        expr: |
          ncclwatch_alert_info * ignoring (
            alert, route, job_key, uid, user, account, job_id, job_name, incident_id, reporter, kind, fault, cause,
            culprit, culprit_nodes, next_step, namespace, culprit_pod, reporter_exec
          ) group_left () ncclwatch_start_timestamp_seconds
          or (
            (ncclwatch:alert:due and last_over_time(ncclwatch_alert_info[5m]))
            unless on (job_key, alert) ncclwatch_alert_info{kind!="unknown"}
            unless on (job_key, alert, kind) ncclwatch_alert_info
            unless
            abs(ncclwatch:alert:due - ignoring (
              alert, route, job_key, uid, user, account, job_id, job_name, incident_id, reporter, kind, fault, cause,
              culprit, culprit_nodes, next_step, namespace, culprit_pod, reporter_exec
            ) group_left () ncclwatch_start_timestamp_seconds) < 1
          )

      # One series for a job, from a node that knows the cause if there is one.
      - record: ncclwatch:alert:best
        expr: |
          topk by (job_key, alert) (
            1, ncclwatch:alert:due{kind!="unknown"} or on (job_key, alert) ncclwatch:alert:due
          ) > bool 0

      # The verdict is in the annotations: as a label, a sharper one would be a second page.
      # The daemon keeps the labels as they were when the alert began. An overdue job is stalled, and then hung.
      # An alert that the daemon pushes has route="push", and is left to it.
      - alert: NcclJobHung
        expr: |
          max by (cluster, job_key, job_id, alert, uid, user, account, namespace, fault) (ncclwatch:alert:best{alert="hung"})
          and on (job_key, alert) ncclwatch:alert:due{route="rules"}
        labels:
          severity: critical
        annotations: &verdict
          summary: >-
            {{ range printf "ncclwatch:alert:best{job_key=%q,alert=%q}" $labels.job_key $labels.alert | query -}}
            Job {{ .Labels.job_id }}{{ with .Labels.job_name }} ({{ . }}){{ end }}: {{ .Labels.kind }};
            culprit: {{ .Labels.culprit }}{{ with .Labels.culprit_pod }} in pod {{ . }}{{ end }}
            {{- with .Labels.culprit_nodes }} on {{ . }}{{ end }}{{ end }}
          description: >-
            {{ range printf "ncclwatch:alert:best{job_key=%q,alert=%q}" $labels.job_key $labels.alert | query -}}
            Next: {{ .Labels.next_step }}.
            For the report, run{{ with .Labels.reporter_exec }}: {{ . }}{{ else }} on {{ .Labels.reporter }}:{{ end }}
            ncclwatch show {{ .Labels.incident_id }}{{ end }}
          job_id: >-
            {{ range printf "ncclwatch:alert:best{job_key=%q,alert=%q}" $labels.job_key $labels.alert | query -}}
            {{ .Labels.job_id }}{{ end }}
          kind: >-
            {{ range printf "ncclwatch:alert:best{job_key=%q,alert=%q}" $labels.job_key $labels.alert | query -}}
            {{ .Labels.kind }}{{ end }}
          cause: >-
            {{ range printf "ncclwatch:alert:best{job_key=%q,alert=%q}" $labels.job_key $labels.alert | query -}}
            {{ .Labels.cause }}{{ end }}
          culprit: >-
            {{ range printf "ncclwatch:alert:best{job_key=%q,alert=%q}" $labels.job_key $labels.alert | query -}}
            {{ .Labels.culprit }}{{ end }}
          node: >-
            {{ range printf "ncclwatch:alert:best{job_key=%q,alert=%q}" $labels.job_key $labels.alert | query -}}
            {{ .Labels.culprit_nodes }}{{ end }}
          next_step: >-
            {{ range printf "ncclwatch:alert:best{job_key=%q,alert=%q}" $labels.job_key $labels.alert | query -}}
            {{ .Labels.next_step }}{{ end }}
          runbook_url: >-
            {{ range printf "ncclwatch:alert:best{job_key=%q,alert=%q}" $labels.job_key $labels.alert | query -}}
            file:///usr/share/doc/ncclwatch/docs/runbook.md#{{ .Labels.kind }}{{ end }}

      - alert: NcclJobStalled
        expr: |
          max by (cluster, job_key, job_id, alert, uid, user, account, namespace, fault) (ncclwatch:alert:best{alert="stalled"})
          and on (job_key, alert) ncclwatch:alert:due{route="rules"}
        labels:
          severity: warning
        annotations: *verdict

      - alert: NcclJobStraggler
        expr: |
          max by (cluster, job_key, job_id, alert, uid, user, account, namespace, fault) (ncclwatch:alert:best{alert="straggler"})
          and on (job_key, alert) ncclwatch:alert:due{route="rules"}
        labels:
          severity: info
        annotations: *verdict

  - name: ncclwatch-fleet
    interval: 2m
    rules:
      # One user can stage any verdict, so it takes two.
      - alert: NcclRepeatOffender
        expr: |
          count by (cluster, culprit_node, gpu_uuid) (count by (cluster, culprit_node, gpu_uuid, user) (
            max_over_time(ncclwatch_incident_suspect_info{fault="infrastructure", gpu_uuid!=""}[7d])
          )) > 1
          or on (cluster, culprit_node)
          count by (cluster, culprit_node) (count by (cluster, culprit_node, user) (
            max_over_time(ncclwatch_incident_suspect_info{fault="infrastructure"}[7d])
          )) > 1
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.gpu_uuid }}{{ . }} of {{ end }}{{ $labels.culprit_node }} was blamed in the jobs of
            {{ $value }} users within a week
          description: On that node, ncclwatch list --since 7d gives the incidents.
          runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclrepeatoffender

  - name: ncclwatch-itself
    rules:
      - alert: NcclwatchDown
        expr: up{job="ncclwatch"} == 0 or absent(up{job="ncclwatch"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.instance }}ncclwatchd on {{ . }} does not answer
            {{- else }}Prometheus has no target in the job ncclwatch{{ end }}
          description: Jobs run on, but a hang may page nobody.
          runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchdown

      - alert: NcclwatchBlind
        expr: delta(ncclwatch_last_tick_timestamp_seconds[5m]) < 1
        for: 1m
        labels:
          severity: warning
          cause: detector
        annotations:
          summary: ncclwatchd on {{ $labels.instance }} has stopped judging its jobs
          description: Its log names the job that cannot be judged.
          runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchblind

      - alert: NcclwatchBlind
        expr: count without (job_slot, local_rank) (ncclwatch_rank_not_observed > 0)
        for: 10m
        labels:
          severity: warning
          cause: ranks
        annotations:
          summary: ncclwatchd on {{ $labels.instance }} sees only part of what {{ $value }} ranks do
          description: On that node, ncclwatch status says what is not observed, and why.
          runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchblind

      # A client that never says hello is no agent.
      - alert: NcclwatchBlind
        expr: sum without (reason) (increase(ncclwatch_refused_agents_total{reason!="no_hello"}[15m])) > 0
        labels:
          severity: warning
          cause: agents
        annotations:
          summary: ncclwatchd on {{ $labels.instance }} turns agents away
          description: Their jobs are not watched. ncclwatch_refused_agents_total has the reason.
          runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchblind

      - alert: NcclwatchBlind
        expr: ncclwatch_cluster_connected == 0
        for: 5m
        labels:
          severity: warning
          cause: etcd
        annotations:
          summary: ncclwatchd on {{ $labels.instance }} cannot reach etcd
          description: It judges only its own ranks. On that node, ncclwatch status says why.
          runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchblind

      - alert: NcclwatchBlind
        expr: ncclwatch_kubernetes_connected == 0
        for: 5m
        labels:
          severity: warning
          cause: kubernetes
        annotations:
          summary: ncclwatchd on {{ $labels.instance }} cannot reach the {{ $labels.to }} of Kubernetes
          description: New pods may not be watched. Its log says why.
          runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchblind

      # It needs dcgm-exporter. Jobs that use no NCCL count too, so it is only for information.
      - alert: NcclwatchBlind
        expr: |
          count by (cluster, Hostname) (
            max by (cluster, Hostname, UUID) (DCGM_FI_DEV_GPU_UTIL) > 10
            unless on (UUID) label_replace(ncclwatch_rank_info, "UUID", "$1", "gpu_uuid", "(.+)")
          ) > 1
        for: 1h
        labels:
          severity: info
          cause: gpus
        annotations:
          summary: "{{ $value }} busy GPUs of {{ $labels.Hostname }} have no watched rank"
          description: Their jobs lack the agent, or use no NCCL.
          runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchblind

      # Both are tried again every 2 s, so a few failures are no loss.
      - alert: NcclwatchFailing
        expr: increase(ncclwatch_alert_push_failures_total[10m]) > 10
        labels:
          severity: warning
          cause: pushes
        annotations:
          summary: ncclwatchd on {{ $labels.instance }} cannot push alerts to {{ $labels.alertmanager }}
          description: Its log says why.
          runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchfailing

      - alert: NcclwatchFailing
        expr: increase(ncclwatch_dump_write_failures_total[10m]) > 10
        labels:
          severity: warning
          cause: dumps
        annotations:
          summary: ncclwatchd on {{ $labels.instance }} cannot store dumps
          description: Its log says why.
          runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchfailing
