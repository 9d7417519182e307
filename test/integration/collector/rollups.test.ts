import { expect, onTestFinished, test, vi } from 'vitest';
import { decodeJson } from '../../../collector/otlp/json';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import { deleteCalls } from '../../../collector/store/mutations/mutations';
import { compactRollups } from '../../../collector/store/rollup/compaction';
import { CONVERSATION_DIMENSIONS, DIMENSIONS } from '../../../collector/store/rollup/columns';
import { Store } from '../../../collector/store/store';
import { SeededRandom } from '../../../demo/random';
import { API_QUERIES } from '../../../server/api-queries';
import { createCall, DAY_MS, encodeOtlpJson, HOUR_MS, REFERENCE_TIME } from '../../support/calls';
import { createAdvisorResponse, createTextResponse } from '../../support/messages';
import { createTempDirectory } from '../../support/paths';
import { computeExpectedTotals, generateConversation } from '../../support/workload';

const BUCKET_MS = 5 * 60_000;

/** Opens a store for the current test only, and returns it with the calls that it contains. */
async function createFixture(conversationCount = 24) {
  const store = await Store.open(await DataDirectoryEngine.open(createTempDirectory()));
  onTestFinished(() => store.close());
  const fixture = { store, random: new SeededRandom('hours') };
  return { ...fixture, calls: await addConversations(fixture, 'first', 'shop', conversationCount) };
}

/** Stores and aggregates conversations that start at random times within nine hours. Returns their calls. */
async function addConversations({ store, random }, seed, service, conversationCount) {
  const calls = Array.from({ length: conversationCount }, (_, index) =>
    generateConversation(`${seed}/${index}`, REFERENCE_TIME + random.nextInteger([0, 9 * HOUR_MS])).map((call) => ({
      ...call,
      tags: { team: `${index % 3}` },
    })),
  ).flat();
  await store.write(decodeJson(Buffer.from(encodeOtlpJson(calls, service))));
  await store.refreshRollups();
  return calls;
}

function compactAll({ store }) {
  return compactRollups(store.engine, { minStepCount: 0 });
}

async function countRows({ store }, fromClause) {
  const { data } = await store.query(`SELECT count() AS rowCount FROM ${fromClause}`);
  return data[0].rowCount;
}

/** Returns the dotted path of each defined field. Arrays and the `outcomes` map count as one field each. */
const listFieldPaths = (object: object): string[] =>
  Object.entries(object)
    .filter(([, value]) => value !== undefined)
    .flatMap(([key, value]) =>
      value?.constructor === Object && key !== 'outcomes' ? listFieldPaths(value).map((path) => `${key}.${path}`) : key,
    )
    .toSorted();

/** For random time ranges, compares the usage views with totals computed from `storedCalls`. */
async function expectExactTotals(fixture, rangeCount, storedCalls = fixture.calls) {
  const { random } = fixture;
  for (let index = 0; index < rangeCount; index++) {
    const alignmentMs = [1, HOUR_MS, BUCKET_MS][index % 3];
    const pickBoundary = (hourRange) => {
      const offsetMs = random.nextInteger(hourRange) * HOUR_MS + random.nextInteger([0, HOUR_MS]);
      return REFERENCE_TIME + Math.floor(offsetMs / alignmentMs) * alignmentMs;
    };
    // The second range contains the whole day, and so can be read from its daily rollup.
    const from = pickBoundary(index === 1 ? [-20, -15] : [-1, 3]);
    const to = pickBoundary(index === 1 ? [15, 20] : [5, 11]);
    const parameters = `from = '${from / 1000}', to = '${to / 1000}', step = 86400, baseline = 'opus', prices = 'shared'`;
    const roundedFrom = Math.floor(from / BUCKET_MS) * BUCKET_MS;
    const roundedTo = Math.ceil(to / BUCKET_MS) * BUCKET_MS;
    const cases = [
      [`${['usage', 'conversation_usage'][index % 2]}(${parameters})`, from, to],
      [`rounded_usage(${parameters}, tagged = ${Number(index > 1)})`, roundedFrom, roundedTo],
      [`usage_5m WHERE time >= ${roundedFrom / 1000} AND time < ${roundedTo / 1000}`, roundedFrom, roundedTo],
    ];
    for (const [source, startMs, endMs] of cases) {
      const sql = `SELECT sum(calls) AS calls, sum(cost) AS cost, sum(length(pauses)) AS pauses FROM ${source}`;
      const { calls, consultations, executor, advisor } = computeExpectedTotals(
        storedCalls.filter(({ startTime }) => startTime >= startMs && startTime < endMs),
      );
      expect((await fixture.store.query(sql)).data, sql).toEqual([
        { calls, pauses: consultations, cost: expect.closeTo(executor + advisor, 8) },
      ]);
    }
  }
}

