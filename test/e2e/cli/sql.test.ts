// The sql command: what it refuses, cancellation, and large results.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { openServerEngine } from '../../../collector/store/engine/clickhouse-server';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import type { Engine } from '../../../collector/store/engine/engine';
import { Store } from '../../../collector/store/store';
import { createCall, encodeOtlpJson } from '../../support/calls';
import { createTextResponse } from '../../support/messages';
import { CLI_PATH, createTempDirectory, isMissingPrerequisite, writeFileTree } from '../../support/paths';
import { readPeakMemoryKilobytes, runCli, startCli, startCollector, startProcess } from '../../support/processes';
import { startMockServer } from '../../support/servers';
import { startClickHouseAdapter, startClickHouseLts } from '../../support/services';
import { useStore } from '../../support/store';

const ENDLESS_QUERY = 'SELECT count() FROM system.numbers WHERE sipHash64(number) = 0';
const POLL_OPTIONS = { timeout: 60_000, interval: 50 };

function defineGuardTests(openEngine: () => Promise<Engine>) {
  const fixture = useStore(async () => Store.open(await openEngine()));
  const runQuery = async (sql: string) => text(await fixture.store.engine.streamUserQuery(sql, 'CSV'));

  test('a statement that writes, changes a setting or reads from outside the store is refused', async () => {
    const server = await startMockServer((_, response) => void response.end('1\n'));
    const { host } = new URL(server.url);
    const directory = writeFileTree({ 'input.csv': '1\n' });
    const [input, output] = [`'${join(directory, 'input.csv')}'`, `'${join(directory, 'output.csv')}'`];
    const statements = [
      `SELECT 1 INTO OUTFILE ${input} TRUNCATE`,
      `SHOW TABLES INTO OUTFILE ${output}`,
      `EXPLAIN SELECT 1 INTO OUTFILE ${output}`,
      `SELECT file(${input})`,
      `SELECT 1 AS \`a\nb\` FROM numbers(1) ORDER BY (SELECT \`file\`/**/(${input}))`,
      `SELECT arrayMap(file, [${input}])`,
      `SELECT * APPLY file FROM (SELECT ${input})`,
      `SELECT * APPLY (path -> file(path)) FROM (SELECT ${input})`,
      `SHOW TABLES WHERE file(${input}) = ''`,
      `DESCRIBE file(${input})`,
      `DESCRIBE url('${server.url}', CSV)`,
      `EXPLAIN SELECT * FROM view(SELECT * FROM url('${server.url}', CSV))`,
      `WITH t AS (SELECT * FROM s3('${server.url}/bucket/key', 'dummy', 'dummy', 'CSV')) SELECT 1 IN t`,
      `SELECT * FROM remote('${host}', system.one)`,
      `SELECT hasColumnInTable('${host}', 'system', 'one', 'dummy')`,
      "SELECT * FROM executable('true', CSV, 'a UInt8')",
      'SYSTEM STOP MERGES',
      'DROP TABLE step_log',
      'EXPLAIN AST DROP TABLE step_log',
      'SET readonly = 0',
      'SELECT * FROM (SELECT 1 SETTINGS readonly = 0)',
      'SELECT 1 FORMAT CSV',
    ];
    for (const sql of statements) await expect.soft(runQuery(sql), sql).rejects.toThrow('The query was refused');
    await expect(runQuery(`SELECT 1; SELECT 1 INTO OUTFILE ${output}`)).rejects.toThrow('Multi-statements');

    expect(server.requests).toEqual([]);
    expect(readFileSync(join(directory, 'input.csv'), 'utf8')).toBe('1\n');
    expect(existsSync(join(directory, 'output.csv'))).toBe(false);
  });

  test.each([
    [
      "SELECT count() FROM usage(from = '2026-01-01', to = now(), step = 3600, baseline = 'opus', prices = 'shared')",
      '0',
    ],
    ["SELECT 'file(a); INTO OUTFILE' AS url, length(url) FROM numbers(1); -- comment", '"file(a); INTO OUTFILE",21'],
    ["SELECT * APPLY sum FROM values('a UInt8', 1, 2)", '3'],
    ["SELECT format('{}!', 'a')", 'a!'],
    ['DESCRIBE results', 'conversation'],
    ["SHOW TABLES LIKE 'price%'", 'prices'],
    ['EXPLAIN indexes = 1 SELECT * FROM numbers(1)', 'ReadFrom'],
  ])('%s runs', async (sql, expectedText) => {
    expect(await runQuery(sql)).toContain(expectedText);
  });
}

describe('on the embedded engine', () => defineGuardTests(() => DataDirectoryEngine.open(createTempDirectory())));

describe('on a server', () => defineGuardTests(async () => openServerEngine(await startClickHouseAdapter())));

