/** Starts child processes in an isolated environment: any program, the CLI, a collector, or an instrumented agent. */
import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { CACHE_DIRECTORY, CLI_PATH, createTempDirectory, REGISTER_PATH } from './paths';

const OUTPUT_POLL_INTERVAL_MS = 20;
const MAX_STDERR_LENGTH_IN_ERROR = 3000;

export interface ProcessOptions {
  env?: Record<string, string | undefined>;
  cwd?: string;
  /** Written to standard input, which is then closed. */
  input?: string;
  detached?: boolean;
}

export type TestProcess = ReturnType<typeof startProcess>;

const runningChildren = new Set<ChildProcess>();

/** Starts `command` with a dummy API key and a temporary HOME. It inherits only PATH and TZ from this process. */
export function startProcess(
  command: string,
  args: string[],
  { env, input = '', ...spawnOptions }: ProcessOptions = {},
) {
  const defaultEnv = {
    PATH: process.env.PATH,
    HOME: env?.HOME ?? createTempDirectory(),
    TZ: process.env.TZ,
    ANTHROPIC_API_KEY: 'dummy',
    OTEL_NODE_RESOURCE_DETECTORS: 'env',
    TMPDIR: process.env.TEST_TEMP_DIRECTORY,
  };
  const child = spawn(command, args, { ...spawnOptions, env: { ...defaultEnv, ...env } });
  runningChildren.add(child);

  const output = { stdout: '', stderr: '' };
  for (const streamName of ['stdout', 'stderr'] as const) {
    child[streamName].setEncoding('utf8').on('data', (text) => {
      output[streamName] += text;
    });
  }
  // Ignore EPIPE from a child that exits without reading its input.
  child.stdin.on('error', () => {}).end(input);

  const done = once(child, 'close').then(([code, signal]) => {
    runningChildren.delete(child);
    return { code, signal, ...output };
  });
  return {
    child,
    /** The output so far. */
    output,
    /** Resolves to the exit status and the complete output. */
    done,
    stop(signal: NodeJS.Signals = 'SIGTERM') {
      child.kill(signal);
      return done;
    },
    /** Resolves to the first match of `pattern` in stdout or stderr. Rejects if the process exits without a match. */
    async waitForOutput(pattern: RegExp) {
      while (true) {
        const match = pattern.exec(output.stdout + output.stderr);
        if (match) return match;
        if (!runningChildren.has(child)) {
          const recentOutput = output.stdout + output.stderr.slice(-MAX_STDERR_LENGTH_IN_ERROR);
          throw new Error(`${args.join(' ')} exited without output that matches ${pattern}:\n${recentOutput}`);
        }
        await sleep(OUTPUT_POLL_INTERVAL_MS);
      }
    },
  };
}

/** Kills every process that `startProcess` has started, and waits until all have exited. */
export async function stopAllProcesses() {
  await Promise.all([...runningChildren].map(killProcess));
}

async function killProcess(child: ChildProcess) {
  child.kill('SIGKILL');
  const isRunning = child.exitCode === null && child.signalCode === null;
  if (isRunning) await once(child, 'exit');
}

/** Returns the peak resident set size of `child`, or NaN if it has exited and has not been reaped yet. */
export function readPeakMemoryKilobytes({ child }: { child: ChildProcess }) {
  const status = readFileSync(`/proc/${child.pid}/status`, 'utf8');
  return Number(/VmHWM:\s*(\d+)/.exec(status)?.[1]);
}

export function startCli(args: string[], options?: ProcessOptions) {
  return startProcess(process.execPath, [CLI_PATH, ...args], options);
}

export function runCli(args: string[], options?: ProcessOptions) {
  return startCli(args, options).done;
}

/** Runs the CLI with `--json` and parses its standard output. Throws its stderr if there is no output. */
export async function runCliJson(args: string[], options?: ProcessOptions) {
  const { stdout, stderr } = await runCli([...args, '--json'], options);
  if (!stdout) throw new Error(stderr);
  return JSON.parse(stdout);
}

