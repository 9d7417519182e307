// Generates the data of `serve --demo`: a week of history for each scenario, and then live traffic.

import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { SpanBatch } from '../collector/otlp/span-batch';
import type { Store } from '../collector/store/store';
import type { Job } from '../common/schedule';
import { DAY_MS } from '../common/time';
import { buildResultSpan, RESOURCE_ATTR } from '../instrumentation/internal';
import { runTask, type Task } from './agent';
import { SeededRandom } from './random';
import { SCENARIOS, type Scenario } from './scenarios';

const HISTORY_DAYS = 7;
/** Tasks that started within this many days run on the agents' new version. */
const DAYS_SINCE_RELEASE = 3;
const LIVE_INTERVAL_MS = 60_000;

/** Each task starts earlier by a random fraction of the task interval: MIN_JITTER plus up to JITTER_RANGE. */
const MIN_JITTER = 0.25;
const JITTER_RANGE = 0.6;

function buildTaskSeed({ service, arm }: Scenario, taskName: string): string {
  return `${service}${arm?.name ?? ''}/${taskName}`;
}

/** Returns the scenario's tasks for the `dayCount` days before `now`, newest first, evenly spaced with jitter. */
export function generateTasks(scenario: Scenario, now: number, dayCount = HISTORY_DAYS): Task[] {
  const taskIntervalMs = DAY_MS / scenario.tasksPerDay;
  const random = new SeededRandom(scenario.service);
  return Array.from({ length: scenario.tasksPerDay * dayCount }, (_, index) => {
    const ageMs = (index + MIN_JITTER + random.nextFloat() * JITTER_RANGE) * taskIntervalMs;
    const startTime = Math.round(now - ageMs);
    const name = String(index);
    return {
      scenario,
      name,
      seed: buildTaskSeed(scenario, name),
      startTime,
      isNewRelease: now - startTime < DAYS_SINCE_RELEASE * DAY_MS,
    };
  });
}

/**
 * Runs `task` and adds its calls to `batch`, except those that end in the future.
 * If the task belongs to an experiment and has ended, its result (success or failure) is added too.
 */
export async function simulateTask(task: Task, batch: SpanBatch): Promise<SpanBatch> {
  const { service, arm } = task.scenario;
  const resource = {
    [RESOURCE_ATTR.service]: service,
    [RESOURCE_ATTR.environment]: 'simulated',
    [RESOURCE_ATTR.version]: task.isNewRelease ? '1.5.0' : '1.4.0',
    [RESOURCE_ATTR.simulated]: true,
  };
  const calls = await runTask(task);
  const { endTime, conversation } = calls.at(-1)!;
  const resultSpans = [];
  if (arm && endTime <= Date.now()) {
    const success = computeDifficulty(task) < arm.successRate;
    resultSpans.push(buildResultSpan({ conversation: conversation!.id, success }, endTime));
  }
  const finishedCalls = calls.filter((call) => call.endTime <= Date.now());
  return batch.addCalls(resource, finishedCalls, resultSpans);
}

/** Returns a number from about 0 to 1. It is the same for a task in every arm, except for noise of up to ±0.025. */
function computeDifficulty(task: Task): number {
  const baseDifficulty = new SeededRandom(`${task.name}`).nextFloat();
  const noise = (new SeededRandom(`${task.seed}/luck`).nextFloat() - 0.5) / 20;
  return baseDifficulty + noise;
}

/** Writes HISTORY_DAYS of calls for every scenario. Writes nothing if `signal` is aborted during the simulation. */
export async function simulateHistory(store: Store, signal: AbortSignal): Promise<void> {
  const batch = new SpanBatch();
  const tasks = SCENARIOS.flatMap((scenario) => generateTasks(scenario, Date.now()));
  for (const task of tasks) {
    if (signal.aborted) return;
    await simulateTask(task, batch);
    // The simulation does no I/O, so without this the SIGINT handler could not run.
    await yieldToEventLoop();
  }
  await store.write(batch);
  await store.refreshRollups();
}

/**
 * Creates a job that continues each scenario at its `tasksPerDay` rate. Each run simulates the current task again from
 * its start, and the store deduplicates the calls that earlier runs have written.
 */
export function createLiveTrafficJob(store: Store): Job {
  const jobStartTime = Date.now();
  const simulateCurrentTasks = async (): Promise<void> => {
    for (const scenario of SCENARIOS) {
      const task = createLiveTask(scenario, jobStartTime);
      await store.write(await simulateTask(task, new SpanBatch()));
    }
  };
  return { name: 'simulating', intervalMs: LIVE_INTERVAL_MS, dutyCycle: 0.1, run: simulateCurrentTasks };
}

/** Returns the scenario's most recently started task, given that the first one started at `firstStartTime`. */
function createLiveTask(scenario: Scenario, firstStartTime: number): Task {
  const taskIntervalMs = DAY_MS / scenario.tasksPerDay;
  const index = Math.floor((Date.now() - firstStartTime) / taskIntervalMs);
  const name = `live/${index}`;
  return {
    scenario,
    name,
    seed: buildTaskSeed(scenario, name),
    startTime: Math.round(firstStartTime + index * taskIntervalMs),
    isNewRelease: true,
  };
}
