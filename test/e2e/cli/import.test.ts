// The import command on a local store: disk usage, worker threads, and what remains after a delete.
import { spawnSync } from 'node:child_process';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { HOUR_MS, REFERENCE_TIME } from '../../support/calls';
import { ADVISOR_RESPONSE_COST, createAdvisorResponse, createTextResponse } from '../../support/messages';
import { CLI_PATH, createTempDirectory, writeFileTree } from '../../support/paths';
import { runCli, runCliJson, startProcess } from '../../support/processes';
import { createTranscriptLines, createUserLine } from '../../support/transcripts';

const CALLS_PER_TRANSCRIPT = 5;

/** Writes a transcript of `CALLS_PER_TRANSCRIPT` calls to a new directory, and returns that directory. */
function writeTranscript(startTime: number) {
  const lines = Array.from({ length: CALLS_PER_TRANSCRIPT }, (_, index) =>
    createTranscriptLines(createAdvisorResponse(), startTime + index * 9000),
  ).flat();
  return writeFileTree({ 's.jsonl': lines.join('\n') });
}

/** Creates the lines of a 30 MB transcript: 30 calls, each after a tool result of 1 MB. */
function createLargeTranscriptLines() {
  const toolResultLine = createUserLine('x'.repeat(1_000_000), REFERENCE_TIME);
  return Array.from({ length: 30 }, () => [
    toolResultLine,
    ...createTranscriptLines(createAdvisorResponse(), REFERENCE_TIME),
  ]).flat();
}

test('many small imports without serve leave few parts and little disk usage', { timeout: 400_000 }, async () => {
  const importCount = 40;
  const dataDirectory = createTempDirectory();
  for (let index = 0; index < importCount; index++) {
    await runCli(['import', writeTranscript(REFERENCE_TIME + index * HOUR_MS), '--data', dataDirectory]);
  }

  const files = readdirSync(dataDirectory, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  // Each ClickHouse part is a directory with a checksums.txt. Inodes count a part once if a symlink also leads to it.
  const partInodes = new Set(
    files.filter(({ name }) => name === 'checksums.txt').map(({ parentPath }) => statSync(parentPath).ino),
  );
  const sizeBytes = files.reduce((sum, { parentPath, name }) => sum + statSync(join(parentPath, name)).size, 0);
  expect(partInodes.size).toBeLessThan(2 * importCount);
  expect(sizeBytes).toBeLessThan(3e6);
  expect((await runCliJson(['report', '--data', dataDirectory])).calls).toBe(CALLS_PER_TRANSCRIPT * importCount);
});

test('import warns that it ignores ADVISORSCOPE_ENDPOINT, and JSON output escapes bidirectional control characters', async () => {
  const env = { HOME: createTempDirectory(), ADVISORSCOPE_ENDPOINT: 'http://127.0.0.1:1' };
  const { stderr } = await runCli(['import', writeTranscript(REFERENCE_TIME), '--service', 'a\u202eb'], { env });
  expect(stderr).toMatch(/local store.*--url/);

  const { stdout } = await runCli(['report', '--json'], { env });
  expect(stdout).not.toContain('\u202e');
  expect(JSON.parse(stdout).groups[0].key).toBe('a\u202eb');
});

test('an import large enough for worker threads counts a forked session once, reports an invalid line, and saves its state', async () => {
  const forkedSessionLines = createLargeTranscriptLines();
  const linesByFile = {
    a: forkedSessionLines,
    b: createLargeTranscriptLines(),
    c: [...createLargeTranscriptLines(), '{"type":"assistant","message":{"usage":'],
    d: forkedSessionLines,
  };
  const inputDirectory = writeFileTree(
    Object.fromEntries(Object.entries(linesByFile).map(([name, lines]) => [`${name}.jsonl`, `${lines.join('\n')}\n`])),
  );
  const dataFlags = ['--data', createTempDirectory()];

  const { stdout, stderr } = await runCli(['import', inputDirectory, ...dataFlags]);
  expect(stdout).toContain('Read 90 calls from 4 files');
  expect(stderr).toContain(`c.jsonl:${linesByFile.c.length}: not valid JSON`);
  expect((await runCliJson(['report', ...dataFlags])).cost.total).toBeCloseTo(90 * ADVISOR_RESPONSE_COST.total, 8);
  expect((await runCli(['import', inputDirectory, ...dataFlags])).stdout).toContain('Skipped 4 unchanged files');
});

test('a value of import --tag is in no file of the data directory after its calls are deleted', async () => {
  const dataDirectory = createTempDirectory();
  const tag = 'tenant=forget-me';
  await runCli(['import', writeTranscript(REFERENCE_TIME), '--tag', tag, '--data', dataDirectory]);
  const { stdout } = await runCli(['delete', '--where', tag, '--yes', '--data', dataDirectory]);
  expect(stdout).toContain('Deleted 5 calls');

  const grepResult = spawnSync('grep', ['-rl', 'forget-me', dataDirectory], { encoding: 'utf8' });
  expect(grepResult).toMatchObject({ status: 1, stdout: '' });
});

test('importing 90,000 calls that are half an hour apart takes less than 1 GB of memory', async () => {
  const callCount = 90_000;
  const lines = Array.from({ length: callCount }, (_, index) =>
    createTranscriptLines(createTextResponse(), REFERENCE_TIME - ((callCount - index) * HOUR_MS) / 2),
  ).flat();
  const inputDirectory = writeFileTree({ 's.jsonl': `${lines.join('\n')}\n` });
  const dataFlags = ['--data', createTempDirectory()];
  const printPeakMemory =
    "data:text/javascript,process.on('exit', () => console.log(`peak ${process.resourceUsage().maxRSS} KiB`))";

  const { stdout } = await startProcess(process.execPath, [
    '--import',
    printPeakMemory,
    CLI_PATH,
    'import',
    inputDirectory,
    ...dataFlags,
  ]).done;
  expect(Number(/peak (\d+) KiB/.exec(stdout)?.[1]) * 1024).toBeLessThan(1e9);
  expect((await runCliJson(['report', ...dataFlags])).calls).toBe(callCount);
});
