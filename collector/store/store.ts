import { randomUUID } from 'node:crypto';
import { sumBy } from '../../common/collections';
import { getErrorMessage } from '../../common/errors';
import { getMaxRevision } from '../otlp/permissions';
import type { SpanBatch, SpanSink } from '../otlp/span-batch';
import { buildRateTable } from '../pricing/rates';
import { buildPriceTable, type PriceOverrides, type PriceTable } from '../pricing/table';
import { saveNotifiedAlerts, type CallReferences } from './alert-state';
import type { Engine, QueryResult, Row } from './engine/engine';
import { GroupCommit } from './engine/group-commit';
import { withRepairDetection } from './engine/repair-detection';
import { writePipelineEvents, writeResults } from './events-and-results';
import { getMetadata, setMetadata } from './metadata';
import { METADATA_KEY, type MetadataKey, type NotifiedAlertsKey } from './metadata-keys';
import { upgradeSchema, type ProgressListener } from './migrations/upgrade';
import { MutationRunner } from './mutations/mutation-runner';
import type { PendingMutation } from './mutations/pending-mutation';
import { SHARED_PRICES, type StoreReader } from './reader';
import { RollupAggregator } from './rollup/aggregator';
import { buildBatchTimeExpression } from './rollup/batch-id';
import { StaleReadError } from './rollup/read-consistency';
import { getRollupStatus } from './rollup/status';
import { buildBucketHeadersClause } from './rollup/table';
import { encodeBatch, INGEST_TARGET, type EncodedBatch } from './schema/rows';
import { getStoredListPrices, getStoredPrices, installPrices } from './settings';
import { refreshUnitemisedUsage } from './unitemised/recompute';

export interface StoreOptions {
  /** The ClickHouse cluster on which to create replicated tables. */
  cluster?: string;
  /** Prices for the queries of this process only. They are not saved in the store. */
  priceOverrides?: PriceOverrides;
  /** This process ingests data, and so also saves this release's list prices if they are newer than the store's. */
  isWriter?: boolean;
  onProgress?: ProgressListener;
}

/** What an importer needs to know about a store. */
export interface StoreIdentity {
  id: string;
  /** The highest stored `revision` below `getMaxRevision`. An import that corrects stored calls must use a higher one. */
  revision: number;
}

const SMALL_COMMIT_BYTES = 200_000;
const LINGER_MS_PER_SMALL_BATCH = 100;
const MAX_LINGER_MS = 1000;
const LARGE_COMMIT_LINGER_MS = 200;
const MAX_ERROR_MESSAGE_LENGTH = 200;

/**
 * Returns how long to wait for more batches after committing `batches`. The fixed cost of an insert equals that of
 * about a thousand rows, so many small batches get a long linger. After a large commit, that would slow bulk senders.
 */
function getLingerMs(batches: EncodedBatch[]): number {
  const sizeBytes = sumBy(batches, ({ rows }) => rows.length);
  if (sizeBytes >= SMALL_COMMIT_BYTES) return LARGE_COMMIT_LINGER_MS;
  return Math.min(MAX_LINGER_MS, LINGER_MS_PER_SMALL_BATCH * batches.length);
}

/**
 * Stores the steps of calls in ClickHouse, and runs queries on the views over them. Written steps appear in the views
 * after `refreshRollups`. Any number of processes may use one store concurrently.
 */
export class Store implements SpanSink, StoreReader {
  private readonly aggregator: RollupAggregator;
  private readonly mutationRunner: MutationRunner;
  private readonly writeQueue = new GroupCommit<EncodedBatch>((batches) => this.commitBatches(batches), getLingerMs);
  /** Concurrent `refreshRollups` calls share one aggregation. */
  private readonly refreshQueue = new GroupCommit<void>(() => this.aggregator.aggregate());

  /** The latest `QueryResult.repairId` after which `queryAfterRepairs` has refreshed the rollups. */
  private refreshedRepairId?: string;

  private constructor(
    readonly engine: Engine,
    private readonly priceOverrides?: PriceOverrides,
  ) {
    this.mutationRunner = new MutationRunner(engine);
    const aggregatorEngine = withRepairDetection(engine, () => new StaleReadError('a corrupt part was set aside'));
    this.aggregator = new RollupAggregator(aggregatorEngine, {
      beforeRollup: (status) => this.mutationRunner.tryResume(status.pendingMutationJson !== ''),
      afterRollup: (status) => refreshUnitemisedUsage(aggregatorEngine, status),
    });
  }

  /** Creates or upgrades the schema if necessary. Closes `engine` if that fails. */
  static async open(
    engine: Engine,
    { cluster, priceOverrides, isWriter, onProgress }: StoreOptions = {},
  ): Promise<Store> {
    const store = new Store(engine, priceOverrides);
    try {
      const { wasMigrated, hasNewerViews } = await upgradeSchema(engine, {
        cluster,
        onProgress,
        finishUpgrade: () => installPrices(engine),
      });
      if (isWriter && !hasNewerViews) await installPrices(engine);
      if (wasMigrated) {
        await store.aggregator.aggregate((doneCount, totalCount) =>
          onProgress?.('Aggregating the migrated calls', doneCount, totalCount),
        );
      }
    } catch (error) {
      await engine.close();
      throw error;
    }
    return store;
  }

