/** Tests `delete`, `rename` and aggregation on calls that have several observations, or that share a call ID. */
import { Readable } from 'node:stream';
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { buildReport } from '../../../analysis/report/report';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import { generateExport } from '../../../collector/store/export-file';
import { restoreExport } from '../../../collector/store/restore';
import { MAX_HASHES_PER_STATEMENT, selectCallRows } from '../../../collector/store/mutations/call-selection';
import { deleteCalls, renameService } from '../../../collector/store/mutations/mutations';
import { Store } from '../../../collector/store/store';
import type { Call } from '../../../instrumentation/call';
import { parseSessionTotalLine } from '../../../instrumentation/claude-code/session-total';
import { createCall, DAY_MS, REFERENCE_TIME, type CallOverrides } from '../../support/calls';
import { matchUsd } from '../../support/matchers';
import { createAdvisorResponse, createExecutorIteration, createMessage } from '../../support/messages';
import { createTempDirectory } from '../../support/paths';

let store: Store;
const openStore = async () => Store.open(await DataDirectoryEngine.open(createTempDirectory()));
beforeEach(async () => {
  store = await openStore();
});
afterEach(() => store.close());

function createBatch(calls: Call[], service = 'agent', revision = 0) {
  return new SpanBatch().addCalls({ 'service.name': service, 'advisorscope.revision': revision }, calls);
}

async function addBatch(batch: SpanBatch) {
  await store.write(batch);
  await store.refreshRollups();
}

const addCalls = (...args: Parameters<typeof createBatch>) => addBatch(createBatch(...args));

function createCallWithId(id: string, inputTokens: number, overrides: CallOverrides = {}) {
  return createCall(createMessage([createExecutorIteration(inputTokens, 100)], undefined, { id }), overrides);
}

function createSessionTotal(sessionId: string, inputTokens: number, startTime?: number, parentId?: string): Call {
  const line = { sessionId, startTime, modelUsage: { 'claude-sonnet-5': { inputTokens, outputTokens: 300 } } };
  return { ...parseSessionTotalLine(line, parentId)!, startTime: REFERENCE_TIME, endTime: REFERENCE_TIME };
}

/** Returns the call count and the cost of each service. */
async function getTotals() {
  const { groups } = await buildReport(store, { by: 'service' });
  return Object.fromEntries(groups.map(({ key, calls, cost }) => [key, [calls, cost.total]]));
}

async function countRows(condition = '1') {
  const { data } = await store.query<{ rows: number }>(`SELECT count() AS rows FROM step_log WHERE ${condition}`);
  return data[0]!.rows;
}

/** Compares the totals of the store, and replaces it with one that is restored from its export to compare those too. */
async function expectTotalsAlsoAfterRestore(expectedTotals: object) {
  expect(await getTotals()).toEqual(expectedTotals);
  const chunks: Buffer[] = [];
  for await (const chunk of generateExport(store, {}, { stepCount: 0, resultCount: 0 })) chunks.push(chunk);
  await store.close();
  store = await openStore();
  await restoreExport(store, () => Readable.from(chunks));
  await store.refreshRollups();
  expect(await getTotals()).toEqual(expectedTotals);
}

test('deleting one of ten calls that share a gateway ID and were sent twice leaves nine', async () => {
  const batch = createBatch(
    Array.from({ length: 10 }, (_, index) =>
      createCallWithId('gateway', 1000, { conversation: `c${index}`, startTime: REFERENCE_TIME + index }),
    ),
  );
  await addBatch(batch);
  await addBatch(batch);
  await deleteCalls(store, { conversation: 'c0' });
  expect(await countRows("conversation = 'c0'")).toBe(0);
  await expectTotalsAlsoAfterRestore({ agent: [9, matchUsd(0.027)] });
});

