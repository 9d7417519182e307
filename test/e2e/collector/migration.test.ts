// Migrates a store of each released storage format, written by the release that used that format, to the current format.
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, test } from 'vitest';
import { createCall, DAY_MS, encodeOtlpJson, HOUR_MS, REFERENCE_TIME } from '../../support/calls';
import {
  ADVISOR_RESPONSE_COST,
  createAdvisorResponse,
  createExecutorIteration,
  createTextResponse,
} from '../../support/messages';
import { createTempDirectory, isMissingPrerequisite, writeFileTree } from '../../support/paths';
import { runCli, runCliJson, startCli, startProcess, waitForCollector } from '../../support/processes';
import { buildRelease } from '../../support/release';
import { startClickHouseAdapter } from '../../support/services';
import { createTranscriptLines } from '../../support/transcripts';
import { generateConversation, TURNS_PER_CONVERSATION } from '../../support/workload';

const DIMENSIONS = ['service', 'day', 'model', 'conversation'];
const CONVERSATIONS_PER_REQUEST = 100;

type Format = Parameters<typeof buildRelease>[0];

function startReleasedCli(format: Format, args: string[]) {
  return startProcess(process.execPath, [join(buildRelease(format), 'dist/main.js'), ...args]);
}

/**
 * Fills a store through the release of `format`: `conversationCount` regular conversations, plus duplicate, incomplete,
 * unpriced, rejected and imported calls.
 */
async function fillStore(format: Format, storeFlags: string[], conversationCount: number) {
  // This response is observed twice: by the SDK and in a transcript.
  const duplicatedResponse = createAdvisorResponse();
  const interruptedResponse = {
    ...createAdvisorResponse(),
    stop_reason: null,
    usage: createExecutorIteration(1000, 1),
  };
  const inputDirectory = writeFileTree({
    'config.yaml': 'prices:\n  models:\n    - { model: claude-sonnet-5, input: 7 }\n',
    'history/session.jsonl': [
      ...createTranscriptLines(duplicatedResponse, REFERENCE_TIME - HOUR_MS),
      ...createTranscriptLines(createAdvisorResponse(), REFERENCE_TIME - 40 * DAY_MS),
      ...createTranscriptLines(createAdvisorResponse(), REFERENCE_TIME - DAY_MS, {
        partialLineCount: 9,
        isSidechain: true,
        agentId: 'helper',
      }),
    ].join('\n'),
  });
  const collector = await waitForCollector(
    startReleasedCli(format, ['serve', '--port', '0', '--config', join(inputDirectory, 'config.yaml'), ...storeFlags]),
  );
  const sendRequest = async (body: string) => expect((await collector.sendTraces(body)).status).toBe(200);

  for (let offset = 0; offset < conversationCount; offset += CONVERSATIONS_PER_REQUEST) {
    const conversations = Array.from({ length: CONVERSATIONS_PER_REQUEST }, (_, index) =>
      generateConversation(`${offset + index}`, REFERENCE_TIME + (offset + index) * 60_000),
    );
    await sendRequest(encodeOtlpJson(conversations.flat(), 'live'));
  }
  const resentCalls = generateConversation('0', REFERENCE_TIME);
  await sendRequest(encodeOtlpJson(resentCalls, 'live'));

  const edgeCaseCalls = [
    createCall(duplicatedResponse, { pauseMs: 900 }),
    createCall(interruptedResponse),
    createCall(createTextResponse({ model: 'claude-new-1' })),
  ];
  await sendRequest(encodeOtlpJson(edgeCaseCalls, "o'dd\t日本"));

  const requestWithMissingStep = JSON.parse(encodeOtlpJson([createCall(createAdvisorResponse())], 'pieces'));
  requestWithMissingStep.resourceSpans[0].scopeSpans[0].spans.pop();
  await sendRequest(JSON.stringify(requestWithMissingStep));

  const invalidCall = createCall(createTextResponse(), { conversation: 'x'.repeat(1025) });
  await sendRequest(encodeOtlpJson([invalidCall], 'rejected'));
  await collector.stop();

  expect((await startReleasedCli(format, ['import', join(inputDirectory, 'history'), ...storeFlags]).done).code).toBe(
    0,
  );
}

/** Returns the release's report for each of `DIMENSIONS`, without the values that it could not compute. */
async function fetchReleasedReports(format: Format, storeFlags: string[]) {
  const reports: Record<string, any> = {};
  for (const dimension of DIMENSIONS) {
    const { stdout } = await startReleasedCli(format, ['report', '--json', '--by', dimension, ...storeFlags]).done;
    reports[dimension] = JSON.parse(stdout);
  }
  if (format > 1) return reports;
  // The format 1 release did not measure pauses per conversation, and reported an unknown cost as zero.
  for (const group of reports.conversation.groups) delete group.pauseMs;
  for (const { cost } of Object.values(reports).flatMap(({ groups }) => groups)) {
    for (const component of ['executor', 'advisor', 'total']) {
      if (cost[component] === 0) delete cost[component];
    }
  }
  return reports;
}

/** Creates a store of `format`, and returns the reports that it must still give after migration, by dimension. */
async function createReleasedStore(format: Format, storeFlags: string[], conversationCount: number) {
  await fillStore(format, storeFlags, conversationCount);
  const reports = await fetchReleasedReports(format, storeFlags);
  expect(reports.service).toMatchObject({
    calls: conversationCount * TURNS_PER_CONVERSATION + 6,
    incompleteCalls: 3,
    unpricedCalls: 1,
  });
  return reports;
}

/**
 * Converts a release's report into a `toMatchObject` pattern. Omits `caveats`, whose wording may change, and `last`.
 * Numbers match approximately, because large floating-point sums differ in the last digit.
 */
