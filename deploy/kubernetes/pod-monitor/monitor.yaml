apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: betastream
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: betastream}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 15s}
