/* Creates the schema of a new store, and upgrades the tables and views of an existing one. */
import { UserError } from '../../../common/errors';
import { runWithRetry } from '../../../common/retry';
import { buildClusterClause, insertObjects, type Engine } from '../engine/engine';
import { getMetadata, setMetadata } from '../metadata';
import { METADATA_KEY } from '../metadata-keys';
import { VIEWS, VIEWS_REVISION } from '../views/views';
import { migrateToFormat4 } from './format-4';
import type { Migration, TableDefinition } from './migration';

/** The migrations, by the format that each one produces. The first accepts every earlier format. Only append to this. */
const MIGRATIONS: Record<number, Migration> = { 4: migrateToFormat4 };
const MIGRATED_FORMATS = Object.keys(MIGRATIONS).map(Number);
const CURRENT_FORMAT = Math.max(...MIGRATED_FORMATS);
const MAX_UPGRADE_ATTEMPTS = 3;

/** A format is inserted here before its migration starts, so older releases refuse to open a half-migrated store. */
const VERSIONS_TABLE: TableDefinition = {
  name: 'schema_versions',
  columns: 'version UInt32',
  versionColumn: 'version',
  keyClauses: 'ORDER BY version',
};

/** The metadata entry `installed`, which is written when an upgrade has finished. Its property names are stored. */
interface InstalledSchema {
  format: number;
  /** The `VIEWS_REVISION` of the stored views. */
  views: number;
}

export type ProgressListener = (task: string, doneCount: number, totalCount: number) => void;

export interface UpgradeOptions {
  cluster?: string;
  onProgress?: ProgressListener;
  /** Called after the tables and views are ready, and before the upgrade is recorded as finished. */
  finishUpgrade(): Promise<unknown>;
}

export interface UpgradeResult {
  /** An existing store was migrated, so its rollups must be rebuilt. */
  wasMigrated: boolean;
  /** A later release has installed its views. */
  hasNewerViews: boolean;
}

/**
 * Upgrades a store to this release's format and views. It never downgrades, and writes nothing to a current store.
 *
 * @throws {UserError} If the store has a newer format, or is replicated and `options.cluster` is not set.
 */
export function upgradeSchema(engine: Engine, options: UpgradeOptions): Promise<UpgradeResult> {
  return runWithRetry(() => runUpgradeAttempt(engine, options), {
    maxAttempts: MAX_UPGRADE_ATTEMPTS,
    getDelayMs: () => 0,
    // These errors mean that another collector is migrating too, and has renamed or dropped a table.
    isRetryable: (error) => /UNKNOWN_TABLE|TABLE_ALREADY_EXISTS/.test(String(error)),
  });
}

async function runUpgradeAttempt(engine: Engine, options: UpgradeOptions): Promise<UpgradeResult> {
  const { data: tables } = await engine.query<{ name: string; engine: string }>(
    'SELECT name, engine FROM system.tables WHERE database = currentDatabase()',
  );
  const existingTables = new Set(tables.map(({ name }) => name));
  const startedFormat = existingTables.has(VERSIONS_TABLE.name) ? await queryStartedFormat(engine) : 0;
  if (startedFormat > CURRENT_FORMAT) {
    throw new UserError(
      `This store was written by a newer advisorscope (schema ${startedFormat}; this version supports up to ${CURRENT_FORMAT}). ` +
        'Upgrade advisorscope to open it. Nothing was changed.',
    );
  }

  const storedSchema = existingTables.has('documents')
    ? await getMetadata<InstalledSchema>(engine, METADATA_KEY.installedSchema)
    : undefined;
  const installedSchema = storedSchema ?? { format: 1, views: 0 };
  const needsMigration = installedSchema.format < CURRENT_FORMAT;
  if (!needsMigration && installedSchema.views >= VIEWS_REVISION) {
    return { wasMigrated: false, hasNewerViews: installedSchema.views > VIEWS_REVISION };
  }
  if (!options.cluster && tables.some((table) => table.engine.startsWith('Replicated'))) {
    throw new UserError('This replicated store needs an upgrade. Start "serve" on it once, with --clickhouse-cluster.');
  }

  await installSchema(engine, installedSchema.format, options);
  return { wasMigrated: needsMigration && startedFormat > 0, hasNewerViews: false };
}

/** Returns the highest format whose migration has started, whether or not it has finished. */
async function queryStartedFormat(engine: Engine): Promise<number> {
  const { data } = await engine.query<{ format: number }>('SELECT max(version) AS format FROM schema_versions');
  return data[0]!.format;
}

/** Runs the migrations after `installedFormat`, replaces the views, and records the upgrade as finished. */
async function installSchema(
  engine: Engine,
  installedFormat: number,
  { cluster, onProgress, finishUpgrade }: UpgradeOptions,
): Promise<void> {
  const executeDdl = (prefix: string, suffix = ''): Promise<void> =>
    engine.execute(`${prefix}${buildClusterClause(cluster)} ${suffix}`);
  const createTable = (table: TableDefinition): Promise<void> =>
    executeDdl(`CREATE TABLE IF NOT EXISTS ${table.name}`, buildTableSql(table, cluster));

  await createTable(VERSIONS_TABLE);
  for (const format of MIGRATED_FORMATS.filter((candidate) => candidate > installedFormat)) {
    await insertObjects(engine, VERSIONS_TABLE.name, [{ version: format }]);
    const task = `Migrating the store to format ${format}`;
    await MIGRATIONS[format]!({
      engine,
      createTable,
      executeDdl,
      onProgress: (doneCount, totalCount) => onProgress?.(task, doneCount, totalCount),
    });
  }
  for (const [name, query] of Object.entries(VIEWS)) await executeDdl(`CREATE OR REPLACE VIEW ${name}`, `AS ${query}`);
  await finishUpgrade();
  await setMetadata(engine, METADATA_KEY.installedSchema, { format: CURRENT_FORMAT, views: VIEWS_REVISION });
}

/** Builds the part of a CREATE TABLE statement that follows the table name. */
function buildTableSql({ columns, versionColumn, keyClauses, settings }: TableDefinition, cluster?: string): string {
  // The ZooKeeper path has no shard, so every replica has all rows. Deduplication needs all observations of a call.
  const replicationParameters = cluster ? ["'/clickhouse/tables/{uuid}'", "'{shard}-{replica}'"] : [];
  const engineParameters = [...replicationParameters, versionColumn].filter(Boolean);
  const engineName = `${cluster ? 'Replicated' : ''}${versionColumn === undefined ? '' : 'Replacing'}MergeTree`;
  return `(${columns}) ENGINE = ${engineName}(${engineParameters.join(', ')}) ${keyClauses}
    SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 10,
      max_suspicious_broken_parts_bytes = 100000000000${settings ? `, ${settings}` : ''}`;
}