test('an empty report has the same fields as a populated one', async () => {
  const { store } = await createFixture(2);
  const emptyReport = await API_QUERIES.report(store, { service: 'nobody' });
  const populatedReport = await API_QUERIES.report(store, { service: 'shop' });
  expect(emptyReport).toMatchObject({ calls: 0, cost: { total: 0 }, caveats: [], groups: [] });
  expect(populatedReport).toMatchObject({ calls: 50 });
  expect(listFieldPaths(emptyReport)).toEqual(listFieldPaths(populatedReport));
});

test('compaction does not change any query result', async () => {
  const fixture = await createFixture();
  const runQueries = () =>
    Promise.all([
      API_QUERIES.report(fixture.store, { by: 'day,tag:team' }),
      // Midnight in this time zone is 18:15 UTC, which is inside one of the aggregated hours.
      API_QUERIES.report(fixture.store, { by: 'day', timezone: 'Asia/Kathmandu' }),
      API_QUERIES.experiment(fixture.store, { by: 'day', control: '2026-12-15', timezone: 'Asia/Kathmandu' }),
      API_QUERIES.advice(fixture.store, {}),
    ]).then((results) =>
      JSON.stringify(results, (_, value) => (typeof value === 'number' ? value.toPrecision(9) : value)),
    );
  const expectedResults = await runQueries();
  await compactAll(fixture);
  const countTimes = async (stepSeconds) => {
    const view = `rounded_usage_counts(from = '2026-12-01', to = '2027-01-01', step = ${stepSeconds}, tagged = 0)`;
    return countRows(fixture, `(SELECT DISTINCT time FROM ${view})`);
  };
  expect(await countTimes(86_400)).toBe(1);
  expect(await countTimes(3600)).toBeLessThanOrEqual(10);
  expect(await countTimes(300)).toBeGreaterThan(24);
  expect(await runQueries()).toBe(expectedResults);
});

test('totals are exact for any range, with current compacted rollups and after late calls have made them stale', async () => {
  const fixture = await createFixture();
  await compactAll(fixture);
  await expectExactTotals(fixture, 3);
  const allCalls = [...fixture.calls, ...(await addConversations(fixture, 'late', 'shop', 4))];
  await expectExactTotals(fixture, 3, allCalls);
  await compactAll(fixture);
  await expectExactTotals(fixture, 2, allCalls);
});

test.each([false, true])(
  'a deleted service is removed from every version of the rollups (interrupted: %s)',
  async (isInterrupted) => {
    const fixture = await createFixture();
    await addConversations(fixture, `deleted/${isInterrupted}`, 'deleted', 3);
    await compactAll(fixture);
    const rollupsWithService = "rollups WHERE service = 'deleted'";
    expect(await countRows(fixture, rollupsWithService)).toBeGreaterThan(0);
    if (isInterrupted) vi.spyOn(fixture.store.engine, 'execute').mockRejectedValueOnce(new Error('killed'));
    const deletion = deleteCalls(fixture.store, { service: 'deleted' });
    await (isInterrupted ? expect(deletion).rejects.toThrow('killed') : deletion);
    await fixture.store.refreshRollups();
    expect(await countRows(fixture, rollupsWithService)).toBe(0);
    await expectExactTotals(fixture, 2);
  },
);

test('a deletion whose OPTIMIZE is denied does not block later aggregation', async () => {
  const fixture = await createFixture();
  await compactAll(fixture);
  const { engine } = fixture.store;
  const executeStatement = engine.execute.bind(engine);
  await addConversations(fixture, 'refused', 'deleted', 1);
  const restrictedEngine = Object.assign(Object.create(engine), {
    execute: (sql) => (sql.startsWith('OPTIMIZE') ? Promise.reject(new Error('ACCESS_DENIED')) : executeStatement(sql)),
  });
  const store = await Store.open(restrictedEngine);
  await expect(deleteCalls(store, { service: 'deleted' })).rejects.toThrow('ACCESS_DENIED');
  expect(await store.tryRefreshRollups()).toBeUndefined();
  await expectExactTotals(fixture, 1);
});

