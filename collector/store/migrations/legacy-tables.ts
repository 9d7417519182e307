/*
 * Moves the data of storage formats 1, 2 and 3 into the tables of format 4. Only ingested steps are copied: the
 * aggregator then deduplicates them again, and rebuilds the call ID index and the rollups.
 */
import { reportUnmigratedSteps } from '../data-loss';
import { buildInsertSettings, type Engine } from '../engine/engine';
import { getMetadata, setMetadata } from '../metadata';
import { METADATA_KEY } from '../metadata-keys';
import { copySteps, type StepSource } from './copy-steps';
import { createFormat1Source } from './format-1-source';
import type { MigrationContext } from './migration';

// Stored names:
// - `sightings` is the step table of format 1, and `notice_log` its table of pipeline events.
// - `form` is the `ROW_TYPE`.
// - `hides` is the batch that a tombstone supersedes.
// - `identities` is the call ID index.

const FORMAT_1_STEPS = 'sightings_1';
const FORMAT_2_STEPS = 'step_log_2';
const LEGACY_TABLES = `facts hourly_rollup conversation_rollup call_times batches price_sets notice_log slices hours
  ${FORMAT_1_STEPS} ${FORMAT_2_STEPS}`.split(/\s+/);

/** The columns of a step in formats 2 and 3, except for those that place it in a batch. */
const FORMAT_2_COLUMNS = `call_id conversation subagent run consultation_id lineage time trace_id tags status service
  environment service_version source platform client advisor caching error executor kind model price_key outcome pause_source
  price_keys time_estimated simulated copied over_budget offer_known batched us_only lane resumes summed timing_estimated form
  opens_call rank steps step first_chunk_ms revision turn user_turn duration_ms max_tokens max_uses web_searches offset_ms
  step_ms pause_ms input_tokens output_tokens cache_read_tokens cache_write_5m_tokens cache_write_1h_tokens`.split(
  /\s+/,
);

const INGESTED_STEPS: StepSource = {
  id: 2,
  rowsQuery: `SELECT * FROM ${FORMAT_2_STEPS} WHERE form < 2`,
  columns: Object.fromEntries(FORMAT_2_COLUMNS.map((name) => [name, `s.${name}`])),
};

/**
 * A deletion in format 2 or 3 could remove the observation that had supplied a merged call's tokens. Such a merged call
 * is the only record of them, and is copied as an observation.
 */
const ORPHANED_MERGED_STEPS: StepSource = {
  id: 3,
  rowsQuery: `SELECT * FROM ${FORMAT_2_STEPS} WHERE form = 2
    AND (call_id, batch) NOT IN (SELECT call_id, hides FROM ${FORMAT_2_STEPS} WHERE form = 3)
    AND (call_id, rank) NOT IN (SELECT call_id, rank FROM ${FORMAT_2_STEPS} WHERE form < 2
      AND call_id IN (SELECT call_id FROM ${FORMAT_2_STEPS} WHERE form = 2))`,
  columns: { ...INGESTED_STEPS.columns, form: '0' },
};

/** The metadata entry of an interrupted deletion or rename in formats 2 and 3. */
interface LegacyMutation {
  statements: string[];
  /** Whether it is a deletion, whose purge must follow. */
  erases?: boolean;
}

/** Returns the partition key of each table, by table name. */
async function listTables(engine: Engine): Promise<Map<string, string>> {
  const { data } = await engine.query<{ name: string; partitionKey: string }>(
    'SELECT name, partition_key AS partitionKey FROM system.tables WHERE database = currentDatabase()',
  );
  return new Map(data.map(({ name, partitionKey }) => [name, partitionKey]));
}

/**
 * Renames the old step table. An older collector that is still running then fails to write to it, and so acknowledges
 * nothing that the copy could miss.
 */
export async function renameLegacyTables({ engine, executeDdl }: MigrationContext): Promise<void> {
  const tables = await listTables(engine);
  if (tables.has('sightings')) await executeDdl(`RENAME TABLE sightings TO ${FORMAT_1_STEPS}`);
  // Only the `step_log` of format 4 is partitioned.
  if (tables.get('step_log') !== '') return;
  if (tables.has('documents')) await resetMetadata(engine);
  await executeDdl('DROP TABLE IF EXISTS identities', 'SYNC');
  if ((await listTables(engine)).get('step_log') === '') await executeDdl(`RENAME TABLE step_log TO ${FORMAT_2_STEPS}`);
}

/** Finishes an interrupted mutation, and deletes the entries that refer to batch IDs or rollup versions. */
async function resetMetadata(engine: Engine): Promise<void> {
  const mutation = await getMetadata<LegacyMutation>(engine, METADATA_KEY.pendingMutation);
  for (const statement of mutation?.statements ?? []) await engine.execute(statement);
  const remainingMutation = mutation?.erases ? { statements: [], slices: [], erases: true } : null;
  await setMetadata(engine, METADATA_KEY.pendingMutation, remainingMutation);
  await setMetadata(engine, METADATA_KEY.unitemisedVersion, null);
}

/** The copy may read any replica, and the old table is then dropped on all of them. So each must have every row. */
async function waitForReplicas({ engine, executeDdl }: MigrationContext): Promise<void> {
  const { data } = await engine.query<{
    qualifiedName: string;
  }>(`SELECT concat(database, '.', name) AS qualifiedName FROM system.tables
    WHERE database = currentDatabase() AND name IN ('${FORMAT_1_STEPS}', '${FORMAT_2_STEPS}') AND engine LIKE 'Replicated%'`);
  for (const { qualifiedName } of data) await executeDdl('SYSTEM SYNC REPLICA', `${qualifiedName} LIGHTWEIGHT`);
}

/** Copies the data of the old tables, and drops them. */
export async function importLegacyTables(context: MigrationContext): Promise<void> {
  const { engine, executeDdl } = context;
  const tables = await listTables(engine);
  await waitForReplicas(context);
  if (tables.has(FORMAT_1_STEPS)) await copySteps(context, await createFormat1Source(engine, FORMAT_1_STEPS));
  if (tables.has(FORMAT_2_STEPS)) {
    await copySteps(context, INGESTED_STEPS);
    await copySteps(context, ORPHANED_MERGED_STEPS);
  }
  if (tables.has('notice_log')) {
    await engine.execute(
      `INSERT INTO notice_history SELECT kind, service, id, time, count, detail FROM notice_log FINAL ${buildInsertSettings()}`,
    );
  }
  await reportUnmigratedSteps(engine, [FORMAT_1_STEPS, FORMAT_2_STEPS]);
  for (const name of LEGACY_TABLES) {
    if (tables.has(name)) await executeDdl(`DROP TABLE IF EXISTS ${name}`, 'SYNC SETTINGS max_table_size_to_drop = 0');
  }
}
