import { once } from 'node:events';
import type { Consumer, EachBatchPayload, Kafka, KafkaMessage, Producer } from 'kafkajs';
import { getErrorMessage } from '../../common/errors';
import { MIB } from '../../common/limits';
import type { Logger } from '../../common/logger';
import { runWithRetry } from '../../common/retry';
import { MINUTE_MS } from '../../common/time';
import { SpanBatch, type PipelineEvent, type SpanSink } from '../otlp/span-batch';
import { ACKS_ALL, createProducer, ensureTopics, getDeadLetterTopic, type KafkaOptions } from './client';
import { decodeMessage, getDeadLetterId, type DeadLetter } from './message';

const SESSION_TIMEOUT_MS = 10_000;
const HEARTBEAT_INTERVAL_MS = 1000;
const REBALANCE_TIMEOUT_MS = 15_000;
const MAX_CONCURRENT_PARTITIONS = 6;
/** A message that is older than this when it is consumed produces a `lag` pipeline event. */
const LAG_EVENT_THRESHOLD_MS = 60_000;
/** Limits memory use when a fetch of compressed messages decodes to many steps. */
const MAX_STEPS_PER_WRITE = 20_000;
const MAX_LOGGED_DEAD_LETTERS = 10;

export interface ConsumerEvents {
  onBatchStored(batch: SpanBatch): void;
  onDeadLetter(): void;
  /** @param messageCount The number of messages in `partition` that are not yet stored. */
  onLagChange(partition: number, messageCount: number): void;
  /** Partitions that were passed to `onLagChange` may now be assigned to another member of the group. */
  onRebalance(): void;
}

export interface ConsumerOptions {
  kafka: Kafka;
  kafkaOptions: KafkaOptions;
  store: SpanSink;
  maxMessageBytes: number;
  /** Returns the keys of the resource attributes that are stored as tags. */
  getResourceTags(): string[];
  events: ConsumerEvents;
  logger: Logger;
}

interface DecodedMessages {
  batches: SpanBatch[];
  deadLetters: DeadLetter[];
  /** The number of input messages that `batches` and `deadLetters` cover. */
  messageCount: number;
}

/**
 * Writes the topic's messages to the store.
 * An offset is committed only after its message is stored or dead-lettered.
 */
export class TopicConsumer {
  hasJoinedGroup = false;
  private readonly deadLetterProducer: Producer;

  constructor(private readonly consumerOptions: ConsumerOptions) {
    this.deadLetterProducer = createProducer(consumerOptions.kafka);
  }

  /**
   * Consumes until `signal` aborts and the batches in progress are finished.
   * A KafkaJS consumer that crashes is replaced by a new one, which resumes from the committed offsets.
   */
  async run(signal: AbortSignal): Promise<void> {
    const logReconnect = (error: unknown): void =>
      this.consumerOptions.logger.warn({ cause: getErrorMessage(error) }, 'the consumer is reconnecting');
    try {
      await runWithRetry(() => this.runSession(signal), { signal, onRetry: logReconnect });
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      await this.deadLetterProducer.disconnect();
    }
  }

  /** Runs one KafkaJS consumer. Resolves when `shutdownSignal` aborts, and rejects if the consumer crashes. */
  private async runSession(shutdownSignal: AbortSignal): Promise<void> {
    const { kafka, kafkaOptions, events } = this.consumerOptions;
    await ensureTopics(kafka, kafkaOptions, kafkaOptions.topic, getDeadLetterTopic(kafkaOptions));
    const consumer = createConsumer(kafka, kafkaOptions.groupId);
    const crashController = new AbortController();
    const sessionEndSignal = AbortSignal.any([shutdownSignal, crashController.signal]);
    consumer.on(consumer.events.GROUP_JOIN, () => {
      this.hasJoinedGroup = true;
      events.onRebalance();
    });
    consumer.on(consumer.events.CRASH, ({ payload }) => crashController.abort(payload.error));
    try {
      await consumer.connect();
      await consumer.subscribe({ topics: [kafkaOptions.topic], fromBeginning: true });
      await consumer.run({
        autoCommit: false,
        eachBatchAutoResolve: false,
        partitionsConsumedConcurrently: MAX_CONCURRENT_PARTITIONS,
        eachBatch: (payload) => this.processFetchedMessages(consumer, payload, sessionEndSignal),
      });
      if (!sessionEndSignal.aborted) await once(sessionEndSignal, 'abort');
      crashController.signal.throwIfAborted();
    } finally {
      this.hasJoinedGroup = false;
      await consumer.disconnect();
    }
  }

