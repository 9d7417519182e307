/*
 * A model-based test of the store. It applies random operations to a store and to a reference model that shares no code
 * with it, and compares the two after each operation.
 */
import { Readable } from 'node:stream';
import { expect } from 'vitest';
import { SpanBatch } from '../../collector/otlp/span-batch';
import type { Engine } from '../../collector/store/engine/engine';
import { generateExport } from '../../collector/store/export-file';
import { restoreExport } from '../../collector/store/restore';
import { deleteCalls, renameService } from '../../collector/store/mutations/mutations';
import type { CallFilter } from '../../collector/store/sql';
import { Store } from '../../collector/store/store';
import { sortBy } from '../../common/collections';
import { SeededRandom } from '../../demo/random';
import { createCall, DAY_MS, REFERENCE_TIME } from './calls';
import { matchUsd } from './matchers';
import { createAdvisorResponse, createExecutorIteration, createMessage, createTextResponse } from './messages';

/** In ascending order of priority. */
const SOURCES = ['transcript', 'proxy', 'sdk'] as const;
type Source = (typeof SOURCES)[number];
/** The cost in USD of each step of an advisor response, on Sonnet 5 with Opus 4.8. A text response has only the first. */
const STEP_COSTS_USD = [0.003, 0.02, 0.0046];
/** The cost in USD of a response that was interrupted after one output token. */
const INTERRUPTED_COST_USD = 0.00201;
const INPUT_TOKEN_COST_USD = 0.000_002;
/** 2026-12-31T23:55Z. */
const START_TIME = REFERENCE_TIME + 16.5 * DAY_MS - 300_000;
/** Start times in one five-minute bucket, on both sides of the end of a month, and in another hour. */
const START_OFFSETS_MS = [0, 1000, 299_999, 300_000, 3_700_000];
const RANGE = `from = toDateTime(${START_TIME / 1000 - 1}), to = toDateTime(${(START_TIME + DAY_MS) / 1000 - 1})`;
const STEPS_VIEW = `steps(${RANGE}, baseline = 'opus', prices = 'shared')`;
const USAGE_VIEW = `usage(${RANGE}, step = 300, baseline = 'opus', prices = 'shared')`;

interface ModelCall {
  response: any;
  /** What the response costs beyond STEP_COSTS_USD. */
  extraCostUsd: number;
}

/** One source's observation of a call. Its service and conversation name the source, to show whose context was kept. */
function createObservation(call: ModelCall, startTime: number, source: Source, isFinal: boolean, groupIndex: number) {
  const response = isFinal
    ? call.response
    : { ...call.response, content: [], stop_reason: null, usage: createExecutorIteration(1000, 1) };
  const conversation = `${source}-${groupIndex}`;
  const { steps } = new SpanBatch().addCalls({ 'service.name': source }, [
    createCall(response, { source, startTime, conversation }),
  ]);
  return { call, startTime, source, isFinal, conversation, steps };
}
type Observation = ReturnType<typeof createObservation>;

/** The steps of an observation that the store has. A rename separates them from those that are sent afterwards. */
interface StoredObservation {
  observation: Observation;
  service: string;
  renameCount: number;
  stepIndexes: Set<number>;
}

function getSourceIndex({ observation }: StoredObservation) {
  return SOURCES.indexOf(observation.source);
}

function selectBestSource(stored: StoredObservation[]) {
  return stored.filter((item) => getSourceIndex(item) === Math.max(...stored.map(getSourceIndex)));
}

/** Returns what a report must show for the call of which the store has `stored`. */
function computeExpectedCall(stored: StoredObservation[]) {
  const final = stored.filter(({ observation }) => observation.isFinal);
  const complete = final.filter(({ observation, stepIndexes }) => stepIndexes.size === observation.steps.length);
  const usage = selectBestSource(complete.length > 0 ? complete : final);
  const countedSteps = new Set(usage.flatMap(({ stepIndexes }) => [...stepIndexes]));
  const stepCostUsd = [...countedSteps].reduce((sum, stepIndex) => sum + STEP_COSTS_USD[stepIndex]!, 0);
  // A complete call takes its context from an incomplete observation only if that has step 0 and a better source.
  const context = stored.filter(
    (item) =>
      complete.length === 0 ||
      complete.includes(item) ||
      (item.stepIndexes.has(0) && getSourceIndex(item) > getSourceIndex(usage[0]!)),
  );
  const { service, observation } = sortBy(selectBestSource(context), (item) => [item.renameCount]).at(-1)!;
  return {
    stored,
    service,
    conversation: observation.conversation,
    timeMs: Math.min(...context.map((item) => item.observation.startTime)),
    cost: final.length > 0 ? stepCostUsd + observation.call.extraCostUsd : INTERRUPTED_COST_USD,
  };
}

