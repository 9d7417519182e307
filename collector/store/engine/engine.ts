/* The interface that the embedded engine and a ClickHouse server both implement, and the settings that they share. */
import { randomUUID } from 'node:crypto';
import type { Readable } from 'node:stream';
import { UserError } from '../../../common/errors';

export type Row = Record<string, unknown>;

/** A result in ClickHouse's JSON format. */
export interface QueryResult<T = Row> {
  meta: Array<{ name: string; type: string }>;
  data: T[];
  /** Changes whenever the embedded engine sets a corrupt part aside. See repair-detection.ts. */
  repairId?: string;
}

/** A connection to ClickHouse, embedded or on a server, whose current database is the store's. */
export interface Engine {
  /** An embedded engine has no replicas, so a row that a query does not return is missing, and not merely delayed. */
  readonly isEmbedded: boolean;
  query<T = Row>(sql: string): Promise<QueryResult<T>>;
  /** Runs this program's own query, and returns the result in the ClickHouse output format `format`. */
  queryBytes(sql: string, format: string): Promise<Buffer>;
  /**
   * Runs a user's SQL, if it is one statement that only reads the database. The result may be of any size.
   *
   * @param signal Cancels the query.
   */
  streamUserQuery(sql: string, format: string, signal?: AbortSignal): Promise<Readable>;
  execute(sql: string): Promise<void>;
  /** Inserts `rows`, which are encoded in `target.format`. */
  insert(target: InsertTarget, rows: Buffer): Promise<void>;
  /** Removes the inactive parts that deletions have left on disk. A server removes them by itself. */
  purge(): Promise<void>;
  close(): Promise<void>;
}

export interface InsertTarget {
  table: string;
  columns: string[];
  format: 'RowBinary' | 'JSONEachRow' | 'JSONCompactEachRow';
  /** The rows are being ingested. The insert may be refused when disk space is low, because their sender retries. */
  isNewData?: boolean;
}

export const DEFAULT_DATABASE = 'advisorscope';

/** Returns the database name in the path of a ClickHouse URL. */
export function parseDatabaseName(url: string): string {
  const database = new URL(url).pathname.slice(1) || DEFAULT_DATABASE;
  if (!/^[a-z_]\w*$/i.test(database)) {
    // The value is omitted: in a malformed URL, part of the password may be parsed as the path.
    throw new UserError(
      'The database name in the ClickHouse URL may contain only letters, digits and "_", and must not start with a digit.',
    );
  }
  return database;
}

/** The settings that queries on the views need. Grafana's user has them too. */
export const QUERY_SETTINGS = {
  // Copying the pricing expressions into each UNION branch of a view costs more planning time than it saves.
  query_plan_lift_up_union: 0,
  // The metadata has few rows, so FINAL merges them in less time than it takes to plan a parallel merge.
  split_parts_ranges_into_intersecting_and_non_intersecting_final: 0,
  split_intersecting_parts_ranges_into_layers_final: 0,
  // A view reads the rollups more than once, and every read must see one snapshot. This is the default from 25.12.
  enable_shared_storage_snapshot_in_query: 1,
  // Searching for chains such as a < b AND b < c takes nearly half of a query's planning time, and finds none.
  optimize_and_compare_chain: 0,
  // The views join with a few dozen rates. The default algorithm takes longer to set up than the join itself.
  join_algorithm: 'hash',
} as const;

export const ENGINE_SETTINGS = {
  ...QUERY_SETTINGS,
  // An insert must be on disk when it returns, and `GroupCommit` already batches inserts.
  async_insert: 0,
  // Reads and merges remove duplicate rows anyway.
  optimize_on_insert: 0,
  // An import may span any number of the monthly partitions of `step_log`.
  max_partitions_per_insert_block: '0',
  // The aggregator's statements list the ID of every batch that it has examined, so they can be very long.
  max_query_size: '268435456',
  max_ast_elements: '5000000',
} as const;

/**
 * Builds the SETTINGS clause of an insert. More threads would double the CPU time and finish little sooner.
 * Without a unique deduplication token, a replicated table drops an insert that equals an earlier one, even if the
 * earlier rows have since been replaced or deleted.
 *
 * @param isSingleBlock Makes an INSERT SELECT write one part for each partition, however many rows it has.
 */
export function buildInsertSettings({ isSingleBlock = false } = {}): string {
  const blockSettings = isSingleBlock
    ? ', min_insert_block_size_rows = 4000000000, min_insert_block_size_bytes = 0'
    : '';
  return `SETTINGS max_threads = 1, max_insert_threads = 1, input_format_parallel_parsing = 0, insert_deduplication_token = '${randomUUID()}'${blockSettings}`;
}

export function buildClusterClause(cluster: string | undefined): string {
  return cluster ? ` ON CLUSTER '${cluster}'` : '';
}

/** Inserts `rows` as JSON. The keys of the first row are the column list. */
export function insertObjects(engine: Engine, table: string, rows: Row[]): Promise<void> {
  if (rows.length === 0) return Promise.resolve();
  const lines = rows.map((row) =>
    JSON.stringify(row, (_, value: unknown) => (typeof value === 'string' ? replaceLoneSurrogates(value) : value)),
  );
  return engine.insert({ table, columns: Object.keys(rows[0]!), format: 'JSONEachRow' }, Buffer.from(lines.join('\n')));
}

/** ClickHouse rejects the escape sequence that `JSON.stringify` writes for a lone surrogate. */
function replaceLoneSurrogates(text: string): string {
  return Buffer.from(text).toString();
}
