# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - name: harm pages once, through a change of publisher, and resolves when it ends
    interval: 1m
    input_series:
      - series: olos_verdict{job="olos", instance="a", experiment="e", outcome="y", arm="b", verdict="harm"}
        values: 0 0 1 1 stale
      - series: olos_verdict{job="olos", instance="b", experiment="e", outcome="y", arm="b", verdict="harm"}
        values: _x6 1 1 0x10
    alert_rule_test:
      - { eval_time: 1m, alertname: OlosHarm }
      - eval_time: 3m
        alertname: OlosHarm
        exp_alerts: &harm
          - exp_labels: { job: olos, experiment: e, outcome: "y", arm: b, severity: critical }
            exp_annotations: &harm_annotations
              summary: A treatment is doing harm.
              description: In e, arm b makes y worse than control does.
              runbook_url: docs/runbook.md#olosharm
      - { eval_time: 5m, alertname: OlosHarm, exp_alerts: *harm }
      - { eval_time: 6m, alertname: OlosHarm, exp_alerts: *harm }
      - { eval_time: 15m, alertname: OlosHarm }

  - name: OlosHarm ignores a benefit and a segment's harm
    interval: 1m
    input_series:
      - series: olos_verdict{job="olos", experiment="e", outcome="y", arm="b", verdict="benefit"}
        values: 1x10
      - series: olos_verdict{job="olos", experiment="e", outcome="y", arm="b", segment="s=1", verdict="harm"}
        values: 1x10
    alert_rule_test:
      - { eval_time: 10m, alertname: OlosHarm }

  - name: drift of the effect pages, and other drift warns
    interval: 1m
    input_series:
      - series: olos_drift{job="olos", instance="a", experiment="e", outcome="y", arm="b", kind="effect"}
        values: 0 0 1 1
      - series: olos_drift{job="olos", instance="a", experiment="e", outcome="y", arm="b", kind="covariate"}
        values: 0 0 1 1
    alert_rule_test:
      - { eval_time: 1m, alertname: OlosDrift }
      - eval_time: 3m
        alertname: OlosDrift
        exp_alerts:
          - exp_labels: { job: olos, experiment: e, outcome: "y", arm: b, kind: effect, severity: critical }
            exp_annotations:
              summary: An experiment has drifted.
              description: In e, effect drift affects y under arm b.
              runbook_url: docs/runbook.md#olosdrift
          - exp_labels: { job: olos, experiment: e, outcome: "y", arm: b, kind: covariate, severity: warning }
            exp_annotations:
              summary: An experiment has drifted.
              description: In e, covariate drift affects y under arm b.
              runbook_url: docs/runbook.md#olosdrift

  - name: a persistent problem warns once for all outcomes, and a transient one does not
    interval: 1m
    input_series:
      - series: olos_problem{job="olos", experiment="e", outcome="y", arm="b", kind="overlap"}
        values: 1 1 1 0x6 1x10
      - series: olos_problem{job="olos", experiment="e", outcome="z", arm="b", kind="overlap"}
        values: 0x9 1x10
    alert_rule_test:
      - { eval_time: 6m, alertname: OlosUnhealthy }
      - eval_time: 16m
        alertname: OlosUnhealthy
        exp_alerts:
          - exp_labels: { job: olos, experiment: e, kind: overlap, severity: warning }
            exp_annotations: &overlap
              summary: An experiment has a data problem.
              description: e has a problem of kind overlap, so its estimates may be biased.
              runbook_url: docs/runbook.md#olosunhealthy

  - name: a partition that stays missing warns, and a rebalance does not
    interval: 1m
    input_series:
      - series: olos_problem{job="olos", experiment="e", outcome="y", arm="b", kind="incomplete"}
        values: 1 1 0x7 1x10
    alert_rule_test:
      - { eval_time: 6m, alertname: OlosIncompleteMerge }
      - { eval_time: 16m, alertname: OlosUnhealthy }
      - eval_time: 16m
        alertname: OlosIncompleteMerge
        exp_alerts:
          - exp_labels: { job: olos, experiment: e, severity: warning }
            exp_annotations:
              summary: An estimate excludes some partitions.
              description: Some partition of e is missing from its estimate, or stale.
              runbook_url: docs/runbook.md#olosincompletemerge

  - name: a stalled source pages, and a wait for a source's first event does not
    interval: 1m
    input_series:
      - series: olos_problem{job="olos", experiment="e", outcome="y", arm="b", kind="stalled_source"}
        values: 1x10 0x3 1x15
    alert_rule_test:
      - { eval_time: 10m, alertname: OlosStalledSource }
      - { eval_time: 28m, alertname: OlosUnhealthy }
      - eval_time: 28m
        alertname: OlosStalledSource
        exp_alerts:
          - exp_labels: { job: olos, experiment: e, severity: critical }
            exp_annotations:
              summary: An event join has stopped closing windows.
              description: The watermark of e is held back, so new harm is not detected.
              runbook_url: docs/runbook.md#olosstalledsource

  - name: a gap in the input warns
    interval: 1m
    input_series:
      - series: olos_problem{job="olos", experiment="e", outcome="y", arm="b", kind="data_gap"}
        values: 0x4 1x10
    alert_rule_test:
      - { eval_time: 4m, alertname: OlosDataGap }
      - { eval_time: 14m, alertname: OlosUnhealthy }
      - eval_time: 7m
        alertname: OlosDataGap
        exp_alerts:
          - exp_labels: { job: olos, experiment: e, severity: warning }
            exp_annotations:
              summary: Records expired before they were read.
              description: The estimates of e lack records that the input topic no longer holds.
              runbook_url: docs/runbook.md#olosdatagap

  - name: losing one worker does not page, and losing the last does, even if its target disappears
    interval: 1m
    input_series:
      - series: up{job="olos", instance="a"}
        values: 1 0x20
      - series: up{job="olos", instance="b"}
        values: 1x9 stale
    alert_rule_test:
      - { eval_time: 9m, alertname: OlosDown }
      - eval_time: 13m
        alertname: OlosDown
        exp_alerts:
          - exp_labels: { job: olos, severity: critical }
            exp_annotations: &down
              summary: No worker of an olos deployment is up.
              description: Prometheus reaches no worker of this deployment, so harm is not monitored.
              runbook_url: docs/runbook.md#olosdown

  - name: a stalled worker pages, and an idle or a busy one does not
    interval: 1m
    input_series:
      - { series: 'olos_lag_messages{job="olos", instance="stalled", partition="0"}', values: 40x20 }
      - { series: 'olos_messages_total{job="olos", instance="stalled"}', values: 0+100x9 900x10 }
      - { series: 'olos_lag_messages{job="olos", instance="idle", partition="1"}', values: 0x20 }
      - { series: 'olos_messages_total{job="olos", instance="idle"}', values: 900x20 }
      - { series: 'olos_lag_messages{job="olos", instance="busy", partition="2"}', values: 40x20 }
      - { series: 'olos_messages_total{job="olos", instance="busy"}', values: 0+100x20 }
    alert_rule_test:
      - { eval_time: 12m, alertname: OlosStalled }
      - eval_time: 18m
        alertname: OlosStalled
        exp_alerts:
          - exp_labels: { job: olos, instance: stalled, severity: critical }
            exp_annotations:
              summary: A worker has stopped consuming.
              description: stalled consumes nothing while its lag is 40 messages.
              runbook_url: docs/runbook.md#olosstalled

  - name: missing estimates page before the first and after the last, and one publisher suffices
    interval: 1m
    input_series:
      - { series: 'olos_ready{job="olos", instance="a"}', values: 0x4 1x25 }
      - { series: 'olos_ready{job="olos", instance="b", node="other"}', values: 1x30 }
      - series: olos_last_publish_timestamp_seconds{job="olos", instance="a"}
        values: _x5 300+60x10 900x15
    alert_rule_test:
      - eval_time: 4m
        alertname: OlosNotPublishing
        exp_alerts: &not_publishing_alerts
          - exp_labels: { job: olos, severity: critical }
            exp_annotations: &not_publishing
              summary: No estimates are being published.
              description: Workers are up, but Kafka has acknowledged no estimate for minutes.
              runbook_url: docs/runbook.md#olosnotpublishing
      - { eval_time: 15m, alertname: OlosNotPublishing }
      - { eval_time: 21m, alertname: OlosNotPublishing, exp_alerts: *not_publishing_alerts }

  - name: repeated failures to checkpoint warn, and a single one does not
    interval: 1m
    input_series:
      - series: olos_checkpoint_failures_total{job="olos", instance="a"}
        values: 0 0 1x12 2+2x10
    alert_rule_test:
      - { eval_time: 5m, alertname: OlosCheckpointFailing }
      - { eval_time: 9m, alertname: OlosCheckpointFailing }
      - eval_time: 23m
        alertname: OlosCheckpointFailing
        exp_alerts:
          - exp_labels: { job: olos, instance: a, severity: warning }
            exp_annotations:
              summary: A worker cannot store its state.
              description: Checkpoints from a keep failing, so a restart must reprocess the input.
              runbook_url: docs/runbook.md#oloscheckpointfailing

  - name: the rejection ratio covers all workers' messages, and a low ratio does not warn
    interval: 1m
    input_series:
      - { series: 'olos_messages_total{job="olos", instance="a"}', values: 0+1000x20 }
      - { series: 'olos_messages_total{job="olos", instance="b"}', values: 0+1000x20 }
      - { series: 'olos_rejects_total{job="olos", instance="a", experiment="e", reason="empty"}', values: 0+60x20 }
      - { series: 'olos_rejects_total{job="olos", instance="b", experiment="e", reason="too_large"}', values: 0+40x20 }
      - { series: 'olos_rejects_total{job="olos", instance="a", experiment="f", reason="empty"}', values: 0+15x20 }
    alert_rule_test:
      - { eval_time: 5m, alertname: OlosRejects }
      - eval_time: 15m
        alertname: OlosRejects
        exp_alerts:
          - exp_labels: { job: olos, experiment: e, severity: warning }
            exp_annotations: &rejects
              summary: Messages are being rejected.
              description: e rejects 5% of messages.
              runbook_url: docs/runbook.md#olosrejects

  - name: a harmful interval pages while the verdict is unhealthy, and the problem warns under either verdict
    interval: 1m
    input_series:
      - { series: 'olos_decision_harm{job="olos", experiment="e", outcome="y", arm="b"}', values: 0 0 1x20 }
      - series: olos_verdict{job="olos", experiment="e", outcome="y", arm="b", verdict="unhealthy"}
        values: 1x9 0x12
      - series: olos_verdict{job="olos", experiment="e", outcome="y", arm="b", verdict="harm"}
        values: 0x9 1x12
      - { series: 'olos_problem{job="olos", experiment="e", outcome="y", arm="b", kind="overlap"}', values: 1x22 }
    alert_rule_test:
      - { eval_time: 1m, alertname: OlosHarm }
      - { eval_time: 3m, alertname: OlosHarm, exp_alerts: *harm }
      - { eval_time: 20m, alertname: OlosHarm, exp_alerts: *harm }
      - eval_time: 20m
        alertname: OlosUnhealthy
        exp_alerts:
          - { exp_labels: { job: olos, experiment: e, kind: overlap, severity: warning }, exp_annotations: *overlap }

  - name: a segment's harm pages until OlosHarm covers it
    interval: 1m
    input_series:
      - { series: 'olos_decision_harm{job="olos", experiment="e", outcome="y", arm="b"}', values: 0x5 1x10 }
      - series: olos_decision_harm{job="olos", experiment="e", outcome="y", arm="b", segment="s=1"}
        values: 0 0 1x14
    alert_rule_test:
      - { eval_time: 1m, alertname: OlosSegmentHarm }
      - eval_time: 3m
        alertname: OlosSegmentHarm
        exp_alerts:
          - exp_labels: { job: olos, experiment: e, outcome: "y", arm: b, segment: s=1, severity: critical }
            exp_annotations:
              summary: A treatment is doing harm in a segment.
              description: In e, arm b makes y worse than control does for s=1.
              runbook_url: docs/runbook.md#olossegmentharm
      - { eval_time: 15m, alertname: OlosSegmentHarm }
      - { eval_time: 15m, alertname: OlosHarm, exp_alerts: *harm }

  - name: two groups with one experiment name alert separately, whatever the target label `group` is
    interval: 1m
    input_series:
      - series: olos_decision_harm{job="olos", group="web", consumer_group="g", experiment="e", outcome="y", arm="b"}
        values: 1x5
      - series: olos_decision_harm{job="olos", group="web", consumer_group="h", experiment="e", outcome="y", arm="b"}
        values: 1x5
    alert_rule_test:
      - eval_time: 3m
        alertname: OlosHarm
        exp_alerts:
          - exp_labels: { job: olos, consumer_group: g, experiment: e, outcome: "y", arm: b, severity: critical }
            exp_annotations: *harm_annotations
          - exp_labels: { job: olos, consumer_group: h, experiment: e, outcome: "y", arm: b, severity: critical }
            exp_annotations: *harm_annotations

  - name: a deployment that is down or has left service discovery pages once while another is up
    interval: 1m
    input_series:
      - { series: 'up{job="olos", namespace="staging", instance="a"}', values: 1x60 }
      - { series: 'olos_ready{job="olos", namespace="staging", instance="a", consumer_group="g"}', values: 1x60 }
      # Down, in another namespace.
      - { series: 'up{job="olos", namespace="prod", instance="b"}', values: 1x4 0x55 }
      - { series: 'olos_ready{job="olos", namespace="prod", instance="b", consumer_group="g"}', values: 1x4 stale }
      # Down, in the same namespace.
      - { series: 'up{job="olos", namespace="staging", instance="c"}', values: 1x4 0x55 }
      - { series: 'olos_ready{job="olos", namespace="staging", instance="c", consumer_group="h"}', values: 1x4 stale }
      # Removed from service discovery, in another job.
      - { series: 'up{job="olos-eu", namespace="staging", instance="d"}', values: 1x4 stale }
      - { series: 'olos_ready{job="olos-eu", namespace="staging", instance="d", consumer_group="g"}', values: 1x4 stale }
    alert_rule_test:
      - { eval_time: 6m, alertname: OlosDown }
      - eval_time: 8m
        alertname: OlosDown
        exp_alerts: &three_down
          - { exp_labels: { job: olos, namespace: prod, consumer_group: g, severity: critical }, exp_annotations: *down }
          - { exp_labels: { job: olos, namespace: staging, consumer_group: h, severity: critical }, exp_annotations: *down }
          - { exp_labels: { job: olos-eu, namespace: staging, consumer_group: g, severity: critical }, exp_annotations: *down }
      - { eval_time: 60m, alertname: OlosDown, exp_alerts: *three_down }

  - name: a deployment that has never been scraped pages while another is up
    interval: 1m
    input_series:
      - { series: 'up{job="olos", namespace="staging", instance="a", consumer_group="g"}', values: 1x5 }
      - { series: 'up{job="olos", namespace="staging", instance="b", consumer_group="h"}', values: 0x5 }
      - { series: 'up{job="olos", namespace="prod", instance="c"}', values: 0x5 }
    alert_rule_test:
      - eval_time: 3m
        alertname: OlosDown
        exp_alerts:
          - { exp_labels: { job: olos, namespace: staging, consumer_group: h, severity: critical }, exp_annotations: *down }
          - { exp_labels: { job: olos, namespace: prod, severity: critical }, exp_annotations: *down }

  - name: having no target pages, and replacing every worker of a deployment does not
    interval: 1m
    input_series:
      - { series: 'up{job="olos", instance="a"}', values: _x5 1x4 stale }
      - { series: 'olos_ready{job="olos", instance="a", consumer_group="g"}', values: _x5 1x4 stale }
      - { series: 'up{job="olos", instance="b"}', values: _x11 1x10 }
      - { series: 'olos_ready{job="olos", instance="b", consumer_group="g"}', values: _x11 1x10 }
    alert_rule_test:
      - eval_time: 3m
        alertname: OlosDown
        exp_alerts: [{ exp_labels: { severity: critical }, exp_annotations: *down }]
      - { eval_time: 12m, alertname: OlosDown }
      - { eval_time: 20m, alertname: OlosDown }

  - name: another group's publisher and traffic do not mask missing estimates or rejects
    interval: 1m
    input_series:
      - { series: 'olos_ready{job="olos", instance="a", consumer_group="g"}', values: 1x20 }
      - { series: 'olos_ready{job="olos", instance="b", consumer_group="h"}', values: 1x20 }
      - { series: 'olos_last_publish_timestamp_seconds{job="olos", instance="b", consumer_group="h"}', values: 0+60x20 }
      - { series: 'olos_messages_total{job="olos", instance="a", consumer_group="g"}', values: 0+1000x20 }
      - { series: 'olos_messages_total{job="olos", instance="b", consumer_group="h"}', values: 0+100000x20 }
      - series: olos_rejects_total{job="olos", instance="a", consumer_group="g", experiment="e", reason="empty"}
        values: 0+50x20
    alert_rule_test:
      - eval_time: 15m
        alertname: OlosNotPublishing
        exp_alerts:
          - { exp_labels: { job: olos, consumer_group: g, severity: critical }, exp_annotations: *not_publishing }
      - eval_time: 15m
        alertname: OlosRejects
        exp_alerts:
          - { exp_labels: { job: olos, consumer_group: g, experiment: e, severity: warning }, exp_annotations: *rejects }
