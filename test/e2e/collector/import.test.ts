// The import command with each input format: Claude Code transcripts, API responses, batch results and OTLP files.
import { appendFileSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { SeededRandom } from '../../../demo/random';
import { createCall, encodeOtlpJson, HOUR_MS, REFERENCE_TIME } from '../../support/calls';
import { matchUsd } from '../../support/matchers';
import {
  ADVISOR_RESPONSE_COST,
  createAdvisorIteration,
  createAdvisorResponse,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextBlock,
  createTextResponse,
  createToolUseBlock,
  toEventStream,
} from '../../support/messages';
import { createTempDirectory, MATRIX_DIRECTORY, writeFileTree } from '../../support/paths';
import { runCli, runCliJson, startCli, startCollector, startProcess } from '../../support/processes';
import { createTranscriptLines, createUserLine } from '../../support/transcripts';

/** The path of a Claude Code session's transcript under the home directory, without the `.jsonl` extension. */
const SESSION_PATH = '.claude/projects/-home-user-shop/session-1';

function joinLines(lines: string[]) {
  return `${lines.join('\n')}\n`;
}

/** Imports `files` into a new store. Returns the command's exit code and output, with the store's report. */
async function importFiles(files: Record<string, string | Uint8Array>, ...flags: string[]) {
  const inputDirectory = writeFileTree(files);
  const dataDirectory = createTempDirectory();
  const result = await runCli(['import', '--data', dataDirectory, ...flags, inputDirectory]);
  const report = await runCliJson(['report', '--data', dataDirectory]);
  return { ...result, inputDirectory, report };
}

/** Generates the lines of a 30-turn transcript with random token counts. About a fifth of the turns consult. */
function generateTranscript(random: SeededRandom, sessionIndex: number, isSubagent: boolean) {
  function generateExecutorIteration() {
    const inputTokens = random.nextInteger([1, 9]);
    const outputTokens = random.nextInteger([1, 2000]);
    const cacheReadTokens = random.nextInteger([1, 90_000]);
    const cacheWriteTokens = random.nextInteger([1, 3000]);
    return createExecutorIteration(inputTokens, outputTokens, cacheReadTokens, cacheWriteTokens);
  }

  return Array.from({ length: 30 }, (_, turn) => {
    const hasConsultation = random.nextFloat() < 0.2;
    const iterations = hasConsultation
      ? [
          generateExecutorIteration(),
          createAdvisorIteration(random.nextInteger([9000, 90_000]), 900),
          generateExecutorIteration(),
        ]
      : [generateExecutorIteration()];
    const content = [createTextBlock(), ...(hasConsultation ? createConsultationBlocks() : []), createToolUseBlock()];
    const model = isSubagent ? 'claude-haiku-4-5-20251001' : 'claude-sonnet-4-6';
    const responseBody = createMessage(iterations, content, { model });
    // In a fifth of a subagent's calls, every line has partial usage: the final usage is never written.
    const isFinalUsageMissing = isSubagent && random.nextFloat() < 0.2;
    const partialLineCount = isFinalUsageMissing ? 9 : random.nextInteger([0, 1]);
    const time = REFERENCE_TIME + sessionIndex * HOUR_MS + turn * 60_000;
    return [
      createUserLine('Result.', time),
      ...createTranscriptLines(responseBody, time, {
        partialLineCount,
        isSidechain: isSubagent,
        sessionId: `session-${sessionIndex}`,
      }),
    ];
  }).flat();
}

test('import and serve with default paths report the Claude Code history, and importing again changes nothing', async () => {
  const duplicatedResponse = createAdvisorResponse();
  const homeDirectory = writeFileTree({
    [`${SESSION_PATH}.jsonl`]: joinLines([
      createUserLine('Go.', REFERENCE_TIME),
      ...createTranscriptLines(duplicatedResponse, REFERENCE_TIME, { partialLineCount: 3 }),
    ]),
    [`${SESSION_PATH}/subagents/workflows/agent-a.jsonl`]: joinLines([
      ...createTranscriptLines(duplicatedResponse, REFERENCE_TIME + HOUR_MS, {
        isSidechain: true,
        agentId: 'a',
        requestId: 'req_other',
      }),
      ...createTranscriptLines(createTextResponse(), REFERENCE_TIME + HOUR_MS, {
        isSidechain: true,
        agentId: 'a',
        partialLineCount: 1,
      }),
      ...createTranscriptLines(createTextResponse({ model: '<synthetic>' }), REFERENCE_TIME + HOUR_MS),
    ]),
  });
  const env = { HOME: homeDirectory };
  expect(await runCli(['import'], { env })).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('API equivalents'),
  });

  const [, collectorUrl] = await startCli(['serve', '--port', '0'], { env }).waitForOutput(/listening on (\S+)\n/);
  const report = await runCliJson(['report', '--url', collectorUrl!]);
  expect(report).toMatchObject({
    calls: 2,
    conversations: 1,
    incompleteCalls: 1,
    cost: { total: matchUsd(ADVISOR_RESPONSE_COST.total + 0.00201) },
    pauseMs: { measured: 0 },
    transcriptPauseMs: { measured: 1, p50: 1000 },
    groups: [{ key: 'claude-code/shop' }],
  });

  expect((await runCli(['import'], { env })).stdout).toContain('Skipped 2 unchanged files');
  expect((await runCli(['import', '--force'], { env })).stdout).toContain('from 2 files');
  expect(await runCliJson(['report'], { env })).toEqual(report);
});

