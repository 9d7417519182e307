// Configures KafkaJS for the producer, the consumer and the replay command. Importing this module patches KafkaJS.
import { createRequire } from 'node:module';
import kafkajs, { type Admin, type Kafka, type Producer, type SASLOptions } from 'kafkajs';
import { getErrorMessage, UserError } from '../../common/errors';
import type { Logger } from '../../common/logger';
import { DECOMPRESSORS } from './codecs';

/** The `acks` value that waits for all in-sync replicas. */
export const ACKS_ALL = -1;

const SPAN_TOPIC_PARTITION_COUNT = 6;
const DEAD_LETTER_TOPIC_PARTITION_COUNT = 1;
const BROKER_DEFAULT_REPLICATION_FACTOR = -1;
const CONNECTION_TIMEOUT_MS = 5000;
/** Azure Event Hubs requires more than 20 s. */
const REQUEST_TIMEOUT_MS = 30_000;

export interface KafkaOptions {
  brokers: string[];
  topic: string;
  /** The consumer group ID. */
  groupId: string;
  tls?: { ca?: Buffer; cert?: Buffer; key?: Buffer };
  sasl?: { mechanism: 'plain' | 'scram-sha-256' | 'scram-sha-512'; username: string; password: string };
}

/** The members of KafkaJS's internal RequestQueue class that `patchRequestQueue` uses. */
interface RequestQueue {
  pending: unknown[];
  scheduleCheckPendingRequests(this: RequestQueue): void;
}

function registerDecompressors(): void {
  for (const [codecName, decompress] of Object.entries(DECOMPRESSORS)) {
    const compressionType = kafkajs.CompressionTypes[codecName as keyof typeof DECOMPRESSORS];
    kafkajs.CompressionCodecs[compressionType] = () => ({ decompress: async (bytes: Buffer) => decompress(bytes) });
  }
}

/** KafkaJS 2.2.4 polls an empty request queue every millisecond: https://github.com/tulios/kafkajs/issues/1751 */
function patchRequestQueue(): void {
  const { prototype } = createRequire(import.meta.url)('kafkajs/src/network/requestQueue') as {
    prototype: RequestQueue;
  };
  const originalScheduleCheck = prototype.scheduleCheckPendingRequests;
  prototype.scheduleCheckPendingRequests = function () {
    if (this.pending.length > 0) originalScheduleCheck.call(this);
  };
}

registerDecompressors();
patchRequestQueue();

export function getDeadLetterTopic({ topic }: KafkaOptions): string {
  return `${topic}_dead_letters`;
}

export function createKafka({ brokers, tls, sasl }: KafkaOptions, logger: Logger): Kafka {
  return new kafkajs.Kafka({
    clientId: 'advisorscope',
    brokers,
    ssl: tls,
    sasl: sasl as SASLOptions | undefined,
    connectionTimeout: CONNECTION_TIMEOUT_MS,
    requestTimeout: REQUEST_TIMEOUT_MS,
    // Few retries, so that the OTLP receiver responds with 503 quickly and the exporter keeps the batch for a retry.
    retry: { retries: 3, initialRetryTime: 150 },
    logLevel: kafkajs.logLevel.ERROR,
    logCreator: () => (entry) => logger.warn({ cause: entry.log.error }, `Kafka: ${entry.log.message}`),
  });
}

export function createProducer(kafka: Kafka): Producer {
  return kafka.producer({ allowAutoTopicCreation: false, createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
}

/**
 * Runs `operation` with a connected admin client, and then disconnects the client.
 * @throws UserError if SASL authentication fails, so that callers do not retry.
 */
export async function withAdmin<T>(kafka: Kafka, operation: (admin: Admin) => Promise<T>): Promise<T> {
  const admin = kafka.admin();
  try {
    await admin.connect();
    return await operation(admin);
  } catch (error) {
    if ((error as Error).name !== 'KafkaJSSASLAuthenticationError') throw error;
    throw new UserError(`Kafka refused the credentials: ${getErrorMessage(error)}`);
  } finally {
    await admin.disconnect();
  }
}

/** Creates each of `requiredTopics` that does not exist. An existing topic requires only the Describe permission. */
export function ensureTopics(kafka: Kafka, options: KafkaOptions, ...requiredTopics: string[]): Promise<void> {
  return withAdmin(kafka, async (admin) => {
    const existingTopics = await admin.listTopics();
    const missingTopics = requiredTopics.filter((topic) => !existingTopics.includes(topic));
    for (const topic of missingTopics) {
      const partitionCount = topic === options.topic ? SPAN_TOPIC_PARTITION_COUNT : DEAD_LETTER_TOPIC_PARTITION_COUNT;
      await createTopic(admin, topic, partitionCount);
    }
  });
}

async function createTopic(admin: Admin, topic: string, partitionCount: number): Promise<void> {
  try {
    await admin.createTopics({
      topics: [{ topic, numPartitions: partitionCount, replicationFactor: BROKER_DEFAULT_REPLICATION_FACTOR }],
      waitForLeaders: false,
    });
  } catch (error) {
    // KafkaJS wraps the broker's error in a KafkaJSAggregateError.
    const cause = getErrorMessage((error as { errors?: Error[] }).errors?.[0] ?? error);
    throw new Error(
      `the topic ${topic} does not exist or the client lacks the Describe permission for it, and it could not be created: ${cause}`,
    );
  }
}
