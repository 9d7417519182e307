// Runs the manual's code blocks in a fresh clone. The tests run in order, and later ones rely on what earlier ones
// installed and stored.
import { chmodSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import { createCall, DAY_MS, encodeOtlpJson } from '../../support/calls';
import { createFreshClone, NPM_ENVIRONMENT } from '../../support/clone';
import { startKafkaBroker } from '../../support/kafka';
import { listCodeBlocks } from '../../support/manual-pages';
import { ADVISOR_RESPONSE_COST, createAdvisorResponse, createToolUseBlock } from '../../support/messages';
import { createTempDirectory, findProgram, isMissingPrerequisite, ROOT, writeFileTree } from '../../support/paths';
import { runCli, runCliJson, startCollector, startProcess } from '../../support/processes';
import { startMockApi } from '../../support/servers';
import { ensurePythonEnvironment, startClickHouseAdapter } from '../../support/services';
import { createTranscriptLines } from '../../support/transcripts';

const LONG_TIMEOUT = { timeout: 600_000 };
/** Matches commands that run until they are interrupted. */
const LONG_RUNNING_PATTERN = /^npm start|^advisorscope (serve(?! --help)|proxy)|--watch/;
/** Matches commands that run an agent, whose calls must reach the collector. */
const TRACED_COMMAND_PATTERN = /agent\.(js|py)|examples\/\w+\.js\b/;
/** Matches commands that the manual runs in the agent's project instead of the clone. */
const AGENT_DIRECTORY_PATTERN = /agent\.|\.\.\/advisorscope/;
/** For each prerequisite, the commands that are skipped without it. */
const PREREQUISITE_PATTERNS = {
  'the Kafka tests': /--kafka /,
  'the Python client tests': /python/,
  'the Compose and Helm checks': /^(docker|helm) |openssl/,
};

const homeDirectory = createTempDirectory();
const cloneDirectory = join(homeDirectory, 'advisorscope');
const agentDirectory = join(homeDirectory, 'agent');
const dataDirectory = join(homeDirectory, 'data');
const env: Record<string, string> = {
  ...NPM_ENVIRONMENT,
  HOME: homeDirectory,
  PATH: `${homeDirectory}/bin:${process.env.PATH}`,
  npm_config_prefix: homeDirectory,
  npm_config_audit: 'false',
  ADVISORSCOPE_PORT: '0',
  ADVISORSCOPE_DATA: dataDirectory,
  IMAGE: 'advisorscope:0.1.0',
  BROKERS: '127.0.0.1:1',
  USER: 'tester',
  CLICKHOUSE_URL: 'http://127.0.0.1:1',
};
let collector: Awaited<ReturnType<typeof startCollector>>;

/** Puts shims on PATH: `docker` and `helm` only render their configuration, and `python` has the Anthropic SDK. */
function writeCommandShims() {
  const shimCommands = {
    'bin/docker': `exec '${findProgram('docker-compose')}' "$2" "$3" config`,
    'bin/helm': `shift; exec '${findProgram('helm')}' template "$@"`,
    'bin/python': isMissingPrerequisite('the Python client tests') ? '' : `exec '${ensurePythonEnvironment()}' "$@"`,
  };
  for (const [path, command] of Object.entries(shimCommands)) {
    writeFileTree({ [path]: `#!/bin/sh\n${command}\n` }, homeDirectory);
    chmodSync(join(homeDirectory, path), 0o755);
  }
}

/** Writes the files that the manual assumes its reader has: a Claude Code transcript and an agent project. */
function writeUserFiles() {
  const { dependencies, devDependencies } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
  const transcriptLines = createTranscriptLines(createAdvisorResponse(), Date.now() - DAY_MS);
  const files = {
    '.claude/projects/shop/session.jsonl': transcriptLines.join('\n'),
    'agent/agent.py': `import anthropic
anthropic.Anthropic().messages.create(
    model='claude-sonnet-5', max_tokens=9, messages=[{'role': 'user', 'content': 'Go.'}])`,
    'agent/agent.js': `import Anthropic from '@anthropic-ai/sdk';
      await new Anthropic().messages.create({
        model: 'claude-sonnet-5',
        max_tokens: 9,
        messages: [{ role: 'user', content: 'Go.' }],
      });`,
    'agent/package.json': JSON.stringify({
      type: 'module',
      dependencies: {
        '@anthropic-ai/sdk': dependencies['@anthropic-ai/sdk'],
        '@opentelemetry/sdk-node': devDependencies['@opentelemetry/sdk-node'],
      },
    }),
  };
  writeFileTree(files, homeDirectory);
}

/** Stores calls with the service, versions and tags that the manual's examples filter on. */
async function sendExampleCalls() {
  for (const version of ['1.4.0', '1.5.0']) {
    const call = createCall(createAdvisorResponse(), { startTime: Date.now() - DAY_MS });
    await collector.sendTraces(encodeOtlpJson([call], 'research-agent', { 'service.version': version }));
  }
  const taggedCall = createCall(createAdvisorResponse(), { tags: { tenant: 'acme', team: 'pay' } });
  await collector.sendTraces(encodeOtlpJson([taggedCall]));
}

beforeAll(async () => {
  createFreshClone(cloneDirectory);
  writeCommandShims();
  writeUserFiles();
  collector = await startCollector(['--data', dataDirectory]);
  await sendExampleCalls();

  const api = await startMockApi(() => createAdvisorResponse({}, { ...createToolUseBlock(), name: 'run_tests' }));
  env.OTEL_EXPORTER_OTLP_ENDPOINT = collector.url;
  env.ANTHROPIC_BASE_URL = api.url;
  if (!isMissingPrerequisite('the Kafka tests')) {
    env.BROKERS = (await startKafkaBroker()).address;
    env.CLICKHOUSE_URL = (await startClickHouseAdapter()).url;
  }
});

/** Runs `command` in bash. A long-running command gets SIGINT as soon as it has started. */
async function runShellCommand(command: string, cwd: string) {
  const script = command.replaceAll('http://127.0.0.1:4318/', `${collector.url}/`);
  // `detached` creates a process group to signal, because the shell that npm spawns does not forward signals.
  const shell = startProcess('bash', ['-ec', script], { cwd, env, detached: true });
  if (LONG_RUNNING_PATTERN.test(command)) {
    await shell.waitForOutput(/listening on|Watching/);
    process.kill(-shell.child.pid!, 'SIGINT');
  }
  return shell.done;
}

async function expectCommandToSucceed(command: string) {
  const cwd = AGENT_DIRECTORY_PATTERN.test(command) ? agentDirectory : cloneDirectory;
  const { code, stdout, stderr } = await runShellCommand(command, cwd);
  if (command.startsWith('npm start')) expect(stdout).toContain('simulated data');
  else expect(code, stdout + stderr).toBe(0);
}

/** Expects the collector to record the cost of at least one call during `action`. */
async function expectTracedCall(action: () => Promise<unknown>) {
  const initialCost = (await collector.fetchReport()).cost.total;
  await action();
  const finalCost = (await collector.fetchReport()).cost.total;
  expect(finalCost - initialCost).toBeGreaterThan(ADVISOR_RESPONSE_COST.total - 1e-9);
}

/** Splits a shell block into commands, without comments. Indented lines and `done` continue the previous command. */
function parseShellCommands(code: string) {
  return code
    .split(/\n(?! |done)/)
    .map((command) => command.replace(/ +# .*/, ''))
    .filter((command) => command !== '');
}

for (const { page, code } of listCodeBlocks('sh')) {
  for (const command of parseShellCommands(code)) {
    // This would start the test runner recursively.
    if (command === 'npm test') continue;
    const shouldSkip = Object.entries(PREREQUISITE_PATTERNS).some(
      ([prerequisite, pattern]) =>
        pattern.test(command) && isMissingPrerequisite(prerequisite as keyof typeof PREREQUISITE_PATTERNS),
    );
    test.skipIf(shouldSkip)(`${page}: ${command}`, LONG_TIMEOUT, async () => {
      if (TRACED_COMMAND_PATTERN.test(command)) await expectTracedCall(() => expectCommandToSucceed(command));
      else await expectCommandToSucceed(command);
    });
  }
}

test.each(listCodeBlocks('js'))('$page: program %# is traced', async ({ code }) => {
  await expectTracedCall(async () => {
    writeFileTree({ 'program.js': code }, agentDirectory);
    expect(await runShellCommand('node program.js', agentDirectory)).toMatchObject({ code: 0 });
  });
});

test('the budget example stops its tool loop after the third consultation', async () => {
  expect((await runShellCommand('node examples/budget.js', cloneDirectory)).stdout).toBe(
    'Over budget after 3 consultations.\nStopped before the next call. The advisor had used 7200 tokens.\n',
  );
});

test('the example response has the cost and baseline that the manual calculates', async () => {
  expect(await runCliJson(['report', '--data', dataDirectory, '--service', 'example'])).toMatchObject({
    cost: { total: 0.0276 },
    baseline: { cost: 0.0125 },
  });
});

test.each(listCodeBlocks('yaml'))('$page: the config file is accepted', async ({ code }) => {
  const configPath = join(writeFileTree({ 'config.yaml': code }), 'config.yaml');
  expect(await runCli(['report', '--data', dataDirectory, '--config', configPath])).toMatchObject({ code: 0 });
});

test.each(listCodeBlocks('sql'))('$page: the query returns rows', async ({ code }) => {
  const engine = await DataDirectoryEngine.open(dataDirectory);
  expect((await engine.query(code)).data).not.toEqual([]);
});
