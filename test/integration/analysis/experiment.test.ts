/** Tests the statistics and verdicts with which `experiment` compares each arm with the control arm. */
import { describe, expect, test } from 'vitest';
import { buildAdvice } from '../../../analysis/advice/advise';
import { compareArms, runExperiment, type ConversationSample } from '../../../analysis/experiment/experiment';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { SeededRandom } from '../../../demo/random';
import { buildResultSpan } from '../../../instrumentation/internal';
import { createCall, REFERENCE_TIME } from '../../support/calls';
import { matchUsd } from '../../support/matchers';
import {
  createAdvisorIteration,
  createAdvisorResponse,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextResponse,
} from '../../support/messages';
import { useStore } from '../../support/store';

const SIMULATION_COUNT = 1500;
const TASK_COUNT = 200;
const CONTROL_SUCCESS_RATE = 0.7;

// Costs are log-normal, and `costSigma` is the standard deviation of their logarithm.
// Each description is also the seed of its simulations.
describe.each([
  ['costs with a short tail', { costSigma: 0.5, isPaired: false }],
  ['costs with a heavy tail', { costSigma: 1.5, isPaired: false }],
  ['paired tasks with a heavy tail', { costSigma: 1.5, isPaired: true }],
])('in simulations of %s', (description, { costSigma, isPaired }) => {
  const random = new SeededRandom(description);

  /** Draws from the standard normal distribution with the Box-Muller transform. */
  function drawNormal() {
    return Math.sqrt(-2 * Math.log(1 - random.nextFloat())) * Math.cos(2 * Math.PI * random.nextFloat());
  }

  function generateTasks() {
    return Array.from({ length: TASK_COUNT }, () => ({ size: drawNormal(), difficulty: random.nextFloat() }));
  }

  /** A conversation's cost and success depend partly on its task, and partly on independent noise. */
  function simulateArm(tasks: ReturnType<typeof generateTasks>, successRate: number, costFactor: number) {
    return tasks.map(({ size, difficulty }, taskIndex) => {
      const cost = costFactor * Math.exp(costSigma * (0.8 * size + 0.6 * drawNormal()));
      const effectiveDifficulty = random.nextFloat() < 0.6 ? difficulty : random.nextFloat();
      const success = Number(effectiveDifficulty < successRate);
      return { task: `${taskIndex}`, cost, success, score: null, wallMs: null };
    }) as ConversationSample[];
  }

  /** Compares with the control an arm that has `successRate`, and `costFactor` times the control's mean cost. */
  function simulateExperiment(successRate: number, costFactor: number) {
    const pairedTasks = generateTasks();
    const getArmTasks = () => (isPaired ? pairedTasks : generateTasks());
    const treatment = simulateArm(getArmTasks(), successRate, costFactor);
    const control = simulateArm(getArmTasks(), CONTROL_SUCCESS_RATE, 1);
    return compareArms(treatment, control, isPaired, 1);
  }

  test('the 95% confidence intervals contain the true value in 93% to 97% of simulations', () => {
    const comparisons = Array.from({ length: SIMULATION_COUNT }, () => simulateExperiment(0.6, 0.5));
    for (const [metric, trueValue] of [
      ['successRate', -0.1],
      ['costPerConversation', -0.5],
      ['costPerSuccess', (0.5 * CONTROL_SUCCESS_RATE) / 0.6 - 1],
    ] as const) {
      const coveringIntervals = comparisons
        .map((comparison) => comparison[metric]!.interval)
        .filter(([lowerBound, upperBound]) => lowerBound <= trueValue && trueValue <= upperBound);
      const coverage = coveringIntervals.length / SIMULATION_COUNT;
      expect(coverage, metric).toBeGreaterThanOrEqual(0.93);
      expect(coverage, metric).toBeLessThanOrEqual(0.97);
    }
  });

  test('the false positive rate for identical arms is at most 7%', () => {
    const comparisons = Array.from({ length: SIMULATION_COUNT }, () => simulateExperiment(CONTROL_SUCCESS_RATE, 1));
    const falsePositives = comparisons.filter(({ verdict }) => /Better|Worse|cheaper|more expensive/.test(verdict));
    expect(falsePositives.length / SIMULATION_COUNT).toBeLessThanOrEqual(0.07);
  });
});