describe('a call that is incomplete under the service api and complete under cc', () => {
  beforeEach(async () => {
    const response = createAdvisorResponse();
    const interruptedResponse = { ...response, stop_reason: null, usage: createExecutorIteration(1000, 1) };
    await addCalls([createCall(interruptedResponse)], 'api');
    await addCalls([createCall(response, { source: 'transcript', startTime: REFERENCE_TIME + DAY_MS })], 'cc');
  });

  test('is not changed by a deletion or a rename that matches only a superseded observation', async () => {
    await addCalls([createSessionTotal('conversation', 1)], 'hook');
    const rowCount = await countRows();
    await deleteCalls(store, { service: 'cc' });
    await deleteCalls(store, { from: REFERENCE_TIME + 1 });
    await renameService(store, 'cc', 'other');
    expect(await countRows("service != 'other'")).toBe(rowCount);
    await expectTotalsAlsoAfterRestore({ api: [1, 0.0276] });
  });

  test('is deleted with all its rows', async () => {
    await deleteCalls(store, { service: 'api' });
    expect(await countRows()).toBe(0);
  });

  test('is renamed in all its rows, once if the statements are repeated', async () => {
    const executeSpy = vi.spyOn(store.engine, 'execute');
    await renameService(store, 'api', 'cc');
    const statements = executeSpy.mock.calls.map(([sql]) => sql).filter((sql) => sql.includes('step_log UPDATE'));
    expect(statements).toHaveLength(2);
    for (const sql of statements) await store.engine.execute(sql);
    expect(await countRows("service != 'cc' OR revision != 1")).toBe(0);
    await expectTotalsAlsoAfterRestore({ cc: [1, 0.0276] });
  });
});

test('a selection lists no hash for calls whose rows agree, and splits long lists of hashes', async () => {
  const callCount = MAX_HASHES_PER_STATEMENT + 1;
  const calls = Array.from({ length: callCount }, (_, index) => createCallWithId(`msg_${index}`, 1000));
  await addCalls(calls, 'live');
  await addCalls(
    calls.map((call) => ({ ...call, source: 'transcript' })),
    'transcript',
  );
  await addCalls([createCallWithId('msg_a', 1000), createCallWithId('msg_b', 1000)], 'transcript');
  const countSelectedRows = async (conditions: string[]) => ({
    statementCount: conditions.length,
    rowCount: await countRows(conditions.join(' OR ')),
  });

  const { conditions } = await selectCallRows(store.engine, { to: REFERENCE_TIME + 1 });
  expect(conditions.join()).not.toContain('[');
  expect(await countSelectedRows(conditions)).toEqual({ statementCount: 1, rowCount: 3 * callCount + 2 });
  for (const [service, expected] of [
    ['live', { statementCount: 3, rowCount: 3 * callCount }],
    ['transcript', { statementCount: 2, rowCount: 2 }],
  ] as const) {
    expect(await countSelectedRows((await selectCallRows(store.engine, { service })).conditions)).toEqual(expected);
  }
});

describe.each([
  { id: 'gateway', intervalMs: 300_000, tokenIncrement: 0 },
  { id: 'gateway', intervalMs: 10, tokenIncrement: 1 },
  { id: 'msg_constant', intervalMs: 60_000, tokenIncrement: 1 },
])(
  '1,200 calls with the ID $id, $intervalMs ms and $tokenIncrement tokens apart',
  ({ id, intervalMs, tokenIncrement }) => {
    const callCount = 1200;
    const createReusedIdCall = (index: number) =>
      createCallWithId(id, 1000 + index * tokenIncrement, {
        startTime: REFERENCE_TIME + index * intervalMs,
        conversation: `c${index}`,
      });

    test('are not read again for a new or a repeated call, and one of them can be deleted', async () => {
      await addCalls(Array.from({ length: callCount }, (_, index) => createReusedIdCall(index)));
      const querySpy = vi.spyOn(store.engine, 'query');
      await addCalls([createReusedIdCall(callCount), createReusedIdCall(0), createReusedIdCall(1)]);
      const results = await Promise.all(querySpy.mock.results.map(({ value }) => value));
      expect(JSON.stringify(results.map(({ data }) => data)).length).toBeLessThan(20_000);
      await deleteCalls(store, { conversation: 'c0' });
      const inputTokens = 1000 * callCount + (tokenIncrement * callCount * (callCount + 1)) / 2;
      await expectTotalsAlsoAfterRestore({ agent: [callCount, matchUsd(inputTokens * 2e-6 + callCount * 0.001)] });
    });
  },
);

