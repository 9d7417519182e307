// The journal is the on-disk copy of an agent's export queue. These tests check that calls survive any exit of the
// host process and any collector outage, and that no prompt or key is exported or written to disk.
import { once } from 'node:events';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { createServer as createTlsServer } from 'node:https';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, test } from 'vitest';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import { SeededRandom } from '../../../demo/random';
import {
  createAdvisorIteration,
  createAdvisorResponse,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextBlock,
  createTextResponse,
} from '../../support/messages';
import { createTempDirectory, REGISTER_PATH, writeFileTree } from '../../support/paths';
import { findFreePort, runAgent, runCli, startAgent, startCollector, startProcess } from '../../support/processes';
import {
  sendJson,
  sendMessageResponse,
  startMockApi,
  startMockCollector,
  startMockServer,
} from '../../support/servers';
import { createSelfSignedCertificate } from '../../support/services';

// In this file, `losses` lists the data that did not reach the store.

const CALL_SCRIPT = 'await client.messages.create(request);';

function listFilesRecursively(directory: string) {
  return readdirSync(directory, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
}

describe('host process exit', () => {
  const PRINT_WAITING_SCRIPT = "(await import('node:fs')).writeSync(1, 'waiting\\n');";
  const IDLE_SCRIPT = `${PRINT_WAITING_SCRIPT} setInterval(() => {}, 1000);`;
  // The agents and the collector share a home directory, so that the collector imports the journals that agents leave.
  const homeDirectory = createTempDirectory();
  let collector: Awaited<ReturnType<typeof startCollector>>;

  beforeAll(async () => {
    collector = await startCollector([], { env: { HOME: homeDirectory } });
  });

  const buildMainThreadScript = (exitScript: string) => `${CALL_SCRIPT}\n${exitScript}`;

  /** Makes the call in a worker thread that then blocks forever, and runs `exitScript` in the main thread. */
  const buildWorkerScript = (exitScript: string) => `
    const { parentPort, Worker } = await import('node:worker_threads');
    if (process.env.IN_WORKER) {
      ${CALL_SCRIPT}
      parentPort.postMessage(1);
      while (true) {}
    }
    const worker = new Worker(new URL(import.meta.url), { env: { ...process.env, IN_WORKER: '1' } });
    await new Promise((resolve) => worker.on('message', resolve));
    ${exitScript}`;

  test.each([
    ['a normal exit', buildMainThreadScript('process.exitCode = 3;'), undefined],
    ['process.exit()', buildMainThreadScript('process.exit(4);'), undefined],
    ['an uncaught exception', buildMainThreadScript("throw 'boom';"), undefined],
    ['SIGINT', buildMainThreadScript(IDLE_SCRIPT), 'SIGINT'],
    ['SIGKILL', buildMainThreadScript(IDLE_SCRIPT), 'SIGKILL'],
    ['SIGTERM in a busy loop', buildMainThreadScript(`${PRINT_WAITING_SCRIPT} while (true) {}`), 'SIGTERM'],
    [
      'SIGINT during execSync',
      buildMainThreadScript(`
        const { execSync } = await import('node:child_process');
        ${PRINT_WAITING_SCRIPT}
        execSync('exec sleep 9 >/dev/null 2>&1');`),
      'SIGINT',
    ],
    [
      'SIGTERM with a handler that is added only if no other exists',
      buildMainThreadScript(`
        if (process.listenerCount('SIGTERM') === 0) {
          process.on('SIGTERM', () => {
            console.log('cleaned');
            process.exit(5);
          });
        }
        ${IDLE_SCRIPT}`),
      'SIGTERM',
    ],
    ['a signal to itself', buildMainThreadScript('process.kill(process.pid); process.exit(1);'), undefined],
    ['terminating the worker thread', buildWorkerScript('await worker.terminate();'), undefined],
    ['process.exit() while a worker thread runs', buildWorkerScript('process.exit(6);'), undefined],
  ] as const)(
    'after %s, the host exits as it does untraced, and its call is counted',
    async (service, script, signal) => {
      async function runHost({ register }: { register: boolean }) {
        const api = await startMockApi();
        const env = { HOME: homeDirectory, ADVISORSCOPE_SERVICE: service };
        const agent = startAgent(script, { apiUrl: api.url, collectorUrl: collector.url, register, env });
        if (signal) {
          await agent.waitForOutput(/waiting/);
          agent.child.kill(signal);
        }
        const result = await agent.done;
        // Temporary directory names and Node's internal source locations differ between runs.
        const stderr = result.stderr.replace(/as-\w+/g, '').replace(/node:internal[^]*\^/, '');
        return { ...result, stderr };
      }

      expect(await runHost({ register: true })).toEqual(await runHost({ register: false }));
      await expect
        .poll(() => collector.fetchReport(`service=${encodeURIComponent(service)}`), { interval: 500 })
        .toMatchObject({ calls: 1, cost: { total: 0.0276 } });
    },
  );

  test('a call that is in progress at SIGKILL is counted as incomplete', async () => {
    const api = await startMockApi(undefined, { failureDuringPause: 'hang' });
    const script = `
      for await (const event of await client.messages.create({ ...request, stream: true })) {
        if (event.content_block?.type === 'server_tool_use') process.kill(process.pid, 'SIGKILL');
      }`;
    const env = { HOME: homeDirectory, ADVISORSCOPE_SERVICE: 'under way' };
    await runAgent(script, { apiUrl: api.url, collectorUrl: collector.url, env });
    await expect
      .poll(() => collector.fetchReport('service=under way'), { interval: 500 })
      .toMatchObject({ calls: 1, incompleteCalls: 1 });
  });
});

test(
  '200 agents killed at random times, with the collector up, down or slow, lose no completed call',
  { timeout: 400_000 },
  async () => {
    const collectorStates = ['up', 'down', 'slow'];
    const dataDirectory = createTempDirectory();
    const random = new SeededRandom('kills');
    const collector = await startCollector(['--data', dataDirectory]);
    let collectorState = 'up';
    const faultInjectionProxy = await startMockServer(async ({ bytes }, response) => {
      if (collectorState === 'down') return response.destroy();
      if (collectorState === 'slow') await sleep(400);
      return sendJson(response, {}, (await collector.sendTraces(String(bytes))).status);
    });
    const api = await startMockServer((request, response) =>
      sendMessageResponse(request, response, createAdvisorResponse(), { pauseMs: 2 }),
    );

    // The agent prints the message ID of each completed call. It avoids the SDK, which takes most of a second to load.
    const agentScript = `
      import { writeSync } from 'node:fs';
      const callCount = Number(process.argv[2]);
      const headers = { 'content-type': 'application/json', 'anthropic-version': '2023-06-01' };
      for (let index = 0; index < callCount; index++) {
        const body = JSON.stringify({ model: 'claude-sonnet-5', stream: index % 2 === 1, messages: [] });
        const response = await fetch('${api.url}/v1/messages', { method: 'POST', body, headers });
        const [messageId] = /msg_\\w+/.exec(await response.text());
        writeSync(1, messageId + '\\n');
      }`;
    const agentPath = join(writeFileTree({ 'agent.mjs': agentScript }), 'agent.mjs');
    const env = { HOME: createTempDirectory(), ADVISORSCOPE_ENDPOINT: faultInjectionProxy.url };
    const startFetchAgent = (callCount: number) =>
      startProcess(process.execPath, ['--import', REGISTER_PATH, agentPath, String(callCount)], { env });
    const completedIds: string[] = [];

    async function startAndKillAgent() {
      const agent = startFetchAgent(1e6);
      await agent.waitForOutput(/msg_/);
      await sleep(random.nextInteger([0, 150]));
      const { stdout } = await agent.stop('SIGKILL');
      completedIds.push(...stdout.trim().split('\n'));
    }

    /** Runs one more agent, which sends the journals of the killed agents, and returns the stored call IDs. */
    async function flushJournalsAndListIds() {
      await startFetchAgent(1).done;
      const sql = `SELECT call_id
        FROM steps(from = '2020-01-01', to = '2099-01-01', baseline = 'opus', prices = 'shared')
        WHERE calls = 1 AND status = 'complete'`;
      const { stdout } = await runCli(['sql', sql, '--format', 'csv', '--data', dataDirectory]);
      return stdout.split('\n');
    }

    async function countMissingCalls() {
      const storedIdSet = new Set(await flushJournalsAndListIds());
      return completedIds.filter((id) => !storedIdSet.has(id)).length;
    }

    for (let round = 0; round < 50; round++) {
      collectorState = collectorStates[round % collectorStates.length]!;
      await Promise.all(Array.from({ length: 4 }, startAndKillAgent));
    }
    collectorState = 'up';
    await expect.poll(countMissingCalls).toBe(0);
    const storedIds = await flushJournalsAndListIds();
    expect(completedIds.length).toBeGreaterThan(200);
    expect(new Set(storedIds).size).toBe(storedIds.length);
  },
);

test(
  '100,000 batch results are all exported within a 100 MB heap, with the advisor configuration and tags of the batch',
  { timeout: 300_000 },
  async () => {
    const resultCount = 100_000;
    const resultTemplate = JSON.stringify({
      custom_id: 'ID',
      result: { type: 'succeeded', message: createTextResponse({ id: 'msg_ID', usage: { service_tier: 'batch' } }) },
    });
    const api = await startMockServer(async ({ url }, response) => {
      if (!url!.includes('results')) {
        return sendJson(response, {
          id: 'msgbatch_1',
          type: 'message_batch',
          processing_status: 'ended',
          results_url: `${api.url}/v1/messages/batches/msgbatch_1/results`,
        });
      }
      response.writeHead(200, { 'content-type': 'application/binary' });
      for (let index = 0; index < resultCount; index++) {
        const canWriteMore = response.write(`${resultTemplate.replaceAll('ID', `${index}`)}\n`);
        if (!canWriteMore) await once(response, 'drain');
      }
      return response.end();
    });
    const collector = await startCollector();
    const script = `
      const { withTags } = await import('advisorscope/instrumentation');
      const requests = Array.from({ length: 1000 }, (_, index) => ({ custom_id: String(index), params: request }));
      const batch = await withTags({ tenant: 'acme' }, () => client.beta.messages.batches.create({ requests }));
      for await (const _ of await client.beta.messages.batches.results(batch.id)) {}`;
    const env = { NODE_OPTIONS: '--max-old-space-size=100' };

    const result = await runAgent(script, { apiUrl: api.url, collectorUrl: collector.url, env });
    expect(result).toMatchObject({ code: 0, stderr: '' });
    expect(await collector.fetchReport('where=tenant=acme')).toMatchObject({
      calls: resultCount,
      losses: [],
      consultationsPer100Calls: 0,
    });
  },
);

test('a collector that starts after the agent has exited imports its journal', async () => {
  const env = { HOME: createTempDirectory() };
  const port = await findFreePort();
  const api = await startMockApi();
  await runAgent(CALL_SCRIPT, { apiUrl: api.url, collectorUrl: `http://127.0.0.1:${port}`, env });
  const collector = await startCollector(['--port', String(port)], { env });
  expect((await collector.fetchReport()).calls).toBe(1);
});

test('the exporter trusts the certificate in OTEL_EXPORTER_OTLP_CERTIFICATE', async () => {
  const { keyPath, certPath } = createSelfSignedCertificate();
  let requestCount = 0;
  const server = createTlsServer({ key: readFileSync(keyPath), cert: readFileSync(certPath) }, (request, response) => {
    request.resume().on('end', () => {
      requestCount++;
      sendJson(response, {});
    });
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  const api = await startMockApi();
  const { stderr } = await runAgent(CALL_SCRIPT, {
    apiUrl: api.url,
    collectorUrl: `https://127.0.0.1:${(server.address() as any).port}`,
    env: { OTEL_EXPORTER_OTLP_CERTIFICATE: certPath },
  });
  expect(stderr).toBe('');
  expect(requestCount).toBe(1);
});

test('no prompt, advice, error message or key is in the exported requests, the journal or the data directory', async () => {
  const marker = 'XYZZYmarker';
  const api = await startMockServer((request, response) => {
    // A request with a system prompt gets an error response.
    if (request.body.system) {
      const errorBody = { type: 'error', error: { type: 'invalid_request_error', message: marker } };
      return sendJson(response, errorBody, 400, { 'request-id': `req_${marker}` });
    }
    const iterations = [createExecutorIteration(1, 1), createAdvisorIteration(2, 2), createExecutorIteration(3, 3)];
    const content = [
      createTextBlock(marker),
      ...createConsultationBlocks({ type: 'advisor_result', text: marker }),
      createTextBlock(marker),
    ];
    return sendMessageResponse(request, response, createMessage(iterations, content));
  });
  const script = `
    const markedRequest = {
      ...request,
      messages: [{ role: 'user', content: '${marker}' }],
      metadata: { user_id: '${marker}' },
    };
    await client.messages.create(markedRequest);
    await client.messages.stream(markedRequest).finalMessage();
    await client.messages.create({ ...markedRequest, system: '${marker}' }).catch(() => {});`;
  const mockCollector = await startMockCollector();
  await runAgent(script, { apiUrl: api.url, collectorUrl: mockCollector.url, env: { ANTHROPIC_API_KEY: marker } });

  // With an unreachable collector, the calls stay in the journal.
  const stateDirectory = createTempDirectory();
  const env = {
    ANTHROPIC_API_KEY: marker,
    ADVISORSCOPE_TOKEN: marker,
    ADVISORSCOPE_STATE: stateDirectory,
    ADVISORSCOPE_ENDPOINT: `http://127.0.0.1:${await findFreePort()}`,
  };
  await runAgent(script, { apiUrl: api.url, collectorUrl: '', env });
  const journalPaths = listFilesRecursively(stateDirectory);
  for (const path of journalPaths) expect(statSync(path).mode & 0o077, path).toBe(0);
  const journalText = journalPaths.map((path) => path + readFileSync(path)).join();
  expect(journalText).toContain('srvtoolu_');
  expect(journalText).not.toContain(marker);

  const dataDirectory = createTempDirectory();
  const collector = await startCollector(['--data', dataDirectory]);
  for (const { bytes, rawHeaders } of mockCollector.requests) {
    expect(`${bytes}${rawHeaders}`).not.toContain(marker);
    await collector.sendTraces(bytes.toString());
  }
  expect(await collector.fetchReport()).toMatchObject({ calls: 3, consultations: 2, failedCalls: 1 });
  expect(JSON.stringify(await collector.stop())).not.toContain(marker);

  for (const path of listFilesRecursively(dataDirectory)) expect(readFileSync(path).includes(marker), path).toBe(false);
  // The table files are compressed, so their rows are checked too.
  const engine = await DataDirectoryEngine.open(dataDirectory);
  const { data: tables } = await engine.query(
    "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine != 'View'",
  );
  const rowsText = JSON.stringify(await Promise.all(tables.map(({ name }) => engine.query(`SELECT * FROM ${name}`))));
  await engine.close();
  expect(rowsText).toContain('srvtoolu_');
  expect(rowsText).not.toContain(marker);
});
