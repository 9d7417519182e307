/* Runs the ALTER statements that rewrite parts. On the embedded engine, they neither block inserts nor wait forever. */
import { setTimeout as sleep } from 'node:timers/promises';
import { UserError } from '../../../common/errors';
import type { Engine } from '../engine/engine';

const POLL_INTERVAL_MS = 25;
/** ClickHouse postpones the mutation of a part, without an error, until the disk has this multiple of its size free. */
const SPACE_PER_PART_BYTE = 1.1;
/** For the small parts that a mutation also writes. ClickHouse reserves at least 1 MiB for each. */
const SPACE_MARGIN_BYTES = 8 * 1024 * 1024;

interface MutationProgress {
  unfinishedCount: number;
  /** Empty unless an attempt to mutate a part has failed. */
  failureReason: string;
  runningTaskCount: number;
}

export function buildAlterStatement(table: string, command: string): string {
  return `ALTER TABLE ${table} ${command}`;
}

/** @throws {UserError} If the engine is embedded, and its disk has no room to rewrite the largest part. */
export async function requireSpaceForRewrite(engine: Engine): Promise<void> {
  if (!engine.isEmbedded) return;
  const { data } = await engine.query<{ freeBytes: number; largestPartBytes: number }>(`
    SELECT (SELECT min(unreserved_space) FROM system.disks) AS freeBytes, max(bytes_on_disk) AS largestPartBytes
    FROM system.parts WHERE database = currentDatabase() AND active`);
  const { freeBytes, largestPartBytes } = data[0]!;
  const requiredBytes = Math.ceil(largestPartBytes * SPACE_PER_PART_BYTE) + SPACE_MARGIN_BYTES;
  if (freeBytes >= requiredBytes) return;
  throw new UserError(
    `The disk of the data directory is nearly full: ${freeBytes} bytes are free, and rewriting stored calls requires ${requiredBytes}. ` +
      'Free some space; no stored data is lost.',
  );
}

/** Resolves when `statement` has been applied to all parts, on all replicas. It may also be an INSERT. */
export async function executeMutationStatement(engine: Engine, statement: string): Promise<void> {
  if (!statement.startsWith('ALTER')) return engine.execute(statement);
  if (!engine.isEmbedded) return engine.execute(`${statement} SETTINGS mutations_sync = 2`);
  // A mutation that has failed stays in ClickHouse's queue. Each retry would otherwise add another one behind it.
  await waitForMutations(engine);
  await engine.execute(`${statement} SETTINGS mutations_sync = 0`);
  await waitForMutations(engine);
}

async function waitForMutations(engine: Engine): Promise<void> {
  let progress: MutationProgress;
  do {
    await sleep(POLL_INTERVAL_MS);
    progress = await queryMutationProgress(engine);
    if (progress.failureReason) throw new Error(progress.failureReason);
    if (progress.runningTaskCount > 0 && progress.unfinishedCount > 0) continue;
    if (progress.unfinishedCount > 0) await requireSpaceForRewrite(engine);
    // A process that has just taken over the data directory runs no mutation until its first write. Like every write,
    // this also verifies the parts that the mutation has written.
    await engine.execute('SYSTEM START MERGES');
  } while (progress.unfinishedCount > 0);
}

async function queryMutationProgress(engine: Engine): Promise<MutationProgress> {
  const { data } = await engine.query<MutationProgress>(`
    SELECT count() AS unfinishedCount, max(latest_fail_reason) AS failureReason,
      (SELECT count() FROM system.merges WHERE is_mutation) AS runningTaskCount
    FROM system.mutations WHERE database = currentDatabase() AND NOT is_done`);
  return data[0]!;
}