function buildReportMatcher(value: any): any {
  if (typeof value === 'number') return expect.closeTo(value, 7);
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map(buildReportMatcher);
  const entries = Object.entries(value).filter(([key]) => key !== 'caveats' && key !== 'last');
  // The format 1 release reported zero where the current one reports null for an unknown cost.
  if (value.comparedCost === 0) {
    const baseline = { ...value.baseline, cost: null };
    return buildReportMatcher({ ...Object.fromEntries(entries), comparedCost: null, baseline });
  }
  return Object.fromEntries(entries.map(([key, fieldValue]) => [key, buildReportMatcher(fieldValue)]));
}

/**
 * Opens the store repeatedly until a run completes the migration. Each run is killed `delayIncrementMs` later than
 * the previous one, so that the kills are spread over the whole migration.
 * @returns The stderr of each killed run.
 */
async function migrateWithKills(storeFlags: string[], delayIncrementMs: number) {
  const killedOutputs: string[] = [];
  while (true) {
    const delayMs = (killedOutputs.length + 1) * delayIncrementMs;
    const cli = startCli(['sql', 'SELECT 1', ...storeFlags]);
    await Promise.race([cli.done, sleep(delayMs)]);
    const { code, signal, stderr } = await cli.stop('SIGKILL');
    if (signal !== 'SIGKILL') {
      expect(code, stderr).toBe(0);
      return killedOutputs;
    }
    killedOutputs.push(stderr);
  }
}

describe.skipIf(isMissingPrerequisite('the migration tests')).each([1, 2, 3] as const)(
  'a format %i store',
  (format) => {
    beforeAll(() => {
      buildRelease(format);
    });

    // Formats 2 and 3 have the same step table, and so take the same path.
    test.each(format === 2 ? ['embedded'] : ['embedded', 'server'])(
      'gives the same reports after migration (%s)',
      async (engineKind) => {
        const storeFlags =
          engineKind === 'server'
            ? ['--clickhouse', (await startClickHouseAdapter()).url]
            : ['--data', createTempDirectory()];
        const expectedReports = await createReleasedStore(format, storeFlags, 100);

        const concurrentResults = await Promise.all([0, 1].map(() => runCli(['report', '--json', ...storeFlags])));
        expect(concurrentResults.map(({ stderr }) => stderr).join()).toContain('Migrating the store to format 4');
        for (const { stdout, stderr } of concurrentResults) {
          expect(JSON.parse(stdout || '{}'), stderr).toMatchObject(buildReportMatcher(expectedReports.service));
        }
        for (const dimension of DIMENSIONS) {
          const report = await runCliJson(['report', '--by', dimension, ...storeFlags]);
          expect(report).toMatchObject(buildReportMatcher(expectedReports[dimension]));
        }
        expect(await startReleasedCli(format, ['report', ...storeFlags]).done).toMatchObject({
          code: 2,
          stderr: expect.stringContaining('newer'),
        });
      },
    );

    test('is intact after SIGKILL at any point of the migration', { timeout: 400_000 }, async () => {
      const originalDirectory = createTempDirectory();
      const expectedReports = await createReleasedStore(format, ['--data', originalDirectory], 400);

      /** Returns the CLI flags that select a new copy of the released store. */
      function copyStore() {
        const dataDirectory = createTempDirectory();
        cpSync(originalDirectory, dataDirectory, { recursive: true, verbatimSymlinks: true });
        return ['--data', dataDirectory];
      }

      const startTime = Date.now();
      await runCli(['sql', 'SELECT 1', ...copyStore()]);
      const migrationMs = Date.now() - startTime;

      // If the migration completes after too few kills, it is repeated on a new copy with half the delay increment.
      let delayIncrementMs = migrationMs / 15;
      let hasEnoughKills = false;
      while (!hasEnoughKills) {
        const storeFlags = copyStore();
        const killedOutputs = await migrateWithKills(storeFlags, delayIncrementMs);
        expect(await runCliJson(['report', ...storeFlags])).toMatchObject(buildReportMatcher(expectedReports.service));
        hasEnoughKills =
          killedOutputs.length > 3 && killedOutputs.some((stderr) => stderr.includes('Migrating the store'));
        delayIncrementMs /= 2;
      }
    });
  },
);

describe.skipIf(isMissingPrerequisite('the migration tests'))('after a deletion by the format 3 release', () => {
  /** Sends each of `requestBodies` to that release, and returns the CLI flags that select its store. */
  async function createFormat3Store(...requestBodies: string[]) {
    const storeFlags = ['--data', createTempDirectory()];
    const collector = await waitForCollector(startReleasedCli(3, ['serve', '--port', '0', ...storeFlags]));
    for (const body of requestBodies) await collector.sendTraces(body);
    await collector.fetchReport();
    await collector.stop();
    return storeFlags;
  }

  test('a call whose complete observation it removed keeps its tokens', async () => {
    const response = createAdvisorResponse();
    const interruptedResponse = { ...response, stop_reason: null, usage: createExecutorIteration(1000, 1) };
    const storeFlags = await createFormat3Store(
      encodeOtlpJson([createCall(interruptedResponse)], 'api'),
      encodeOtlpJson([createCall(response, { source: 'transcript' })], 'cc'),
    );
    await startReleasedCli(3, ['delete', '--service', 'cc', '--yes', ...storeFlags]).done;
    expect(await runCliJson(['report', ...storeFlags])).toMatchObject({
      calls: 1,
      cost: ADVISOR_RESPONSE_COST,
      groups: [{ key: 'api' }],
    });
  });
});
