// Kafka edge cases on real brokers: ACLs, mutual TLS, decompression bombs and the loss of a partition leader.
import kafkajs from 'kafkajs';
import { beforeAll, describe, expect, test } from 'vitest';
import { createCall, encodeOtlpJson, REFERENCE_TIME } from '../../support/calls';
import { startKafkaBroker } from '../../support/kafka';
import { buildExpectedReport } from '../../support/matchers';
import { createAdvisorResponse } from '../../support/messages';
import { createTempDirectory, isMissingPrerequisite } from '../../support/paths';
import { readPeakMemoryKilobytes, runCli, startCollector } from '../../support/processes';
import { startClickHouseAdapter } from '../../support/services';
import { generateConversation } from '../../support/workload';

// In this file, `losses` lists the data that did not reach the store.

const POLL_OPTIONS = { timeout: 120_000, interval: 500 };
const {
  AclOperationTypes: Operation,
  AclPermissionTypes,
  AclResourceTypes: Resource,
  CompressionTypes,
  ConfigResourceTypes,
  ResourcePatternTypes,
} = kafkajs;

async function sendUntilAccepted(collector: Awaited<ReturnType<typeof startCollector>>, body: string) {
  await expect.poll(async () => (await collector.sendTraces(body)).status, POLL_OPTIONS).toBe(200);
}

describe.skipIf(isMissingPrerequisite('the Kafka tests'))('on a broker with an ACL authorizer', () => {
  let broker: Awaited<ReturnType<typeof startKafkaBroker>>;

  beforeAll(async () => {
    const extraProperties = [
      'authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer',
      'super.users=User:ANONYMOUS;User:CN=localhost',
    ].join('\n');
    broker = await startKafkaBroker({ extraProperties });
  });

  /** Allows the SASL user `agent` to perform `operations` on one topic or consumer group. */
  async function allowOperations(resourceType: number, resourceName: string, ...operations: number[]) {
    const acl = operations.map((operation) => ({
      resourceType,
      resourceName,
      operation,
      principal: 'User:agent',
      host: '*',
      resourcePatternType: ResourcePatternTypes.LITERAL,
      permissionType: AclPermissionTypes.ALLOW,
    }));
    await broker.withAdminClient((admin) => admin.createAcls({ acl }));
  }

  async function fetchTopicCodec(topic: string) {
    const resource = { type: ConfigResourceTypes.TOPIC, name: topic, configNames: ['compression.type'] };
    const { resources } = await broker.withAdminClient((admin) =>
      admin.describeConfigs({ includeSynonyms: false, resources: [resource] }),
    );
    return resources[0]!.configEntries[0]!.configValue;
  }

  /** Makes the broker recompress each batch of `topic` with `codec`. */
  async function setTopicCodec(topic: string, codec: string) {
    const configEntries = [
      { name: 'max.message.bytes', value: '40000000' },
      { name: 'compression.type', value: codec },
    ];
    const resource = { type: ConfigResourceTypes.TOPIC, name: topic };
    await broker.withAdminClient((admin) =>
      admin.alterConfigs({ validateOnly: false, resources: [{ ...resource, configEntries }] }),
    );
    // alterConfigs returns once the controller has committed the change. The broker applies it asynchronously.
    await expect.poll(() => fetchTopicCodec(topic)).toBe(codec);
  }

  test('each role needs only the ACLs that the manual lists', async () => {
    await broker.withAdminClient((admin) =>
      admin.createTopics({ topics: [{ topic: 'acl' }, { topic: 'acl_dead_letters' }], waitForLeaders: false }),
    );
    const kafkaFlags = [
      ['--kafka', broker.secureAddress],
      ['--kafka-ca', broker.cert],
      ['--kafka-sasl', 'plain'],
      ['--kafka-username', 'agent'],
      ['--kafka-password', 'broker-secret'],
      ['--kafka-topic', 'acl'],
      ['--kafka-group', 'team'],
    ].flat();

    await allowOperations(Resource.TOPIC, 'acl', Operation.WRITE, Operation.DESCRIBE);
    const receiver = await startCollector([...kafkaFlags, '--role', 'receiver']);
    await sendUntilAccepted(receiver, encodeOtlpJson([createCall(createAdvisorResponse())]));
    expect((await fetch(`${receiver.url}/readyz`)).status).toBe(200);

    await allowOperations(Resource.TOPIC, 'acl', Operation.READ);
    await allowOperations(Resource.TOPIC, 'acl_dead_letters', Operation.WRITE, Operation.READ, Operation.DESCRIBE);
    for (const group of ['team', 'team-replay']) await allowOperations(Resource.GROUP, group, Operation.READ);
    await broker.produceMessages('acl', ['{']);
    const clickhouse = await startClickHouseAdapter();
    const storeFlags = ['--clickhouse', clickhouse.url];
    const consumer = await startCollector([...kafkaFlags, ...storeFlags, '--role', 'consumer']);
    await expect
      .poll(() => consumer.fetchReport(), POLL_OPTIONS)
      .toMatchObject({ calls: 1, losses: [{ kind: 'dead_letter' }] });
    await expect.poll(() => broker.fetchConsumerLag('acl', 'team'), POLL_OPTIONS).toBe(0);
    expect((await runCli(['replay', ...kafkaFlags, ...storeFlags])).stdout).toContain('1 still cannot be read');

    await clickhouse.kill();
    expect((await fetch(`${consumer.url}/readyz`)).status).toBe(503);
  });

  test('over mutual TLS, a decompression bomb of up to 600 MB in each codec is dead-lettered in bounded memory', async () => {
    await broker.withAdminClient((admin) => admin.createTopics({ topics: [{ topic: 'bombs' }] }));
    for (const codec of ['gzip', 'snappy', 'lz4', 'zstd']) {
      await setTopicCodec('bombs', codec);
      const messageCount = codec === 'gzip' ? 600 : 80;
      const recordBatch = Array(messageCount).fill(Buffer.alloc(1e6));
      await broker.produceMessages('bombs', [recordBatch], CompressionTypes.GZIP);
    }
    await broker.produceMessages('bombs', [encodeOtlpJson([createCall(createAdvisorResponse())])]);

    const consumerFlags = [
      ['--kafka', broker.mutualAddress],
      ['--kafka-ca', broker.cert],
      ['--kafka-cert', broker.cert],
      ['--kafka-key', broker.key],
      ['--kafka-topic', 'bombs'],
      ['--role', 'consumer'],
      ['--data', createTempDirectory()],
    ].flat();
    const consumer = await startCollector(consumerFlags);
    await expect
      .poll(() => consumer.fetchReport(), POLL_OPTIONS)
      .toMatchObject({ calls: 1, losses: [{ count: 840, reason: expect.stringContaining('decompresses to more') }] });
    expect(readPeakMemoryKilobytes(consumer)).toBeLessThan(1e6);
  });

  test('a fetch whose batches decompress to 1.2 GB in total is consumed completely in bounded memory', async () => {
    await broker.withAdminClient((admin) => admin.createTopics({ topics: [{ topic: 'dense', numPartitions: 2 }] }));
    const createPaddedMessage = () => encodeOtlpJson([createCall(createAdvisorResponse())]) + ' '.repeat(5e6);
    for (let batchIndex = 0; batchIndex < 24; batchIndex++) {
      await broker.produceMessages('dense', [Array.from({ length: 10 }, createPaddedMessage)], CompressionTypes.GZIP);
    }

    const consumerFlags = [
      ['--kafka', broker.address],
      ['--kafka-topic', 'dense'],
      ['--kafka-group', 'dense'],
      ['--role', 'consumer'],
      ['--data', createTempDirectory()],
    ].flat();
    const consumer = await startCollector(consumerFlags);
    await expect.poll(() => consumer.fetchReport(), POLL_OPTIONS).toMatchObject({ calls: 240, losses: [] });
    expect(readPeakMemoryKilobytes(consumer)).toBeLessThan(1.2e6);
  });
});

