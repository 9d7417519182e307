// Checks the savings that `advise` predicts by simulating each demo scenario again with the advised setting.
import { describe, expect, test } from 'vitest';
import { buildAdvice } from '../../../analysis/advice/advise';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { generateTasks, simulateTask } from '../../../demo/demo';
import { SCENARIOS, type Scenario } from '../../../demo/scenarios';
import { REFERENCE_TIME } from '../../support/calls';
import { useStore } from '../../support/store';

const SIMULATED_DAYS = 3;
const MAX_RELATIVE_ERROR = 0.05;

const fixture = useStore();
let runCount = 0;

/** Every run uses the same seeds and so the same message IDs, which the store would deduplicate without a suffix. */
function appendMessageIdSuffix(batch: SpanBatch, suffix: string) {
  for (const { attributes } of batch.steps) {
    attributes.forEach((value, slot) => {
      if (String(value).startsWith('msg_')) attributes[slot] = `${value}${suffix}`;
    });
  }
}

/** Simulates `scenario` under a new service name. Returns that name and the total cost in USD. */
async function simulateScenario(scenario: Scenario, { isSubagentAdvisorEnabled = true } = {}) {
  runCount++;
  const service = `run-${runCount}`;
  const batch = new SpanBatch();
  for (const task of generateTasks(scenario, REFERENCE_TIME, SIMULATED_DAYS)) {
    await simulateTask({ ...task, isSubagentAdvisorEnabled, scenario: { ...scenario, service } }, batch);
  }
  appendMessageIdSuffix(batch, `-${runCount}`);
  await fixture.store.write(batch);
  await fixture.store.refreshRollups();
  const report = await fixture.buildReport({ service });
  return { service, costUsd: report.cost.total };
}

describe('the demo scenarios, simulated again with each advised setting', () => {
  test.each([
    ['code-review', []],
    ['research-agent', ['advisor-model', 'cap', 'max-tokens', 'subagents']],
    ['migration-agent', ['caching']],
    ['support-triage', ['advisor-model']],
  ])('%s saves within 5 percent of each predicted amount', async (scenarioName, expectedAdviceIds) => {
    const scenario = SCENARIOS.find(({ service }) => service === scenarioName)!;
    const originalRun = await simulateScenario(scenario);
    const advice = await buildAdvice(fixture.store, { service: originalRun.service });
    const { items } = advice.services[0]!;
    expect(items.map(({ id }) => id)).toEqual(
      expectedAdviceIds.length > 0 ? expect.arrayContaining(expectedAdviceIds) : [],
    );

    for (const { id, tool, saving } of items) {
      const advisedScenario = { ...scenario, advisorTool: { ...scenario.advisorTool, ...tool } };
      const advisedRun = await simulateScenario(advisedScenario, { isSubagentAdvisorEnabled: id !== 'subagents' });
      const actualSaving = originalRun.costUsd - advisedRun.costUsd;
      expect(Math.abs(actualSaving / saving - 1), id).toBeLessThan(MAX_RELATIVE_ERROR);
    }
  });
});
