# Build deploy/Dockerfile and push it to a registry that the cluster can reach.
image: advisorscope:0.1.0
imagePullSecrets: []

# The Kafka brokers, as a list or a comma-separated string.
kafka: kafka:9092
clickhouse: http://advisorscope@clickhouse:8123

# An existing Secret, whose keys become environment variables. It must have ADVISORSCOPE_TOKEN, and may have
# ADVISORSCOPE_READ_TOKEN, ADVISORSCOPE_ADMIN_TOKEN, ADVISORSCOPE_CLICKHOUSE_PASSWORD, ADVISORSCOPE_KAFKA_PASSWORD and
# ADVISORSCOPE_GRAFANA_PASSWORD.
secret: advisorscope

# Other options, as environment variables, such as ADVISORSCOPE_KAFKA_TLS: "true".
env: {}

# The config file: prices and alert thresholds.
config: {}

# Volumes for certificates, such as the file that ADVISORSCOPE_KAFKA_CA points to.
volumes: []
volumeMounts: []

receiver:
  replicas: 2
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 1Gi }

# Consumers in excess of the topic's partition count stay idle.
consumer:
  replicas: 2
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 1Gi }
