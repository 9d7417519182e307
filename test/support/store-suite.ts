import { beforeAll, expect, test } from 'vitest';
import { buildReport } from '../../analysis/report/report';
import { decodeJson } from '../../collector/otlp/json';
import { priceOverridesSchema } from '../../collector/pricing/table';
import { openServerEngine } from '../../collector/store/engine/clickhouse-server';
import { DataDirectoryEngine } from '../../collector/store/engine/data-directory';
import type { Engine } from '../../collector/store/engine/engine';
import { applyRetention } from '../../collector/store/mutations/retention';
import { setPrices } from '../../collector/store/settings';
import { Store } from '../../collector/store/store';
import { buildResultSpan } from '../../instrumentation/export/span-builder';
import { createCall, DAY_MS, encodeOtlpJson, HOUR_MS, REFERENCE_TIME } from './calls';
import { buildExpectedReport, matchUsd } from './matchers';
import { ADVISOR_RESPONSE_COST, createAdvisorResponse, createExecutorIteration, createTextResponse } from './messages';
import { createTempDirectory } from './paths';
import { useStore } from './store';
import { generateConversation } from './workload';

// In the JSON output, `losses` lists the data that did not reach the store.

/** 2026-12-16T00:00Z. */
const NEXT_MIDNIGHT = REFERENCE_TIME + 12 * HOUR_MS;
const STORE_COUNT = 3;

/**
 * Defines the contract tests that the store must pass on every engine.
 *
 * @param startServer Resolves to the URL of a ClickHouse server. If omitted, the tests use the embedded engine.
 */
