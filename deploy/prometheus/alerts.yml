# Needs Prometheus 2.42 or later, and the workers scraped by a job whose name begins with "olos".
# docs/runbook.md explains each threshold. Point runbook_url at your own copy of it.
#
# The labels job, namespace and consumer_group identify a deployment, and every rule keeps them.
#
# Only the current publisher exports estimates, so their rules drop the instance label and set
# keep_firing_for: a change of publisher neither restarts an alert nor resolves it.
groups:
  - name: olos-effects
    rules:
      - alert: OlosHarm
        # olos_decision_harm is 1 also while a data problem makes the verdict `unhealthy`.
        expr: |
          max by (job, namespace, consumer_group, experiment, outcome, arm) (
            olos_decision_harm{segment=""} or olos_verdict{verdict="harm", segment=""}
          ) == 1
        for: 15s
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: A treatment is doing harm.
          description: In {{ $labels.experiment }}, arm {{ $labels.arm }} makes {{ $labels.outcome }} worse than control does.
          runbook_url: docs/runbook.md#olosharm

      - alert: OlosSegmentHarm
        # OlosHarm covers the segments of an arm that harms the whole population.
        expr: |
          max by (job, namespace, consumer_group, experiment, outcome, arm, segment) (olos_decision_harm{segment!=""}) == 1
          unless on (job, namespace, consumer_group, experiment, outcome, arm) olos_decision_harm{segment=""} == 1
        for: 15s
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: A treatment is doing harm in a segment.
          description: In {{ $labels.experiment }}, arm {{ $labels.arm }} makes {{ $labels.outcome }} worse than control does for {{ $labels.segment }}.
          runbook_url: docs/runbook.md#olossegmentharm

      - alert: OlosDrift
        expr: max by (job, namespace, consumer_group, experiment, outcome, arm, kind) (olos_drift{segment=""}) > 0
        for: 15s
        keep_firing_for: 5m
        labels:
          severity: '{{ if eq $labels.kind "effect" }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: An experiment has drifted.
          description: In {{ $labels.experiment }}, {{ $labels.kind }} drift affects {{ $labels.outcome }} under arm {{ $labels.arm }}.
          runbook_url: docs/runbook.md#olosdrift

      - alert: OlosUnhealthy
        # Independent of the verdict, which may be `harm`. The excluded kinds have separate alerts.
        expr: max by (job, namespace, consumer_group, experiment, kind) (olos_problem{kind!~"incomplete|data_gap|stalled_source", segment=""}) == 1
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: An experiment has a data problem.
          description: "{{ $labels.experiment }} has a problem of kind {{ $labels.kind }}, so its estimates may be biased."
          runbook_url: docs/runbook.md#olosunhealthy

      - alert: OlosIncompleteMerge
        expr: max by (job, namespace, consumer_group, experiment) (olos_problem{kind="incomplete", segment=""}) == 1
        for: 5m
        keep_firing_for: 1m
        labels:
          severity: warning
        annotations:
          summary: An estimate excludes some partitions.
          description: Some partition of {{ $labels.experiment }} is missing from its estimate, or stale.
          runbook_url: docs/runbook.md#olosincompletemerge

      - alert: OlosStalledSource
        # A source that has never had an event counts as stalled for the first 10 minutes.
        expr: max by (job, namespace, consumer_group, experiment) (olos_problem{kind="stalled_source", segment=""}) == 1
        for: 12m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: An event join has stopped closing windows.
          description: The watermark of {{ $labels.experiment }} is held back, so new harm is not detected.
          runbook_url: docs/runbook.md#olosstalledsource

      - alert: OlosDataGap
        expr: max by (job, namespace, consumer_group, experiment) (olos_problem{kind="data_gap", segment=""}) == 1
        for: 1m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: Records expired before they were read.
          description: The estimates of {{ $labels.experiment }} lack records that the input topic no longer holds.
          runbook_url: docs/runbook.md#olosdatagap

  - name: olos-operations
    rules:
      - alert: OlosDown
        # In order: a group that was scraped in the last day and is not now, even if its targets have left service
        # discovery; targets that are all down, by consumer_group where that is a target label, else by job and
        # namespace; no target at all. `or on` omits a less specific alert when a more specific one exists.
        expr: |
          (
            group by (job, namespace, consumer_group) (last_over_time(olos_ready{consumer_group!=""}[1d]))
            unless group by (job, namespace, consumer_group) (olos_ready)
          )
          or max by (job, namespace, consumer_group) (up{job=~"olos.*", consumer_group!=""}) == 0
          or on (job, namespace) max by (job, namespace) (up{job=~"olos.*"}) == 0
          or on () absent(up{job=~"olos.*"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No worker of an olos deployment is up.
          description: Prometheus reaches no worker of this deployment, so harm is not monitored.
          runbook_url: docs/runbook.md#olosdown

      - alert: OlosStalled
        expr: sum without (partition) (olos_lag_messages) > 0 and rate(olos_messages_total[2m]) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A worker has stopped consuming.
          description: "{{ $labels.instance }} consumes nothing while its lag is {{ $value }} messages."
          runbook_url: docs/runbook.md#olosstalled

      - alert: OlosNotPublishing
        # `unless` also matches a deployment that has never published, whose timestamp series is absent.
        expr: |
          max by (job, namespace, consumer_group) (olos_ready)
          unless time() - max by (job, namespace, consumer_group) (olos_last_publish_timestamp_seconds) < 120
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: No estimates are being published.
          description: Workers are up, but Kafka has acknowledged no estimate for minutes.
          runbook_url: docs/runbook.md#olosnotpublishing

      - alert: OlosCheckpointFailing
        expr: increase(olos_checkpoint_failures_total[5m]) > 0
        for: 6m
        labels:
          severity: warning
        annotations:
          summary: A worker cannot store its state.
          description: Checkpoints from {{ $labels.instance }} keep failing, so a restart must reprocess the input.
          runbook_url: docs/runbook.md#oloscheckpointfailing

      - alert: OlosRejects
        expr: |
          sum by (job, namespace, consumer_group, experiment) (rate(olos_rejects_total[5m]))
          / ignoring (experiment) group_left ()
          sum by (job, namespace, consumer_group) (rate(olos_messages_total[5m]))
          > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Messages are being rejected.
          description: "{{ $labels.experiment }} rejects {{ $value | humanizePercentage }} of messages."
          runbook_url: docs/runbook.md#olosrejects
