global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # Scrape each worker directly. A load balancer would interleave their counters in one series.
  - job_name: olos
    dns_sd_configs:
      - names: [worker, extra-worker]
        type: A
        port: 9464
        refresh_interval: 10s
