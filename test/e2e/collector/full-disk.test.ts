// The embedded store on a small tmpfs that the tests fill to the last byte.
import { execFileSync } from 'node:child_process';
import { closeSync, existsSync, openSync, readdirSync, rmSync, writeFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as yieldToEventLoop, setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { SeededRandom } from '../../../demo/random';
import type { Call } from '../../../instrumentation/call';
import { encodeOtlpJson, HOUR_MS, REFERENCE_TIME } from '../../support/calls';
import { buildExpectedReport } from '../../support/matchers';
import { createTempDirectory, isMissingPrerequisite } from '../../support/paths';
import { runCli, runCliJson, startCollector, stopAllProcesses } from '../../support/processes';
import { generateConversation } from '../../support/workload';

// In this file, `losses` lists the data that did not reach the store.

const MEBIBYTE = 2 ** 20;

function listChildPaths(directory: string) {
  return readdirSync(directory).map((name) => join(directory, name));
}

/** ClickHouse keeps each table in `store/<UUID prefix>/<UUID>`. */
function listTableDirectories(dataDirectory: string) {
  return listChildPaths(join(dataDirectory, 'clickhouse/store')).flatMap(listChildPaths);
}

/** Returns an empty list if ClickHouse has removed `tableDirectory`. */
function listTableEntries(tableDirectory: string) {
  try {
    return readdirSync(tableDirectory);
  } catch {
    return [];
  }
}

/** Returns the paths of the parts that a merge has replaced. A part is named partition_minBlock_maxBlock_level. */
function listMergedSourceParts(tableDirectory: string) {
  const parts = listTableEntries(tableDirectory).flatMap((name) => {
    const match = /^([^_]+)_(\d+)_(\d+)_(\d+)(_\d+)?$/.exec(name);
    return match
      ? { name, partition: match[1], minBlock: Number(match[2]), maxBlock: Number(match[3]), level: Number(match[4]) }
      : [];
  });
  return parts
    .filter((part) =>
      parts.some(
        ({ partition, minBlock, maxBlock, level }) =>
          partition === part.partition && minBlock <= part.minBlock && maxBlock >= part.maxBlock && level > part.level,
      ),
    )
    .map(({ name }) => join(tableDirectory, name));
}

/** Returns as soon as `isReady` returns true, or without an error after `timeoutMs`. */
async function pollWithoutDelay(isReady: () => boolean, timeoutMs: number) {
  const deadline = Date.now() + timeoutMs;
  while (Date.now() < deadline && !isReady()) await yieldToEventLoop();
}

describe.skipIf(isMissingPrerequisite('the full-disk tests'))('on a 96 MiB file system', () => {
  const mountPoint = createTempDirectory();

  beforeAll(() => {
    execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=96m', 'tmpfs', mountPoint]);
  });

  afterAll(async () => {
    await stopAllProcesses();
    execFileSync('umount', ['-l', mountPoint]);
  });

  /**
   * Creates a file that uses all free space except `reservedBytes`.
   * @returns A function that deletes the file.
   */
  function fillDisk(fileName: string, reservedBytes = 0) {
    const path = join(mountPoint, fileName);
    const reservationPath = `${path}-spare`;
    const fileDescriptor = openSync(path, 'w');
    if (reservedBytes > 0) writeFileSync(reservationPath, Buffer.alloc(reservedBytes));
    const block = Buffer.alloc(MEBIBYTE);
    try {
      let writtenBytes;
      do {
        writtenBytes = writeSync(fileDescriptor, block);
      } while (writtenBytes > 0);
    } catch {
      // ENOSPC: the disk is full.
    }
    closeSync(fileDescriptor);
    rmSync(reservationPath, { force: true });
    return () => rmSync(path);
  }

  test(
    'no acknowledged call is lost when the disk fills during inserts, aggregation and merges',
    { timeout: 600_000 },
    async () => {
      const hourCount = 20;
      const dataDirectory = join(mountPoint, 'moments');
      const random = new SeededRandom('full disk');
      let collector = await startCollector(['--data', dataDirectory]);
      const acknowledgedCalls: Call[] = [];
      let failedRequestCount = 0;
      let isSending = true;

      /** Repeats each request until it is acknowledged. Fetching a report in between triggers aggregation. */
      async function sendContinuously() {
        let requestIndex = 0;
        while (isSending) {
          const startTime = REFERENCE_TIME + (requestIndex % hourCount) * HOUR_MS;
          const calls = [0, 1, 2, 3].flatMap((index) => generateConversation(`${requestIndex}/${index}`, startTime));
          const response = await collector.sendTraces(encodeOtlpJson(calls)).catch(() => undefined);
          if (response?.status === 200) {
            acknowledgedCalls.push(...calls);
            requestIndex++;
          } else {
            failedRequestCount++;
          }
          if (requestIndex % 3 === 0) await collector.fetchReport().catch(() => {});
          else await sleep(20);
        }
      }

      const senderDone = sendContinuously();
      const tableDirectories = listTableDirectories(dataDirectory);
      const hasTemporaryPart = (prefix: string) =>
        tableDirectories.some((directory) => listTableEntries(directory).some((name) => name.startsWith(prefix)));

      // The rounds take turns to fill the disk during a merge, during an insert, and at a random time.
      for (let round = 0; round < 21; round++) {
        // Most of the space is filled in advance, so that the remainder can be filled while one part is being written.
        const removeLargeFile = fillDisk('most', 12 * MEBIBYTE);
        const partPrefix = ['tmp_merge_', 'tmp_insert_', undefined][round % 3];
        if (partPrefix) await pollWithoutDelay(() => hasTemporaryPart(partPrefix), 15_000);
        else await sleep(random.nextInteger([50, 900]));
        const removeSmallFile = fillDisk('rest');
        await sleep(random.nextInteger([20, 1000]));
        removeSmallFile();
        removeLargeFile();

        const shouldRestart = round % 7 === 6;
        if (shouldRestart) {
          await collector.stop(round === 6 ? 'SIGKILL' : 'SIGTERM');
          collector = await startCollector(['--data', dataDirectory]);
        }
      }
      const callCountAfterFaults = acknowledgedCalls.length;
      await expect.poll(() => acknowledgedCalls.length).toBeGreaterThan(callCountAfterFaults);
      isSending = false;
      await senderDone;
      expect(failedRequestCount).toBeGreaterThan(0);

      // Once the merges' source parts are removed, a damaged merged part can no longer be restored from them.
      const sourceParts = tableDirectories.flatMap(listMergedSourceParts);
      await expect.poll(() => sourceParts.filter((path) => existsSync(path)), { timeout: 180_000 }).toEqual([]);
      await collector.stop();
      collector = await startCollector(['--data', dataDirectory]);

      // A late call in each hour makes that hour be aggregated again.
      const lateCalls = Array.from({ length: hourCount }, (_, hour) =>
        generateConversation(`late/${hour}`, REFERENCE_TIME + hour * HOUR_MS),
      ).flat();
      expect((await collector.sendTraces(encodeOtlpJson(lateCalls))).status).toBe(200);
      const expected = { ...buildExpectedReport([...acknowledgedCalls, ...lateCalls]), losses: [] };
      expect(await collector.fetchReport()).toMatchObject(expected);
      await collector.stop();

      const callCountSql =
        "SELECT sum(calls) AS calls FROM steps(from = '2026-01-01', to = '2030-01-01', baseline = 'opus', prices = 'shared')";
      const { stdout } = await runCli(['sql', callCountSql, '--format', 'csv', '--data', dataDirectory]);
      expect(stdout).toBe(`calls\n${expected.calls}\n`);
      rmSync(dataDirectory, { recursive: true });
    },
  );

  test('with 2.5 MB free, delete and rename fail with the cause, and reports still answer', async () => {
    const storeFlags = ['--data', join(mountPoint, 'mutations')];
    const collector = await startCollector(storeFlags);
    await collector.sendTraces(encodeOtlpJson(generateConversation('first', REFERENCE_TIME), 'shop'));
    await collector.fetchReport();
    await collector.stop();
    const removeFile = fillDisk('most', 2.5 * MEBIBYTE);

    const deleteCommand = ['delete', '--service', 'shop', '--yes', ...storeFlags];
    for (const command of [deleteCommand, ['rename', 'shop', 'store', ...storeFlags]]) {
      expect(await runCli(command)).toMatchObject({ code: 2, stderr: expect.stringContaining('nearly full') });
      expect(await runCliJson(['report', ...storeFlags])).toMatchObject({ calls: 25, groups: [{ key: 'shop' }] });
    }

    removeFile();
    expect((await runCli(deleteCommand)).code).toBe(0);
    expect((await runCliJson(['report', ...storeFlags])).calls).toBe(0);
  });

  test('while writes fail, queries succeed with a staleness warning', async () => {
    const dataDirectory = join(mountPoint, 'behind');
    const collector = await startCollector(['--data', dataDirectory]);
    const aggregatedCalls = generateConversation('first', REFERENCE_TIME);
    const pendingCalls = generateConversation('second', REFERENCE_TIME);
    await collector.sendTraces(encodeOtlpJson(aggregatedCalls));
    await collector.fetchReport();
    await collector.sendTraces(encodeOtlpJson(pendingCalls));
    const removeFile = fillDisk('all');

    const report = await collector.fetchReport();
    if (report.calls === 25) {
      expect(report.behind).toMatch(/31 stored steps are not aggregated yet, the oldest for \d+ s/);
      expect(await collector.fetchMetric('unsettled_steps')).toBe(31);
      expect(await runCli(['report', '--data', dataDirectory])).toMatchObject({
        code: 0,
        stderr: expect.stringContaining('The totals are stale'),
      });
    } else {
      // The background job aggregated `pendingCalls` just before the disk filled.
      expect(report.calls).toBe(50);
      expect(report.behind).toBeUndefined();
    }

    const response = await collector.sendTraces(encodeOtlpJson(generateConversation('third', REFERENCE_TIME)));
    expect(response.status).toBe(503);
    expect(await response.text()).toContain('nearly full');
    await collector.stop('SIGKILL');
    expect((await runCliJson(['report', '--data', dataDirectory])).calls).toBe(report.calls);

    removeFile();
    expect(await runCliJson(['report', '--data', dataDirectory])).toMatchObject(
      buildExpectedReport([...aggregatedCalls, ...pendingCalls]),
    );
  });
});
