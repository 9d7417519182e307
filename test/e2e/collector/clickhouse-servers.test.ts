// The store on a ClickHouse server: replicated-table behaviour, replica lag, the oldest supported version and
// connection errors.
import { describe, expect, test } from 'vitest';
import { buildReport } from '../../../analysis/report/report';
import { decodeJson } from '../../../collector/otlp/json';
import { openServerEngine } from '../../../collector/store/engine/clickhouse-server';
import { Store } from '../../../collector/store/store';
import { expandSql } from '../../../dashboards/viewer/expand';
import type { Call } from '../../../instrumentation/call';
import { createCall, DAY_MS, encodeOtlpJson, HOUR_MS, REFERENCE_TIME } from '../../support/calls';
import { ALERT_QUERIES, PANELS, QUERY_VARIABLES } from '../../support/grafana-files';
import { buildExpectedReport } from '../../support/matchers';
import { createTextResponse } from '../../support/messages';
import { isMissingPrerequisite } from '../../support/paths';
import { runCli } from '../../support/processes';
import { sendJson, startMockServer } from '../../support/servers';
import { startClickHouseAdapter, startClickHouseLts } from '../../support/services';
import { defineStoreTests } from '../../support/store-suite';
import { generateConversation } from '../../support/workload';

// In this file, `losses` lists the data that did not reach the store.

function createSpanBatch(calls: Call[]) {
  return decodeJson(Buffer.from(encodeOtlpJson(calls)));
}

async function openServerStore(url: string) {
  return Store.open(await openServerEngine({ url }));
}

describe('on a server that is not in UTC and deduplicates identical inserts, as replicated tables do', () => {
  async function startServer() {
    const adapter = await startClickHouseAdapter([], { ADAPTER_DEDUPLICATE_INSERTS: '1', TZ: 'America/New_York' });
    return adapter.url;
  }

  defineStoreTests(startServer);

  test('a metadata value can be set back to an earlier value, and a range bound in the ambiguous DST hour is exact', async () => {
    const store = await openServerStore(await startServer());
    for (const days of [30, 365, 30, 365]) await store.setMetadata('retention-days', days);
    expect(await store.getMetadata('retention-days')).toBe(365);

    // This time and the time one hour earlier are both 01:30 in New York.
    const ambiguousTime = Date.UTC(2026, 10, 1, 6, 30);
    const calls = [ambiguousTime - HOUR_MS, ambiguousTime].map((startTime) =>
      createCall(createTextResponse(), { startTime }),
    );
    await store.write(createSpanBatch(calls));
    await store.refreshRollups();
    expect((await buildReport(store, { from: String(ambiguousTime - 1) })).calls).toBe(1);
    await store.close();
  });
});

test('when each statement is routed to a current or a lagging replica, no call is lost or counted twice', async () => {
  const adapter = await startClickHouseAdapter([], { ADAPTER_SIMULATE_REPLICA_LAG: '1' });
  const stores = [await openServerStore(adapter.url), await openServerStore(adapter.url)];

  /** Returns the number of statements that the lagging replica has served so far. */
  async function setReplicaLag(isEnabled: boolean) {
    const response = await fetch(`${adapter.url}/?lag=${isEnabled}`);
    return Number(await response.text());
  }

  await setReplicaLag(true);
  const conversations = Array.from({ length: 16 }, (_, index) =>
    generateConversation(`${index}`, REFERENCE_TIME + (index % 4) * 200_000),
  );
  for (const [index, calls] of conversations.entries()) {
    const store = stores[index % 2]!;
    const duplicateCalls = conversations[index - 3] ?? [];
    await store.write(createSpanBatch([...calls, ...duplicateCalls]));
    await store.tryRefreshRollups();
  }
  const staleStatementCount = await setReplicaLag(false);
  expect(staleStatementCount).toBeGreaterThan(30);

  await stores[0]!.refreshRollups();
  expect(await buildReport(stores[0]!, {})).toMatchObject({ ...buildExpectedReport(conversations.flat()), losses: [] });
  for (const store of stores) await store.close();
});

describe.skipIf(isMissingPrerequisite('the tests on ClickHouse 25.8'))('on ClickHouse 25.8', () => {
  defineStoreTests(startClickHouseLts);

  /** A `JSON.stringify` replacer that omits the `traceID` and `tags` columns and rounds numbers to 8 digits. */
  function normalizeValue(key: string, value: unknown) {
    if (key === 'traceID' || key === 'tags') return undefined;
    return typeof value === 'number' ? value.toPrecision(8) : value;
  }

  test(
    'every panel, variable and alert query returns the same rows as on the current version',
    { timeout: 400_000 },
    async () => {
      const calls = [0, 1]
        .flatMap((index) => generateConversation(`${index}`, REFERENCE_TIME + index * HOUR_MS))
        .map((call) => ({ ...call, tags: { tenant: 'a' } }));
      const macroContext = {
        from: REFERENCE_TIME - DAY_MS,
        to: REFERENCE_TIME + DAY_MS,
        intervalSeconds: 3600,
        variables: { baseline: ['opus'], breakdown: ['tenant'], arms: ['tag:tenant'] },
      };
      const queries = [
        ...PANELS.filter(({ title }) => title !== 'Freshness').map(({ sql }) => sql),
        ...ALERT_QUERIES.filter(({ refId }) => refId === 'A').map(({ sql }) => sql),
        ...QUERY_VARIABLES.map(({ query }) => query),
      ];

      /** Writes `calls` to the server at `url`, and returns the results of all `queries` as normalized JSON. */
      async function runQueries(url: string) {
        const store = await openServerStore(url);
        await store.write(createSpanBatch(calls));
        await store.refreshRollups();
        const results: unknown[][] = [];
        for (const sql of queries) {
          const { data } = await store.query(expandSql(sql, macroContext));
          results.push(data);
        }
        expect(results.filter((rows) => rows.length > 0).length).toBeGreaterThan(results.length / 2);
        await store.close();
        return JSON.stringify(results, normalizeValue, 1);
      }

      const [ltsResults, currentResults] = await Promise.all([
        startClickHouseLts().then(runQueries),
        startClickHouseAdapter().then(({ url }) => runQueries(url)),
      ]);
      expect(ltsResults).toBe(currentResults);
    },
  );
});

test('serve exits with the cause if the ClickHouse version is too old or authentication fails', async () => {
  const outdatedServer = await startMockServer((_, response) =>
    sendJson(response, { meta: [], data: [{ version: '24.8.1.1' }] }),
  );
  const passwordProtectedServer = await startClickHouseAdapter(['secret']);
  const cases = [
    { url: outdatedServer.url, expectedMessage: 'version 24.8.1.1 is too old' },
    { url: passwordProtectedServer.url, expectedMessage: 'Authentication failed' },
  ];
  for (const { url, expectedMessage } of cases) {
    expect(await runCli(['serve', '--port', '0', '--clickhouse', url])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(expectedMessage),
    });
  }
});
