import { fstatSync, statfsSync } from 'node:fs';
import type { FileHandle } from 'node:fs/promises';
import { totalmem } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Session } from 'chdb';
import pLimit from 'p-limit';
import { UserError } from '../../../common/errors';
import { MIB } from '../../../common/limits';
import { validateUserQuery } from './query-guard';
import { openTempFile, runStatement } from './session';

const WATCHDOG_INTERVAL_MS = 50;
/** The share of the machine's or the container's memory that a query may use. */
const MAX_MEMORY_FRACTION = 0.25;

/** Small blocks and row groups, and a single formatter, keep the memory of a large result constant. */
const OUTPUT_SETTINGS = `max_block_size = 8192, output_format_parallel_formatting = 0,
  output_format_parquet_parallel_encoding = 0, output_format_parquet_row_group_size_bytes = ${32 * MIB}`;

interface RunningQuery {
  controller: AbortController;
  /** Resolves when the engine has stopped executing the query. Never rejects. */
  stopped: Promise<unknown>;
}

/**
 * Runs the SQL of users on the embedded engine. Queries run one at a time, so that together they hold only one thread of
 * libuv's pool.
 *
 * The result is written to a temporary file. chdb's streaming API is no alternative: it evaluates subqueries on the
 * event loop, and writes a separate Parquet file for each block.
 */
export class UserQueryRunner {
  private readonly enqueueQuery = pLimit(1);
  private runningQuery?: RunningQuery;

  /** @param runAfterRepair Delays a read while a table is being repaired, and repeats a read that a repair has failed. */
  constructor(
    private readonly openSession: () => Session,
    private readonly runAfterRepair: <T>(runRead: () => Promise<T>) => Promise<T>,
  ) {}

  /** @returns The file that holds the result. The caller must close it. */
  run(sql: string, format: string, signal?: AbortSignal): Promise<FileHandle> {
    return this.enqueueQuery(() =>
      this.runAfterRepair(() => {
        const controller = new AbortController();
        const result = this.execute(sql, format, AbortSignal.any([controller.signal, ...(signal ? [signal] : [])]));
        this.runningQuery = { controller, stopped: result.catch(() => {}) };
        return result;
      }),
    );
  }

  /** Cancels the running query, if there is one, and waits until it has released its tables. */
  async interrupt(): Promise<void> {
    this.runningQuery?.controller.abort(new Error('The query was cancelled, because a table had to be reloaded.'));
    await this.runningQuery?.stopped;
  }

  private async execute(sql: string, format: string, signal: AbortSignal): Promise<FileHandle> {
    signal.throwIfAborted();
    const session = this.openSession();
    let file: FileHandle | undefined;
    try {
      const memoryBytes = Math.min(totalmem(), process.constrainedMemory() || Infinity);
      session.query(
        `SET ${OUTPUT_SETTINGS}, max_memory_usage = ${Math.floor(memoryBytes * MAX_MEMORY_FRACTION)}, readonly = 1`,
      );
      const statement = await validateUserQuery(sql, async (text, textFormat) =>
        (await runStatement(session, text, textFormat)).text(),
      );
      file = await openTempFile(session);
      const { fd } = file;
      await this.cancelOnViolation(
        runStatement(session, `${statement} INTO OUTFILE '/dev/fd/${fd}' APPEND FORMAT ${format}`, format),
        () => {
          signal.throwIfAborted();
          requireSpaceForResult(fd, session.path);
        },
      );
      return file;
    } catch (error) {
      await file?.close();
      throw error;
    } finally {
      session.close();
    }
  }

  /** Waits for `query`, and calls `checkLimits` periodically. If that throws, kills the query and throws that error. */
  private async cancelOnViolation(query: Promise<unknown>, checkLimits: () => void): Promise<void> {
    const hasEnded = query.then(
      () => true,
      () => true,
    );
    const waitForEnd = (): Promise<boolean> =>
      Promise.race([hasEnded, sleep(WATCHDOG_INTERVAL_MS, false, { ref: false })]);
    try {
      while (!(await waitForEnd())) checkLimits();
    } catch (error) {
      const session = this.openSession();
      try {
        // Only a user's query is read-only. KILL is repeated, because it misses a query that still waits for a thread.
        do await runStatement(session, "KILL QUERY WHERE Settings['readonly'] = '1' ASYNC", 'Null');
        while (!(await waitForEnd()));
      } finally {
        session.close();
      }
      throw error;
    }
    await query;
  }
}

/** A result may take half of the free disk space, so that ingest can continue. */
function requireSpaceForResult(fileDescriptor: number, directory: string): void {
  const { size } = fstatSync(fileDescriptor);
  const { bavail, bsize } = statfsSync(directory);
  if (size > bavail * bsize) {
    throw new UserError(
      `The result reached ${size} bytes, which is half of the free space in ${directory}. Add a LIMIT.`,
    );
  }
}