const fixture = useStore();

async function recordResults(results: Array<{ conversation: string; success: boolean }>, time = REFERENCE_TIME) {
  const spans = results.map((result) => buildResultSpan(result, time));
  await fixture.store.write(new SpanBatch().addCalls({ 'service.name': 'harness' }, [], spans));
}

test('each arm has a cost per success, a verdict, and both the measured and the estimated saving', async () => {
  const taskIndexes = Array.from({ length: 200 }, (_, index) => index);
  const createArmCalls = (arm: string, model: string, overrides = {}) =>
    taskIndexes.map((taskIndex) =>
      createCall(createTextResponse({ model }), {
        conversation: `${arm}${taskIndex}`,
        tags: { arm, task: `${taskIndex}` },
        ...overrides,
      }),
    );
  const createArmResults = (arm: string) =>
    taskIndexes.map((taskIndex) => ({ conversation: `${arm}${taskIndex}`, success: taskIndex % 4 > 0 }));

  const service = await fixture.addCalls([
    ...createArmCalls('opus', 'claude-opus-4-8', { advisor: undefined }),
    ...createArmCalls('cheap', 'claude-sonnet-5'),
  ]);
  // The later result for the same conversation replaces this one.
  await recordResults([{ conversation: 'opus0', success: true }], REFERENCE_TIME - 1);
  await recordResults([
    ...createArmResults('opus'),
    ...createArmResults('cheap'),
    { conversation: 'unknown-conversation', success: true },
  ]);

  const { arms, unmatchedResults } = await runExperiment(fixture.store, {
    service,
    by: 'tag:arm',
    control: 'opus',
    pair: 'tag:task',
  });
  expect(arms).toMatchObject([
    { key: 'opus', conversations: 200, successRate: 0.75, costPerSuccess: matchUsd(0.01) },
    {
      costPerSuccess: matchUsd(0.004),
      againstControl: {
        verdict: 'As good within 1 point, and 60% cheaper per success.',
        saving: { measured: { estimate: matchUsd(0.6) }, estimated: matchUsd(0.6) },
      },
    },
  ]);
  expect(unmatchedResults).toBe(1);

  const unpairedExperiment = await runExperiment(fixture.store, { service, by: 'pair', control: 'claude-opus-4-8' });
  expect(unpairedExperiment.arms[1]!.againstControl!.verdict).toMatch(/^Inconclusive: about \d+ more tasks per arm/);
  expect(await fixture.buildReport({ service })).toMatchObject({
    successRate: 0.75,
    costPerSuccess: matchUsd(0.007),
  });
});

test('advise does not recommend an advisor whose recorded results show a higher cost per success', async () => {
  function createAdvisedCalls(advisorModel: string, startTime: number) {
    const iterations = [
      createExecutorIteration(0, 0),
      { ...createAdvisorIteration(100_000, 1000), model: advisorModel },
      createExecutorIteration(0, 0),
    ];
    return Array.from({ length: 20 }, (_, index) =>
      createCall(createMessage(iterations, createConsultationBlocks()), {
        conversation: `${advisorModel}/${index}`,
        advisor: { model: advisorModel, caching: 'off' },
        startTime,
      }),
    );
  }

  const calls = [
    ...createAdvisedCalls('claude-sonnet-5-5', REFERENCE_TIME - 1e6),
    ...createAdvisedCalls('claude-opus-4-8', REFERENCE_TIME),
  ];
  const service = await fixture.addCalls([...calls, createCall(createAdvisorResponse(), { conversation: 'other' })]);

  async function listRecommendedModels() {
    const { services } = await buildAdvice(fixture.store, { service });
    return services[0]!.items.map(({ tool }) => tool?.model);
  }

  expect(await listRecommendedModels()).toContain('claude-sonnet-5-5');
  // 2 of the 20 conversations succeed with Sonnet 5.5 as the advisor, and all 20 with Opus 4.8.
  await recordResults(calls.map((call, index) => ({ conversation: call.conversation!.id, success: index >= 18 })));
  expect(await listRecommendedModels()).not.toContain('claude-sonnet-5-5');
});
