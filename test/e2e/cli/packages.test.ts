// Packs both npm packages from a fresh clone and installs them as a user would. The tests run in order: the install
// tests use the tarballs that the publint test packs.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { createFreshClone, NPM_ENVIRONMENT, runCommandSync } from '../../support/clone';
import { ADVISOR_RESPONSE_COST } from '../../support/messages';
import { createTempDirectory, ROOT, writeFileTree } from '../../support/paths';
import { runAgent, startCollector, startProcess, waitForCollector } from '../../support/processes';
import { startMockApi } from '../../support/servers';

const LONG_TIMEOUT = { timeout: 600_000 };
const BIN_PATH = 'node_modules/.bin/advisorscope';
const { dependencies } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));

const cloneDirectory = createTempDirectory();
const tarballPaths = {
  cli: join(cloneDirectory, 'advisorscope-0.1.0.tgz'),
  instrumentation: join(cloneDirectory, 'advisorscope-instrumentation-0.1.0.tgz'),
};

beforeAll(() => createFreshClone(cloneDirectory));

/** Runs `npm install` with `npmArgs` in a new, empty project, and returns the project's directory. */
function installPackages(...npmArgs: string[]) {
  const projectDirectory = writeFileTree({ 'package.json': '{}' });
  runCommandSync(projectDirectory, 'npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', ...npmArgs);
  return projectDirectory;
}

async function expectDemoToBeServed(serverProcess: ReturnType<typeof startProcess>) {
  const collector = await waitForCollector(serverProcess);
  expect(await collector.fetchReport()).toMatchObject({
    simulated: true,
    calls: expect.toSatisfy((callCount) => callCount > 1000),
  });
  for (const path of ['/', '/assets/app.js', '/api/viewer/advisorscope-overview/panels/1']) {
    expect((await fetch(collector.url + path)).status).toBe(200);
  }
}

/** Expects `--import registerSpecifier` to trace an ESM agent and a CommonJS agent in `projectDirectory`. */
async function expectAgentsToBeTraced(projectDirectory: string, registerSpecifier: string) {
  const api = await startMockApi();
  const collector = await startCollector();
  for (const format of ['mjs', 'cjs'] as const) {
    const result = await runAgent('await client.beta.messages.create(request);', {
      apiUrl: api.url,
      collectorUrl: collector.url,
      parentDirectory: projectDirectory,
      format,
      register: false,
      cwd: projectDirectory,
      env: { NODE_OPTIONS: `--import ${registerSpecifier}` },
    });
    expect(result).toMatchObject({ code: 0 });
  }
  expect((await collector.fetchReport()).cost.total).toBe(2 * ADVISOR_RESPONSE_COST.total);
  await collector.stop();
}

test("the README's first command serves the demo in a fresh clone", LONG_TIMEOUT, async () => {
  const env = { ...NPM_ENVIRONMENT, ADVISORSCOPE_PORT: '0' };
  // `detached` creates a process group to signal, because the shell that npm spawns does not forward signals.
  const npmProcess = startProcess('npm', ['start', '--', '--demo'], { cwd: cloneDirectory, env, detached: true });
  try {
    await expectDemoToBeServed(npmProcess);
  } finally {
    process.kill(-npmProcess.child.pid!, 'SIGINT');
  }
  await npmProcess.done;
});

test('both tarballs pass publint, and their types resolve from ESM and CommonJS', LONG_TIMEOUT, () => {
  runCommandSync(cloneDirectory, 'npm', 'pack', '.', './instrumentation');
  for (const tarballPath of Object.values(tarballPaths)) {
    expect(runCommandSync(ROOT, 'npx', 'publint', '--strict', tarballPath)).not.toMatch(/Errors|Warnings/);
    const typesReport = runCommandSync(ROOT, 'npx', 'attw', '--profile', 'node16', '--format', 'ascii', tarballPath);
    expect(typesReport).toMatch(/node16 \(from CJS\)/);
  }
});

test.each([
  ['a tarball', tarballPaths.cli],
  ['a git URL', `git+file://${cloneDirectory}`],
])('advisorscope installed from %s serves the demo and traces an agent', LONG_TIMEOUT, async (_, packageSpec) => {
  const projectDirectory = installPackages(packageSpec);
  const serverProcess = startProcess(join(projectDirectory, BIN_PATH), ['serve', '--demo', '--port', '0']);
  await expectDemoToBeServed(serverProcess);
  await serverProcess.stop();
  await expectAgentsToBeTraced(projectDirectory, 'advisorscope/register');
});

test('@advisorscope/instrumentation traces an agent without the main package', LONG_TIMEOUT, async () => {
  const sdkSpec = `@anthropic-ai/sdk@${dependencies['@anthropic-ai/sdk']}`;
  const projectDirectory = installPackages(tarballPaths.instrumentation, sdkSpec);
  await expectAgentsToBeTraced(projectDirectory, '@advisorscope/instrumentation/register');
});

test('without the optional chdb package, the error message suggests --clickhouse', LONG_TIMEOUT, async () => {
  const projectDirectory = installPackages(tarballPaths.cli, '--omit=optional');
  expect(await startProcess(join(projectDirectory, BIN_PATH), ['report']).done).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/needs the optional package chdb.*--clickhouse URL/),
  });
});
