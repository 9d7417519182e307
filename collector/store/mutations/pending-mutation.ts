/* The metadata entry that records a deletion or a rename until it has finished. */
import { fromStored, toStored, type StoredFormat } from '../../../instrumentation/internal';
import type { Engine } from '../engine/engine';
import { getMetadata, setMetadata } from '../metadata';
import { METADATA_KEY } from '../metadata-keys';

export interface PendingMutation {
  /** SQL statements. Each must be idempotent. */
  statements: string[];
  /** The start times of the buckets whose rollups must be rebuilt after the statements. */
  buckets: number[];
  /** The start of a month, in epoch seconds. All earlier partitions of `step_log` are dropped. */
  dropBefore?: number;
  /** Whether every remaining reference to the deleted rows must also be removed from the disk. */
  purgesData?: boolean;
}

const MUTATION_FORMAT: StoredFormat<PendingMutation> = {
  statements: 'statements',
  buckets: 'slices',
  dropBefore: 'dropBefore',
  purgesData: 'erases',
};

export async function getPendingMutation(engine: Engine): Promise<PendingMutation | undefined> {
  const stored = await getMetadata<object>(engine, METADATA_KEY.pendingMutation);
  return stored && fromStored(stored, MUTATION_FORMAT);
}

/** Saves `mutation`, after the statements of any mutation that is still pending. Returns the two combined. */
export async function addPendingMutation(engine: Engine, mutation: PendingMutation): Promise<PendingMutation> {
  const earlier = (await getPendingMutation(engine)) ?? { statements: [], buckets: [] };
  const combined: PendingMutation = {
    statements: [...earlier.statements, ...mutation.statements],
    buckets: [...new Set([...earlier.buckets, ...mutation.buckets])],
    dropBefore: mutation.dropBefore ?? earlier.dropBefore,
    purgesData: earlier.purgesData || mutation.purgesData,
  };
  await setMetadata(engine, METADATA_KEY.pendingMutation, toStored(combined, MUTATION_FORMAT));
  return combined;
}

/** Does nothing if the saved mutation is no longer `expected`, because another one has been added since. */
export async function replacePendingMutation(
  engine: Engine,
  expected: PendingMutation,
  replacement: PendingMutation | null,
): Promise<void> {
  const savedMutation = await getMetadata(engine, METADATA_KEY.pendingMutation);
  if (JSON.stringify(savedMutation) !== JSON.stringify(toStored(expected, MUTATION_FORMAT))) return;
  await setMetadata(engine, METADATA_KEY.pendingMutation, replacement && toStored(replacement, MUTATION_FORMAT));
}

/**
 * Returns a predicate for whether the pending mutation may remove rows from a bucket.
 *
 * @param mutationJson `RollupStatus.pendingMutationJson`.
 */
export function createIsMutatingPredicate(mutationJson: string): (bucketStart: number) => boolean {
  if (!mutationJson) return () => false;
  const { buckets, dropBefore = 0 } = fromStored(JSON.parse(mutationJson) as object, MUTATION_FORMAT);
  const bucketSet = new Set(buckets);
  return (bucketStart) => bucketStart < dropBefore || bucketSet.has(bucketStart);
}