  /** Encodes `batch` immediately, so that its spans can be garbage-collected while the commit is pending. */
  async write(batch: SpanBatch): Promise<void> {
    return this.writeEncoded(encodeBatch(batch));
  }

  /** Resolves when `batch` is durable. */
  async writeEncoded(batch: EncodedBatch): Promise<void> {
    const isEmpty = batch.rows.length + batch.pipelineEvents.length + batch.results.length === 0;
    if (!isEmpty) return this.writeQueue.submit(batch);
  }

  /** When this resolves, queries include every write that was acknowledged before the call. */
  refreshRollups(): Promise<void> {
    return this.refreshQueue.submit();
  }

  /** Calls `refreshRollups`. Returns a warning if query results omit steps, or if a deletion or rename is unfinished. */
  async tryRefreshRollups(): Promise<string | undefined> {
    try {
      await this.refreshRollups();
      return this.mutationRunner.resumeFailure;
    } catch (error) {
      const { steps, seconds } = await this.getBacklog();
      const backlog = `${steps} stored ${steps === 1 ? 'step is' : 'steps are'} not aggregated yet, the oldest for ${seconds} s`;
      const cause = getErrorMessage(error).slice(0, MAX_ERROR_MESSAGE_LENGTH);
      return `The totals are stale: ${steps > 0 ? backlog : 'the rollups could not be checked'}. Cause: ${cause}`;
    }
  }

  /** Changes stored rows, and rebuilds their rollups. If this fails midway, a later `refreshRollups` tries again. */
  runMutation(mutation: PendingMutation): Promise<void> {
    return this.mutationRunner.runMutation(mutation);
  }

  /** Returns the number of stored steps that are not aggregated yet, and the age of the oldest one. */
  async getBacklog(): Promise<{ steps: number; seconds: number }> {
    const { rowCount, aggregatedRowCount, newestBatchId } = await getRollupStatus(this.engine);
    if (rowCount <= aggregatedRowCount) return { steps: 0, seconds: 0 };
    const ageSeconds = `toUnixTimestamp(now()) - ${buildBatchTimeExpression('minOrNull(batch)')}`;
    const { data } = await this.query<{ seconds: number }>(
      `SELECT greatest(0, ifNull(${ageSeconds}, 0)) AS seconds FROM step_log WHERE batch > ${newestBatchId}`,
    );
    return { steps: rowCount - aggregatedRowCount, seconds: data[0]!.seconds };
  }

  /** Returns a cache key that changes whenever the rollups, the task results or the prices change. */
  async getDataVersion(): Promise<string> {
    const sql = `SELECT toString(((SELECT sum(checksum) ${buildBucketHeadersClause()}), (SELECT count() FROM result_log),
      (SELECT max(version) FROM documents WHERE name = '${METADATA_KEY.rateTable}'))) AS version`;
    const { data } = await this.query<{ version: string }>(sql);
    return data[0]!.version;
  }

  /** Assigns the store a random ID on first use. */
  async getIdentity(): Promise<StoreIdentity> {
    if (!(await this.getMetadata(METADATA_KEY.storeId))) await this.setMetadata(METADATA_KEY.storeId, randomUUID());
    const { data } = await this.query<{ maxRevision: number }>(
      `SELECT maxIf(revision, revision < ${getMaxRevision()}) AS maxRevision FROM step_log`,
    );
    return { id: (await this.getMetadata<string>(METADATA_KEY.storeId))!, revision: data[0]!.maxRevision };
  }

  query<T = Row>(sql: string): Promise<QueryResult<T>> {
    return this.engine.query<T>(sql);
  }

  async queryAfterRepairs<T = Row>(sql: string): Promise<QueryResult<T>> {
    const refreshedRepairId = this.refreshedRepairId;
    const result = await this.query<T>(sql);
    if (result.repairId === refreshedRepairId) return result;
    await this.tryRefreshRollups();
    this.refreshedRepairId = result.repairId;
    return this.queryAfterRepairs(sql);
  }

  async getPriceTable(): Promise<PriceTable> {
    return this.priceOverrides
      ? buildPriceTable(this.priceOverrides, await getStoredListPrices(this.engine))
      : getStoredPrices(this.engine);
  }

  async getPricesParameter(): Promise<string> {
    return this.priceOverrides ? JSON.stringify(buildRateTable(await this.getPriceTable())) : SHARED_PRICES;
  }

  getMetadata<T>(key: MetadataKey): Promise<T | undefined> {
    return getMetadata<T>(this.engine, key);
  }

  setMetadata(key: MetadataKey, value: unknown): Promise<boolean> {
    return setMetadata(this.engine, key, value);
  }

  saveNotifiedAlerts(key: NotifiedAlertsKey, alerts: CallReferences[]): Promise<void> {
    return saveNotifiedAlerts(this.engine, key, alerts);
  }

  async close(): Promise<void> {
    await this.writeQueue.close();
    await this.refreshQueue.close();
    await this.mutationRunner.close();
    await this.engine.close();
  }

  private async commitBatches(batches: EncodedBatch[]): Promise<void> {
    const rows = Buffer.concat(batches.map((batch) => batch.rows));
    const pipelineEvents = batches.flatMap((batch) => batch.pipelineEvents);
    const results = batches.flatMap((batch) => batch.results);
    if (rows.length > 0) await this.engine.insert(INGEST_TARGET, rows);
    await writePipelineEvents(this.engine, pipelineEvents);
    await writeResults(this.engine, results);
  }
}
