// Records a real Claude Code session from each source (proxy, hook, transcripts, headless output), and compares the
// token totals with what the mock API billed. Also tests the hook's installer and its offline behaviour.
import { appendFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { REFERENCE_TIME } from '../../support/calls';
import { createAdvisorResponse } from '../../support/messages';
import { createTempDirectory, isMissingPrerequisite, ROOT, writeFileTree } from '../../support/paths';
import {
  findFreePort,
  runCli,
  runCliJson,
  startCollector,
  startProcess,
  type ProcessOptions,
} from '../../support/processes';
import { createTranscriptLines } from '../../support/transcripts';

const ADVISOR_INPUT_USD_PER_MILLION_TOKENS = 5;

function runHook(args: string[], options: ProcessOptions) {
  return startProcess(process.execPath, [join(ROOT, 'instrumentation/dist/hook.js'), ...args], options).done;
}

describe.skipIf(isMissingPrerequisite('the Claude Code tests'))(
  'a real Claude Code session with a subagent, consultations, a resume, a fork and a compaction',
  () => {
    const homeDirectory = createTempDirectory();
    /** The cumulative tokens that the mock API had billed after each turn of the session. */
    let billedUsageByTurn: any[];

    // The script fills the stores "run" and "hook", and saves the output of each turn in headless/. It runs in a
    // network namespace that has only loopback.
    beforeAll(async () => {
      const command = [process.execPath, '--import', 'tsx', 'test/support/claude-code-session.ts', homeDirectory];
      const unshareArgs = ['-n', 'sh', '-c', 'ip link set lo up && exec "$@"', '-', ...command];
      const { stdout, stderr } = await startProcess('unshare', unshareArgs, { cwd: ROOT }).done;
      expect(stdout, stderr).toMatch(/^\[/);
      billedUsageByTurn = JSON.parse(stdout);
    });

    const buildDataFlags = (storeName: string) => ['--data', join(homeDirectory, storeName)];

    /** Expects the token totals of the store to equal `billedUsage`, and returns the store's report. */
    async function expectBilledTokens(storeName: string, billedUsage = billedUsageByTurn.at(-1)) {
      const report = await runCliJson(['report', ...buildDataFlags(storeName)]);
      const { tokens } = report;
      expect(tokens.input).toBe(billedUsage.input);
      expect(tokens.output).toBe(billedUsage.output);
      expect(tokens.cacheRead).toBe(billedUsage.cacheRead);
      expect(tokens.cacheWrite5m + tokens.cacheWrite1h).toBe(billedUsage.cacheWrite);
      return report;
    }

    /** With no `paths`, imports the transcripts in `homeDirectory`. */
    async function importFiles(storeName: string, ...paths: string[]) {
      const env = { HOME: homeDirectory };
      const { code } = await runCli(['import', ...paths, ...buildDataFlags(storeName)], { env });
      expect(code).toBe(0);
    }

    test.each(['run', 'hook'])('%s alone records the billed tokens', async (storeName) => {
      const { cost } = await expectBilledTokens(storeName);
      const advisorInputUsd = (billedUsageByTurn.at(-1).advisorInput * ADVISOR_INPUT_USD_PER_MILLION_TOKENS) / 1e6;
      expect(cost.advisor).toBeGreaterThan(advisorInputUsd);
    });

    test('importing the transcripts alone records the billed tokens', async () => {
      await importFiles('import');
      await expectBilledTokens('import');
    });

    test('importing headless output records the billed tokens, for stream-json, json and both', async () => {
      await importFiles('outputs', join(homeDirectory, 'headless/0.jsonl'));
      await expectBilledTokens('outputs', billedUsageByTurn[0]);
      await importFiles('outputs', join(homeDirectory, 'headless'));
      await expectBilledTokens('outputs');
      await importFiles('json', join(homeDirectory, 'headless/1.jsonl'));
      await expectBilledTokens('json', billedUsageByTurn[1]);
    });

    test('run, hook and import in one store record the billed tokens once', async () => {
      const exportPath = join(homeDirectory, 'hook.export');
      await runCli(['export', '--out', exportPath, ...buildDataFlags('hook')]);
      await importFiles('run', exportPath);
      await importFiles('run');
      await expectBilledTokens('run');
    });
  },
);

test('hook install and uninstall preserve other settings, and the token is not written to settings.json', async () => {
  const settings = { model: 'opus', hooks: { Stop: [{ hooks: [{ type: 'command', command: 'true' }] }] } };
  const env = { HOME: writeFileTree({ '.claude/settings.json': JSON.stringify(settings) }) };
  const readSettingsFile = () => readFileSync(join(env.HOME, '.claude/settings.json'), 'utf8');
  for (let installCount = 0; installCount < 2; installCount++) {
    await runHook(['install', '--url', 'http://127.0.0.1:1', '--token', 's3cret'], { env });
  }
  expect(JSON.parse(readSettingsFile()).hooks.Stop).toHaveLength(2);
  expect(readSettingsFile()).not.toContain('s3cret');

  await runHook(['uninstall'], { env });
  expect(JSON.parse(readSettingsFile())).toEqual(settings);
});

test('the hook prints nothing for any input, and later sends the calls from while the collector was down', async () => {
  const formatCallLines = (time: number) => `${createTranscriptLines(createAdvisorResponse(), time).join('\n')}\n`;
  const homeDirectory = writeFileTree({ 's.jsonl': formatCallLines(REFERENCE_TIME) });
  const transcriptPath = join(homeDirectory, 's.jsonl');
  const port = await findFreePort();
  const sendHookEvent = (input: string) =>
    runHook(['--url', `http://127.0.0.1:${port}`, '--tag', 'team=pay'], { env: { HOME: homeDirectory }, input });
  const validEvent = JSON.stringify({ transcript_path: transcriptPath });
  for (const input of ['', '{', '{"transcript_path":"/no/such"}', validEvent]) {
    expect(await sendHookEvent(input)).toMatchObject({ code: 0, stdout: '', stderr: '' });
  }

  const collector = await startCollector(['--port', String(port)]);
  appendFileSync(transcriptPath, formatCallLines(REFERENCE_TIME + 60_000));

  async function sendEventAndCountCalls() {
    await sendHookEvent(validEvent);
    return (await collector.fetchReport('where=team=pay')).calls;
  }

  await expect.poll(sendEventAndCountCalls, { interval: 3000 }).toBe(2);
});
