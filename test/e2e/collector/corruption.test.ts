// Recovery from corrupt parts of the embedded store, and from corrupt export files.
import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { gzipSync } from 'node:zlib';
import { beforeAll, describe, expect, test, vi } from 'vitest';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import { generateExport } from '../../../collector/store/export-file';
import { restoreExport } from '../../../collector/store/restore';
import { setPrices } from '../../../collector/store/settings';
import { Store } from '../../../collector/store/store';
import { readFileChunks } from '../../../common/file-chunks';
import { buildDashboards } from '../../../dashboards/grafana/dashboards';
import { ViewerQueries } from '../../../dashboards/viewer/queries';
import type { Call } from '../../../instrumentation/call';
import { API_QUERIES } from '../../../server/api-queries';
import { DAY_MS, encodeOtlpJson, REFERENCE_TIME } from '../../support/calls';
import { CLI_PATH, createTempDirectory, isMissingPrerequisite, writeFileTree } from '../../support/paths';
import { runCli, runCliJson, startProcess } from '../../support/processes';
import { buildRelease } from '../../support/release';
import { generateConversation, STEPS_PER_CONVERSATION, TURNS_PER_CONVERSATION } from '../../support/workload';

// Names from the schema and the JSON output:
// - `identities` is the call ID index.
// - `documents` is the table of metadata entries.
// - `losses` lists the data that did not reach the store.

const SOURCE_TABLES = ['step_log', 'result_log', 'documents', 'notice_history'];

const calls = generateConversation('exported', REFERENCE_TIME);
const templateDirectory = createTempDirectory();
const exportPath = join(createTempDirectory(), 'backup.jsonl');
let expectedReport: Awaited<ReturnType<typeof runReport>>;
/** The active parts of the template, with paths that are relative to it. */
let templateParts: Array<{ table: string; path: string }>;

async function withStore<T>(dataDirectory: string, callback: (store: Store) => Promise<T>) {
  const store = await Store.open(await DataDirectoryEngine.open(dataDirectory));
  return callback(store).finally(() => store.close());
}

function writeCalls(store: Store, newCalls: Call[]) {
  return store.write(new SpanBatch().addCalls({ 'service.name': 'agent' }, newCalls));
}

function runReport(store: Store) {
  return API_QUERIES.report(store, {});
}

function restoreFile(store: Store, path = exportPath) {
  return restoreExport(store, () => readFileChunks(path));
}

async function listParts(store: Store) {
  const { data } = await store.query<{ table: string; path: string }>(
    'SELECT table, path FROM system.parts WHERE active AND database = currentDatabase() ORDER BY table, min_block_number',
  );
  return data;
}

/** Merges each table into one part, so that no background merge renames a part. */
async function mergeParts(store: Store) {
  for (const table of new Set((await listParts(store)).map((part) => part.table))) {
    await store.engine.execute(`OPTIMIZE TABLE ${table} FINAL`);
  }
  await store.engine.purge();
}

/** Flips one bit in the middle of `bytes`, or with `stride`, in every such number of bytes. */
function flipBits(bytes: Buffer, stride?: number) {
  const copy = Buffer.from(bytes);
  for (let index = stride ? 0 : copy.length >> 1; index < copy.length; index += stride ?? copy.length)
    copy[index]! ^= 1;
  return copy;
}

/** The default is to corrupt every column, so that any read of the part fails. */
function corruptPart(partPath: string, fileName?: string) {
  const path = join(partPath, fileName ?? 'data.bin');
  writeFileSync(path, flipBits(readFileSync(path), fileName ? undefined : 16));
}

function copyTemplate() {
  const dataDirectory = createTempDirectory();
  cpSync(join(templateDirectory, 'clickhouse'), join(dataDirectory, 'clickhouse'), {
    recursive: true,
    verbatimSymlinks: true,
  });
  return dataDirectory;
}

function createCorruptStore(table: string, fileName?: string) {
  const dataDirectory = copyTemplate();
  corruptPart(join(dataDirectory, templateParts.find((part) => part.table === table)!.path), fileName);
  return dataDirectory;
}

function listDetachedFiles(dataDirectory: string) {
  return readdirSync(join(dataDirectory, 'clickhouse/store'), { recursive: true, encoding: 'utf8' }).filter((path) =>
    /detached\/.*data\.bin$/.test(path),
  );
}

function countDamagedRows({ losses }: typeof expectedReport) {
  return losses.filter(({ kind }) => kind === 'damaged').reduce((sum, { count }) => sum + count, 0);
}

