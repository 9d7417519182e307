// Deletions that fail midway, and retention.
import { expect, onTestFinished, test, vi } from 'vitest';
import { buildReport } from '../../../analysis/report/report';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { openServerEngine } from '../../../collector/store/engine/clickhouse-server';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import type { Engine } from '../../../collector/store/engine/engine';
import { deleteCalls, renameService } from '../../../collector/store/mutations/mutations';
import { applyRetention } from '../../../collector/store/mutations/retention';
import { Store } from '../../../collector/store/store';
import { createCall, DAY_MS, REFERENCE_TIME } from '../../support/calls';
import { createTextResponse } from '../../support/messages';
import { createTempDirectory } from '../../support/paths';
import { startClickHouseAdapter } from '../../support/services';

const INACTIVE_REPLICA_ERROR =
  'Code: 341. DB::Exception: Mutation is not finished because some replicas are inactive right now: 1-2. Mutation will be done asynchronously. (UNFINISHED)';

async function openStore(engine: Engine) {
  const store = await Store.open(engine);
  onTestFinished(() => store.close());
  return store;
}

async function addCalls(store: Store, service: string, startTimes = [REFERENCE_TIME]) {
  const calls = startTimes.map((startTime) => createCall(createTextResponse(), { startTime }));
  await store.write(new SpanBatch().addCalls({ 'service.name': service }, calls));
}

/** Aggregates, and returns the number of calls by service. Expects that no data loss is reported. */
async function countCalls(store: Store) {
  await store.refreshRollups();
  const { groups, losses } = await buildReport(store, {});
  expect(losses).toEqual([]);
  return Object.fromEntries(groups.map(({ key, calls }) => [key, calls]));
}

test.each([
  { failure: 'a replica is down', message: INACTIVE_REPLICA_ERROR, isApplied: true, expectedCounts: { kept: 3 } },
  {
    failure: 'the server refuses it',
    message: 'ACCESS_DENIED',
    isApplied: false,
    expectedCounts: { kept: 3, deleted: 1 },
  },
])('aggregation continues while a deletion is unfinished because $failure', async (scenario) => {
  const { url } = await startClickHouseAdapter();
  const engine = await openServerEngine({ url });
  const store = await openStore({
    ...engine,
    async execute(sql) {
      if (!sql.startsWith('ALTER') || scenario.isApplied) await engine.execute(sql);
      if (sql.startsWith('ALTER')) throw new Error(scenario.message);
    },
  });
  await addCalls(store, 'kept');
  await addCalls(store, 'deleted');
  await expect(deleteCalls(store, { service: 'deleted' })).rejects.toThrow(scenario.message);

  await addCalls(store, 'kept', [REFERENCE_TIME, REFERENCE_TIME + DAY_MS]);
  expect(await countCalls(store)).toEqual(scenario.expectedCounts);
  expect(await store.tryRefreshRollups()).toMatch(/unfinished, and will be retried/);

  await expect(renameService(store, 'kept', 'deleted')).rejects.toThrow('earlier deletion or rename is unfinished');

  const recoveredStore = await openStore(await openServerEngine({ url }));
  expect(await countCalls(recoveredStore)).toEqual({ kept: 3 });
  expect(await store.tryRefreshRollups()).toBeUndefined();
});

test('rows that an unfinished deletion has removed are not reported as lost, and do not block new calls', async () => {
  const { url } = await startClickHouseAdapter();
  const engine = await openServerEngine({ url });
  const store = await openStore({
    ...engine,
    async execute(sql) {
      await engine.execute(sql);
      if (sql.startsWith('ALTER')) throw new Error('Timeout error');
    },
  });
  await addCalls(store, 'deleted');
  await expect(deleteCalls(store, { service: 'deleted' })).rejects.toThrow('Timeout error');
  // With this call, the store has as many rows as before the deletion.
  await addCalls(store, 'kept');
  expect(await countCalls(store)).toEqual({ kept: 1 });
});

test('retention drops expired months, deletes the other expired calls, and keeps the advice', async () => {
  const store = await openStore(await DataDirectoryEngine.open(createTempDirectory()));
  // The cutoff is 2026-12-05T12:00Z.
  const ageDays = [70, 40, 11, 9, 0];
  await addCalls(
    store,
    'shop',
    ageDays.map((days) => REFERENCE_TIME - days * DAY_MS),
  );
  await store.setMetadata('advice', [{ title: 'Enable caching' }]);
  const execute = vi.spyOn(store.engine, 'execute');
  const listStatements = () => execute.mock.calls.map(([sql]) => sql).join('\n');

  await applyRetention(store, 10, REFERENCE_TIME);
  expect(await countCalls(store)).toEqual({ shop: 2 });
  expect(
    listStatements()
      .match(/DROP PARTITION \d+/g)
      ?.toSorted(),
  ).toEqual(['DROP PARTITION 202610', 'DROP PARTITION 202611']);
  expect(listStatements()).not.toContain('OPTIMIZE');
  expect(await store.getMetadata('advice')).toEqual([{ title: 'Enable caching' }]);
  const { data } = await store.query(
    "SELECT count() AS rowCount FROM rollups WHERE level > 0 AND bucket_start < '2026-12-05'",
  );
  expect(data).toEqual([{ rowCount: 0 }]);

  execute.mockClear();
  await applyRetention(store, 10, REFERENCE_TIME);
  expect(listStatements()).toBe('');
});

test('retention that is interrupted after it has rebuilt the rollups still removes their old rows', async () => {
  const store = await openStore(await DataDirectoryEngine.open(createTempDirectory()));
  await addCalls(store, 'expired', [REFERENCE_TIME - 70 * DAY_MS]);
  const executeStatement = store.engine.execute.bind(store.engine);
  const execute = vi
    .spyOn(store.engine, 'execute')
    .mockImplementation((sql) =>
      sql.startsWith('ALTER TABLE rollups') ? Promise.reject(new Error('killed')) : executeStatement(sql),
    );
  await expect(applyRetention(store, 10, REFERENCE_TIME)).rejects.toThrow('killed');
  execute.mockRestore();
  await executeStatement('OPTIMIZE TABLE rollups FINAL');

  await store.refreshRollups();
  expect((await store.query("SELECT service FROM rollups WHERE service = 'expired'")).data).toEqual([]);
});
