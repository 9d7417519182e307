// The store on a server whose `compatibility` setting makes it quote 64-bit integers in JSON.
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { encodeOtlpJson, REFERENCE_TIME } from '../../support/calls';
import { createTempDirectory, writeFileTree } from '../../support/paths';
import { runCli, runCliJson } from '../../support/processes';
import { startClickHouseAdapter } from '../../support/services';
import { defineStoreTests } from '../../support/store-suite';
import { generateConversation, TURNS_PER_CONVERSATION } from '../../support/workload';

describe('on a server with compatibility = 25.3', () => {
  async function startServer() {
    return (await startClickHouseAdapter([], { ADAPTER_COMPATIBILITY: '25.3' })).url;
  }

  defineStoreTests(startServer);

  test('a read-only user gets the report of the embedded store, and can query and export', async () => {
    const url = await startServer();
    const readerFlags = ['--clickhouse', url.replace('//', '//reader@')];
    await runCli([
      'import',
      writeFileTree({ 'spans.json': encodeOtlpJson(generateConversation('a', REFERENCE_TIME)) }),
      '--clickhouse',
      url,
    ]);

    const exportPath = join(createTempDirectory(), 'backup.gz');
    const embeddedFlags = ['--data', createTempDirectory()];
    await runCli(['export', '--out', exportPath, ...readerFlags]);
    await runCli(['import', exportPath, ...embeddedFlags]);
    const report = await runCliJson(['report', '--by', 'day', ...readerFlags]);
    expect(report.calls).toBe(TURNS_PER_CONVERSATION);
    expect(report).toEqual(await runCliJson(['report', '--by', 'day', ...embeddedFlags]));

    const query = `SELECT toUInt64(1) AS small, 18446744073709551615 AS big, '2' AS text,
      [CAST((3, '4', NULL), 'Tuple(a Int64, b String, c Nullable(UInt64))')] AS tuples, map('5', [toUInt64(6)]) AS lists`;
    const { stdout } = await runCli(['sql', query, '--format', 'json', ...readerFlags]);
    expect(JSON.parse(stdout)).toEqual([
      { small: 1, big: '18446744073709551615', text: '2', tuples: [{ a: 3, b: '4', c: null }], lists: { 5: [6] } },
    ]);
  });
});