beforeAll(async () => {
  await withStore(templateDirectory, async (store) => {
    await setPrices(store.engine, { models: [{ model: 'claude-sonnet-5', output: 99 }] });
    const batch = new SpanBatch().addCalls({ 'service.name': 'agent' }, calls);
    const time = REFERENCE_TIME;
    batch.results.push({ conversation: calls[0]!.conversation!.id, time, service: 'agent', success: 1, score: null });
    batch.addPipelineEvent({ kind: 'uninstrumented', service: 'other', id: 'other', time, count: 1, detail: '' });
    await store.write(batch);
    expectedReport = await runReport(store);
    const chunks = [];
    for await (const chunk of generateExport(store, {}, { stepCount: 0, resultCount: 0 })) chunks.push(chunk);
    writeFileSync(exportPath, Buffer.concat(chunks));
    await mergeParts(store);
  });
  // Opening checks the new parts, so that later only a read finds their corruption.
  const parts = await withStore(templateDirectory, listParts);
  templateParts = parts.map((part) => ({ ...part, path: relative(templateDirectory, part.path) }));
});

describe('a corrupt part', { timeout: 400_000 }, () => {
  // ClickHouse detaches a part with a corrupt checksums.txt as it loads the table.
  test.each([undefined, 'checksums.txt'])(
    'of any table (file: %s) gives right totals or a warning, and an export restores the report',
    async (fileName) => {
      expect(templateParts.map(({ table }) => table)).toEqual(expect.arrayContaining(SOURCE_TABLES));
      for (const { table } of templateParts) {
        const dataDirectory = createCorruptStore(table, fileName);
        await withStore(dataDirectory, async (store) => {
          const report = await runReport(store);
          const isReported = SOURCE_TABLES.includes(table) && countDamagedRows(report) > 0;
          if (!isReported) expect(report, table).toEqual(expectedReport);
          if (!SOURCE_TABLES.includes(table)) return;

          await restoreFile(store);
          expect(await runReport(store), table).toEqual(expectedReport);
        });
        if (!SOURCE_TABLES.includes(table)) expect(listDetachedFiles(dataDirectory), table).toEqual([]);
      }
    },
  );

  test.each([
    ['step_log', 'stored steps'],
    ['result_log', 'task results'],
    ['documents', 'settings'],
    ['notice_history', 'records of data loss'],
  ])('of %s is kept, and named by export and report until an earlier export is imported', async (table, name) => {
    const dataDirectory = createCorruptStore(table);
    const storeFlags = ['--data', dataDirectory];
    const laterExportPath = join(createTempDirectory(), 'later.gz');
    expect(await runCli(['export', '--out', laterExportPath, ...storeFlags])).toMatchObject({
      code: 0,
      stderr: expect.stringContaining(name),
    });
    expect(listDetachedFiles(dataDirectory)).toHaveLength(1);

    expect(await runCli(['import', laterExportPath, ...storeFlags])).toMatchObject({ code: 0 });
    expect(await runCliJson(['report', ...storeFlags])).toMatchObject({
      losses: expect.arrayContaining([expect.objectContaining({ reason: expect.stringContaining(name) })]),
    });

    await runCli(['import', exportPath, ...storeFlags]);
    expect(await runCliJson(['report', ...storeFlags])).toMatchObject({ cost: expectedReport.cost, losses: [] });
  });

  test('whose row count or partition bounds hide rows is found, although reading it causes no error', async () => {
    const stepPart = templateParts.find(({ table }) => table === 'step_log')!;
    const boundsFileName = readdirSync(join(templateDirectory, stepPart.path)).find((name) =>
      name.startsWith('minmax'),
    );
    await withStore(createCorruptStore('step_log', boundsFileName!), async (store) => {
      expect(countDamagedRows(await runReport(store))).toBe(STEPS_PER_CONVERSATION);
    });

    for (const { table, path } of templateParts.filter((part) => !SOURCE_TABLES.includes(part.table))) {
      const dataDirectory = copyTemplate();
      writeFileSync(join(dataDirectory, path, 'count.txt'), '2');
      expect(await withStore(dataDirectory, runReport), table).toEqual(expectedReport);
    }
  });

  test.skipIf(isMissingPrerequisite('the migration tests'))(
    'of a store in an older format is reported after migration',
    async () => {
      const dataDirectory = createTempDirectory();
      const inputDirectory = writeFileTree({ 'spans.json': encodeOtlpJson(calls) });
      await startProcess(process.execPath, [
        join(buildRelease(3), 'dist/main.js'),
        'import',
        inputDirectory,
        '--data',
        dataDirectory,
      ]).done;
      const engine = await DataDirectoryEngine.open(dataDirectory);
      const { data } = await engine.query<{ path: string }>("SELECT path FROM system.parts WHERE table = 'step_log'");
      await engine.close();
      corruptPart(data[0]!.path);
      expect(countDamagedRows(await withStore(dataDirectory, runReport))).toBe(STEPS_PER_CONVERSATION);
    },
  );

  test('of the rollups does not lower the viewer panel that finds it', () =>
    withStore(createCorruptStore('rollups'), async (store) => {
      const [overview] = buildDashboards();
      const range = new URLSearchParams({ from: '2026-12-01', to: '2026-12-31' });
      const { columns, rows } = await new ViewerQueries(store, [overview!]).queryPanel(overview!.uid!, 1, range);
      const spendIndex = columns.findIndex(({ name }) => name === 'Spend: total');
      expect(rows[0]![spendIndex]).toBeCloseTo(expectedReport.cost.total!, 8);
    }));

  test('of the call ID index lets no duplicate count twice', () =>
    withStore(createCorruptStore('identities'), async (store) => {
      await writeCalls(store, calls);
      expect(await runReport(store)).toEqual(expectedReport);
    }));

  test('whose steps were never aggregated is reported, also after an export without them is imported', () =>
    withStore(copyTemplate(), async (store) => {
      await writeCalls(store, generateConversation('pending', REFERENCE_TIME + DAY_MS));
      corruptPart((await listParts(store)).findLast(({ table }) => table === 'step_log')!.path);
      expect(countDamagedRows(await runReport(store))).toBe(STEPS_PER_CONVERSATION);
      await restoreFile(store);
      const report = await runReport(store);
      expect([report.calls, countDamagedRows(report)]).toEqual([TURNS_PER_CONVERSATION, STEPS_PER_CONVERSATION]);
    }));

  test('with steps that are newer than the export keeps the warning for those steps', () =>
    withStore(copyTemplate(), async (store) => {
      await writeCalls(store, generateConversation('same buckets', REFERENCE_TIME));
      await store.refreshRollups();
      await mergeParts(store);
      corruptPart((await listParts(store)).find(({ table }) => table === 'step_log')!.path);
      await store.query('SELECT * FROM call_spans');
      expect(countDamagedRows(await runReport(store))).toBe(2 * STEPS_PER_CONVERSATION);
      await restoreFile(store);
      const report = await runReport(store);
      expect([report.calls, countDamagedRows(report)]).toEqual([TURNS_PER_CONVERSATION, STEPS_PER_CONVERSATION]);
      expect(report.caveats.join()).toContain('too low');
    }));

  test('that only a merge reads is set aside', () =>
    withStore(createCorruptStore('result_log'), async (store) => {
      await vi.waitFor(
        async () => {
          await store.engine.execute('INSERT INTO result_log (conversation) SELECT toString(rand()) FROM numbers(5)');
          const { data } = await store.query("SELECT 1 FROM system.detached_parts WHERE table = 'result_log'");
          expect(data).toHaveLength(1);
        },
        { timeout: 100_000, interval: 200 },
      );
      expect(countDamagedRows(await runReport(store))).toBe(1);
    }));

  test('does not stop a deletion', async () => {
    for (const { table } of templateParts) {
      const storeFlags = ['--data', createCorruptStore(table, 'data.bin')];
      expect(await runCli(['delete', '--service', 'agent', '--yes', ...storeFlags]), table).toMatchObject({ code: 0 });
      expect(await runCliJson(['report', ...storeFlags]), table).toMatchObject({ calls: 0 });
    }
  });
});