/** Starts `advisorscope serve`, by default on a free port and with a temporary data directory. */
export async function startCollector(args: string[] = [], options?: ProcessOptions) {
  const defaultArgs = [];
  if (!args.includes('--port')) defaultArgs.push('--port', '0');
  if (!args.includes('--data')) defaultArgs.push('--data', createTempDirectory());
  return waitForCollector(startCli(['serve', ...defaultArgs, ...args], options));
}

/** Waits until `serverProcess` is listening, and returns it with its URL and a client for its HTTP API. */
export async function waitForCollector(serverProcess: TestProcess) {
  const url = (await serverProcess.waitForOutput(/listening on (\S+)\n/))[1]!;
  return {
    ...serverProcess,
    url,
    /** Posts an OTLP trace request: JSON if `body` is a string, and otherwise protobuf. */
    sendTraces(body: string | Uint8Array, headers: Record<string, string> = {}) {
      const contentType = typeof body === 'string' ? 'application/json' : 'application/x-protobuf';
      return fetch(`${url}/v1/traces`, { method: 'POST', body, headers: { 'content-type': contentType, ...headers } });
    },
    async fetchReport(queryString = ''): Promise<any> {
      const response = await fetch(`${url}/api/report?${queryString}`);
      if (!response.ok) throw new Error(await response.text());
      return response.json();
    },
    /** Returns the sum of all Prometheus series that start with `advisorscope_` followed by `namePrefix`. */
    async fetchMetric(namePrefix: string) {
      const response = await fetch(`${url}/metrics`);
      const lines = (await response.text()).split('\n');
      return lines
        .filter((line) => line.startsWith(`advisorscope_${namePrefix}`))
        .reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
    },
  };
}

export interface AgentOptions extends ProcessOptions {
  /** The URL of the mock Messages API. */
  apiUrl: string;
  /** The URL of the OTLP endpoint. */
  collectorUrl: string;
  /** The module format of the script. `cjs` loads the SDK with `require`. */
  format?: 'mjs' | 'cjs';
  /** Whether to preload `advisorscope/register`. The default is true. */
  register?: boolean;
  /** The package specifier of the Anthropic SDK. */
  sdkSpecifier?: string;
  /** The path of the Node executable. */
  nodePath?: string;
  /** The directory under which the script is written. It determines which packages the script can resolve. */
  parentDirectory?: string;
}

/** Runs the JavaScript `code` in a new process, with `Anthropic`, a `client` and an advisor `request` in scope. */
export function startAgent(code: string, options: AgentOptions) {
  const { format = 'mjs', register: shouldRegister = true, sdkSpecifier = '@anthropic-ai/sdk' } = options;
  const scriptDirectory = createTempDirectory(options.parentDirectory ?? join(CACHE_DIRECTORY, 'agents'));
  const scriptPath = join(scriptDirectory, `agent.${format}`);
  writeFileSync(scriptPath, buildAgentScript(code, format, sdkSpecifier));

  const args = shouldRegister ? ['--import', REGISTER_PATH, scriptPath] : [scriptPath];
  const env = { ANTHROPIC_BASE_URL: options.apiUrl, OTEL_EXPORTER_OTLP_ENDPOINT: options.collectorUrl, ...options.env };
  return startProcess(options.nodePath ?? process.execPath, args, { env, cwd: options.cwd });
}

export function runAgent(code: string, options: AgentOptions) {
  return startAgent(code, options).done;
}

function buildAgentScript(code: string, format: 'mjs' | 'cjs', sdkSpecifier: string) {
  const statements = `const client = new Anthropic();
    const request = { model: 'claude-sonnet-5', max_tokens: 1024, messages: [{ role: 'user', content: 'Go.' }],
      tools: [{ type: 'advisor_20260301', name: 'advisor', model: 'claude-opus-4-8' }] };
    ${code}`;
  return format === 'mjs'
    ? `import Anthropic from '${sdkSpecifier}';\n${statements}`
    : `const { Anthropic } = require('${sdkSpecifier}');\n(async () => {${statements}})();`;
}

export async function findFreePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as { port: number };
  await new Promise((resolve) => server.close(resolve));
  return port;
}