test.skipIf(isMissingPrerequisite('the Kafka tests'))(
  'with three brokers, the topic gets the default replication factor, and killing a leader loses no calls',
  { timeout: 300_000 },
  async () => {
    const extraProperties = [
      'default.replication.factor=3',
      'min.insync.replicas=2',
      'offsets.topic.replication.factor=3',
      'broker.session.timeout.ms=5000',
    ].join('\n');
    const controller = await startKafkaBroker({ extraProperties });
    const otherBrokers = await Promise.all(
      [2, 3].map((nodeId) => startKafkaBroker({ extraProperties, nodeId, controllerPort: controller.controllerPort })),
    );
    const addresses = [controller, ...otherBrokers].map(({ address }) => address);
    const collector = await startCollector(['--kafka', addresses.join()]);
    const conversations = Array.from({ length: 24 }, (_, index) => generateConversation(`${index}`, REFERENCE_TIME));
    for (const calls of conversations.slice(0, 12)) await sendUntilAccepted(collector, encodeOtlpJson(calls));

    const metadata = await controller.withAdminClient((admin) => admin.fetchTopicMetadata({ topics: ['otlp_spans'] }));
    const { partitions } = metadata.topics[0]!;
    expect(partitions[0]!.replicas).toHaveLength(3);
    // Broker 2, which is killed next, must lead a partition.
    expect(partitions.map(({ leader }) => leader)).toContain(2);
    await otherBrokers[0]!.kill();

    for (const calls of conversations.slice(12)) await sendUntilAccepted(collector, encodeOtlpJson(calls));
    await expect
      .poll(() => collector.fetchReport(), POLL_OPTIONS)
      .toMatchObject(buildExpectedReport(conversations.flat()));
  },
);
