apiVersion: 1
datasources:
  - name: advisorscope
    uid: advisorscope
    type: grafana-clickhouse-datasource
    access: proxy
    jsonData:
      host: clickhouse
      port: 8123
      protocol: http
      secure: false
      username: advisorscope_grafana
      defaultDatabase: advisorscope
      queryTimeout: "60"
    secureJsonData:
      password: $ADVISORSCOPE_GRAFANA_PASSWORD