describe('an invalid export file', () => {
  test('stores neither calls nor settings', async () => {
    const bytes = readFileSync(exportPath);
    const text = bytes.toString();
    const withoutChecksum = text.replace(/,"sha256":"\w+"/, '');
    const contentsByName = {
      'flipped.gz': flipBits(gzipSync(bytes)),
      'truncated.gz': gzipSync(bytes).subarray(0, -4),
      'truncated.jsonl': text.slice(0, text.lastIndexOf('{"end"')),
      'changed-digit.jsonl': text.replace('"output":99', '"output":98'),
      'invalid-last-row.jsonl': withoutChecksum.replace(/null\]\n\{"end"/, '"text"]\n{"end"'),
    };
    const directory = writeFileTree({ ...contentsByName, 'valid.jsonl': withoutChecksum });
    await withStore(createTempDirectory(), async (store) => {
      for (const name of Object.keys(contentsByName)) {
        await expect(restoreFile(store, join(directory, name)), name).rejects.toThrow('Nothing was stored');
      }
      expect(await runReport(store)).toMatchObject({ calls: 0 });
      expect(await store.getMetadata('price-overrides')).toBeUndefined();

      await restoreFile(store, join(directory, 'valid.jsonl'));
      expect(await runReport(store)).toEqual(expectedReport);
    });
  });

  test('makes import fail and store nothing, from a file and from a pipe', async () => {
    const path = join(writeFileTree({ 'backup.gz': flipBits(gzipSync(readFileSync(exportPath))) }), 'backup.gz');
    const storeFlags = ['--data', createTempDirectory()];
    const pipeCommand = ['-c', 'cat "$0" | "$@"', path, process.execPath, CLI_PATH, 'import', '/dev/stdin'];
    expect((await runCli(['import', path, ...storeFlags])).code).toBeGreaterThan(0);
    expect((await startProcess('sh', [...pipeCommand, ...storeFlags]).done).code).toBeGreaterThan(0);
    expect(await runCliJson(['report', ...storeFlags])).toMatchObject({ calls: 0 });
  });
});
