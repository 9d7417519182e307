import type { Kafka, Producer } from 'kafkajs';
import { InputTooLargeError } from '../../common/errors';
import { encodeProtobuf, listSpansToForward } from '../otlp/encode';
import type { DecodedSpan } from '../otlp/span';
import type { SpanBatch, SpanSink } from '../otlp/span-batch';
import { ACKS_ALL, createProducer, ensureTopics, type KafkaOptions } from './client';

/** This number of typical spans stays below the broker's default message size limit of 1 MB. */
const INITIAL_SPANS_PER_MESSAGE = 512;
const SIZE_LIMIT_ERROR_TYPES = ['MESSAGE_TOO_LARGE', 'RECORD_LIST_TOO_LARGE'];

/** Writes the batches that the OTLP receiver accepts to the Kafka topic, as OTLP protobuf messages. */
export class KafkaSink implements SpanSink {
  private readonly producer: Producer;
  private connectPromise?: Promise<void>;
  private maxSpansPerMessage = INITIAL_SPANS_PER_MESSAGE;

  constructor(
    private readonly kafka: Kafka,
    private readonly options: KafkaOptions,
  ) {
    this.producer = createProducer(kafka);
  }

  /** Creates the topic if necessary, and connects. Concurrent callers share one attempt. */
  connect(): Promise<void> {
    this.connectPromise ??= ensureTopics(this.kafka, this.options, this.options.topic)
      .then(() => this.producer.connect())
      .catch((error: unknown) => {
        this.connectPromise = undefined;
        throw error;
      });
    return this.connectPromise;
  }

  async write(batch: SpanBatch): Promise<void> {
    const spans = listSpansToForward(batch);
    if (spans.length > 0) await this.connect();
    let sentCount = 0;
    while (sentCount < spans.length) {
      const messageSpans = spans.slice(sentCount, sentCount + this.maxSpansPerMessage);
      const isSent = await this.trySendMessage(messageSpans);
      if (isSent) sentCount += messageSpans.length;
    }
  }

  close(): Promise<void> {
    return this.producer.disconnect();
  }

  /**
   * Sends `spans` as one message. If the broker rejects it as too large, lowers `maxSpansPerMessage` and returns false.
   * @throws InputTooLargeError if a single span is too large.
   */
  private async trySendMessage(spans: DecodedSpan[]): Promise<boolean> {
    try {
      await this.producer.send({
        topic: this.options.topic,
        acks: ACKS_ALL,
        messages: [{ value: encodeProtobuf(spans) }],
      });
      return true;
    } catch (error) {
      if (!isSizeLimitError(error)) {
        // The topic may have been deleted, so the next write calls ensureTopics again.
        this.connectPromise = undefined;
        throw error;
      }
      if (spans.length === 1) throw new InputTooLargeError("one span is larger than the Kafka topic's message limit");
      this.maxSpansPerMessage = Math.min(this.maxSpansPerMessage, Math.ceil(spans.length / 2));
      return false;
    }
  }
}

function isSizeLimitError(error: unknown): boolean {
  return SIZE_LIMIT_ERROR_TYPES.includes((error as { type?: string }).type ?? '');
}
