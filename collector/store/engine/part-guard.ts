import { randomUUID } from 'node:crypto';
import { existsSync, readdirSync, renameSync, rmSync, statfsSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { setPartAside } from './detached-parts';
import { computePartDigest, readCheckedDigests, writeCheckedDigests } from './part-digests';

/** The directory name of a MergeTree part: partition_minBlock_maxBlock_level, with an optional mutation version. */
const PART_NAME_PATTERN = /^\w+?_\d+_\d+_\d+(_\d+)?$/;
const VERIFICATION_INTERVAL_MS = 5000;
/** How long cleanup stays enabled: longer than its 1 s interval, and much shorter than `old_parts_lifetime`. */
const CLEANUP_WINDOW_MS = 1200;
/** `close` waits for merges below this size. */
const SMALL_MERGE_BYTES = 20e6;
const MERGE_POLL_INTERVAL_MS = 10;
const MAX_MERGE_POLLS = 200;
/** The reserved disk space is 5% of the file system, up to this limit. */
const MAX_RESERVED_BYTES = 64 * 1024 * 1024;

/** The errors that reading a corrupt part can cause. Some have other causes too, which only costs a needless check. */
const CORRUPTION_ERROR_NAMES = `CHECKSUM_DOESNT_MATCH CANNOT_DECOMPRESS CORRUPTED_DATA INCORRECT_DATA UNKNOWN_CODEC
  CANNOT_READ_ALL_DATA ATTEMPT_TO_READ_AFTER_EOF CANNOT_SEEK_THROUGH_FILE ARGUMENT_OUT_OF_BOUND TOO_LARGE_SIZE_COMPRESSED
  BAD_SIZE_OF_FILE_IN_DATA_PART NO_FILE_IN_DATA_PART FILE_DOESNT_EXIST LOGICAL_ERROR`.split(/\s+/);

/** Runs a statement on the write session, and returns the result rows. */
type SqlRunner = <T>(sql: string) => Promise<T[]>;

/**
 * Works around a fault in chdb 3.4.0, which bundles ClickHouse 26.7: when a write to a file of a MergeTree part fails,
 * the INSERT or the background merge still succeeds, and the corrupt part becomes active. This happens if the disk fills
 * after ClickHouse has reserved space for the part. Without this class, the insert would be acknowledged although its
 * rows are unreadable, and after a merge the cleanup would delete the intact source parts.
 *
 * The class therefore runs CHECK TABLE on every new part: on an inserted part before the insert is acknowledged, and on
 * a merged part before cleanup is allowed to run. It removes a corrupt part and reattaches the table, which reactivates
 * the source parts. This relies on ClickHouse's directory layout and part names, so check it on every chdb upgrade.
 *
 * No upstream issue is known. The verification can be removed when test/e2e/collector/full-disk.test.ts passes without
 * it. `requireFreeSpace` and `purge` do not depend on the fault, and are still needed then.
 *
 * So is the handling of a part that becomes corrupt later: when a statement or a merge fails with a corruption error, the
 * class checks every part, sets the corrupt ones aside, and repeats the statement.
 */
export class PartGuard {
  /** Changes whenever a part is set aside. */
  repairId?: string;
  /** The number of corruption errors that the engine had counted at the end of the last check of all parts. */
  private checkedErrorCount = 0;
  /** The latest `reattachWithoutParts` call. Never rejects. */
  private lastRepair: Promise<unknown> = Promise.resolve();
  /** Part names by table directory. */
  private readonly verifiedParts = new Map<string, Set<string>>();
  /** Directories by table name. Empty when they must be queried again. */
  private tableDirectories = new Map<string, string>();
  /** Runs an operation after all previously enqueued operations have ended. */
  private readonly enqueueOperation = pLimit(1);
  private readonly abortController = new AbortController();
  /** Undefined until this process first writes. */
  private verificationLoop?: Promise<void>;

  /**
   * Must be called before chdb opens `path`. Existing parts count as verified, and `start` checks them if necessary.
   *
   * @param interruptUserQuery Stops a user's query, which could delay a repair, and so every write, without limit.
   */
  constructor(
    private readonly path: string,
    private readonly runSql: SqlRunner,
    private readonly interruptUserQuery: () => Promise<void>,
  ) {
    // Tables are stored in store/<UUID prefix>/<UUID>.
    for (const tableDirectory of listChildPaths(join(path, 'store')).flatMap(listChildPaths)) {
      this.verifiedParts.set(tableDirectory, new Set(listPartNames(tableDirectory)));
    }
  }

  /** Stops merges until the first write, so that a process that only reads creates no parts. */
  async start(): Promise<void> {
    await this.runSql('SYSTEM STOP MERGES');
    await this.runSql('SYSTEM STOP CLEANUP');
    await this.checkLoadedParts();
  }

  /** @throws If writing `sizeBytes` would use the disk space that is reserved for aggregation, merges and deletion. */
  requireFreeSpace(sizeBytes: number): void {
    const { bavail, blocks, bsize } = statfsSync(this.path);
    const freeBytes = bavail * bsize;
    const requiredBytes = Math.min(MAX_RESERVED_BYTES, (blocks * bsize) / 20) + sizeBytes;
    if (freeBytes < requiredBytes) {
      throw new Error(
        `The disk of ${this.path} is nearly full: ${freeBytes} bytes are free, and ${Math.ceil(requiredBytes)} are required. ` +
          'Free some space; no stored data is lost.',
      );
    }
  }

  /**
   * A read fails on a corrupt part, and while its table is detached for a repair. If `runRead` fails and a repair has
   * started since it was called, it is called again.
   */
  async retryReadAfterRepair<T>(runRead: () => Promise<T>): Promise<T> {
    const repairBeforeRead = this.lastRepair;
    await repairBeforeRead;
    if (this.lastRepair !== repairBeforeRead) return this.retryReadAfterRepair(runRead);
    return runRead().catch(async (error: unknown) => {
      // Also waits for the end of an operation that repairs several tables.
      await this.enqueueOperation(async () => {
        if (this.verificationLoop) await this.verifyNewParts();
        await this.setAsideCorruptParts();
      });
      if (this.lastRepair === repairBeforeRead) throw error;
      return this.retryReadAfterRepair(runRead);
    });
  }

  /**
   * Calls `runWrite` and verifies the new parts. Writes are serialized, so a corrupt part fails the write that made it.
   *
   * @param table The table that is written. Undefined for a statement that may change or create any table.
   */
  runVerifiedWrite(table: string | undefined, runWrite: () => Promise<unknown>): Promise<void> {
    return this.enqueueOperation(async () => {
      if (!this.verificationLoop) await this.runSql('SYSTEM START MERGES');
      this.verificationLoop ??= this.runVerificationLoop();
      await runWrite().catch(async (error: unknown) => {
        if (!(await this.setAsideCorruptParts())) throw error;
        await runWrite();
      });
      if (!table) this.tableDirectories = new Map();
      const corruptParts = await this.verifyNewParts(table);
      if (corruptParts.length > 0) {
        throw new Error(
          `CHECK TABLE failed for ${corruptParts.join(', ')}. The corrupt data was removed. Check the free space in ${this.path}.`,
        );
      }
    });
  }

  /** Removes all inactive parts from the disk, without waiting for `old_parts_lifetime`. */
  purge(): Promise<void> {
    return this.enqueueOperation(async () => {
      const inactiveParts = await this.stopMergesAndListInactiveParts();
      for (const [table, partPaths] of inactiveParts) await this.reattachWithoutParts(table, partPaths);
      await this.checkLoadedParts();
      await this.runSql('SYSTEM START MERGES');
    });
  }

  /** Waits for small merges and removes inactive parts, because a short command exits before ClickHouse does either. */
  async close(): Promise<void> {
    this.abortController.abort();
    if (!this.verificationLoop) return;
    await this.verificationLoop;
    await this.waitForSmallMerges();
    const inactiveParts = await this.enqueueOperation(() => this.stopMergesAndListInactiveParts());
    for (const partPath of [...inactiveParts.values()].flat()) removePart(partPath);
  }

  private async waitForSmallMerges(): Promise<void> {
    const sql = `SELECT 1 FROM system.merges WHERE total_size_bytes_compressed < ${SMALL_MERGE_BYTES}`;
    for (let pollCount = 0; pollCount < MAX_MERGE_POLLS; pollCount++) {
      const runningMerges = await this.runSql(sql);
      if (runningMerges.length === 0) return;
      await sleep(MERGE_POLL_INTERVAL_MS);
    }
  }

  /**
   * @returns By table name, the paths of the parts that verified parts have replaced. Empty if a part was corrupt,
   * because its repair has reactivated some of the replaced parts.
   */
  private async stopMergesAndListInactiveParts(): Promise<Map<string, string[]>> {
    await this.runSql('SYSTEM STOP MERGES');
    const activeParts = await this.runSql<{ path: string }>('SELECT path FROM system.parts WHERE active');
    const corruptParts = await this.verifyNewParts();
    if (corruptParts.length > 0) return new Map();
    // `join` removes the trailing slash.
    const activePaths = new Set(activeParts.map(({ path }) => join(path, '.')));
    const listInactivePaths = (tableDirectory: string): string[] =>
      listPartNames(tableDirectory)
        .map((partName) => join(tableDirectory, partName))
        .filter((partPath) => !activePaths.has(partPath));
    return new Map([...this.tableDirectories].map(([table, directory]) => [table, listInactivePaths(directory)]));
  }

  /** Periodically verifies the parts of background merges, and then briefly lets cleanup remove their source parts. */
  private async runVerificationLoop(): Promise<void> {
    const { signal } = this.abortController;
    /** Resolves to false as soon as `close` is called. */
    const sleepUnlessClosed = (delayMs: number): Promise<boolean> =>
      sleep(delayMs, true, { signal, ref: false }).catch(() => false);
    while (await sleepUnlessClosed(VERIFICATION_INTERVAL_MS)) {
      await this.enqueueOperation(async () => {
        const corruptParts = await this.verifyNewParts();
        await this.setAsideCorruptParts();
        if (corruptParts.length === 0) await this.runSql('SYSTEM START CLEANUP');
      }).catch(() => {});
      await sleepUnlessClosed(CLEANUP_WINDOW_MS);
      await this.enqueueOperation(() => this.runSql('SYSTEM STOP CLEANUP')).catch(() => {});
    }
  }

  /**
   * Verifies the new parts of `onlyTable`, or of all tables, and removes the corrupt ones.
   *
   * @returns A description of each corrupt part.
   */
  private async verifyNewParts(onlyTable?: string): Promise<string[]> {
    if (this.tableDirectories.size === 0) await this.loadTableDirectories();
    const corruptParts: string[] = [];
    for (const [table, tableDirectory] of this.tableDirectories) {
      if (onlyTable !== undefined && table !== onlyTable) continue;
      // The directory is listed again after each part, because merges and repairs change it meanwhile.
      let partName = this.findUnverifiedPart(tableDirectory);
      while (partName) {
        if (await this.isPartIntact(table, partName)) {
          this.verifiedParts.get(tableDirectory)!.add(partName);
        } else {
          corruptParts.push(`part ${partName} of table ${table}`);
          await this.reattachWithoutParts(table, [join(tableDirectory, partName)]);
        }
        partName = this.findUnverifiedPart(tableDirectory);
      }
    }
    return corruptParts;
  }

  /**
   * Checks the parts that have been verified before, if a statement or a merge has had a corruption error since the last
   * such check.
   *
   * @returns Whether a part was set aside.
   */
  private async setAsideCorruptParts(): Promise<boolean> {
    if ((await this.countCorruptionErrors()) === this.checkedErrorCount) return false;
    const initialRepairId = this.repairId;
    await this.checkOldParts(this.listVerifiedPaths());
    this.checkedErrorCount = await this.countCorruptionErrors();
    return this.repairId !== initialRepairId;
  }

  /** After ClickHouse has loaded tables, checks the parts that are new or whose metadata files have changed. */
  private async checkLoadedParts(): Promise<void> {
    const checkedDigests = readCheckedDigests(this.path);
    const parts = this.listVerifiedPaths().map((path) => ({ path, digest: computePartDigest(path) }));
    const uncheckedPaths = parts.filter(({ digest }) => digest && !checkedDigests.has(digest)).map(({ path }) => path);
    if (uncheckedPaths.length === 0) return;
    await this.checkOldParts(uncheckedPaths);
    writeCheckedDigests(
      this.path,
      parts.filter(({ path }) => existsSync(path)).map(({ digest }) => digest),
    );
  }

  /** Sets the corrupt parts among `partPaths` aside. Unlike a new part, such a part has acknowledged rows. */
  private async checkOldParts(partPaths: string[]): Promise<void> {
    await this.loadTableDirectories();
    for (const [table, tableDirectory] of this.tableDirectories) {
      const corruptPaths: string[] = [];
      for (const partPath of partPaths.filter((path) => dirname(path) === tableDirectory)) {
        if (!(await this.isPartIntact(table, basename(partPath)))) corruptPaths.push(partPath);
      }
      if (corruptPaths.length === 0) continue;
      this.repairId = randomUUID();
      await this.reattachWithoutParts(table, corruptPaths, setPartAside);
    }
  }

  private listVerifiedPaths(): string[] {
    return [...this.verifiedParts].flatMap(([directory, partNames]) =>
      [...partNames].map((name) => join(directory, name)),
    );
  }

  private async countCorruptionErrors(): Promise<number> {
    const [row] = await this.runSql<{ errorCount: number }>(
      `SELECT sum(value) AS errorCount FROM system.errors WHERE name IN ('${CORRUPTION_ERROR_NAMES.join("', '")}')`,
    );
    return row!.errorCount;
  }

  private async loadTableDirectories(): Promise<void> {
    const tables = await this.runSql<{ name: string; directory: string }>(
      "SELECT name, data_paths[1] AS directory FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree'",
    );
    this.tableDirectories = new Map(tables.map(({ name, directory }) => [name, directory.replace(/\/$/, '')]));
    // A table that was created since the last call starts with cleanup enabled.
    await this.runSql('SYSTEM STOP CLEANUP');
  }

  /** Also removes the parts that no longer exist from `verifiedParts`. */
  private findUnverifiedPart(tableDirectory: string): string | undefined {
    const partNames = listPartNames(tableDirectory);
    const verifiedNames = this.verifiedParts.get(tableDirectory);
    this.verifiedParts.set(tableDirectory, new Set(partNames.filter((partName) => verifiedNames?.has(partName))));
    return partNames.find((partName) => !verifiedNames?.has(partName));
  }

  private async isPartIntact(table: string, partName: string): Promise<boolean> {
    try {
      const rows = await this.runSql<{ is_passed: number }>(
        `CHECK TABLE ${table} PART '${partName}' SETTINGS check_query_single_value_result = 0, max_threads = 1`,
      );
      return rows.every((row) => row.is_passed);
    } catch (error) {
      // The part has been merged into another part, which is verified instead.
      if ((error as Error).message.includes('NO_SUCH_DATA_PART')) return true;
      throw error;
    }
  }

  /**
   * Removes parts while the table is detached, which needs no free disk space. When the table is attached again,
   * ClickHouse activates any parts that the removed ones had replaced.
   */
  private reattachWithoutParts(table: string, partPaths: string[], disposePart = removePart): Promise<void> {
    const runRepair = async (): Promise<void> => {
      await this.interruptUserQuery();
      await this.runSql(`DETACH TABLE ${table} SYNC`);
      try {
        for (const partPath of partPaths) disposePart(partPath);
      } finally {
        await this.runSql(`ATTACH TABLE ${table}`);
        await this.runSql(`SYSTEM STOP CLEANUP ${table}`);
        if (!this.verificationLoop) await this.runSql(`SYSTEM STOP MERGES ${table}`);
      }
    };
    const repair = runRepair();
    this.lastRepair = repair.catch(() => {});
    return repair;
  }
}

/** Renames the part first, so that a crash leaves no partial part. ClickHouse removes `delete_tmp_*` directories. */
function removePart(partPath: string): void {
  if (!existsSync(partPath)) return;
  const pendingDeletePath = join(dirname(partPath), `delete_tmp_${basename(partPath)}`);
  renameSync(partPath, pendingDeletePath);
  rmSync(pendingDeletePath, { recursive: true, force: true });
}

/** Returns an empty array if `directory` cannot be read. */
function listChildNames(directory: string): string[] {
  try {
    return readdirSync(directory);
  } catch {
    return [];
  }
}

function listChildPaths(directory: string): string[] {
  return listChildNames(directory).map((name) => join(directory, name));
}

function listPartNames(tableDirectory: string): string[] {
  return listChildNames(tableDirectory).filter((name) => PART_NAME_PATTERN.test(name) && !/^(tmp|delete)_/.test(name));
}
