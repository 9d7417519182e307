/** Measures the wall-clock time of CLI commands and of the Claude Code hook, including process startup. */
import assert from 'node:assert';
import { appendFileSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { DAY_MS, REFERENCE_TIME } from '../test/support/calls';
import { createAdvisorResponse } from '../test/support/messages';
import { createTempDirectory, ROOT, writeFileTree } from '../test/support/paths';
import {
  runCli,
  runCliJson,
  startCli,
  startCollector,
  startProcess,
  waitForCollector,
} from '../test/support/processes';
import { buildRelease } from '../test/support/release';
import { createTranscriptLines, createUserLine } from '../test/support/transcripts';
import { computeExpectedTotals, TURNS_PER_CONVERSATION } from '../test/support/workload';
import { createMeasurement, runInterleaved, type Measurement } from './measurements';
import { measureDurationMs, pollPeakMemory } from './resource-usage';
import { generateTraffic, sendTraffic } from './traffic';
import { assertClose, waitUntil } from './util';

const MEMORY_POLL_INTERVAL_MS = 50;

const SMALL_STORE_IMPORT_COUNT = 20;
const SMALL_STORE_ROUND_COUNT = 9;

const HOOK_PATH = join(ROOT, 'instrumentation/dist/hook.js');
const HOOK_ROUND_COUNT = 5;
/** Together these give a 100 MB transcript. */
const HOOK_TRANSCRIPT_TURN_COUNT = 1000;
const HOOK_TURN_BYTES = 100_000;

/** Large stores are generated and sent one day at a time. */
const MAX_CONVERSATIONS_PER_DAY = 4000;
const TOTAL_COST_SQL =
  "SELECT sum(cost) FROM steps(from = '2020-01-01', to = '2099-01-01', baseline = 'opus', prices = 'shared')";
/** This invoice does not match the stored calls, so `reconcile` exits with code 1. */
const INVOICE_CSV = 'usage_date_utc,model,token_type,cost_usd\n2026-12-15,claude-sonnet-5,output,1\n';

interface CommandOptions {
  expectedExitCode?: number;
  shouldReportMemory?: boolean;
}

export async function runCommandsBenchmark(scale: number): Promise<Measurement[]> {
  return [
    ...(await measureSmallStoreReport()),
    await measureHook(scale),
    ...(await measureLargeStoreCommands(100_000 * scale)),
    ...(await measureLargeStoreCommands(1_000_000 * scale)),
  ];
}

/** Compares `report` with the least that any chdb program must do: open a session and run one query. */
async function measureSmallStoreReport(): Promise<Measurement[]> {
  const dataDirectory = createTempDirectory();
  for (let index = 0; index < SMALL_STORE_IMPORT_COUNT; index++) {
    const transcript = createTranscriptLines(createAdvisorResponse(), REFERENCE_TIME).join('\n');
    await runCli(['import', writeFileTree({ 's.jsonl': transcript }), '--data', dataDirectory]);
  }

  const chdbScript = `new (require('chdb').Session)(${JSON.stringify(createTempDirectory())}).query('SELECT 1')`;
  const durations = await runInterleaved(SMALL_STORE_ROUND_COUNT, {
    report: () =>
      measureDurationMs(async () => {
        const report = await runCliJson(['report', '--data', dataDirectory]);
        assert.equal(report.calls, SMALL_STORE_IMPORT_COUNT);
      }),
    chdb: () => measureDurationMs(() => startProcess(process.execPath, ['-e', chdbScript], { cwd: ROOT }).done),
  });
  return [
    createMeasurement({
      label: 'report on a small store, whole process',
      unit: 'ms',
      samples: durations.report,
      peer: { name: 'opening chdb for SELECT 1', samples: durations.chdb },
      target: { atMost: 2 },
    }),
    createMeasurement({
      label: `That store, after ${SMALL_STORE_IMPORT_COUNT} imports`,
      unit: 'MB',
      samples: [measureDirectoryBytes(dataDirectory) / 1e6],
    }),
  ];
}

function measureDirectoryBytes(directory: string): number {
  const relativePaths = readdirSync(directory, { recursive: true, encoding: 'utf8' });
  return relativePaths.reduce((sum, relativePath) => sum + statSync(join(directory, relativePath)).size, 0);
}

/** Measures how long the hook blocks Claude Code after one turn is appended to a transcript that was already sent. */
async function measureHook(scale: number): Promise<Measurement> {
  const initialTurnCount = Math.ceil(HOOK_TRANSCRIPT_TURN_COUNT * scale);
  const homeDirectory = writeFileTree({
    's.jsonl': Array.from({ length: initialTurnCount }, createTranscriptTurn).join(''),
  });
  const transcriptPath = join(homeDirectory, 's.jsonl');
  const collector = await startCollector();
  const runHook = (args: string[]): Promise<unknown> =>
    startProcess(process.execPath, [HOOK_PATH, ...args, '--url', collector.url], {
      env: { HOME: homeDirectory },
      input: JSON.stringify({ transcript_path: transcriptPath }),
    }).done;

  await runHook(['send', transcriptPath]);
  const durationsMs = [];
  for (let round = 0; round < HOOK_ROUND_COUNT; round++) {
    appendFileSync(transcriptPath, createTranscriptTurn());
    durationsMs.push(await measureDurationMs(() => runHook([])));
    // The hook sends the new call from a background process.
    const expectedCallCount = initialTurnCount + round + 1;
    await waitUntil(
      `the collector has ${expectedCallCount} calls`,
      async () => (await collector.fetchReport()).calls >= expectedCallCount,
      { pollIntervalMs: 0 },
    );
  }
  return createMeasurement({
    label: `The hook, on a ${100 * scale} MB transcript that has grown by a turn`,
    unit: 'ms',
    samples: durationsMs,
    target: { atMost: 150 },
  });
}

function createTranscriptTurn(): string {
  const lines = [
    createUserLine('x'.repeat(HOOK_TURN_BYTES), REFERENCE_TIME),
    ...createTranscriptLines(createAdvisorResponse(), REFERENCE_TIME),
  ];
  return `${lines.join('\n')}\n`;
}

/** The store starts in storage format 1, so the first command measures its migration. */
async function measureLargeStoreCommands(callCount: number): Promise<Measurement[]> {
  const originalStoreArgs = ['--data', createTempDirectory()];
  const restoredStoreArgs = ['--data', createTempDirectory()];
  const expectedCost = await writeFormat1Store(originalStoreArgs, callCount);
  const fileDirectory = writeFileTree({ 'cost.csv': INVOICE_CSV });
  const invoicePath = join(fileDirectory, 'cost.csv');
  const exportPath = join(fileDirectory, 'backup');

  const measurements: Measurement[] = [];
  async function addMeasurements(name: string, args: string[], options?: CommandOptions): Promise<void> {
    measurements.push(...(await measureCommand(`${callCount.toLocaleString('en-US')} calls: ${name}`, args, options)));
  }

  await addMeasurements('migration', ['sql', 'SELECT 1', ...originalStoreArgs], { shouldReportMemory: true });
  await addMeasurements('sql', ['sql', TOTAL_COST_SQL, ...originalStoreArgs]);
  await addMeasurements('reconcile', ['reconcile', invoicePath, ...originalStoreArgs], { expectedExitCode: 1 });
  await addMeasurements('export', ['export', '--out', exportPath, ...originalStoreArgs], { shouldReportMemory: true });
  await addMeasurements('import of that', ['import', exportPath, ...restoredStoreArgs], { shouldReportMemory: true });

  const originalReport = await runCliJson(['report', ...originalStoreArgs]);
  const restoredReport = await runCliJson(['report', ...restoredStoreArgs]);
  assertClose(originalReport.cost.total, expectedCost);
  assertClose(restoredReport.cost.total, expectedCost);
  assert.equal(restoredReport.calls, callCount);
  assert.deepEqual(restoredReport.tokens, originalReport.tokens);
  assert.deepEqual(restoredReport.pauseMs, originalReport.pauseMs);

  const deleteArgs = ['delete', '--service', 'service-1', '--yes', ...restoredStoreArgs];
  await addMeasurements('delete one service of 50', deleteArgs);
  return measurements;
}

/** Stores `callCount` calls with the release that writes storage format 1, and returns their total cost in USD. */
async function writeFormat1Store(storeArgs: string[], callCount: number): Promise<number> {
  const releasedCliPath = join(buildRelease(1), 'dist/main.js');
  const collector = await waitForCollector(
    startProcess(process.execPath, [releasedCliPath, 'serve', '--port', '0', ...storeArgs]),
  );
  let totalCost = 0;
  let remainingConversationCount = callCount / TURNS_PER_CONVERSATION;
  for (let daysAgo = 0; remainingConversationCount > 0; daysAgo++) {
    const conversationCount = Math.min(remainingConversationCount, MAX_CONVERSATIONS_PER_DAY);
    const traffic = generateTraffic({
      seed: `commands/${daysAgo}`,
      conversationCount,
      startTime: REFERENCE_TIME - daysAgo * DAY_MS,
      periodMs: DAY_MS,
    });
    await sendTraffic(collector.url, traffic);
    const { executor, advisor } = computeExpectedTotals(traffic.calls);
    totalCost += executor + advisor;
    remainingConversationCount -= conversationCount;
  }
  await collector.stop();
  return totalCost;
}

/** Runs the CLI once with `args`, and returns its duration and optionally its peak memory. */
async function measureCommand(
  label: string,
  args: string[],
  { expectedExitCode = 0, shouldReportMemory = false }: CommandOptions = {},
): Promise<Measurement[]> {
  const startTime = performance.now();
  const cliProcess = startCli(args);
  const peakMemory = pollPeakMemory(cliProcess, MEMORY_POLL_INTERVAL_MS);
  const { code, stderr } = await cliProcess.done;
  const durationMs = performance.now() - startTime;
  assert.equal(code, expectedExitCode, stderr);

  const measurements = [createMeasurement({ label, unit: 'ms', samples: [durationMs] })];
  if (shouldReportMemory) {
    measurements.push(createMeasurement({ label, unit: 'peak resident MB', samples: [peakMemory.megabytes] }));
  }
  return measurements;
}
