/* Rebuilds the rollups of buckets whose rows a mutation has changed. */
import { splitIntoChunks } from '../../../common/collections';
import type { Engine } from '../engine/engine';
import { readBucketStates, type BucketState } from './bucket-state';
import { BUCKET_SECONDS, buildBucketCondition, DAY_SECONDS, HOUR_SECONDS } from './buckets';
import { retryOnStaleRead } from './read-consistency';
import { getRollupStatus } from './status';
import { estimateWork, MAX_WORK_PER_PASS, writeRollups } from './write-rollups';

/** Makes the version of a rebuilt rollup higher than that of any aggregator that started before the mutation. */
const VERSION_INCREMENT = 2 ** 30;
/** A replicated table stores each mutation statement in a ZooKeeper node, which is limited to 1 MB. */
const MAX_BUCKETS_PER_STATEMENT = 50_000;

/**
 * @param buckets Start times in epoch seconds.
 * @returns Conditions on `rollups` that select the rows which the rebuild has made obsolete: the earlier versions of the
 * buckets, and the hours and days that contain them.
 */
export async function rebuildRollups(engine: Engine, buckets: number[]): Promise<string[]> {
  const version = (await getRollupStatus(engine)).version + VERSION_INCREMENT;
  let remainingBuckets = buckets;
  while (remainingBuckets.length > 0) {
    remainingBuckets = await retryOnStaleRead(() => rebuildEarliestRollups(engine, remainingBuckets, version));
  }
  return splitIntoChunks(buckets, MAX_BUCKETS_PER_STATEMENT).map((chunk) => buildObsoleteCondition(chunk, version));
}

/** Rebuilds the rollups of as many of `buckets` as fit in one pass, in time order. Returns the remaining buckets. */
async function rebuildEarliestRollups(engine: Engine, buckets: number[], minVersion: number): Promise<number[]> {
  const { version } = await getRollupStatus(engine);
  const selectedStates: BucketState[] = [];
  let work = 0;
  for (const state of await readBucketStates(engine, buildBucketCondition(buckets))) {
    if (work >= MAX_WORK_PER_PASS) break;
    selectedStates.push(state);
    work += estimateWork(state.aggregatedBatches);
  }
  await writeRollups(engine, selectedStates, [], Math.max(minVersion, version + VERSION_INCREMENT));
  const lastState = selectedStates.at(-1);
  return lastState ? buckets.filter((bucketStart) => bucketStart > lastState.bucketStart) : [];
}

/** An hour or a day is obsolete at any version, because it may have been compacted in the middle of the rebuild. */
function buildObsoleteCondition(buckets: number[], rebuiltVersion: number): string {
  const buildOverlapCondition = (seconds: number): string => {
    const starts = new Set(buckets.map((bucketStart) => bucketStart - (bucketStart % seconds)));
    return `bucket_seconds = ${seconds} AND bucket_start IN [${[...starts].join()}]`;
  };
  return `(${buildOverlapCondition(BUCKET_SECONDS)} AND version < ${rebuiltVersion})
    OR (${buildOverlapCondition(HOUR_SECONDS)}) OR (${buildOverlapCondition(DAY_SECONDS)})`;
}
