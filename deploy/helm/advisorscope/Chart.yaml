apiVersion: v2
name: advisorscope
description: advisorscope's receivers and consumers, for existing Kafka and ClickHouse clusters
type: application
version: 0.1.0
appVersion: 0.1.0