function createDeferred() {
  let resolve!: () => void;
  const promise = new Promise<void>((resolvePromise) => {
    resolve = resolvePromise;
  });
  return { promise, resolve };
}

/** Opens a second store on `engine`. It simulates a collector that is suspended in the middle of an aggregation. */
export async function createStalledStore(engine: Engine) {
  let onWrite: ((table: string) => Promise<void>) | undefined;
  const stallingEngine: Engine = Object.assign(Object.create(engine), {
    async execute(sql: string) {
      await onWrite?.(/INSERT INTO (\w+)/.exec(sql)?.[1] ?? '');
      return engine.execute(sql);
    },
    query: (sql: string) => engine.query(sql),
    async insert(...args: Parameters<Engine['insert']>) {
      await onWrite?.(args[0].table);
      return engine.insert(...args);
    },
  });
  const store = await Store.open(stallingEngine);
  return {
    /** Runs a refresh up to its insert of `rows`. Returns a function that lets the refresh finish. */
    async refreshUntilStalled(rows: 'corrections' | 'rollups') {
      const reached = createDeferred();
      const released = createDeferred();
      onWrite = async (table) => {
        if (table !== (rows === 'corrections' ? 'step_log' : 'rollups')) return;
        reached.resolve();
        await released.promise;
      };
      const refresh = store.tryRefreshRollups();
      await Promise.race([reached.promise, refresh]);
      return () => {
        released.resolve();
        return refresh;
      };
    },
  };
}

function generateObservations(random: SeededRandom, reusedIdCallCount: number) {
  const pickOffset = () => START_TIME + START_OFFSETS_MS[random.nextInteger([0, START_OFFSETS_MS.length - 1])]!;
  const pickSource = () => SOURCES[random.nextInteger([0, SOURCES.length - 1])]!;
  const uniqueIdObservations = Array.from({ length: 8 }, (_, index) => {
    const response = index % 2 ? createAdvisorResponse() : createTextResponse();
    const call = { response, extraCostUsd: 0 };
    return Array.from({ length: random.nextInteger([1, 4]) }, () =>
      createObservation(call, pickOffset(), pickSource(), random.nextFloat() < 0.7, index % 3),
    );
  });
  const createGatewayCall = (id: string, extraTokens: number) => ({
    response: createMessage([createExecutorIteration(1000 + extraTokens, 100)], undefined, { id }),
    extraCostUsd: extraTokens * INPUT_TOKEN_COST_USD,
  });
  const gatewayObservations = ['gateway', 'reused'].flatMap((id) =>
    [1, 2, 3].flatMap((index) => {
      const call = createGatewayCall(id, index);
      return [
        ...SOURCES.map((source) => createObservation(call, pickOffset(), source, true, index % 3)),
        // These calls differ only in their time.
        createObservation(createGatewayCall(id, 0), START_TIME + index, 'sdk', true, index % 3),
      ];
    }),
  );
  const history = Array.from({ length: reusedIdCallCount }, (_, index) =>
    createObservation(createGatewayCall('reused', 10 + index), pickOffset(), pickSource(), true, index % 3),
  );
  return { observations: [...uniqueIdObservations.flat(), ...gatewayObservations], history };
}

export type ModelOperation = 'none' | 'delete' | 'rename' | 'restore';

export interface ModelTestOptions {
  seed: number;
  /** One for each round. It runs while an aggregator is stalled. */
  operations: ModelOperation[];
  /** Turns the lag of a replica on or off. The lag is off, and the replica is current, while results are compared. */
  setReplicaLag?(isEnabled: boolean): Promise<unknown>;
}

