apiVersion: 1
providers:
  - name: betastream
    folder: betastream
    type: file
    options:
      path: /etc/grafana/dashboards
