# For promtool test rules. Samples are a minute apart.
rule_files:
  - ../../../deploy/prometheus/ncclwatch.rules.yml
evaluation_interval: 1m

tests:
  - name: a hung job pages, with the same labels when the verdict sharpens, and resolves at once
    interval: 1m
    input_series:
      - &running
        series: ncclwatch_start_timestamp_seconds{job="ncclwatch", instance="a"}
        values: 1000x20
      - series: &host_stuck ncclwatch_alert_info{job="ncclwatch", instance="a", alert="hung", route="rules", job_key="k",
          uid="7", job_id="48211", job_name="llama", incident_id="first", reporter="gpu-01", kind="host_stuck",
          fault="job", cause="it sleeps", culprit="rank 37", culprit_nodes="gpu-05", next_step="read its stack"}
        values: _ 1 stale
      - series: ncclwatch_alert_info{job="ncclwatch", instance="a", alert="hung", route="rules", job_key="k",
          uid="7", job_id="48211", incident_id="first", reporter="gpu-01", kind="transport_stuck", fault="job",
          culprit="none", next_step="restart"}
        values: _ _ 1 stale
    alert_rule_test:
      - {eval_time: 0m, alertname: NcclJobHung}
      - eval_time: 1m
        alertname: NcclJobHung
        exp_alerts: &page
          - exp_labels: &page_labels {severity: critical, alert: hung, job_key: k, uid: "7", fault: job, job_id: "48211"}
            exp_annotations:
              summary: "Job 48211 (llama): host_stuck; culprit: rank 37 on gpu-05"
              description: "Next: read its stack. For the report, run on gpu-01: ncclwatch show first"
              job_id: "48211"
              kind: host_stuck
              cause: it sleeps
              culprit: rank 37
              node: gpu-05
              next_step: read its stack
              runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#host_stuck
      - {eval_time: 1m, alertname: NcclJobStalled}
      - eval_time: 2m
        alertname: NcclJobHung
        exp_alerts:
          - exp_labels: *page_labels
            exp_annotations:
              summary: "Job 48211: transport_stuck; culprit: none"
              description: "Next: restart. For the report, run on gpu-01: ncclwatch show first"
              job_id: "48211"
              kind: transport_stuck
              cause: ""
              culprit: none
              node: ""
              next_step: restart
              runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#transport_stuck
      - {eval_time: 3m, alertname: NcclJobHung}

  - name: a page for pods has their namespace, the culprit's pod and the command, and a lost runtime warns
    interval: 1m
    input_series:
      - *running
      - series: ncclwatch_alert_info{job="ncclwatch", instance="a", alert="hung", route="rules", job_key="k",
          namespace="team-a", job_id="team-a/train", incident_id="first", reporter="gpu-01", kind="host_stuck",
          reporter_exec="kubectl -n ncclwatch exec ncclwatch-7lpbm --", fault="job", cause="it sleeps",
          culprit="rank 1", culprit_pod="train-1-x774w", culprit_nodes="gpu-05", next_step="read its stack"}
        values: 1x3
      - {series: 'ncclwatch_kubernetes_connected{instance="a", to="runtime"}', values: 0x9}
      - {series: 'ncclwatch_kubernetes_connected{instance="a", to="api"}', values: 0 0 1x7}
    alert_rule_test:
      - eval_time: 1m
        alertname: NcclJobHung
        exp_alerts:
          - exp_labels: {severity: critical, alert: hung, job_key: k, namespace: team-a, fault: job, job_id: team-a/train}
            exp_annotations:
              summary: "Job team-a/train: host_stuck; culprit: rank 1 in pod train-1-x774w on gpu-05"
              description: "Next: read its stack. For the report, run:
                kubectl -n ncclwatch exec ncclwatch-7lpbm -- ncclwatch show first"
              job_id: team-a/train
              kind: host_stuck
              cause: it sleeps
              culprit: rank 1
              node: gpu-05
              next_step: read its stack
              runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#host_stuck
      - eval_time: 6m
        alertname: NcclwatchBlind
        exp_alerts:
          - exp_labels: {severity: warning, cause: kubernetes, instance: a, to: runtime}
            exp_annotations:
              summary: ncclwatchd on a cannot reach the runtime of Kubernetes
              description: New pods may not be watched. Its log says why.
              runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchblind

  - name: two nodes make one page, in the words of the one that knows the cause
    interval: 1m
    input_series:
      - *running
      - {series: *host_stuck, values: 1x3}
      - series: ncclwatch_start_timestamp_seconds{job="ncclwatch", instance="b"}
        values: 2000x3
      - series: ncclwatch_alert_info{job="ncclwatch", instance="b", alert="hung", route="rules", job_key="k",
          uid="7", job_id="another-pod", kind="unknown", fault="unknown"}
        values: 1x3
    alert_rule_test:
      - {eval_time: 2m, alertname: NcclJobHung, exp_alerts: *page}

  - name: a page lasts through a restart, until the new daemon has raised and ended it
    interval: 1m
    input_series:
      - series: ncclwatch_start_timestamp_seconds{job="ncclwatch", instance="a"}
        values: 1000 1000 stale 1200x5
      - {series: *host_stuck, values: 1 1 stale _ 1 stale}
    alert_rule_test:
      - {eval_time: 2m, alertname: NcclJobHung, exp_alerts: *page}
      - {eval_time: 3m, alertname: NcclJobHung, exp_alerts: *page}
      - {eval_time: 4m, alertname: NcclJobHung, exp_alerts: *page}
      - {eval_time: 5m, alertname: NcclJobHung}

  - name: a page stays the same if the node that does not know the cause is back first
    interval: 1m
    input_series:
      - {series: 'ncclwatch_start_timestamp_seconds{job="ncclwatch", instance="a"}', values: 1000 1000 stale _ 2000x3}
      - {series: *host_stuck, values: 1 1 stale _ 1 stale}
      - {series: 'ncclwatch_start_timestamp_seconds{job="ncclwatch", instance="b"}', values: 1000 1000 stale 2000x4}
      - series: ncclwatch_alert_info{job="ncclwatch", instance="b", alert="hung", route="rules", job_key="k",
          uid="7", job_id="48211", kind="unknown", fault="unknown"}
        values: 1 1 stale 1 1 stale
    alert_rule_test:
      - {eval_time: 3m, alertname: NcclJobHung, exp_alerts: *page}
      - {eval_time: 4m, alertname: NcclJobHung, exp_alerts: *page}
      - {eval_time: 5m, alertname: NcclJobHung}

  - name: the page of a daemon that stays down ends after five minutes
    interval: 1m
    input_series:
      - series: ncclwatch_start_timestamp_seconds{job="ncclwatch", instance="a"}
        values: 1000 1000 stale
      - {series: *host_stuck, values: 1 1 stale}
    alert_rule_test:
      - {eval_time: 5m, alertname: NcclJobHung, exp_alerts: *page}
      - {eval_time: 7m, alertname: NcclJobHung}

  - name: a restart does not bring back a page that has ended
    interval: 1m
    input_series:
      - series: ncclwatch_start_timestamp_seconds{job="ncclwatch", instance="a"}
        values: 1000 1000 stale 1200
      - {series: *host_stuck, values: 1 stale}
    alert_rule_test:
      - {eval_time: 2m, alertname: NcclJobHung}
      - {eval_time: 3m, alertname: NcclJobHung}

  - name: what the daemon pushes is left to it, and still shows on the dashboards
    interval: 1m
    input_series:
      - *running
      - series: ncclwatch_alert_info{job="ncclwatch", instance="a", alert="hung", route="push", job_key="k"}
        values: 1x3
    alert_rule_test:
      - {eval_time: 2m, alertname: NcclJobHung}
    promql_expr_test:
      - {eval_time: 2m, expr: "sum(ncclwatch:alert:best)", exp_samples: [{labels: "{}", value: 1}]}

  - name: a stall is a warning and a straggler is for information
    interval: 1m
    input_series:
      - *running
      - series: ncclwatch_alert_info{job="ncclwatch", instance="a", alert="stalled", route="rules", job_key="k"}
        values: 1 stale
      - series: ncclwatch_alert_info{job="ncclwatch", instance="a", alert="straggler", route="rules", job_key="k"}
        values: _ 1 stale
    promql_expr_test:
      - eval_time: 0m
        expr: ALERTS{job_key="k"}
        exp_samples:
          - labels: ALERTS{alertname="NcclJobStalled", alertstate="firing", severity="warning", alert="stalled", job_key="k"}
            value: 1
      - eval_time: 1m
        expr: ALERTS{job_key="k"}
        exp_samples:
          - labels: ALERTS{alertname="NcclJobStraggler", alertstate="firing", severity="info", alert="straggler", job_key="k"}
            value: 1
      - {eval_time: 2m, expr: 'ALERTS{job_key="k"}'}

  - name: an overdue job warns, and later pages
    interval: 1m
    input_series:
      - *running
      - series: ncclwatch_alert_info{job="ncclwatch", instance="a", alert="stalled", route="rules", job_key="k",
          kind="overdue", fault="unknown"}
        values: _ 1 stale
      - series: ncclwatch_alert_info{job="ncclwatch", instance="a", alert="hung", route="rules", job_key="k",
          uid="7", job_id="48211", incident_id="first", reporter="gpu-01", kind="overdue", fault="job",
          culprit="rank 0", culprit_nodes="gpu-05", next_step="ask the owner"}
        values: _ _ 1 stale
    promql_expr_test:
      - {eval_time: 0m, expr: 'ALERTS{job_key="k"}'}
      - eval_time: 1m
        expr: ALERTS{job_key="k"}
        exp_samples:
          - labels: ALERTS{alertname="NcclJobStalled", alertstate="firing", severity="warning", alert="stalled",
              job_key="k", fault="unknown"}
            value: 1
    alert_rule_test:
      - eval_time: 2m
        alertname: NcclJobHung
        exp_alerts:
          - exp_labels: *page_labels
            exp_annotations:
              summary: "Job 48211: overdue; culprit: rank 0 on gpu-05"
              description: "Next: ask the owner. For the report, run on gpu-01: ncclwatch show first"
              job_id: "48211"
              kind: overdue
              cause: ""
              culprit: rank 0
              node: gpu-05
              next_step: ask the owner
              runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#overdue

  - name: a daemon that stays down warns, and one that restarts does not
    interval: 1m
    input_series:
      - {series: 'up{job="ncclwatch", instance="a"}', values: 1 0x10}
      - {series: 'up{job="ncclwatch", instance="b"}', values: 1 0 0 1x10}
      - {series: 'up{job="node", instance="c"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: NcclwatchDown}
      - eval_time: 7m
        alertname: NcclwatchDown
        exp_alerts:
          - exp_labels: {severity: warning, job: ncclwatch, instance: a}
            exp_annotations:
              summary: ncclwatchd on a does not answer
              description: Jobs run on, but a hang may page nobody.
              runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchdown

  - name: so does a scrape job that is missing
    interval: 1m
    input_series:
      - {series: 'up{job="misspelt", instance="a"}', values: 1x10}
    alert_rule_test:
      - eval_time: 7m
        alertname: NcclwatchDown
        exp_alerts:
          - exp_labels: {severity: warning, job: ncclwatch}
            exp_annotations:
              summary: Prometheus has no target in the job ncclwatch
              description: Jobs run on, but a hang may page nobody.
              runbook_url: file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchdown

  - name: each kind of blindness warns on node a, and none on the healthy node b
    interval: 1m
    input_series:
      - {series: 'ncclwatch_last_tick_timestamp_seconds{instance="a"}', values: 1000x15}
      - {series: 'ncclwatch_last_tick_timestamp_seconds{instance="b"}', values: 1000+60x15}
      - {series: 'ncclwatch_rank_not_observed{instance="a", job_slot="0", local_rank="0"}', values: 1x15}
      - {series: 'ncclwatch_rank_not_observed{instance="a", job_slot="0", local_rank="1"}', values: 3x15}
      - {series: 'ncclwatch_rank_not_observed{instance="b", job_slot="0", local_rank="0"}', values: 0x15}
      - {series: 'ncclwatch_refused_agents_total{instance="a", reason="newer_version"}', values: 0x5 8x10}
      - {series: 'ncclwatch_refused_agents_total{instance="b", reason="no_hello"}', values: 0+1x15}
      - {series: 'ncclwatch_cluster_connected{instance="a"}', values: 0x15}
      - {series: 'ncclwatch_cluster_connected{instance="b"}', values: 1x9 0 0 0 1}
    alert_rule_test:
      - eval_time: 12m
        alertname: NcclwatchBlind
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cause: detector}
            exp_annotations:
              summary: ncclwatchd on a has stopped judging its jobs
              description: Its log names the job that cannot be judged.
              runbook_url: &blind file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclwatchblind
          - exp_labels: {severity: warning, instance: a, cause: ranks}
            exp_annotations:
              summary: ncclwatchd on a sees only part of what 2 ranks do
              description: On that node, ncclwatch status says what is not observed, and why.
              runbook_url: *blind
          - exp_labels: {severity: warning, instance: a, cause: agents}
            exp_annotations:
              summary: ncclwatchd on a turns agents away
              description: Their jobs are not watched. ncclwatch_refused_agents_total has the reason.
              runbook_url: *blind
          - exp_labels: {severity: warning, instance: a, cause: etcd}
            exp_annotations:
              summary: ncclwatchd on a cannot reach etcd
              description: It judges only its own ranks. On that node, ncclwatch status says why.
              runbook_url: *blind

  - name: a node's name may repeat in another cluster
    interval: 1m
    input_series:
      - {series: 'ncclwatch_start_timestamp_seconds{job="ncclwatch", instance="a", cluster="x"}', values: 1000x3}
      - {series: 'ncclwatch_start_timestamp_seconds{job="ncclwatch", instance="a", cluster="y"}', values: 2000x3}
      - series: ncclwatch_alert_info{job="ncclwatch", instance="a", cluster="y", alert="hung", route="rules",
          job_key="k", user="ann", account="vision"}
        values: 1 1 stale
    promql_expr_test:
      - eval_time: 1m
        expr: ALERTS{job_key="k"}
        exp_samples:
          - labels: ALERTS{alertname="NcclJobHung", alertstate="firing", severity="critical", alert="hung",
              job_key="k", cluster="y", user="ann", account="vision"}
            value: 1
      - {eval_time: 2m, expr: 'ALERTS{job_key="k"}'}

  - name: hardware that fails two users is named, and neither one user's hangs nor their own bugs count
    interval: 1m
    input_series:
      - {series: 'ncclwatch_incident_suspect_info{culprit_node="a", gpu_uuid="G1", user="ann", fault="infrastructure"}', values: 1}
      - {series: 'ncclwatch_incident_suspect_info{culprit_node="a", gpu_uuid="G1", user="bo", fault="infrastructure"}', values: _x20 1}
      - {series: 'ncclwatch_incident_suspect_info{culprit_node="b", gpu_uuid="G2", user="ann", fault="infrastructure"}', values: 1}
      - {series: 'ncclwatch_incident_suspect_info{culprit_node="b", user="bo", fault="infrastructure"}', values: 1}
      - {series: 'ncclwatch_incident_suspect_info{culprit_node="c", user="ann", fault="infrastructure", incident_id="1"}', values: 1}
      - {series: 'ncclwatch_incident_suspect_info{culprit_node="c", user="ann", fault="infrastructure", incident_id="2"}', values: 1}
      - {series: 'ncclwatch_incident_suspect_info{culprit_node="c", user="bo", fault="job"}', values: 1}
    alert_rule_test:
      - eval_time: 30m
        alertname: NcclRepeatOffender
        exp_alerts:
          - exp_labels: {severity: warning, culprit_node: a, gpu_uuid: G1}
            exp_annotations:
              summary: G1 of a was blamed in the jobs of 2 users within a week
              description: &list On that node, ncclwatch list --since 7d gives the incidents.
              runbook_url: &offender file:///usr/share/doc/ncclwatch/docs/runbook.md#ncclrepeatoffender
          - exp_labels: {severity: warning, culprit_node: b}
            exp_annotations:
              summary: b was blamed in the jobs of 2 users within a week
              description: *list
              runbook_url: *offender

  - name: pushes and dumps that keep failing warn, and so do busy GPUs with no rank, all on node a alone
    interval: 1m
    input_series:
      - {series: 'ncclwatch_alert_push_failures_total{instance="a", alertmanager="am"}', values: 0+30x70}
      - {series: 'ncclwatch_alert_push_failures_total{instance="b", alertmanager="am"}', values: 0x60 2x10}
      - {series: 'ncclwatch_dump_write_failures_total{instance="a"}', values: 0+30x70}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{Hostname="a", UUID="G1"}', values: 99x70}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{Hostname="a", UUID="G2"}', values: 99x70}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{Hostname="b", UUID="G3"}', values: 99x70}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{Hostname="b", UUID="G4"}', values: 99x70}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{Hostname="b", UUID="G5"}', values: 0x70}
      - {series: 'ncclwatch_rank_info{instance="b", gpu_uuid="G3"}', values: 1x70}
    promql_expr_test:
      - eval_time: 65m
        expr: count by (alertname, cause, instance, Hostname) (ALERTS{alertname=~"NcclwatchFailing|NcclwatchBlind"})
        exp_samples:
          - {labels: '{alertname="NcclwatchFailing", cause="pushes", instance="a"}', value: 1}
          - {labels: '{alertname="NcclwatchFailing", cause="dumps", instance="a"}', value: 1}
          - {labels: '{alertname="NcclwatchBlind", cause="gpus", Hostname="a"}', value: 1}