test('every format is imported as plain text, gzip, UTF-8 with a BOM and CRLF, and UTF-16', async () => {
  const contentFactories = {
    'one.json': () => JSON.stringify(createAdvisorResponse()),
    'indented.json': () => JSON.stringify(createAdvisorResponse(), null, 2),
    'list.json': () => JSON.stringify([createAdvisorResponse()], null, 2),
    'lines.jsonl': () => joinLines([JSON.stringify(createAdvisorResponse())]),
    'log.ndjson': () => JSON.stringify({ timestamp: '2026-12-01T10:00:00Z', response: createAdvisorResponse() }),
    'stream.sse': () => toEventStream(createAdvisorResponse()),
    'spans.json': () => encodeOtlpJson([createCall(createAdvisorResponse())]),
    'transcript.jsonl': () => joinLines(createTranscriptLines(createAdvisorResponse(), REFERENCE_TIME)),
  };
  const files: Record<string, string | Uint8Array> = {};
  for (const [fileName, createContent] of Object.entries(contentFactories)) {
    files[fileName] = createContent();
    files[`${fileName}.gz`] = gzipSync(createContent());
    files[`bom-${fileName}`] = `\ufeff${createContent().replaceAll('\n', '\r\n')}`;
    files[`utf16-${fileName}`] = Buffer.from(`\ufeff${createContent()}`, 'utf16le');
  }
  expect(await importFiles(files)).toMatchObject({
    code: 0,
    stderr: '',
    report: { calls: 32, incompleteCalls: 0, cost: { total: matchUsd(32 * ADVISOR_RESPONSE_COST.total) } },
  });
});

test("batch results get batch prices, and are dated by --date or else by the file's modification time", async () => {
  const results = [
    { type: 'succeeded', message: createAdvisorResponse() },
    { type: 'errored', error: {} },
    { type: 'canceled' },
  ];
  const files = {
    'results.jsonl': joinLines(results.map((result, index) => JSON.stringify({ custom_id: `${index}`, result }))),
  };
  const { report, inputDirectory } = await importFiles(files, '--date', '2026-11-05');
  expect(report).toMatchObject({
    calls: 2,
    failedCalls: 1,
    cost: { total: matchUsd(ADVISOR_RESPONSE_COST.total / 2) },
    range: { firstDay: '2026-11-05' },
    caveats: [expect.stringContaining('--advisor MODEL'), 'The date of 2 calls is an estimate.'],
  });

  utimesSync(join(inputDirectory, 'results.jsonl'), new Date(REFERENCE_TIME), new Date(REFERENCE_TIME));
  const dataDirectory = createTempDirectory();
  await runCli(['import', '--data', dataDirectory, inputDirectory]);
  expect((await runCliJson(['report', '--data', dataDirectory])).range.firstDay).toBe('2026-12-15');
});

