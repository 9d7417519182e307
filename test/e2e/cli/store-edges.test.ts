// Store edge cases: read-only access, data loss, leases, stored settings, data directory ownership, and the sql,
// export, delete and rename commands.
import { chmodSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { buildReport } from '../../../analysis/report/report';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { buildRateTable } from '../../../collector/pricing/rates';
import { LIST_PRICES } from '../../../collector/pricing/table';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import type { Engine } from '../../../collector/store/engine/engine';
import { Lease } from '../../../collector/store/lease';
import { Store } from '../../../collector/store/store';
import { createCall, DAY_MS, encodeOtlpJson, REFERENCE_TIME } from '../../support/calls';
import { matchUsd } from '../../support/matchers';
import { createAdvisorResponse, createTextResponse } from '../../support/messages';
import { createTempDirectory, findFilesContaining, writeFileTree } from '../../support/paths';
import { findFreePort, runCli, runCliJson, startCli, startCollector } from '../../support/processes';
import { useStore } from '../../support/store';
import { generateConversation } from '../../support/workload';

// Names from the schema and the JSON output:
// - `identities` is the call ID index.
// - `losses` lists the data that did not reach the store.

/** Returns the path of the new file. */
function writeTempFile(fileName: string, content: string | Uint8Array) {
  return join(writeFileTree({ [fileName]: content }), fileName);
}

function writeResponseFile() {
  return writeTempFile('response.json', JSON.stringify(createTextResponse()));
}

describe('a store opened in the test process', () => {
  const dataDirectory = createTempDirectory();
  const fixture = useStore(async () => Store.open(await DataDirectoryEngine.open(dataDirectory)));

  /** Returns an engine that reads the fixture's data and rejects every write. */
  function createReadOnlyEngine() {
    const { engine } = fixture.store;
    const rejectWrite = () => Promise.reject(new Error('this user may only read'));
    return {
      ...engine,
      isEmbedded: true,
      query: (sql) => engine.query(sql),
      execute: rejectWrite,
      insert: rejectWrite,
    } as Engine;
  }

  test('a read-only user can apply price overrides, and is warned about steps that are not aggregated', async () => {
    const service = await fixture.addCalls([createCall(createTextResponse())]);
    await fixture.store.write(
      new SpanBatch().addCalls({ 'service.name': service }, [createCall(createAdvisorResponse())]),
    );
    const readOnlyStore = await Store.open(createReadOnlyEngine(), {
      priceOverrides: { models: [{ model: 'claude-sonnet-5', output: 0 }] },
    });
    expect(await readOnlyStore.tryRefreshRollups()).toMatch(/3 stored steps are not aggregated yet.*may only read/);
    expect(await buildReport(readOnlyStore, { service })).toMatchObject({ calls: 1, cost: { total: matchUsd(0.002) } });
  });

  test('each increase of a cumulative drop count is counted once, on the day of its first report', async () => {
    function writeDropEvent(count: number, time: number) {
      const batch = new SpanBatch();
      batch.addPipelineEvent({ kind: 'dropped', service: 'dropper', id: 'process', time, count, detail: '' });
      return fixture.store.write(batch);
    }

    async function fetchLossCounts(day: string) {
      const { losses } = await fixture.buildReport({ service: 'dropper', from: day, to: day });
      return losses.map(({ count }) => count);
    }

    await Promise.all([
      writeDropEvent(501, REFERENCE_TIME + 3 * DAY_MS),
      writeDropEvent(500, REFERENCE_TIME),
      writeDropEvent(500, REFERENCE_TIME + 2 * DAY_MS),
    ]);
    expect(await fetchLossCounts('2026-12-15')).toEqual([500]);
    expect(await fetchLossCounts('2026-12-17')).toEqual([]);
    expect(await fetchLossCounts('2026-12-18')).toEqual([1]);
  });

  test('a truncated rollup or call ID index is rebuilt, and missing steps are reported as data loss', async () => {
    const calls = generateConversation('damage', REFERENCE_TIME + 9 * DAY_MS);
    const service = await fixture.addCalls(calls);
    for (const table of ['rollups', 'identities']) {
      await fixture.store.engine.execute(`TRUNCATE TABLE ${table}`);
      const duplicateCalls = generateConversation('damage', REFERENCE_TIME + 10 * DAY_MS);
      await fixture.addCalls(duplicateCalls, service);
      expect(await fixture.buildReport({ service, to: '2026-12-24' })).toMatchObject({ calls: 25, losses: [] });
      expect((await fixture.buildReport({ service })).calls).toBe(25);
    }

    const condition = `call_id = '${calls[0]!.response.id}' AND toDate(time) = '2026-12-24' AND form = 0`;
    await fixture.store.engine.execute(`ALTER TABLE step_log DELETE WHERE ${condition} SETTINGS mutations_sync = 2`);
    await fixture.store.refreshRollups();
    const { losses, caveats } = await fixture.buildReport({ service, from: '2026-12-24' });
    expect(losses).toMatchObject([{ kind: 'damaged', count: 1 }]);
    expect(caveats.join()).toContain('low');
  });

  test('a lease has one owner, and changes owner when its heartbeat stops or it is released', async () => {
    const clockSkewMs = 5e6;
    let now = 0;
    const firstLease = new Lease(fixture.store, 'job', () => now);
    const secondLease = new Lease(fixture.store, 'job', () => now + clockSkewMs);

    /** Renews `leases` in order, then advances the clock by 10 s. */
    async function renewLeases(...leases: Lease[]) {
      for (const lease of leases) await lease.renew();
      now += 10_000;
    }

    for (let round = 0; round < 3; round++) {
      await renewLeases(firstLease, secondLease);
      expect(firstLease.isHeld).toBe(true);
      expect(secondLease.isHeld).toBe(false);
    }

    await renewLeases(secondLease);
    await renewLeases(secondLease, firstLease);
    expect(firstLease.isHeld).toBe(false);
    expect(secondLease.isHeld).toBe(true);

    await secondLease.release();
    await renewLeases(firstLease);
    expect(firstLease.isHeld).toBe(true);
  });

  test('prices and views installed by a newer release are not overwritten', async () => {
    const service = await fixture.addCalls([createCall(createTextResponse())]);
    const models = LIST_PRICES.models.map((price) => ({ ...price, input: 100 }));
    const newerPrices = { ...LIST_PRICES, revision: LIST_PRICES.revision + 1, models };
    await fixture.store.setMetadata('list-prices', newerPrices);
    await fixture.store.setMetadata('rate-table', buildRateTable(newerPrices));
    await fixture.store.setMetadata('installed', { format: 4, views: 999 });
    await fixture.store.engine.execute("CREATE OR REPLACE VIEW call_spans AS SELECT 'later' AS release");

    await runCli(['import', writeResponseFile(), '--data', dataDirectory]);
    const report = await runCliJson(['report', '--service', service, '--data', dataDirectory]);
    expect(report.cost.total).toEqual(matchUsd(0.101));
    expect((await fixture.store.query('SELECT * FROM call_spans')).data).toEqual([{ release: 'later' }]);
  });
});

test('stored prices and thresholds persist until a config file replaces them, and each change is logged', async () => {
  const dataDirectory = createTempDirectory();
  const overridesConfigPath = writeTempFile(
    'own.yaml',
    'prices: { models: [{ model: claude-sonnet-5, output: 0 }] }\nalerts: { maxConsultationsPerConversation: 0 }',
  );
  const emptyConfigPath = writeTempFile('empty.yaml', '');

  /** Starts a collector with `flags`, sends it `requestBody` if given, and returns the effects of its settings. */
  async function runCollector(flags: string[], requestBody?: string) {
    const collector = await startCollector(['--data', dataDirectory, ...flags]);
    if (requestBody) await collector.sendTraces(requestBody);
    const report = await collector.fetchReport();
    const checkResult = await runCli(['check', '--data', dataDirectory]);
    const { stderr } = await collector.stop();
    return {
      executorCostUsd: report.cost.executor,
      checkExitCode: checkResult.code,
      logMessages: stderr.match(/(?<="msg":")[^"]+/g),
    };
  }

  const recentCallBody = encodeOtlpJson([createCall(createAdvisorResponse(), { startTime: Date.now() - 9000 })]);
  expect(await runCollector(['--config', overridesConfigPath, '--retention-days', '7'], recentCallBody)).toEqual({
    executorCostUsd: 0.0046,
    checkExitCode: 1,
    logMessages: ["the store's prices changed", "the store's thresholds changed", 'the retention changed'],
  });
  expect(await runCollector([])).toEqual({
    executorCostUsd: 0.0046,
    checkExitCode: 1,
    logMessages: ['the retention limit was removed'],
  });
  expect(await runCollector(['--config', emptyConfigPath])).toEqual({
    executorCostUsd: 0.0076,
    checkExitCode: 0,
    logMessages: expect.any(Array),
  });
});

test('--retention-days of a killed collector does not apply after a restart without it', async () => {
  const dataDirectory = createTempDirectory();
  const killedCollector = await startCollector(['--data', dataDirectory, '--retention-days', '7']);
  await killedCollector.stop('SIGKILL');

  const collectorWithoutRetention = await startCollector(['--data', dataDirectory]);
  const dailyCalls = Array.from({ length: 100 }, (_, ageDays) =>
    createCall(createTextResponse(), { startTime: Date.now() - ageDays * DAY_MS - 9000 }),
  );
  await collectorWithoutRetention.sendTraces(encodeOtlpJson(dailyCalls));
  expect((await collectorWithoutRetention.fetchReport()).calls).toBe(100);
  await collectorWithoutRetention.stop();

  const collectorWithRetention = await startCollector(['--data', dataDirectory, '--retention-days', '7']);
  await expect.poll(async () => (await collectorWithRetention.fetchReport()).calls, { timeout: 90_000 }).toBe(7);
});

test('after the owner process of a data directory is killed, six concurrent commands all succeed', async () => {
  const dataDirectory = createTempDirectory();
  const ownerProcess = await startCollector(['--data', dataDirectory]);
  await ownerProcess.sendTraces(encodeOtlpJson([createCall(createTextResponse())]));
  await ownerProcess.stop('SIGKILL');
  const results = await Promise.all(
    Array.from({ length: 6 }, () => runCli(['report', '--json', '--data', dataDirectory])),
  );
  expect(results.map(({ stdout, stderr }) => stderr || JSON.parse(stdout).calls)).toEqual([1, 1, 1, 1, 1, 1]);
});

test('while the owner process is suspended, report prints a warning and run still starts its agent', async () => {
  const dataDirectory = createTempDirectory();
  const ownerProcess = await startCollector(['--data', dataDirectory]);
  ownerProcess.child.kill('SIGSTOP');
  const reportProcess = startCli(['report', '--data', dataDirectory]);
  const runProcess = startCli(['run', '--data', dataDirectory, '--', 'echo', 'the agent ran']);
  await Promise.all([
    reportProcess.waitForOutput(/no heartbeat from the process that owns data directory .* If it is suspended/),
    runProcess.waitForOutput(/the agent ran/),
  ]);

  ownerProcess.child.kill('SIGCONT');
  expect((await reportProcess.done).code).toBe(0);
  expect((await runProcess.done).code).toBe(0);
});

test('the entries of a world-readable data directory have no group or other permissions', async () => {
  const dataDirectory = createTempDirectory();
  chmodSync(dataDirectory, 0o755);
  await runCli(['import', writeResponseFile(), '--data', dataDirectory]);
  const permissionBits = readdirSync(dataDirectory).map((name) => statSync(join(dataDirectory, name)).mode & 0o77);
  expect(permissionBits).toEqual([0, 0, 0]);
});

test('import state is kept per store, not per collector URL', async () => {
  const port = String(await findFreePort());
  const responsePath = writeResponseFile();
  const env = { HOME: createTempDirectory() };
  // Each collector has the same URL and a new store.
  for (let storeIndex = 0; storeIndex < 2; storeIndex++) {
    const collector = await startCollector(['--port', port]);
    const runImport = () => runCli(['import', responsePath, '--url', collector.url], { env });
    expect((await runImport()).stdout).toMatch(/^Read 1 call/);
    expect((await runImport()).stdout).toContain('Skipped 1');
    expect((await collector.fetchReport()).calls).toBe(1);
    await collector.stop();
  }
});

test('import --force replaces the service and the date, whether the new values sort earlier or later', async () => {
  const responsePath = writeResponseFile();
  const collector = await startCollector();
  const imports = [
    { service: 'mmm', date: '2026-12-10' },
    { service: 'aaa', date: '2026-12-20' },
    { service: 'zzz', date: '2026-12-01' },
  ];
  for (const { service, date } of imports) {
    await runCli(['import', responsePath, '--force', '--service', service, '--date', date, '--url', collector.url]);
    expect(await collector.fetchReport()).toMatchObject({
      calls: 1,
      groups: [{ key: service }],
      range: { firstDay: date },
    });
  }
});

describe('data commands while serve is running', () => {
  const SENSITIVE_CONVERSATION_ID = 'conversation-to-forget';

  /**
   * Starts a collector with a price override and four requests: a tagged conversation, two calls in
   * `SENSITIVE_CONVERSATION_ID`, a duplicate of one of those calls, and a call that is rejected.
   */
  async function startPopulatedCollector() {
    const dataDirectory = createTempDirectory();
    const configPath = writeTempFile('c.yaml', 'prices: { models: [{ model: claude-sonnet-5, input: 9 }] }');
    const collector = await startCollector(['--data', dataDirectory, '--config', configPath]);

    const taggedCalls = generateConversation('kept', REFERENCE_TIME);
    await collector.sendTraces(encodeOtlpJson(taggedCalls, '=kept\u001b', { 'advisorscope.tag.team': 'pay' }));

    const duplicatedResponse = createAdvisorResponse();
    const sensitiveCalls = [duplicatedResponse, createTextResponse()].map((response) =>
      createCall(response, { conversation: SENSITIVE_CONVERSATION_ID }),
    );
    await collector.sendTraces(encodeOtlpJson(sensitiveCalls, 'gone'));

    const duplicateCall = createCall(duplicatedResponse, {
      source: 'transcript',
      startTime: REFERENCE_TIME + DAY_MS,
      conversation: SENSITIVE_CONVERSATION_ID,
    });
    await collector.sendTraces(encodeOtlpJson([duplicateCall], 'copy'));

    const invalidCall = createCall(createTextResponse(), { conversation: 'x'.repeat(1025) });
    await collector.sendTraces(encodeOtlpJson([invalidCall], 'gone'));

    const runCommand = (...args: string[]) => runCli([...args, '--data', dataDirectory]);
    return { collector, dataDirectory, runCommand };
  }

  test('sql prints each output format', async () => {
    const { runCommand } = await startPopulatedCollector();
    const query = `SELECT service, sum(calls) AS calls, 18446744073709551615 AS big
      FROM usage(from = '2026-01-01', to = '2030-01-01', step = 3600, baseline = 'opus', prices = 'shared')
      GROUP BY service ORDER BY service`;
    const runQuery = async (format: string) => (await runCommand('sql', query, '--format', format)).stdout;
    const [firstRow] = JSON.parse(await runQuery('json'));
    expect(firstRow).toEqual({ service: '=kept\u001b', calls: 25, big: '18446744073709551615' });
    expect(await runQuery('csv')).toContain("'=kept\ufffd,25,");
    expect(await runQuery('table')).toMatch(/gone +2 /);
    expect(await runQuery('parquet')).toMatch(/^PAR1/);
  });

  test('importing an export restores the report, with settings and losses, also when repeated or filtered', async () => {
    const { collector, runCommand } = await startPopulatedCollector();
    const exportPath = join(createTempDirectory(), 'backup.jsonl.gz');
    const restoredDirectory = createTempDirectory();
    await runCommand('export', '--out', exportPath);
    for (let importCount = 0; importCount < 2; importCount++) {
      expect((await runCli(['import', exportPath, '--data', restoredDirectory])).stdout).toContain('Restored 38 steps');
      expect(await runCliJson(['report', '--data', restoredDirectory])).toEqual(await collector.fetchReport());
    }

    const filteredExportPath = join(createTempDirectory(), 'part.jsonl');
    const filteredDirectory = createTempDirectory();
    await runCommand('export', '--out', filteredExportPath, '--where', 'team=pay');
    await runCli(['import', filteredExportPath, '--data', filteredDirectory]);
    expect((await runCliJson(['report', '--data', filteredDirectory])).cost).toEqual(
      (await collector.fetchReport('where=team=pay')).cost,
    );

    const truncatedExportPath = writeTempFile('cut.jsonl', readFileSync(filteredExportPath).subarray(0, 3000));
    expect(await runCli(['import', truncatedExportPath, '--data', filteredDirectory])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('the file is truncated'),
    });
  });

  test('delete requires a filter and --yes, and purges the data from disk; rename merges services', async () => {
    const { collector, dataDirectory, runCommand } = await startPopulatedCollector();
    expect(await runCommand('delete', '--yes')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('needs a filter'),
    });
    const filterFlags = ['--conversation', SENSITIVE_CONVERSATION_ID];
    expect((await runCommand('delete', ...filterFlags)).stdout).toContain('This would delete 2 calls');
    expect((await runCommand('rename', 'gone', 'other')).stdout).toContain('Moved 2 calls');
    expect(await collector.fetchReport('service=other')).toMatchObject({ calls: 2, losses: [{ service: 'other' }] });

    expect(findFilesContaining(dataDirectory, SENSITIVE_CONVERSATION_ID)).not.toEqual([]);
    expect((await runCommand('delete', ...filterFlags, '--yes')).stdout).toContain('Deleted 2 calls');
    expect(findFilesContaining(dataDirectory, SENSITIVE_CONVERSATION_ID)).toEqual([]);

    await runCommand('rename', '=kept\u001b', 'other');
    expect(await collector.fetchReport()).toMatchObject({
      calls: 25,
      groups: [{ key: 'other' }],
      losses: [{ kind: 'rejected' }],
    });
    await runCommand('delete', '--service', 'other', '--yes');
    expect(await collector.fetchReport()).toMatchObject({ calls: 0, losses: [] });
    expect((await runCommand('sql', 'SELECT count() FROM call_spans', '--format', 'csv')).stdout).toMatch(/\n0\n/);
  });
});
