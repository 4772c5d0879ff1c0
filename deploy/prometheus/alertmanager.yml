route:
  receiver: on-call
  # Without severity, a critical alert would wait for the group_interval of a warning with the same name.
  group_by: [alertname, severity, job, namespace, consumer_group, experiment]
  group_wait: 5s
  group_interval: 1m

receivers:
  # Without an integration, alerts appear only in the Alertmanager UI. Add your pager, for example:
  #   webhook_configs:
  #     - url: https://pager.example.com/olos
  - name: on-call

inhibit_rules:
  # These alerts are redundant while the same deployment is down. No rule may inhibit a harm alert.
  - source_matchers: [alertname = OlosDown]
    target_matchers: [alertname =~ "OlosStalled|OlosNotPublishing|OlosIncompleteMerge|OlosStalledSource"]
    equal: [job, namespace, consumer_group]
