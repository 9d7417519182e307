import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { getErrorMessage, UserError } from '../../../common/errors';
import type { Engine } from '../engine/engine';
import { BUCKET_SECONDS } from '../rollup/buckets';
import { rebuildRollups } from '../rollup/rebuild';
import { IS_HEADER, ROLLUP_LEVEL } from '../rollup/table';
import { buildAlterStatement, executeMutationStatement, requireSpaceForRewrite } from './alter';
import {
  addPendingMutation,
  getPendingMutation,
  replacePendingMutation,
  type PendingMutation,
} from './pending-mutation';
import { purgeDeletedData } from './purge';

/** How long an aggregation waits for a mutation that it has resumed, before both continue side by side. */
const RESUME_WAIT_MS = 20_000;
/** Every attempt adds statements to the queue of a replica that is down, so attempts are rare. */
const RESUME_RETRY_DELAY_MS = 600_000;

/** ClickHouse's messages for a mutation and for DROP PARTITION. Their error code, UNFINISHED, has other causes too. */
const INACTIVE_REPLICA_PATTERN = /replicas are inactive|while waiting for replicas/;

/** What remains of a deletion after its statements have run and its rollups are rebuilt. */
const PURGE_ONLY_MUTATION: PendingMutation = { statements: [], buckets: [], purgesData: true };

/**
 * Runs mutations so that they survive a crash or a failure. A mutation is saved as a metadata entry before it starts,
 * and the entry is deleted when it has finished. Any process that finds the entry runs the mutation again.
 */
export class MutationRunner {
  /** Why this process could not resume the pending mutation. */
  resumeFailure?: string;
  private readonly enqueue = pLimit(1);
  /** From `performance.now()`. */
  private nextResumeTimeMs = 0;

  constructor(private readonly engine: Engine) {}

  async runMutation(mutation: PendingMutation): Promise<void> {
    if (mutation.statements.length > 0) await requireSpaceForRewrite(this.engine);
    await this.enqueue(async () => this.executeMutation(await addPendingMutation(this.engine, mutation)));
  }

  /**
   * Runs the pending mutation again, unless this process is running it or has recently failed to. Never rejects.
   *
   * @param isPending Whether the store has a pending mutation.
   * @returns Whether the mutation was started, and so may have changed the store.
   */
  async tryResume(isPending: boolean): Promise<boolean> {
    if (!isPending) {
      this.resumeFailure = undefined;
      this.nextResumeTimeMs = 0;
      return false;
    }
    if (this.enqueue.activeCount > 0 || performance.now() < this.nextResumeTimeMs) return false;
    await Promise.race([this.enqueue(() => this.resumeMutation()), sleep(RESUME_WAIT_MS, undefined, { ref: false })]);
    return true;
  }

  /** Waits for a resumed mutation. A server is not waited for, because it may postpone a mutation indefinitely. */
  async close(): Promise<void> {
    if (this.engine.isEmbedded) await this.enqueue(() => {});
  }

  private async resumeMutation(): Promise<void> {
    try {
      const mutation = await getPendingMutation(this.engine);
      if (mutation) await this.executeMutation(mutation);
    } catch (error) {
      this.resumeFailure = getErrorMessage(error);
      this.nextResumeTimeMs = performance.now() + RESUME_RETRY_DELAY_MS;
    }
  }

  private async executeMutation(mutation: PendingMutation): Promise<void> {
    await applyMutation(this.engine, mutation).catch((error: unknown) => {
      throw new UserError(
        `The deletion or rename is unfinished, and will be retried. Cause: ${getErrorMessage(error)}`,
      );
    });
    if (!mutation.purgesData) {
      await replacePendingMutation(this.engine, mutation, null);
      return;
    }
    // The saved statements contain the filter's values, so they must be replaced before the purge.
    await replacePendingMutation(this.engine, mutation, PURGE_ONLY_MUTATION);
    try {
      await purgeDeletedData(this.engine);
    } finally {
      // A failed purge, for example without the OPTIMIZE grant, is reported only once.
      await replacePendingMutation(this.engine, PURGE_ONLY_MUTATION, null);
    }
  }
}

/** Changes the rows, rebuilds their rollups, and removes the obsolete rollups. */
async function applyMutation(engine: Engine, { statements, buckets, dropBefore }: PendingMutation): Promise<void> {
  let replicaError: unknown;
  // While a replica is down, the others apply the statement. The mutation continues on them, and stays pending.
  const tolerateInactiveReplicas = (error: unknown): void => {
    if (!INACTIVE_REPLICA_PATTERN.test(getErrorMessage(error))) throw error;
    replicaError ??= error;
  };

  for (const statement of dropBefore ? await buildDropStatements(engine, dropBefore) : []) {
    await engine.execute(statement).catch(tolerateInactiveReplicas);
  }
  for (const statement of statements) await executeMutationStatement(engine, statement).catch(tolerateInactiveReplicas);
  const droppedBuckets = dropBefore ? await findBucketsWithRollups(engine, dropBefore) : [];
  for (const condition of await rebuildRollups(engine, [...droppedBuckets, ...buckets])) {
    const statement = buildAlterStatement('rollups', `DELETE WHERE ${condition}`);
    await executeMutationStatement(engine, statement).catch(tolerateInactiveReplicas);
  }
  if (replicaError) throw replicaError;
}

/** Each statement waits for all replicas, so that the rollups are not rebuilt from a replica that still has the rows. */
async function buildDropStatements(engine: Engine, dropBefore: number): Promise<string[]> {
  const { data } = await engine.query<{ month: number }>(
    `SELECT DISTINCT toYYYYMM(slice) AS month FROM step_log WHERE slice < ${dropBefore}`,
  );
  const settings = 'alter_sync = 2, max_partition_size_to_drop = 0';
  return data.map(({ month }) => buildAlterStatement('step_log', `DROP PARTITION ${month} SETTINGS ${settings}`));
}

/** Returns the start times of the buckets before `endSeconds` that have rows in any version of their rollup. */
async function findBucketsWithRollups(engine: Engine, endSeconds: number): Promise<number[]> {
  const { data } = await engine.query<{ buckets: number[] }>(
    `SELECT groupUniqArray(toUInt32(slice)) AS buckets FROM rollups WHERE bucket_seconds = ${BUCKET_SECONDS} AND slice < ${endSeconds}
      AND (level = ${ROLLUP_LEVEL.totals} OR ${IS_HEADER} AND row_count > 0)`,
  );
  return data[0]!.buckets;
}