  /** Stores the fetched messages of one partition, and commits the offset after each write. */
  private async processFetchedMessages(
    consumer: Consumer,
    payload: EachBatchPayload,
    sessionEndSignal: AbortSignal,
  ): Promise<void> {
    const { topic, partition, messages, highWatermark } = payload.batch;
    const { events, logger } = this.consumerOptions;
    // Heartbeats continue while the store is unavailable, so that the group does not evict this consumer.
    // A heartbeat fails during a rebalance, which stops the write retries.
    const rebalanceController = new AbortController();
    const heartbeatTimer = setInterval(
      () => payload.heartbeat().catch((error: unknown) => rebalanceController.abort(error)),
      HEARTBEAT_INTERVAL_MS,
    );
    const stopSignal = AbortSignal.any([sessionEndSignal, rebalanceController.signal]);
    const logWriteFailure = (error: unknown): void =>
      logger.warn({ partition, cause: getErrorMessage(error) }, 'waiting for the store');
    try {
      let messageIndex = 0;
      while (messageIndex < messages.length && !stopSignal.aborted) {
        events.onLagChange(partition, Number(highWatermark) - Number(messages[messageIndex]!.offset));
        const decoded = this.decodeMessages(topic, partition, messages.slice(messageIndex));
        await runWithRetry(() => this.writeDecodedMessages(decoded), { signal: stopSignal, onRetry: logWriteFailure });
        messageIndex += decoded.messageCount;

        const lastOffset = messages[messageIndex - 1]!.offset;
        payload.resolveOffset(lastOffset);
        await consumer.commitOffsets([{ topic, partition, offset: String(BigInt(lastOffset) + 1n) }]);
        decoded.batches.forEach((batch) => events.onBatchStored(batch));
        decoded.deadLetters.forEach(() => events.onDeadLetter());
        events.onLagChange(partition, Number(highWatermark) - Number(lastOffset) - 1);
      }
    } catch (error) {
      if (!stopSignal.aborted) throw error;
    } finally {
      clearInterval(heartbeatTimer);
    }
    rebalanceController.signal.throwIfAborted();
  }

  /** Decodes `messages` in order, and stops after the message that reaches MAX_STEPS_PER_WRITE. */
  private decodeMessages(topic: string, partition: number, messages: KafkaMessage[]): DecodedMessages {
    const pipelineEventBatch = new SpanBatch();
    const batches = [pipelineEventBatch];
    const deadLetters: DeadLetter[] = [];
    const now = Date.now();
    let stepCount = 0;
    let messageCount = 0;
    for (const { value, offset } of messages) {
      if (stepCount >= MAX_STEPS_PER_WRITE) break;
      messageCount++;
      try {
        const batch = decodeMessage(
          value,
          this.consumerOptions.maxMessageBytes,
          this.consumerOptions.getResourceTags(),
        );
        batches.push(batch);
        stepCount += batch.steps.length;
      } catch (error) {
        const deadLetter = { topic, partition, offset, reason: getErrorMessage(error) };
        deadLetters.push(deadLetter);
        pipelineEventBatch.addPipelineEvent(createDeadLetterEvent(deadLetter, now));
      }
    }
    const lagMs = now - Number(messages[0]!.timestamp);
    if (lagMs > LAG_EVENT_THRESHOLD_MS) pipelineEventBatch.addPipelineEvent(createLagEvent(lagMs, now));
    return { batches, deadLetters, messageCount };
  }

  private async writeDecodedMessages({ batches, deadLetters }: DecodedMessages): Promise<void> {
    const { store, kafkaOptions, logger } = this.consumerOptions;
    await Promise.all(batches.map((batch) => store.write(batch)));
    if (deadLetters.length === 0) return;
    await this.deadLetterProducer.connect();
    for (const deadLetter of deadLetters) {
      await this.deadLetterProducer.send({
        topic: getDeadLetterTopic(kafkaOptions),
        acks: ACKS_ALL,
        messages: [{ key: getDeadLetterId(deadLetter), value: JSON.stringify(deadLetter) }],
      });
    }
    logger.warn(
      { dead: deadLetters.slice(0, MAX_LOGGED_DEAD_LETTERS) },
      'messages could not be read and were dead-lettered',
    );
  }
}

function createConsumer(kafka: Kafka, groupId: string): Consumer {
  return kafka.consumer({
    groupId,
    allowAutoTopicCreation: false,
    sessionTimeout: SESSION_TIMEOUT_MS,
    heartbeatInterval: HEARTBEAT_INTERVAL_MS,
    rebalanceTimeout: REBALANCE_TIMEOUT_MS,
    // The broker waits up to `maxWaitTimeInMs` for `minBytes`, which results in fewer and larger inserts.
    maxWaitTimeInMs: 400,
    minBytes: 4 * MIB,
    maxBytesPerPartition: 4 * MIB,
    maxBytes: 24 * MIB,
    retry: { retries: 3, restartOnFailure: async () => false },
  });
}

function createDeadLetterEvent(deadLetter: DeadLetter, time: number): PipelineEvent {
  return {
    kind: 'dead_letter',
    service: '',
    id: getDeadLetterId(deadLetter),
    time,
    count: 1,
    detail: deadLetter.reason,
  };
}

/** The event's `id` is the minute and its `count` is the lag in seconds, so the highest lag of each minute is kept. */
function createLagEvent(lagMs: number, time: number): PipelineEvent {
  return {
    kind: 'lag',
    service: '',
    id: String(Math.floor(time / MINUTE_MS)),
    time,
    count: Math.round(lagMs / 1000),
    detail: '',
  };
}
