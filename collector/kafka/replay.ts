// Retries dead-lettered messages. A dead letter has only the position of its message, so the message is read again
// from the span topic.
import type { EachMessagePayload, Kafka, KafkaMessage } from 'kafkajs';
import { InvalidInputError } from '../../common/errors';
import { parseObject } from '../../instrumentation/internal';
import type { SpanSink } from '../otlp/span-batch';
import { ensureTopics, getDeadLetterTopic, withAdmin, type KafkaOptions } from './client';
import { decodeMessage, getDeadLetterId, type DeadLetter } from './message';

export interface ReplayResult {
  /** The number of messages that were decoded and stored. */
  storedCount: number;
  /** The dead letters that still cannot be stored, each with the current reason. */
  failedDeadLetters: DeadLetter[];
}

/** Both offsets are inclusive. */
interface OffsetRange {
  firstOffset: number;
  lastOffset: number;
}

type MessageHandler = (partition: number, message: KafkaMessage) => Promise<void>;

/** Returns the offsets of `partition` that must be read, in ascending order. */
type OffsetSelector = (partition: number) => number[];

/** Decodes the message of every dead letter again, and writes those that are now valid to `store`. */
export async function replayDeadLetters(
  kafka: Kafka,
  options: KafkaOptions,
  store: SpanSink,
  maxMessageBytes: number,
  resourceTags: string[],
): Promise<ReplayResult> {
  await ensureTopics(kafka, options, options.topic, getDeadLetterTopic(options));
  const deadLetterById = await readDeadLetters(kafka, options);

  let storedCount = 0;
  const replayMessage: MessageHandler = async (partition, { offset, value }) => {
    const id = getDeadLetterId({ topic: options.topic, partition, offset });
    const deadLetter = deadLetterById.get(id);
    if (!deadLetter) return;
    try {
      const batch = decodeMessage(value, maxMessageBytes, resourceTags);
      batch.addPipelineEvent({ kind: 'replayed', service: '', id, time: Date.now(), count: 1, detail: '' });
      await store.write(batch);
      deadLetterById.delete(id);
      storedCount++;
    } catch (error) {
      if (!(error instanceof InvalidInputError)) throw error;
      deadLetter.reason = error.message;
    }
  };
  const listDeadLetterOffsets: OffsetSelector = (partition) =>
    [...deadLetterById.values()]
      .filter((deadLetter) => deadLetter.partition === partition)
      .map((deadLetter) => Number(deadLetter.offset))
      .toSorted((a, b) => a - b);
  await readTopic(kafka, options.groupId, options.topic, replayMessage, listDeadLetterOffsets);
  return { storedCount, failedDeadLetters: [...deadLetterById.values()] };
}

/** Returns the dead letters of `options.topic` by ID. Each has the reason that applies if its message is not found. */
async function readDeadLetters(kafka: Kafka, options: KafkaOptions): Promise<Map<string, DeadLetter>> {
  const deadLetterById = new Map<string, DeadLetter>();
  await readTopic(kafka, options.groupId, getDeadLetterTopic(options), async (_, { value }) => {
    const deadLetter = parseObject(String(value)) as DeadLetter | undefined;
    if (deadLetter?.topic !== options.topic) return;
    deadLetterById.set(getDeadLetterId(deadLetter), { ...deadLetter, reason: 'the message is no longer on the topic' });
  });
  return deadLetterById;
}

/**
 * Calls `onMessage` for the messages that are currently in `topic`, without committing offsets.
 * With `selectOffsets`, reads each partition only from the first to the last selected offset.
 */
async function readTopic(
  kafka: Kafka,
  groupId: string,
  topic: string,
  onMessage: MessageHandler,
  selectOffsets?: OffsetSelector,
): Promise<void> {
  const pendingRanges = await fetchOffsetRanges(kafka, topic, selectOffsets);
  if (pendingRanges.size === 0) return;

  const consumer = kafka.consumer({
    // Joining `groupId` itself would reassign partitions away from the running consumers.
    groupId: `${groupId}-replay`,
    allowAutoTopicCreation: false,
    maxWaitTimeInMs: 200,
    retry: { retries: 3, restartOnFailure: async () => false },
  });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await new Promise<void>((resolve, reject) => {
    const handleMessage = async ({ partition, message }: EachMessagePayload): Promise<void> => {
      const range = pendingRanges.get(partition);
      if (range) {
        await onMessage(partition, message);
        if (Number(message.offset) < range.lastOffset) return;
      }
      consumer.pause([{ topic, partitions: [partition] }]);
      pendingRanges.delete(partition);
      if (pendingRanges.size === 0) resolve();
    };
    const seekToFirstOffsets = (): void => {
      for (const [partition, { firstOffset }] of pendingRanges) {
        consumer.seek({ topic, partition, offset: String(firstOffset) });
      }
    };
    consumer.on(consumer.events.CRASH, ({ payload }) => reject(payload.error));
    // KafkaJS allows seek() only after run().
    consumer.run({ autoCommit: false, eachMessage: handleMessage }).then(seekToFirstOffsets).catch(reject);
  }).finally(() => consumer.disconnect());
}

/** Returns the range to read for each partition. Offsets that the broker no longer retains are excluded. */
async function fetchOffsetRanges(
  kafka: Kafka,
  topic: string,
  selectOffsets?: OffsetSelector,
): Promise<Map<number, OffsetRange>> {
  const rangeByPartition = new Map<number, OffsetRange>();
  const watermarks = await withAdmin(kafka, (admin) => admin.fetchTopicOffsets(topic));
  for (const { partition, low, high } of watermarks) {
    const selectedOffsets = selectOffsets?.(partition) ?? [Number(low), Number(high) - 1];
    const retainedOffsets = selectedOffsets.filter((offset) => offset >= Number(low) && offset < Number(high));
    if (retainedOffsets.length > 0) {
      rangeByPartition.set(partition, { firstOffset: retainedOffsets[0]!, lastOffset: retainedOffsets.at(-1)! });
    }
  }
  return rangeByPartition;
}
