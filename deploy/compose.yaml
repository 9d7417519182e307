# Kafka, ClickHouse, the collector and Grafana on one machine. The four secrets come from deploy/.env.
name: advisorscope

services:
  kafka:
    image: apache/kafka:4.3.2
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,CONTROLLER://:29093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:29093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # There is no replica, so each message is flushed to disk to survive a power failure.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, 'kafka:19092']
      interval: 15s
      timeout: 15s
      retries: 10

  clickhouse:
    image: clickhouse/clickhouse-server:26.8.36.3
    restart: unless-stopped
    environment:
      CLICKHOUSE_USER: advisorscope
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set it in deploy/.env}
      CLICKHOUSE_DB: advisorscope
      CLICKHOUSE_DEFAULT_ACCESS_MANAGEMENT: 1
    ulimits:
      nofile: 262144
    ports:
      - 127.0.0.1:8123:8123
    volumes:
      - clickhouse:/var/lib/clickhouse
    healthcheck:
      # Uses the service name, because the image runs a temporary server on localhost during initialization.
      test: [CMD, wget, --quiet, --spider, 'http://clickhouse:8123/ping']
      interval: 5s
      retries: 30

  collector:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: advisorscope:0.1.0
    restart: unless-stopped
    command: [serve, --kafka, 'kafka:19092', --clickhouse, 'http://advisorscope@clickhouse:8123']
    environment:
      ADVISORSCOPE_TOKEN: ${ADVISORSCOPE_TOKEN:?set it in deploy/.env}
      ADVISORSCOPE_READ_TOKEN: ${ADVISORSCOPE_READ_TOKEN:-}
      ADVISORSCOPE_ADMIN_TOKEN: ${ADVISORSCOPE_ADMIN_TOKEN:-}
      ADVISORSCOPE_CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set it in deploy/.env}
      ADVISORSCOPE_GRAFANA_PASSWORD: ${ADVISORSCOPE_GRAFANA_PASSWORD:?set it in deploy/.env}
      ADVISORSCOPE_RETENTION_DAYS: ${ADVISORSCOPE_RETENTION_DAYS:-}
      ADVISORSCOPE_WEBHOOK: ${ADVISORSCOPE_WEBHOOK:-}
      ADVISORSCOPE_SLACK: ${ADVISORSCOPE_SLACK:-}
      ADVISORSCOPE_ALERTMANAGER: ${ADVISORSCOPE_ALERTMANAGER:-}
      ADVISORSCOPE_PUBLIC_URL: ${ADVISORSCOPE_PUBLIC_URL:-}
    read_only: true
    stop_grace_period: 60s
    ports:
      - 127.0.0.1:4318:4318
    depends_on:
      kafka: { condition: service_healthy }
      clickhouse: { condition: service_healthy }
    healthcheck:
      test: [CMD, node, --eval, "fetch('http://127.0.0.1:4318/readyz').then(({ ok }) => process.exit(ok ? 0 : 1))"]
      interval: 10s
      retries: 12

  grafana:
    image: grafana/grafana:13.2.4
    restart: unless-stopped
    environment:
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource@4.23.2
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?set it in deploy/.env}
      GF_DATABASE_WAL: 'true'
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/advisorscope/advisorscope-overview.json
      ADVISORSCOPE_GRAFANA_PASSWORD: ${ADVISORSCOPE_GRAFANA_PASSWORD:?set it in deploy/.env}
      # For a contact point from `dashboards --notify`. An empty URL would stop Grafana from starting.
      ADVISORSCOPE_WEBHOOK: ${GRAFANA_WEBHOOK:-http://unset.invalid/}
      ADVISORSCOPE_SLACK: ${GRAFANA_SLACK:-http://unset.invalid/}
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana
    depends_on:
      collector: { condition: service_healthy }
    healthcheck:
      test: [CMD, wget, --quiet, --spider, 'http://127.0.0.1:3000/api/health']
      interval: 10s
      start_period: 120s
      retries: 12

volumes:
  kafka:
  clickhouse:
  grafana:
