apiVersion: 1
providers:
  - name: olos
    type: file
    options:
      path: /etc/grafana/dashboards