/** @param store Must have no calls on the last day of 2026 or later. */
export async function runModelTest(store: Store, { seed, operations, setReplicaLag }: ModelTestOptions) {
  const random = new SeededRandom(`model/${seed}`);
  const pickItem = <T>(items: readonly T[]) => items[random.nextInteger([0, items.length - 1])]!;
  const queryRows = async (sql: string) => (await store.query<any>(sql)).data;
  // The ID `reused` has more calls than one row group may have.
  const { observations, history } = generateObservations(random, 110);
  let stored: StoredObservation[] = [];

  function listExpectedCalls() {
    const calls = new Set(stored.map(({ observation }) => observation.call));
    return [...calls].map((call) => computeExpectedCall(stored.filter(({ observation }) => observation.call === call)));
  }

  /** Writes each observation with all its steps, or with only one. */
  async function writeObservations(sentObservations: Observation[]) {
    const batch = new SpanBatch();
    for (const observation of sentObservations) {
      const sentSteps = random.nextFloat() < 0.6 ? observation.steps : [pickItem(observation.steps)];
      let item = stored.find((other) => other.observation === observation && other.renameCount === 0);
      if (!item) {
        item = { observation, service: observation.source, renameCount: 0, stepIndexes: new Set() };
        stored.push(item);
      }
      for (const span of sentSteps) item.stepIndexes.add(observation.steps.indexOf(span));
      batch.steps.push(...sentSteps);
    }
    await store.write(batch);
  }
  const writeRandomBatch = () => writeObservations(Array.from({ length: 16 }, () => pickItem(observations)));

  async function expectStoreToMatchModel() {
    await setReplicaLag?.(false);
    const expectedCalls = listExpectedCalls();
    const sortCalls = <T extends { timeMs: number; service: string; conversation: string; cost: number }>(calls: T[]) =>
      sortBy(calls, (call) => [call.timeMs, call.service, call.conversation, call.cost.toFixed(7)]);
    const actualCalls = await queryRows(`
      SELECT toUnixTimestamp64Milli(time) AS timeMs, service, conversation, sum(cost) AS cost, sum(calls) AS calls
      FROM ${STEPS_VIEW} GROUP BY time, service, conversation, call_id, trace_id`);
    expect(sortCalls(actualCalls)).toEqual(
      sortCalls(expectedCalls).map(({ timeMs, service, conversation, cost }) => ({
        timeMs,
        service,
        conversation,
        cost: matchUsd(cost),
        calls: 1,
      })),
    );
    const serviceRows = await queryRows(
      `SELECT service, sum(calls) AS calls, sum(cost) AS cost FROM ${USAGE_VIEW} GROUP BY service ORDER BY service`,
    );
    expect(serviceRows).toEqual(
      [...new Set(expectedCalls.map(({ service }) => service))].toSorted().map((service) => {
        const calls = expectedCalls.filter((call) => call.service === service);
        return { service, calls: calls.length, cost: matchUsd(calls.reduce((sum, { cost }) => sum + cost, 0)) };
      }),
    );
  }

  /** A call that is not aggregated yet must not be visible as a second copy. */
  async function expectNoDuplicates() {
    await setReplicaLag?.(false);
    const duplicateRows = await queryRows(
      `SELECT call_id FROM ${STEPS_VIEW} WHERE startsWith(call_id, 'msg_') GROUP BY call_id, step HAVING count() > 1`,
    );
    expect(duplicateRows).toEqual([]);
  }

  async function deleteMatchingCalls(filter: CallFilter) {
    const { service, conversation, from = 0, to = Infinity } = filter;
    const deletedItems = listExpectedCalls()
      .filter((call) => (service ?? call.service) === call.service && call.timeMs >= from && call.timeMs < to)
      .filter((call) => (conversation ?? call.conversation) === call.conversation)
      .flatMap((call) => call.stored);
    stored = stored.filter((item) => !deletedItems.includes(item));
    await deleteCalls(store, filter);
  }

  const applyOperation: Record<ModelOperation, () => Promise<unknown>> = {
    none: () => Promise.resolve(),
    delete() {
      const { service, conversation } = pickItem(listExpectedCalls());
      const time = START_TIME + pickItem(START_OFFSETS_MS.slice(1));
      return deleteMatchingCalls(
        pickItem([{ service }, { conversation }, { from: time }, { from: START_TIME, to: time }]),
      );
    },
    rename() {
      const oldName = pickItem(listExpectedCalls()).service;
      const newName = pickItem([...SOURCES, 'renamed'].filter((name) => name !== oldName));
      for (const item of listExpectedCalls().flatMap((call) => (call.service === oldName ? call.stored : []))) {
        item.service = newName;
        item.renameCount++;
      }
      return renameService(store, oldName, newName);
    },
    async restore() {
      await setReplicaLag?.(false);
      const chunks: Buffer[] = [];
      for await (const chunk of generateExport(store, {}, { stepCount: 0, resultCount: 0 })) chunks.push(chunk);
      await deleteCalls(store, { from: START_TIME });
      await restoreExport(store, () => Readable.from(chunks));
      await refreshWithLag();
    },
  };

  async function refreshWithLag() {
    if (setReplicaLag) {
      await setReplicaLag(true);
      await store.tryRefreshRollups();
      await setReplicaLag(false);
    }
    await store.refreshRollups();
  }

  const stalledStore = await createStalledStore(store.engine);
  await writeObservations(history);
  for (const operation of operations) {
    await setReplicaLag?.(true);
    await writeRandomBatch();
    const resumeRefresh = await stalledStore.refreshUntilStalled(pickItem(['corrections', 'rollups']));
    await expectNoDuplicates();
    await setReplicaLag?.(true);
    await writeRandomBatch();
    await refreshWithLag();
    await setReplicaLag?.(true);
    await applyOperation[operation]();
    await resumeRefresh();
    // No refresh follows the stalled one, so only its lower version can have kept it from taking effect.
    await expectStoreToMatchModel();
  }
  await refreshWithLag();
  await expectStoreToMatchModel();
}
