# Configures a stock OpenTelemetry Collector (contrib) to replace advisorscope's receivers.
extensions:
  bearertokenauth:
    token: ${env:ADVISORSCOPE_TOKEN}

receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:OTLP_ENDPOINT:-127.0.0.1:4318}
        auth: { authenticator: bearertokenauth }
      grpc:
        endpoint: ${env:OTLP_GRPC_ENDPOINT:-127.0.0.1:4317}
        auth: { authenticator: bearertokenauth }

processors:
  # Drops other instrumentations' spans, which may contain prompts and are never counted.
  filter:
    trace_conditions:
      - scope.name != "advisorscope"
  # Drops other resource attributes, which may contain a command line. Add those in your tags.resourceAttributes.
  transform:
    trace_statements:
      - keep_matching_keys(resource.attributes, "^(service[.](name|version)|deployment[.]environment.*|advisorscope[.].*)\\z")
      # Consumers accept any correction on the topic. Without this line, every sender could override stored calls.
      - delete_matching_keys(resource.attributes, "^advisorscope[.]revision\\z")

exporters:
  kafka:
    brokers: ['${env:KAFKA_BROKER}']
    traces:
      topic: otlp_spans
      encoding: otlp_proto
    producer:
      required_acks: -1
      # The consumers create the topic, with their own partition count.
      allow_auto_topic_creation: false
      compression: ${env:KAFKA_COMPRESSION:-snappy}
    sending_queue:
      # The agent gets HTTP 200 only after Kafka has acknowledged the spans.
      wait_for_result: true
      # Splits requests to fit the broker's default limit of 1 MB.
      batch: { sizer: bytes, min_size: 0, max_size: 900000, flush_timeout: 200ms }

service:
  extensions: [bearertokenauth]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [filter, transform]
      exporters: [kafka]
