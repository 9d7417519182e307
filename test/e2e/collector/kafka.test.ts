// The Kafka deployment (receiver, topic, consumer, ClickHouse server) on a real broker, with injected faults.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, test } from 'vitest';
import { SeededRandom } from '../../../demo/random';
import { buildResultSpan } from '../../../instrumentation/internal';
import { createCall, DAY_MS, encodeOtlpJson, REFERENCE_TIME } from '../../support/calls';
import { startKafkaBroker } from '../../support/kafka';
import { buildExpectedReport } from '../../support/matchers';
import { ADVISOR_RESPONSE_COST, createAdvisorResponse } from '../../support/messages';
import { isMissingPrerequisite, ROOT } from '../../support/paths';
import { findFreePort, runAgent, runCli, runCliJson, startCollector } from '../../support/processes';
import { toProtobuf } from '../../support/protobuf';
import { createDeferred, sendJson, startMockApi, startMockServer } from '../../support/servers';
import { startClickHouseAdapter, startOtelCollector } from '../../support/services';
import { generateConversation, STEPS_PER_CONVERSATION } from '../../support/workload';

// In this file, `losses` lists the data that did not reach the store.

const POLL_OPTIONS = { timeout: 180_000, interval: 500 };
/** Stands for prompt text, which must never be written to a topic. */
const PROMPT_MARKER = 'XYZZYprompt';

/** Generates `count` conversations whose start times are spread over one day. */
function generateConversations(seed: string, count: number) {
  return Array.from({ length: count }, (_, index) =>
    generateConversation(`${seed}-${index}`, REFERENCE_TIME + (index * DAY_MS) / count),
  );
}

/** Adds to an OTLP/JSON request a span from another instrumentation that contains `PROMPT_MARKER`. */
function addForeignPromptSpan(otlpJson: string) {
  const request = JSON.parse(otlpJson);
  const { scopeSpans } = request.resourceSpans[0];
  const attributes = [{ key: 'gen_ai.input.messages', value: { stringValue: PROMPT_MARKER } }];
  scopeSpans.push({ scope: { name: 'other' }, spans: [{ ...scopeSpans[0].spans[0], attributes }] });
  return JSON.stringify(request);
}