test('an invalid or truncated line is reported by file and line number, without its content, and other lines are imported', async () => {
  const createValidLine = () => createTranscriptLines(createTextResponse(), REFERENCE_TIME)[0]!;
  const lines = [
    createValidLine(),
    '{"type":"assistant","secret',
    createValidLine().replace('"input_tokens":1000', '"input_tokens":"many"'),
    createValidLine().replace(/"timestamp":"[^"]*"/, '"timestamp":"1/2/27"'),
    createValidLine(),
    createValidLine().slice(0, 200),
  ];
  const { stderr, report } = await importFiles({ 'session.jsonl': lines.join('\n') });
  expect(stderr.match(/session\.jsonl:\d+: \w+ \w+/g)).toEqual([
    'session.jsonl:2: not valid',
    'session.jsonl:3: input_tokens is',
    'session.jsonl:4: the timestamp',
    'session.jsonl:6: not valid',
  ]);
  expect(stderr).not.toContain('secret');
  expect(report).toMatchObject({ calls: 2, cost: { total: 0.006 } });
});

test('a missing path and a file in no supported format are reported as errors', async () => {
  expect(await runCli(['import', 'nowhere'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('nowhere: there is no such file'),
  });
  expect(await runCli(['import', join(writeFileTree({ 'a.csv': 'a,b\n' }), 'a.csv')])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no transcript, OTLP/JSON'),
  });
});

test('--watch sends lines appended to a transcript to a running collector', async () => {
  const collector = await startCollector();
  const lines = createTranscriptLines(createAdvisorResponse(), REFERENCE_TIME, { partialLineCount: 3 });
  const inputDirectory = writeFileTree({ 'session.jsonl': joinLines(lines.slice(0, 2)) });
  const importer = startCli(['import', '--watch', '--url', collector.url, inputDirectory]);
  await importer.waitForOutput(/Watching/);
  expect(await collector.fetchReport()).toMatchObject({ calls: 1, incompleteCalls: 1 });

  appendFileSync(join(inputDirectory, 'session.jsonl'), joinLines(lines.slice(2)));
  await expect
    .poll(() => collector.fetchReport())
    .toMatchObject({ calls: 1, incompleteCalls: 0, cost: ADVISOR_RESPONSE_COST });
  expect((await importer.stop('SIGINT')).code).toBe(0);
});

test('cost by model matches ccusage with duplicate lines, partial usage, subagents and consultations', async () => {
  const random = new SeededRandom('ccusage');
  const files: Record<string, string> = {};
  for (let index = 0; index < 12; index++) {
    const isSubagent = index % 3 === 2;
    const transcript = joinLines(generateTranscript(random, index, isSubagent));
    const path = isSubagent ? `${SESSION_PATH}/subagents/agent-${index}.jsonl` : `${SESSION_PATH}${index}.jsonl`;
    files[path] = transcript;
    if (index === 0) files[`${SESSION_PATH}-resumed.jsonl`] = transcript;
  }
  const env = { HOME: writeFileTree(files) };
  await runCli(['import'], { env });
  const report = await runCliJson(['report', '--by', 'model'], { env });

  const ccusagePath = join(MATRIX_DIRECTORY, 'node_modules/.bin/ccusage');
  const { stdout } = await startProcess(ccusagePath, ['claude', 'monthly', '--offline', '--json'], { env }).done;
  const { modelBreakdowns } = JSON.parse(stdout).monthly[0];
  // ccusage keeps the date suffix of a model ID, which the report omits.
  const expectedCostByModel = Object.fromEntries(
    modelBreakdowns.map(({ modelName, cost }: any) => [modelName.replace(/-\d{8}$/, ''), matchUsd(cost)]),
  );

  expect(report).toMatchObject({ calls: 360, incompleteCalls: expect.toSatisfy((count) => count > 9) });
  expect(modelBreakdowns).toHaveLength(3);
  expect(Object.fromEntries(report.groups.map(({ key, cost }: any) => [key, cost.total]))).toEqual(expectedCostByModel);
});

test.each(['2026-12-16T01:00:00+02:00', '2026-12-16T01:00:00+0200', '2026-12-15 23:00:00Z', 1797375600])(
  'a call with the timestamp %s is assigned to its UTC date',
  async (timestamp) => {
    const line = JSON.stringify({ timestamp, response: createTextResponse() });
    const { report } = await importFiles({ 'log.jsonl': line });
    expect(report.range.firstDay).toBe('2026-12-15');
  },
);

test('a log line with a session_id field is imported as a response, not as a transcript line', async () => {
  const lines = Array.from({ length: 2 }, () =>
    JSON.stringify({ session_id: 's', timestamp: REFERENCE_TIME, response: createTextResponse() }),
  );
  const { report } = await importFiles({ 'log.jsonl': joinLines(lines) });
  expect(report.cost.total).toBe(0.006);
});