export function defineStoreTests(startServer?: () => Promise<string>) {
  let openEngine: () => Promise<Engine>;
  /** Independent `Store` instances on one database, as concurrent collectors would have. */
  let stores: Store[];
  beforeAll(async () => {
    const dataDirectory = createTempDirectory();
    const serverUrl = await startServer?.();
    const databaseUrl = `${serverUrl}/test_${Date.now()}`;
    openEngine = () => (serverUrl ? openServerEngine({ url: databaseUrl }) : DataDirectoryEngine.open(dataDirectory));
    stores = await Promise.all(Array.from({ length: STORE_COUNT }, async () => Store.open(await openEngine())));
    return async () => {
      // `useStore` closes the first store.
      await Promise.all(stores.slice(1).map((store) => store.close()));
    };
  });
  const fixture = useStore(async () => stores[0]!);

  test('collectors that start, write and aggregate concurrently produce exact totals', async () => {
    const conversations = Array.from({ length: 24 }, (_, index) =>
      generateConversation(`${index}`, REFERENCE_TIME + index * 600_000),
    );
    await Promise.all(
      stores.map(async (store, storeIndex) => {
        // Two of the three stores write each conversation.
        for (const calls of conversations.filter((_, index) => index % STORE_COUNT !== storeIndex)) {
          await store.write(decodeJson(Buffer.from(encodeOtlpJson(calls, 'concurrent'))));
          await store.refreshRollups();
        }
      }),
    );
    expect(await fixture.buildReport({ service: 'concurrent' })).toMatchObject({
      ...buildExpectedReport(conversations.flat()),
      conversations: 24,
    });
  });

  test('calls that are resent with new span IDs do not change the report, before or after parts merge', async () => {
    const calls = generateConversation('resent', REFERENCE_TIME);
    const service = await fixture.addCalls(calls);
    const originalReport = await fixture.buildReport({ service });
    await fixture.addCalls([...calls, ...calls], service);
    expect(await fixture.buildReport({ service })).toEqual(originalReport);
    for (const table of ['step_log', 'rollups']) await fixture.store.engine.execute(`OPTIMIZE TABLE ${table} FINAL`);
    expect(await fixture.buildReport({ service })).toEqual(originalReport);
  });

  test.each([
    { firstOffsetMs: -5000, secondOffsetMs: 5000 },
    { firstOffsetMs: 5000, secondOffsetMs: -5000 },
  ])(
    'a call observed $firstOffsetMs ms and then $secondOffsetMs ms from midnight counts once, on the earlier day',
    async ({ firstOffsetMs, secondOffsetMs }) => {
      const body = createAdvisorResponse();
      const service = await fixture.addCalls([createCall(body, { startTime: NEXT_MIDNIGHT + firstOffsetMs })]);
      await fixture.addCalls([createCall(body, { startTime: NEXT_MIDNIGHT + secondOffsetMs })], service);
      expect(await fixture.buildReport({ service, by: 'day' })).toMatchObject({
        calls: 1,
        cost: ADVISOR_RESPONSE_COST,
        groups: [{ key: '2026-12-15' }],
      });
      expect((await fixture.buildReport({ service, from: '2026-12-16' })).calls).toBe(0);
    },
  );

  test.each([false, true])(
    'deduplication prefers final usage to partial usage, and the SDK to a transcript (transcript first: %s)',
    async (isTranscriptFirst) => {
      const body = createAdvisorResponse();
      const sdkCall = createCall(
        { ...body, stop_reason: null, usage: createExecutorIteration(1000, 1) },
        { pauseMs: 800, conversation: 'live' },
      );
      const transcriptCall = createCall(body, {
        source: 'transcript',
        pauseMs: 5,
        conversation: 'session',
        startTime: REFERENCE_TIME + 2 * HOUR_MS,
      });
      const sdkService = `source-priority-${isTranscriptFirst}`;
      const transcriptService = `${sdkService}-transcript`;
      const observations = [
        { call: sdkCall, service: sdkService },
        { call: transcriptCall, service: transcriptService },
      ];
      for (const { call, service } of isTranscriptFirst ? observations.toReversed() : observations) {
        await fixture.addCalls([call], service);
      }
      expect(await fixture.buildReport({ service: sdkService, by: 'conversation' })).toMatchObject({
        calls: 1,
        incompleteCalls: 0,
        cost: ADVISOR_RESPONSE_COST,
        pauseMs: { measured: 1, p50: 800 },
        groups: [{ key: 'live' }],
      });
      expect((await fixture.buildReport({ service: transcriptService })).calls).toBe(0);
    },
  );

  test('a call whose step spans arrive in separate requests is incomplete until the last span arrives', async () => {
    const service = 'separate-requests';
    const request = JSON.parse(encodeOtlpJson([createCall(createAdvisorResponse())], service));
    const scopeSpans = request.resourceSpans[0].scopeSpans[0];
    const stepSpans = scopeSpans.spans.slice(1).toReversed();
    for (const span of stepSpans) {
      scopeSpans.spans = [span];
      await fixture.store.write(decodeJson(Buffer.from(JSON.stringify(request))));
      await fixture.store.refreshRollups();
      const isLastSpan = span === stepSpans.at(-1);
      expect(await fixture.buildReport({ service })).toMatchObject({ calls: 1, incompleteCalls: isLastSpan ? 0 : 1 });
    }
    // The baseline costs 0.0125, and the call 0.0276.
    expect(await fixture.buildReport({ service })).toMatchObject({ cost: ADVISOR_RESPONSE_COST, savings: -0.0151 });
  });

  test('a time range includes `from` and excludes `to`, to the millisecond', async () => {
    const from = REFERENCE_TIME + 0.5 * HOUR_MS;
    const to = REFERENCE_TIME + 3.25 * HOUR_MS;
    const calls = [from - 1, from, from + HOUR_MS, to - 1, to].map((startTime) =>
      createCall(createTextResponse(), { startTime }),
    );
    expect((await fixture.addCallsAndReport(calls, { from: String(from), to: String(to) })).calls).toBe(3);
  });

  test('quotes, backslashes, control characters and Unicode are stored and filtered unchanged', async () => {
    const specialText = `a'b"c\\d\te\nf\\N\0 $1 <b> 日本語 🙂\\`;
    await fixture.addCalls([createCall(createTextResponse(), { conversation: specialText })], specialText);
    expect((await fixture.buildReport({ service: specialText })).costliestConversations).toMatchObject([
      { conversation: specialText, service: specialText },
    ]);
  });

  test('stored prices apply to earlier calls, and priceOverrides apply to one Store instance only', async () => {
    const service = await fixture.addCalls([createCall(createTextResponse({ model: 'claude-new-1' }))]);
    const models = [{ model: 'claude-new-1', input: 1000, output: 0, cacheRead: 0, cacheWrite5m: 0, cacheWrite1h: 0 }];
    const priceOverrides = priceOverridesSchema.parse({ models });
    const pricedReport = { unpricedCalls: 0, cost: { total: matchUsd(1) } };

    const storeWithOverrides = await Store.open(await openEngine(), { priceOverrides });
    expect(await buildReport(storeWithOverrides, { service })).toMatchObject(pricedReport);
    await storeWithOverrides.close();
    expect((await fixture.buildReport({ service })).unpricedCalls).toBe(1);

    await setPrices(fixture.store.engine, priceOverrides);
    expect(await fixture.buildReport({ service })).toMatchObject(pricedReport);
  });

  test('grouping by conversation counts each conversation and each result once', async () => {
    const conversations = ['succeeded', 'failed', 'without-result'];
    const calls = conversations.map((conversation) => createCall(createTextResponse(), { conversation }));
    const service = await fixture.addCalls(calls);
    expect((await fixture.buildReport({ service, by: 'conversation' })).conversations).toBe(3);

    const resultSpans = [
      buildResultSpan({ conversation: 'succeeded', success: true }, REFERENCE_TIME),
      buildResultSpan({ conversation: 'failed', success: false }, REFERENCE_TIME),
    ];
    await fixture.store.write(decodeJson(Buffer.from(encodeOtlpJson([], service, {}, resultSpans))));

    for (const by of ['conversation', 'service,conversation', 'conversation,day']) {
      const report = await fixture.buildReport({ service, by });
      expect(report).toMatchObject({ conversations: 3, results: 2, successes: 1 });
      expect(report.groups.map((group) => [group.keys.conversation, group.conversations, group.results])).toEqual([
        ['failed', 1, 1],
        ['succeeded', 1, 1],
        ['without-result', 1, 0],
      ]);
    }
  });

  test('applyRetention deletes only the calls that are older than the retention period', async () => {
    const createPastCall = (ageDays: number) =>
      createCall(createTextResponse(), { startTime: Date.now() - ageDays * DAY_MS });
    const service = await fixture.addCalls([createPastCall(2000), createPastCall(1)]);
    await applyRetention(fixture.store, 1000);
    // The deletion must not be reported as data loss, or hide an old call that arrives later.
    expect(await fixture.buildReport({ service })).toMatchObject({ calls: 1, losses: [] });
    await fixture.addCalls([createPastCall(2000)], service);
    expect((await fixture.buildReport({ service })).calls).toBe(2);
  });

  // This test must be the last, because the shared database cannot be opened after it.
  test('Store.open rejects a database with a newer schema version', async () => {
    await fixture.store.engine.execute('INSERT INTO schema_versions SELECT 999');
    await expect(Store.open(await openEngine())).rejects.toThrow(/written by a newer advisorscope \(schema 999/);
  });
}
