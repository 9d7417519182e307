import { expect, test } from 'vitest';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { createCall } from '../../support/calls';
import { ADVISOR_RESPONSE_COST, createAdvisorResponse, createExecutorIteration } from '../../support/messages';
import { useStore } from '../../support/store';
import { createStalledStore, runModelTest } from '../../support/store-model';

const fixture = useStore();

// test/e2e/collector/store-model.test.ts has more seeds, and a lagging replica.
test('random observations, mutations, a restore and concurrent aggregators match a reference model', () =>
  runModelTest(fixture.store, { seed: 1, operations: ['rename', 'delete', 'restore'] }));

test('the rollup of a stalled aggregator does not revert a call that has since been completed', async () => {
  const response = createAdvisorResponse();
  const stalledStore = await createStalledStore(fixture.store.engine);
  await fixture.store.write(
    new SpanBatch().addCalls({ 'service.name': 'paused' }, [
      createCall({ ...response, stop_reason: null, usage: createExecutorIteration(1000, 1) }),
    ]),
  );
  const resumeRefresh = await stalledStore.refreshUntilStalled('rollups');
  await fixture.addCalls([createCall(response)], 'paused');
  await resumeRefresh();
  expect((await fixture.buildReport({ service: 'paused' })).cost).toEqual(ADVISOR_RESPONSE_COST);
});