test('a call of a reused ID counts once if its steps arrive separately, and a second source reports it', async () => {
  await addCalls(Array.from({ length: 101 }, (_, index) => createCallWithId('gateway', 1 + index)));
  const response = createAdvisorResponse({ id: 'gateway' });
  await addCalls([createCall(response, { source: 'transcript', startTime: REFERENCE_TIME + DAY_MS })], 'transcript');
  const { steps } = createBatch([createCall(response)], 'live');
  for (const stepIndex of [2, 0, 1]) {
    const batch = new SpanBatch();
    batch.steps.push(steps[stepIndex]!);
    await addBatch(batch);
  }
  await expectTotalsAlsoAfterRestore({ agent: [101, expect.any(Number)], live: [1, 0.0276] });
});

test('a merged call keeps its usage when its ID gets too many observations to compare', async () => {
  const response = createAdvisorResponse();
  const interruptedCall = createCall({ ...response, stop_reason: null, usage: createExecutorIteration(1000, 1) });
  await addCalls([interruptedCall, createCall(response, { source: 'transcript', startTime: REFERENCE_TIME + 1 })]);
  const otherCalls = Array.from({ length: 1000 }, (_, index) =>
    createCallWithId(response.id, 1000, { startTime: REFERENCE_TIME + DAY_MS + index }),
  );
  await addCalls(otherCalls, 'other');
  await addCalls([interruptedCall]);
  expect((await getTotals()).agent).toEqual([1, 0.0276]);
});

test('an ID with more data than a row group may have stops neither aggregation nor deletion', async () => {
  const tags = Object.fromEntries(Array.from({ length: 16 }, (_, index) => [`tag${index}`, 'x'.repeat(256)]));
  const batch = createBatch(Array(13_000).fill(createCallWithId('msg_flood', 1000, { tags })), 'flood');
  await store.write(batch);
  const call = createCallWithId('msg_other', 1000);
  await addCalls([call, call]);
  expect(await getTotals()).toEqual({ agent: [1, 0.003], flood: [13_000, matchUsd(39)] });
  await deleteCalls(store, { service: 'flood' });
  expect(await getTotals()).toEqual({ agent: [1, 0.003] });
});

test('a known message ID with zero-token steps, an earlier time and a higher revision leaves the call unchanged', async () => {
  const response = createAdvisorResponse();
  await addCalls([createCall(response, { source: 'transcript' })], 'owner');
  const expectedReport = await buildReport(store, { service: 'owner' });
  const iterations = Array.from({ length: 5 }, () => createExecutorIteration(0, 0));
  const forgedCall = createCall(createMessage(iterations, undefined, { id: response.id }), {
    startTime: REFERENCE_TIME - DAY_MS,
    tags: { team: 'other' },
  });
  for (const status of ['incomplete', 'complete'] as const) {
    await addCalls([{ ...forgedCall, response: { ...forgedCall.response, status } }], 'other', 9);
    expect(await buildReport(store, { service: 'owner' })).toEqual(expectedReport);
  }
});

test("forged session totals remove neither a session's calls nor its unitemised usage", async () => {
  const call = createCallWithId('msg_1', 1000, { source: 'transcript', conversation: 'session' });
  const total = createSessionTotal('session', 5000, REFERENCE_TIME);
  await addCalls([call, total], 'owner');
  const forgedTotal = createSessionTotal('session', 0, undefined, 'unknown-parent');
  await addCalls(
    [
      { ...forgedTotal, source: 'sdk', fallbackId: total.fallbackId },
      { ...forgedTotal, source: 'sdk', response: { ...forgedTotal.response, id: 'msg_1' } },
    ],
    'other',
    9,
  );
  expect(await getTotals()).toEqual({ owner: [1, 0.013] });
  expect((await buildReport(store, {})).lowerBound.total).toBe(true);
});

test('unitemised usage follows new calls after lost rollups have been rebuilt at a lower version', async () => {
  await addCalls([createSessionTotal('session', 5000, REFERENCE_TIME)], 'owner');
  // A deletion raises the rollup version far above that of a rebuild.
  await addCalls([createCallWithId('msg_deleted', 1)], 'other');
  await deleteCalls(store, { service: 'other' });
  await store.refreshRollups();
  await store.engine.execute('TRUNCATE TABLE rollups');
  await addCalls([createCallWithId('msg_1', 1000, { source: 'transcript', conversation: 'session' })], 'owner');
  expect(await getTotals()).toEqual({ owner: [1, 0.013] });
});
