/*
 * Runs a session of the real Claude Code client against a mock API, and records the session from all sources at once:
 *
 * - HOME/hook      the data directory of the collector that receives calls from the Claude Code hook
 * - HOME/run       the data directory of the `advisorscope run` proxy
 * - HOME/headless  the client's standard output, one file per turn
 * - HOME/.claude   the client's own transcripts
 *
 * Prints a JSON array with the mock API's cumulative billed usage after each turn.
 * Run this script only in a network namespace that has only loopback.
 *
 * Usage: claude-code-session.ts HOME
 */
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { startClaudeCodeMockApi } from './claude-code-api';
import { CLI_PATH, MATRIX_DIRECTORY, ROOT, writeFileTree } from './paths';
import { startCollector, startProcess } from './processes';

const CLAUDE_PATH = join(MATRIX_DIRECTORY, `node_modules/@anthropic-ai/claude-code-linux-${process.arch}/claude`);
const HOOK_PATH = join(ROOT, 'instrumentation/dist/hook.js');
/** The hook's sender process reads the last transcript lines shortly after the session has ended. */
const HOOK_SEND_TIMEOUT_MS = 5000;

const STREAM_JSON_FLAGS = ['--output-format', 'stream-json', '--verbose'];
/** The prompt and the client flags of each turn. */
const TURN_ARGUMENTS = [
  ['DELEGATE please', ...STREAM_JSON_FLAGS, '--include-partial-messages'],
  ['again', '-c', '--output-format', 'json'],
  ['forked', '-c', '--fork-session', ...STREAM_JSON_FLAGS],
  ['/compact', '-c', ...STREAM_JSON_FLAGS],
  ['after', '-c', '--output-format', 'json'],
];

const homeDirectory = process.argv[2]!;
const projectDirectory = join(homeDirectory, 'shop');
const outputDirectory = join(homeDirectory, 'headless');
const env = {
  HOME: homeDirectory,
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1',
  DISABLE_AUTOUPDATER: '1',
  CLAUDE_CODE_ENABLE_EXPERIMENTAL_ADVISOR_TOOL: '1',
};

/** Runs one turn of the client under `advisorscope run`, and returns its standard output. */
async function runTurn(turnArguments: string[]) {
  const clientCommand = [CLAUDE_PATH, '-p', ...turnArguments, '--model', 'claude-sonnet-5'];
  const args = [CLI_PATH, 'run', '--data', join(homeDirectory, 'run'), '--', ...clientCommand];
  const { code, stdout, stderr } = await startProcess(process.execPath, args, { env, cwd: projectDirectory }).done;
  if (code !== 0) throw new Error(stdout + stderr);
  return stdout;
}

const api = await startClaudeCodeMockApi();
mkdirSync(projectDirectory);
// Users of a gateway set ANTHROPIC_BASE_URL in settings.json, not in the environment.
const settings = { env: { ANTHROPIC_BASE_URL: api.url }, advisorModel: 'claude-opus-4-8' };
writeFileTree({ '.claude/settings.json': JSON.stringify(settings) }, homeDirectory);

const collector = await startCollector(['--data', join(homeDirectory, 'hook')]);
await startProcess(process.execPath, [HOOK_PATH, 'install', '--url', collector.url, '--tag', 'team=pay'], { env }).done;

mkdirSync(outputDirectory);
const billedUsageByTurn = [];
for (const [turnIndex, turnArguments] of TURN_ARGUMENTS.entries()) {
  writeFileSync(join(outputDirectory, `${turnIndex}.jsonl`), await runTurn(turnArguments));
  billedUsageByTurn.push({ ...api.billedUsage });
}
await sleep(HOOK_SEND_TIMEOUT_MS);
await collector.stop();
console.log(JSON.stringify(billedUsageByTurn));
