apiVersion: 1
providers:
  - name: advisorscope
    orgId: 1
    folder: advisorscope
    type: file
    allowUiUpdates: false
    updateIntervalSeconds: 30
    options:
      path: /etc/grafana/provisioning/dashboards/advisorscope