describe.skipIf(isMissingPrerequisite('the tests on ClickHouse 25.8'))('on ClickHouse 25.8', () =>
  defineGuardTests(async () => openServerEngine({ url: await startClickHouseLts() })),
);

describe('while serve owns the data directory', () => {
  const dataDirectory = createTempDirectory();
  const storeFlags = ['--data', dataDirectory];
  let collector: Awaited<ReturnType<typeof startCollector>>;
  let engine: Engine;
  beforeAll(async () => {
    collector = await startCollector(storeFlags);
    engine = await DataDirectoryEngine.open(dataDirectory);
  });
  afterAll(() => engine.close());

  function waitForUserQueryCount(expectedCount: number) {
    return vi.waitFor(async () => {
      const { data } = await engine.query(
        "SELECT 1 FROM system.processes WHERE query LIKE 'SELECT count()%sipHash64%'",
      );
      expect(data).toHaveLength(expectedCount);
    }, POLL_OPTIONS);
  }

  test('a result of several pages is complete in each format, and so is an empty one', async () => {
    const runQuery = async (rowCount: number, format: string) => {
      const query = `SELECT number, repeat('é', 500) AS text FROM numbers(${rowCount})`;
      return (await runCli(['sql', query, '--format', format, ...storeFlags])).stdout;
    };
    const expectedRows = Array.from({ length: 5000 }, (_, number) => ({ number, text: 'é'.repeat(500) }));
    const expectedLines = expectedRows.map((row) => `${row.number},${row.text}\n`);
    expect(JSON.parse(await runQuery(5000, 'json'))).toEqual(expectedRows);
    expect(await runQuery(5000, 'csv')).toBe(`number,text\n${expectedLines.join('')}`);
    expect((await runQuery(5000, 'table')).match(/\d+ +é/g)).toHaveLength(5000);
    expect(await runQuery(0, 'json')).toBe('[]\n');
    expect(await runQuery(0, 'csv')).toBe('number,text\n');
  });

  test('a result that exceeds the heap limit of the command needs little memory in serve', async () => {
    const resultBytes = 300e6;
    const query = `SELECT repeat('x', 999) FROM numbers(${resultBytes / 1000})`;
    const memoryBefore = readPeakMemoryKilobytes(collector);
    const command = [
      process.execPath,
      '--max-old-space-size=96',
      CLI_PATH,
      'sql',
      query,
      '--format=csv',
      ...storeFlags,
    ];
    const { stdout } = await startProcess('sh', ['-c', '"$@" | wc -c', 'sh', ...command]).done;
    expect(Number(stdout)).toBeGreaterThan(resultBytes);
    expect((readPeakMemoryKilobytes(collector) - memoryBefore) * 1024).toBeLessThan(resultBytes / 2);
  });

  test('a reader may close the pipe early', async () => {
    const command = [
      process.execPath,
      CLI_PATH,
      'sql',
      'SELECT * FROM numbers(1000000)',
      '--format=csv',
      ...storeFlags,
    ];
    const result = await startProcess('bash', ['-o', 'pipefail', '-c', '"$@" | head -n 1', 'bash', ...command]).done;
    expect(result).toMatchObject({ code: 0, stdout: 'number\n', stderr: '' });
  });

  test('slow queries block neither ingest nor a deletion, and Ctrl-C cancels them', async () => {
    const sendCall = (service: string) =>
      collector.sendTraces(encodeOtlpJson([createCall(createTextResponse())], service));
    await sendCall('deleted');
    const query = `${ENDLESS_QUERY} UNION ALL SELECT sum(step) FROM call_spans`;
    const commands = Array.from({ length: 4 }, () => startCli(['sql', query, ...storeFlags]));
    await waitForUserQueryCount(1);

    expect((await sendCall('kept')).status).toBe(200);
    expect(await runCli(['delete', '--service', 'deleted', '--yes', ...storeFlags])).toMatchObject({ code: 0 });
    expect(await collector.fetchReport()).toMatchObject({ calls: 1 });

    for (const command of commands) expect(await command.stop('SIGINT')).toMatchObject({ signal: 'SIGINT' });
    await waitForUserQueryCount(0);
    expect(await runCli(['sql', 'SELECT 1', ...storeFlags])).toMatchObject({ code: 0 });
  });

  test('SIGTERM ends serve while a query runs, and Ctrl-C then ends the command', async () => {
    const command = startCli(['sql', ENDLESS_QUERY, ...storeFlags]);
    await waitForUserQueryCount(1);
    expect(await collector.stop()).toMatchObject({ code: 0 });
    expect(await command.stop('SIGINT')).toMatchObject({ signal: 'SIGINT' });
  });
});
