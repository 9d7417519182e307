/** Starts the third-party services that tests run against: ClickHouse, the OpenTelemetry Collector and Python. */
import { execFileSync } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CACHE_DIRECTORY, createTempDirectory, findProgram, ROOT } from './paths';
import { findFreePort, startProcess, type TestProcess } from './processes';

const HTTP_ADAPTER_PATH = join(import.meta.dirname, 'clickhouse-http-adapter.ts');
const LTS_HTTP_ADAPTER_PATH = join(ROOT, 'test/services/clickhouse-lts/http_adapter.py');

/**
 * Starts clickhouse-http-adapter.ts, which serves chdb as a ClickHouse server. After `kill`, `start` restarts the
 * adapter with the same port and data.
 *
 * @param securityArgs `[]`, `[password]`, or `[password, keyFile, certFile]` for HTTPS.
 */
export async function startClickHouseAdapter(securityArgs: string[] = [], env = {}) {
  const dataDirectory = createTempDirectory();
  const port = await findFreePort();
  const protocol = securityArgs.length > 1 ? 'https' : 'http';
  const args = ['--import', 'tsx', HTTP_ADAPTER_PATH, dataDirectory, String(port), ...securityArgs];
  let adapterProcess: TestProcess;
  const adapter = {
    url: `${protocol}://127.0.0.1:${port}`,
    async start() {
      adapterProcess = startProcess(process.execPath, args, { cwd: ROOT, env });
      await adapterProcess.waitForOutput(/ready/);
    },
    kill: () => adapterProcess.stop('SIGKILL'),
    getProcess: () => adapterProcess,
  };
  await adapter.start();
  return adapter;
}

/** Starts ClickHouse 25.8, the oldest supported version, and returns its URL. */
export async function startClickHouseLts() {
  const pythonPath = ensurePythonEnvironment('clickhouse-lts');
  const adapterProcess = startProcess(pythonPath, [LTS_HTTP_ADAPTER_PATH, createTempDirectory()]);
  const [, url] = await adapterProcess.waitForOutput(/^25\.8\S* at (\S+)\n/);
  return url!;
}

/** Creates a certificate for localhost and 127.0.0.1, and returns the paths of its PEM files. */
export function createSelfSignedCertificate() {
  const directory = createTempDirectory();
  const keyPath = join(directory, 'key.pem');
  const certPath = join(directory, 'cert.pem');
  const requestArgs = ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-days', '2'];
  const subjectArgs = ['-subj', '/CN=localhost', '-addext', 'subjectAltName=DNS:localhost,IP:127.0.0.1'];
  execFileSync('openssl', [...requestArgs, ...subjectArgs, '-keyout', keyPath, '-out', certPath], { stdio: 'ignore' });
  return { keyPath, certPath };
}

/** Starts the stock OpenTelemetry Collector. `config` is its configuration, or the path of a configuration file. */
export async function startOtelCollector(config: object | string, env = {}) {
  const configPath = typeof config === 'string' ? config : join(createTempDirectory(), 'config.json');
  if (typeof config !== 'string') writeFileSync(configPath, JSON.stringify(config));
  const args = ['--config', configPath, '--set', 'service.telemetry.metrics.level=none'];
  const collectorProcess = startProcess(findProgram('otelcol')!, args, { env });
  await collectorProcess.waitForOutput(/Everything is ready/);
  return collectorProcess;
}

/**
 * Creates a virtual environment from test/services/`serviceName`/requirements.txt unless it is cached, and returns the
 * path of its interpreter. The default environment has the real `anthropic` client.
 */
export function ensurePythonEnvironment(serviceName = 'python') {
  const environmentDirectory = join(CACHE_DIRECTORY, serviceName);
  const readyMarkerPath = join(environmentDirectory, 'ready');
  if (!existsSync(readyMarkerPath)) {
    const requirementsPath = join(ROOT, 'test/services', serviceName, 'requirements.txt');
    execFileSync('python3', ['-m', 'venv', environmentDirectory]);
    execFileSync(join(environmentDirectory, 'bin/pip'), ['install', '-q', '-r', requirementsPath], {
      stdio: 'inherit',
    });
    writeFileSync(readyMarkerPath, '');
  }
  return join(environmentDirectory, 'bin/python');
}