describe.skipIf(isMissingPrerequisite('the Kafka tests'))('with a real Kafka broker', () => {
  let broker: Awaited<ReturnType<typeof startKafkaBroker>>;
  let clickhouse: Awaited<ReturnType<typeof startClickHouseAdapter>>;

  beforeAll(async () => {
    [broker, clickhouse] = await Promise.all([startKafkaBroker(), startClickHouseAdapter()]);
  });

  /** The consumer group and the database are named after `topic`, which isolates the tests from each other. */
  function buildPipelineFlags(topic: string) {
    return [
      ['--kafka', broker.address],
      ['--kafka-topic', topic],
      ['--kafka-group', topic],
      ['--clickhouse', `${clickhouse.url}/${topic}`],
    ].flat();
  }

  function startRole(role: string, topic: string, ...extraFlags: string[]) {
    return startCollector([...buildPipelineFlags(topic), '--role', role, ...extraFlags]);
  }

  async function waitForZeroLag(topic: string, groupId = topic) {
    await expect.poll(() => broker.fetchConsumerLag(topic, groupId), POLL_OPTIONS).toBe(0);
  }

  async function listGroupMembers(groupId: string) {
    const { groups } = await broker.withAdminClient((admin) => admin.describeGroups([groupId]));
    return groups[0]!.members.map(({ memberId }) => memberId).toSorted();
  }

  /** Returns the raw content of the broker's log segment files for `topic`. */
  function readLogSegments(topic: string) {
    return readdirSync(broker.dataDirectory, { recursive: true, encoding: 'utf8' })
      .filter((path) => path.startsWith(`${topic}-`) && path.endsWith('.log'))
      .map((path) => readFileSync(join(broker.dataDirectory, path), 'latin1'))
      .join();
  }

  test('a receiver produces a correction only if it has the admin token', async () => {
    const topic = 'corrections';
    const receiver = await startRole('receiver', topic, '--token', 'send', '--admin-token', 'admin');
    const consumer = await startRole('consumer', topic);
    const importAs = (service: string, ...flags: string[]) =>
      runCli(['import', join(ROOT, 'examples/response.json'), '--service', service, '--url', receiver.url, ...flags]);

    expect((await importAs('original', '--token', 'send')).code).toBe(0);
    expect((await importAs('unauthorized', '--force', '--token', 'send')).code).toBe(1);
    expect((await importAs('corrected', '--force', '--token', 'admin')).code).toBe(0);
    await waitForZeroLag(topic);
    expect(await consumer.fetchReport()).toMatchObject({ calls: 1, groups: [{ key: 'corrected' }], losses: [] });
    expect(readLogSegments(topic)).toContain('corrected');
    expect(readLogSegments(topic)).not.toContain('unauthorized');
    await Promise.all([receiver.stop(), consumer.stop()]);
  });

  test('a receiver and two consumers give the same report as the embedded store, and no prompt reaches the topic', async () => {
    const topic = 'otlp_spans';
    const embedded = await startCollector();
    const receiver = await startRole('receiver', topic);
    const consumers = [await startRole('consumer', topic), await startRole('consumer', topic)];
    await expect.poll(() => listGroupMembers(topic), POLL_OPTIONS).toHaveLength(2);

    const fanOutServer = await startMockServer(async ({ bytes }, response) => {
      const responses = await Promise.all(
        [embedded, receiver].map((collector) => collector.sendTraces(addForeignPromptSpan(String(bytes)))),
      );
      sendJson(response, {}, Math.max(...responses.map(({ status }) => status)));
    });
    const api = await startMockApi(undefined, { pauseMs: 20 });
    const agentScript = `
      const { flush } = await import('advisorscope/instrumentation');
      for (let index = 0; index < 12; index++) {
        await client.beta.messages.stream(request).finalMessage();
        await flush();
      }`;
    await runAgent(agentScript, { apiUrl: api.url, collectorUrl: fanOutServer.url });
    await waitForZeroLag(topic);

    const expected = await embedded.fetchReport();
    expect(expected.calls).toBe(12);
    for (const consumer of consumers) {
      expect(await consumer.fetchReport()).toEqual(expected);
      expect(await consumer.fetchMetric('spans_accepted')).toBeGreaterThan(0);
    }
    expect(readLogSegments(topic)).toContain('srvtoolu_');
    expect(readLogSegments(topic)).not.toContain(PROMPT_MARKER);
    for (const collector of [embedded, receiver, ...consumers]) expect((await collector.stop()).code).toBe(0);
  });

  test('while ClickHouse is down, requests are accepted and the consumer stays in its group', async () => {
    const collector = await startRole('all', 'outage');
    await expect.poll(() => listGroupMembers('outage'), POLL_OPTIONS).toHaveLength(1);
    const initialMembers = await listGroupMembers('outage');
    await clickhouse.kill();
    expect((await collector.sendTraces(encodeOtlpJson([createCall(createAdvisorResponse())]))).status).toBe(200);
    await expect.poll(() => collector.fetchMetric('consumer_lag'), POLL_OPTIONS).toBe(1);

    // A control consumer with the same session timeout blocks later and sends no heartbeat. Its eviction shows that
    // the broker would have evicted the collector by now.
    const controlConsumer = broker.client.consumer({ groupId: 'outage-control', sessionTimeout: 10_000 });
    const blocked = createDeferred();
    const released = createDeferred();
    await controlConsumer.subscribe({ topics: ['outage'], fromBeginning: true });
    await controlConsumer.run({
      autoCommit: false,
      eachBatch: () => {
        blocked.resolve();
        return released.promise;
      },
    });
    await blocked.promise;
    await expect.poll(() => listGroupMembers('outage-control'), POLL_OPTIONS).toEqual([]);
    const disconnected = controlConsumer.disconnect();
    released.resolve();
    await disconnected;
    expect(await broker.fetchConsumerLag('outage', 'outage')).toBe(1);
    expect(await collector.fetchMetric('consumer_lag')).toBe(1);

    await clickhouse.start();
    await waitForZeroLag('outage');
    expect((await collector.fetchReport()).cost).toEqual(ADVISOR_RESPONSE_COST);
    expect(await listGroupMembers('outage')).toEqual(initialMembers);
    await collector.stop();
  });

  test("a request larger than the topic's max.message.bytes is split into several messages", async () => {
    const configEntries = [{ name: 'max.message.bytes', value: '30000' }];
    await broker.withAdminClient((admin) =>
      admin.createTopics({ topics: [{ topic: 'small', configEntries }], waitForLeaders: false }),
    );
    const collector = await startRole('all', 'small');
    const calls = generateConversations('small', 60).flat();
    await expect.poll(async () => (await collector.sendTraces(encodeOtlpJson(calls))).status).toBe(200);
    await waitForZeroLag('small');
    expect(await collector.fetchReport()).toMatchObject(buildExpectedReport(calls));
    await collector.stop();
  });

  test('an unreadable message is dead-lettered without its payload, does not block the partition, and can be replayed', async () => {
    const configEntries = [{ name: 'max.message.bytes', value: '9000000' }];
    await broker.withAdminClient((admin) => admin.createTopics({ topics: [{ topic: 'poison', configEntries }] }));
    const oversizedMessageCalls = generateConversations('large', 50).flat();
    const validMessageCalls = generateConversation('last', REFERENCE_TIME);
    await broker.produceMessages('poison', [
      `{"${PROMPT_MARKER}`,
      toProtobuf(encodeOtlpJson(oversizedMessageCalls)),
      encodeOtlpJson(validMessageCalls),
    ]);
    const consumer = await startRole('consumer', 'poison', '--max-body', '1');
    await waitForZeroLag('poison');
    expect(await consumer.fetchReport()).toMatchObject({
      ...buildExpectedReport(validMessageCalls),
      losses: [{ kind: 'dead_letter' }, { kind: 'dead_letter' }],
    });
    expect(await consumer.fetchMetric('dead_letters')).toBe(2);
    expect(readLogSegments('poison_dead_letters')).toContain(
      '{"topic":"poison","partition":0,"offset":"1","reason":"the message is larger than 1048576 bytes"}',
    );
    expect(readLogSegments('poison_dead_letters')).not.toContain(PROMPT_MARKER);

    // The replay runs with the default --max-body, which the oversized message fits in.
    expect(await runCli(['replay', ...buildPipelineFlags('poison')])).toMatchObject({
      code: 1,
      stdout: 'Stored 1 dead letter; 1 still cannot be read.\n',
      stderr: expect.stringContaining('poison:0:0: not valid JSON'),
    });
    expect(await consumer.fetchReport()).toMatchObject({
      ...buildExpectedReport([...oversizedMessageCalls, ...validMessageCalls]),
      losses: [{ count: 1 }],
    });
    await consumer.stop();
  });

  test.each(['plain', 'scram-sha-512'])(
    'SASL %s works over TLS, and the password is never logged',
    async (mechanism) => {
      const topic = `secure_${mechanism.slice(0, 5)}`;
      const flags = [
        buildPipelineFlags(topic),
        ['--kafka', broker.secureAddress],
        ['--kafka-ca', broker.cert],
        ['--kafka-sasl', mechanism],
        ['--kafka-username', 'agent'],
      ].flat();
      const collector = await startCollector(flags, { env: { ADVISORSCOPE_KAFKA_PASSWORD: 'broker-secret' } });
      const sendCall = () => collector.sendTraces(encodeOtlpJson([createCall(createAdvisorResponse({ id: 'msg_1' }))]));
      await expect.poll(async () => (await sendCall()).status).toBe(200);
      await waitForZeroLag(topic);
      expect((await collector.fetchReport()).cost).toEqual(ADVISOR_RESPONSE_COST);

      const wrongPasswordResult = await runCli(['serve', '--port', '0', ...flags, '--kafka-password', 'wrong-secret']);
      expect(wrongPasswordResult).toMatchObject({
        code: 2,
        stderr: expect.stringContaining('refused the credentials'),
      });
      expect(JSON.stringify([await collector.stop(), wrongPasswordResult])).not.toContain('-secret');
    },
  );

  test.skipIf(isMissingPrerequisite('the stock OpenTelemetry Collector tests'))(
    'an OpenTelemetry Collector with the sample configuration produces to the topic with each compression codec',
    async () => {
      const consumer = await startRole('consumer', 'otlp_spans');
      for (const compression of ['none', 'gzip', 'snappy', 'lz4', 'zstd']) {
        const httpPort = await findFreePort();
        const calls = generateConversations(compression, 40).flat();
        const env = {
          OTLP_ENDPOINT: `127.0.0.1:${httpPort}`,
          OTLP_GRPC_ENDPOINT: `127.0.0.1:${await findFreePort()}`,
          ADVISORSCOPE_TOKEN: 'secret',
          KAFKA_BROKER: broker.address,
          KAFKA_COMPRESSION: compression,
        };
        const resource = { 'process.command_line': PROMPT_MARKER, 'advisorscope.revision': 7 };
        const otelCollector = await startOtelCollector(join(ROOT, 'deploy/otel-collector.yaml'), env);
        const tracesUrl = `http://127.0.0.1:${httpPort}/v1/traces`;
        expect((await fetch(tracesUrl, { method: 'POST' })).status).toBe(401);

        const response = await fetch(tracesUrl, {
          method: 'POST',
          headers: { 'content-type': 'application/json', authorization: 'Bearer secret' },
          body: addForeignPromptSpan(encodeOtlpJson(calls, compression, resource)),
        });
        expect(response.status).toBe(200);
        await expect
          .poll(() => consumer.fetchReport(`service=${compression}`), POLL_OPTIONS)
          .toMatchObject({ ...buildExpectedReport(calls), losses: [] });
        await otelCollector.stop();
      }
      expect(readLogSegments('otlp_spans')).not.toContain(PROMPT_MARKER);
      const identity = await (await fetch(`${consumer.url}/v1/store`)).json();
      expect(identity).toMatchObject({ revision: 0 });
      await consumer.stop();
    },
  );

  test(
    'totals of 200,000 spans are exact after process kills, a rebalance, a broker restart, a store outage and poison messages',
    { timeout: 900_000 },
    async () => {
      const topic = 'faults';
      const tenantCount = 7;
      const conversationsPerRequest = 16;
      const random = new SeededRandom(topic);
      const conversationCount = Math.ceil(200_000 / STEPS_PER_CONVERSATION);
      const conversations = generateConversations(topic, conversationCount).map((calls, index) =>
        calls.map((call) => ({ ...call, tags: { tenant: `${index % tenantCount}` } })),
      );

      const receiverPorts = [String(await findFreePort()), String(await findFreePort())];
      const startInstance = (role: 'receiver' | 'consumer', index: number) =>
        role === 'receiver' ? startRole(role, topic, '--port', receiverPorts[index]!) : startRole(role, topic);
      const instances = {
        receiver: [await startInstance('receiver', 0), await startInstance('receiver', 1)],
        consumer: [await startInstance('consumer', 0), await startInstance('consumer', 1)],
      };

      async function restartRandomInstance(role: 'receiver' | 'consumer') {
        const index = random.nextInteger([0, 1]);
        await instances[role][index]!.stop('SIGKILL');
        instances[role][index] = await startInstance(role, index);
      }

      async function simulateOutage(service: typeof broker | typeof clickhouse) {
        await service.kill();
        await sleep(3000);
        await service.start();
      }

      async function rebalanceGroup() {
        const extraConsumer = await startRole('consumer', topic);
        await expect.poll(async () => (await fetch(`${extraConsumer.url}/readyz`)).status, POLL_OPTIONS).toBe(200);
        expect((await extraConsumer.stop()).code).toBe(0);
      }

      const sendPoisonMessages = () => broker.produceMessages(topic, ['\xff\xff', '{"resourceSpans":1}']);

      const faults = [
        () => restartRandomInstance('consumer'),
        () => restartRandomInstance('receiver'),
        sendPoisonMessages,
        () => simulateOutage(clickhouse),
        rebalanceGroup,
        () => restartRandomInstance('receiver'),
        () => simulateOutage(broker),
        () => restartRandomInstance('consumer'),
        sendPoisonMessages,
      ];

      /** Each distinct "<status> <Retry-After>" that a receiver returned. */
      const responseKinds = new Set<string>();

      /** Sends the conversations with their results, alternating between the receivers until one returns 200. */
      async function sendUntilAccepted(batch: typeof conversations) {
        const resultSpans = batch.map(([call]) =>
          buildResultSpan({ conversation: call!.conversation!.id, success: call!.tags.tenant === '0' }, REFERENCE_TIME),
        );
        const body = toProtobuf(encodeOtlpJson(batch.flat(), 'agent', {}, resultSpans));
        let isAccepted = false;
        for (let attempt = 0; !isAccepted; attempt++) {
          const response = await instances.receiver[attempt % 2]!.sendTraces(body).catch(() => undefined);
          if (response) responseKinds.add(`${response.status} ${response.headers.get('retry-after')}`);
          await response?.arrayBuffer();
          await sleep(250);
          isAccepted = response?.status === 200;
        }
      }

      async function drainQueue(queue: typeof conversations) {
        while (queue.length > 0) await sendUntilAccepted(queue.splice(0, conversationsPerRequest));
      }

      // Each fault is injected while two concurrent senders drain an equal part of the workload.
      const conversationsPerFault = Math.ceil(conversations.length / faults.length);
      for (const [index, injectFault] of faults.entries()) {
        const queue = conversations.slice(index * conversationsPerFault, (index + 1) * conversationsPerFault);
        const faultDelayMs = random.nextInteger([300, 1500]);
        await Promise.all([drainQueue(queue), drainQueue(queue), sleep(faultDelayMs).then(injectFault)]);
      }
      await waitForZeroLag(topic);
      expect([...responseKinds].toSorted()).toEqual(['200 null', '503 2']);
      for (const collector of [...instances.receiver, ...instances.consumer]) {
        expect((await collector.stop()).code).toBe(0);
      }

      const fetchTenantReport = () =>
        runCliJson(['report', '--by', 'tag:tenant', '--clickhouse', `${clickhouse.url}/${topic}`]);
      const report = await fetchTenantReport();
      expect(report).toMatchObject({
        ...buildExpectedReport(conversations.flat()),
        conversations: conversations.length,
        results: conversations.length,
        successes: Math.ceil(conversations.length / tenantCount),
        losses: [{ count: 2 }, { count: 2 }],
      });
      expect(report.groups.find(({ key }: any) => key === '3')).toMatchObject(
        buildExpectedReport(conversations.filter((_, index) => index % tenantCount === 3).flat()),
      );

      // A new consumer group reads the topic again from offset 0, which must not change any total.
      const newGroupConsumer = await startRole('consumer', topic, '--kafka-group', 'from-zero');
      await waitForZeroLag(topic, 'from-zero');
      expect(await newGroupConsumer.fetchMetric('spans_accepted')).toBeGreaterThanOrEqual(200_000);
      const secondReport = await fetchTenantReport();
      expect(secondReport).toMatchObject({
        ...buildExpectedReport(conversations.flat()),
        results: conversations.length,
        tokens: report.tokens,
      });
      expect(secondReport.losses.map(({ count }: any) => count)).toEqual([2, 2]);
    },
  );
});
