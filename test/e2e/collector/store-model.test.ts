/** Runs the model-based test of the store with more seeds and rounds, and with a lagging replica. */
import { expect, test } from 'vitest';
import { openServerEngine } from '../../../collector/store/engine/clickhouse-server';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import { Store } from '../../../collector/store/store';
import { SeededRandom } from '../../../demo/random';
import { createTempDirectory, isMissingPrerequisite } from '../../support/paths';
import { startClickHouseAdapter, startClickHouseLts } from '../../support/services';
import { runModelTest, type ModelOperation } from '../../support/store-model';

const OPERATIONS: ModelOperation[] = ['none', 'delete', 'delete', 'rename', 'rename', 'restore'];

function drawOperations(seed: number): ModelOperation[] {
  const random = new SeededRandom(`operations/${seed}`);
  const drawn = Array.from({ length: 5 }, () => OPERATIONS[random.nextInteger([0, OPERATIONS.length - 1])]!);
  // A restore shows what the mutations have done to the superseded rows.
  return [...drawn, 'restore'];
}

test.each([2, 3])('the embedded store matches the reference model (seed %i)', async (seed) => {
  const store = await Store.open(await DataDirectoryEngine.open(createTempDirectory()));
  try {
    await runModelTest(store, { seed, operations: drawOperations(seed) });
  } finally {
    await store.close();
  }
});

test.each([5, 6])('a store with a lagging replica matches the reference model (seed %i)', async (seed) => {
  const adapter = await startClickHouseAdapter([], { ADAPTER_SIMULATE_REPLICA_LAG: '1' });
  const store = await Store.open(await openServerEngine({ url: adapter.url }));
  const setReplicaLag = async (isEnabled: boolean) => (await fetch(`${adapter.url}/?lag=${isEnabled}`)).text();
  await runModelTest(store, { seed, operations: drawOperations(seed), setReplicaLag });
  const staleStatementCount = Number(await setReplicaLag(false));
  expect(staleStatementCount).toBeGreaterThan(30);
  await store.close();
});

test.skipIf(isMissingPrerequisite('the tests on ClickHouse 25.8'))(
  'ClickHouse 25.8 matches the reference model',
  async () => {
    const store = await Store.open(await openServerEngine({ url: await startClickHouseLts() }));
    // The adapter of this version has one session, which an export would leave read-only.
    await runModelTest(store, { seed: 4, operations: ['delete', 'rename', 'delete'] });
    await store.close();
  },
);
