apiVersion: 1
providers:
  - name: streamclust
    options:
      path: /etc/grafana/dashboards
