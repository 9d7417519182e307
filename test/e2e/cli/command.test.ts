// General CLI behaviour: help, usage errors, environment variables, config files and the output formats of report.
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { buildProgram } from '../../../cli/program';
import { createCall, DAY_MS, encodeOtlpJson, REFERENCE_TIME } from '../../support/calls';
import { createAdvisorResponse, createTextResponse } from '../../support/messages';
import { createTempDirectory, writeFileTree } from '../../support/paths';
import { runCli, runCliJson, startCollector } from '../../support/processes';
import { startMockServer } from '../../support/servers';

const COMMAND_NAMES = (await buildProgram()).commands.map((command) => command.name());

/** Returns the path of the new file. */
function writeConfigFile(content: string) {
  return join(writeFileTree({ 'config.yaml': content }), 'config.yaml');
}

test.each(COMMAND_NAMES)('%s --help prints its usage', async (commandName) => {
  expect(await runCli([commandName, '--help'])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(`Usage: advisorscope ${commandName}`),
  });
});

test.each<[string, () => string[] | Promise<string[]>, string]>([
  ['a mistyped command', () => ['reprot'], 'Did you mean report?'],
  ['a mistyped option', () => ['report', '--jsno'], 'Did you mean --json?'],
  ['an invalid time', () => ['report', '--from', '12/31/2026'], '"12/31/2026" is not a time'],
  ['--from later than --to', () => ['report', '--from', '1d', '--to', '2d'], 'The range is empty'],
  ['an unpriced baseline', () => ['report', '--baseline', 'gpt'], 'The baseline gpt has no price'],
  ['a missing config file', () => ['report', '--config', 'nowhere.yaml'], 'Cannot read the config file nowhere.yaml'],
  ['a mistyped threshold', () => ['check', '--config', writeConfigFile('alerts: { minCals: 1 }')], 'minCals'],
  [
    'an incomplete price for an unknown model',
    () => ['report', '--config', writeConfigFile('prices: { models: [{ model: new, input: 1 }] }')],
    'new has no list price',
  ],
  [
    'an empty price',
    () => ['report', '--config', writeConfigFile('prices: { models: [{ model: claude-opus-5, input: }] }')],
    'models[0].input',
  ],
  ['a file as the data directory', () => ['report', '--data', writeConfigFile('')], 'as the data directory'],
  [
    'a port in use',
    async () => {
      const server = await startMockServer(() => {});
      return ['serve', '--port', new URL(server.url).port];
    },
    'it is in use',
  ],
  ['--role without --kafka', () => ['serve', '--role', 'receiver'], 'needs --kafka'],
  [
    'check on a missing data directory',
    () => ['check', '--data', join(createTempDirectory(), 'typo')],
    'The --data directory does not exist',
  ],
  ['import with no input files', () => ['import'], 'Found no .json'],
])('%s exits with code 2 and an error message, without a stack trace', async (_, buildArgs, expectedMessage) => {
  const { code, stderr } = await runCli(await buildArgs());
  expect(stderr).toContain(expectedMessage);
  expect(code).toBe(2);
  expect(stderr).not.toMatch(/\n\s+at .*:\d+/);
});

test('on an empty store, report and advise print a hint, and unmeasured metrics are null in JSON', async () => {
  const env = { HOME: createTempDirectory() };
  expect((await runCli(['report'], { env })).stdout).toContain('advisorscope import');
  expect((await runCli(['advise'], { env })).stdout).toContain('Too little data');
  expect(await runCliJson(['report'], { env })).toMatchObject({
    calls: 0,
    savings: null,
    pauseMs: { measured: 0, p50: null },
    cacheHitRate: { advisor: null },
  });
});

test('a data directory whose name has a quote and glob characters stores calls', async () => {
  const collector = await startCollector(['--data', join(createTempDirectory(), "it's {a,b}*?")]);
  await collector.sendTraces(encodeOtlpJson([createCall(createAdvisorResponse())]));
  expect((await collector.fetchReport()).calls).toBe(1);
});

