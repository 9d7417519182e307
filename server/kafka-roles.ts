import { createKafka, withAdmin, type KafkaOptions } from '../collector/kafka/client';
import { TopicConsumer } from '../collector/kafka/consumer';
import { KafkaSink } from '../collector/kafka/producer';
import type { SpanSink } from '../collector/otlp/span-batch';
import { getErrorMessage } from '../common/errors';
import type { Logger } from '../common/logger';
import { runWithRetry } from '../common/retry';
import type { PipelineMetrics } from './metrics';

/**
 * With Kafka, a `receiver` accepts OTLP requests and produces them to the topic, a `consumer` writes the topic to the
 * store, and `all` does both. Without Kafka the role is `all`, and requests are written directly to the store.
 */
export type CollectorRole = 'all' | 'receiver' | 'consumer';

export interface KafkaRoles {
  /** Produces span batches to the topic. */
  sink: SpanSink;
  /** Connects the producer, and runs the consumer until `signal` aborts, as far as the role includes them. */
  run(signal: AbortSignal): Promise<unknown>;
  /** Rejects if the producer cannot reach the topic or, in the `consumer` role, the consumer is not in its group. */
  checkReady(): Promise<unknown>;
  close(): Promise<void>;
}

export interface KafkaRoleOptions {
  kafkaOptions: KafkaOptions;
  role: CollectorRole;
  /** Where the consumer writes. */
  storeSink: SpanSink;
  maxMessageBytes: number;
  getResourceTags(): string[];
  metrics: PipelineMetrics;
  log: Logger;
}

/** Creates a collector's Kafka producer and consumer. `role` decides which of them `run` starts. */
export function createKafkaRoles(options: KafkaRoleOptions): KafkaRoles {
  const { kafkaOptions, role, storeSink, maxMessageBytes, getResourceTags, metrics, log } = options;
  const kafka = createKafka(kafkaOptions, log);
  const sink = new KafkaSink(kafka, kafkaOptions);
  const consumer = new TopicConsumer({
    kafka,
    kafkaOptions,
    store: { write: (batch) => metrics.measureInsert(storeSink.write(batch)) },
    maxMessageBytes,
    getResourceTags,
    events: metrics,
    logger: log,
  });
  const isProducer = role !== 'consumer';
  const isConsumer = role !== 'receiver';
  const logConnectFailure = (error: unknown): void => log.warn({ cause: getErrorMessage(error) }, 'waiting for Kafka');

  return {
    sink,
    run(signal) {
      const tasks: Array<Promise<unknown>> = [];
      if (isProducer) tasks.push(runWithRetry(() => sink.connect(), { signal, onRetry: logConnectFailure }));
      if (isConsumer) tasks.push(consumer.run(signal));
      return Promise.all(tasks);
    },
    async checkReady() {
      if (isProducer) {
        await sink.connect();
        await withAdmin(kafka, (admin) => admin.fetchTopicMetadata({ topics: [kafkaOptions.topic] }));
      } else if (!consumer.hasJoinedGroup) {
        throw new Error(`not a member of the consumer group ${kafkaOptions.groupId}`);
      }
    },
    close: () => sink.close(),
  };
}