test('the sort key of the rollups has every dimension, so that a merge keeps all groups', async () => {
  const { store } = await createFixture(0);
  const { data } = await store.query("SELECT sorting_key AS sortKey FROM system.tables WHERE name = 'rollups'");
  const dimensionNames = Object.keys({ ...DIMENSIONS, ...CONVERSATION_DIMENSIONS });
  expect(data[0].sortKey.split(/\W+/)).toEqual(expect.arrayContaining(dimensionNames));
});

test('buckets and hours have the same groups and sums as the steps, in every dimension', async () => {
  const fixture = await createFixture(1);
  const subagentCall = createCall(createAdvisorResponse(), { subagent: 'helper' });
  await fixture.store.write(decodeJson(Buffer.from(encodeOtlpJson([subagentCall], 'shop'))));
  await fixture.store.refreshRollups();
  await compactAll(fixture);
  for (const [view, dimensions] of [
    ['usage_counts', DIMENSIONS],
    ['conversation_usage_counts', { ...DIMENSIONS, ...CONVERSATION_DIMENSIONS }],
  ]) {
    const queryGroups = async (stepSeconds) => {
      const { data } = await fixture.store.query(`SELECT ${Object.keys(dimensions)}, sum(output_tokens)
        FROM ${view}(from = '2026-12-01', to = '2027-01-01', step = ${stepSeconds}) GROUP BY ALL ORDER BY ALL`);
      return data;
    };
    const expectedGroups = await queryGroups(1);
    expect(expectedGroups.map(({ agent }) => agent)).toContain('subagent');
    expect(await queryGroups(300)).toEqual(expectedGroups);
    expect(await queryGroups(3600)).toEqual(expectedGroups);
  }
});

test('rows that a smaller version of a rollup has not replaced are not counted, before or after a merge', async () => {
  const fixture = await createFixture(1);
  const { store } = fixture;
  const responses = [createAdvisorResponse(), createTextResponse()];
  const writeCalls = async (calls) => {
    await store.write(decodeJson(Buffer.from(encodeOtlpJson(calls, 'moved'))));
    await store.refreshRollups();
  };
  await writeCalls(responses.map((response) => createCall(response, { startTime: REFERENCE_TIME - DAY_MS })));
  // An earlier observation moves the call with three steps out of its bucket.
  await writeCalls([createCall(responses[0], { startTime: REFERENCE_TIME - 2 * DAY_MS })]);
  const fetchDailyCounts = async () => {
    const { groups } = await API_QUERIES.report(store, { service: 'moved', by: 'day' });
    return groups.map(({ calls, consultations }) => ({ calls, consultations }));
  };
  const expectedCounts = [
    { calls: 1, consultations: 1 },
    { calls: 1, consultations: 0 },
  ];
  expect(await fetchDailyCounts()).toEqual(expectedCounts);
  await store.engine.execute('OPTIMIZE TABLE rollups FINAL');
  expect(await fetchDailyCounts()).toEqual(expectedCounts);
});

test("conversation_usage gives a conversation's start and end, from steps, buckets and hours", async () => {
  const fixture = await createFixture(2);
  const conversationIds = [...new Set(fixture.calls.map((call) => call.conversation.id))].toSorted();
  const expectedRows = conversationIds.map((conversation) => {
    const calls = fixture.calls.filter((call) => call.conversation.id === conversation);
    return { conversation, startMs: calls[0].startTime, endMs: calls.at(-1).endTime };
  });
  await compactAll(fixture);
  for (const stepSeconds of [1, 300, 3600]) {
    const { data } = await fixture.store.query(`
      SELECT conversation, toUnixTimestamp64Milli(min(start_time)) AS startMs, toUnixTimestamp64Milli(max(end_time)) AS endMs
      FROM conversation_usage_counts(from = '2026-12-01', to = '2027-01-01', step = ${stepSeconds})
      GROUP BY conversation ORDER BY conversation`);
    expect(data).toEqual(expectedRows);
  }
});