test("a second serve that cannot bind its port does not change the running collector's prices", async () => {
  const dataFlags = ['--data', createTempDirectory()];
  const configPath = writeConfigFile('prices: { models: [{ model: claude-opus-4-8, input: 4.5 }] }');
  const collector = await startCollector([...dataFlags, '--config', configPath]);
  await collector.sendTraces(encodeOtlpJson([createCall(createAdvisorResponse())]));
  expect((await runCli(['serve', ...dataFlags, '--port', new URL(collector.url).port])).code).toBe(2);
  expect((await collector.fetchReport()).cost.advisor).toBe(0.019);
});

describe('on a store with a priced and an unpriced call', () => {
  const dataDirectory = createTempDirectory();
  const dataFlags = ['--data', dataDirectory];

  beforeAll(async () => {
    const collector = await startCollector(dataFlags);
    // This service name is a spreadsheet formula followed by a terminal escape sequence.
    const unsafeServiceName = '=cmd|"x",\x1b[2J';
    await collector.sendTraces(
      encodeOtlpJson([createCall(createAdvisorResponse(), { pauseMs: 1500 })], unsafeServiceName),
    );
    const unpricedCall = createCall(createTextResponse({ model: 'claude-new-1' }), {
      startTime: REFERENCE_TIME + DAY_MS,
      conversation: 'other',
    });
    await collector.sendTraces(encodeOtlpJson([unpricedCall], 'shop'));
    await collector.stop();
  });

  test('the terminal report shows signed savings and the unpriced model, and has no escape character', async () => {
    const { stdout } = await runCli(['report', ...dataFlags]);
    expect(stdout).toMatch(
      /Spend +≥ \$0\.0276[^]*Savings against all-Opus +-\$0\.0151[^]*p50 1\.5 s[^]*No price for claude-new-1/,
    );
    expect(stdout).not.toContain('\x1b');
  });

  test('the CSV report escapes a formula, and leaves an unknown metric empty', async () => {
    const [header, pricedRow, unpricedRow] = (await runCli(['report', '--csv', ...dataFlags])).stdout.split('\n');
    expect(pricedRow).toMatch(/^"'=cmd\|""x"",.\[2J",1,1,1,.*,-0\.0151,/);
    const savingsIndex = header!.split(',').indexOf('savings');
    expect(unpricedRow!.split(',')[savingsIndex]).toBe('');
  });

  test('options are read from environment variables, and a date in --to includes that whole day', async () => {
    const env = {
      ADVISORSCOPE_DATA: dataDirectory,
      ADVISORSCOPE_BY: 'day',
      ADVISORSCOPE_TO: '2026-12-15',
      ADVISORSCOPE_CSV: 'false',
      ADVISORSCOPE_SERVICE: 'names an agent, and filters nothing',
    };
    expect(await runCliJson(['report'], { env })).toMatchObject({ calls: 1, groups: [{ key: '2026-12-15' }] });
  });

  test.each(['\n', '\r\n', '\r'])(
    'a config file with %j line endings and an empty section is applied',
    async (lineEnding) => {
      const lines = ['alerts:', 'prices:', '  models:', '    - model: claude-opus-4-8', '      input: 4.5', ''];
      const report = await runCliJson(['report', ...dataFlags, '--config', writeConfigFile(lines.join(lineEnding))]);
      expect(report.cost.advisor).toBe(0.019);
    },
  );

  test('--compare prints the cost change between two ranges, by factor and in total', async () => {
    const ranges = ['2026-12-14..2026-12-14', '2026-12-15..2026-12-15'];
    const { stdout } = await runCli(['report', ...dataFlags, '--compare', ...ranges]);
    expect(stdout).toMatch(/Volume of calls +\+\$0\.0276[^]*Total +\+\$0\.0276/);
  });
});
