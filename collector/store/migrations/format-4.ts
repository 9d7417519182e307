// Do not change this SQL once it is released: existing stores have run it. Change the schema with a new migration.
import { importLegacyTables, renameLegacyTables } from './legacy-tables';
import type { Migration, TableDefinition } from './migration';

// Stored names:
// - `lane` is the step category (`STEP_CATEGORY`).
// - `slice` is the start of a row's five-minute bucket.
// - `hides` is the batch that a tombstone supersedes.
// - `opens_call` marks a call's first step.
// - `price_keys` lists the price keys of all of a call's steps.
// - `offer_known` is true if it is known whether the advisor was enabled.
// - `identities` is the call ID index.
// - `notice_history` is the table of pipeline events.
// - `lineage` links a session total to those of its parent session and its forks.

const LABEL_TYPE = 'LowCardinality(String)';
const TAGS_TYPE = `Map(${LABEL_TYPE}, String)`;
const COUNT_TYPE = 'UInt32 CODEC(T64, ZSTD)';
/** Declares each of the space-separated `names` with `type`. Every declaration ends with a comma. */
const declareColumns = (type: string, names: string): string => names.replace(/\w+/g, `$& ${type},`);

const TABLES: TableDefinition[] = [
  {
    name: 'step_log',
    columns: `
      ${declareColumns('String CODEC(ZSTD)', 'call_id conversation subagent run consultation_id lineage')}
      time DateTime64(3, 'UTC') CODEC(Delta, ZSTD), trace_id UUID CODEC(ZSTD), tags ${TAGS_TYPE} CODEC(ZSTD),
      ${declareColumns(`${LABEL_TYPE} CODEC(ZSTD)`, 'status service environment service_version source platform client advisor caching error executor kind model price_key outcome pause_source price_keys')}
      ${declareColumns('UInt8 CODEC(ZSTD)', 'time_estimated simulated copied over_budget offer_known batched us_only lane resumes summed timing_estimated form opens_call')}
      ${declareColumns('UInt16 CODEC(ZSTD)', 'rank steps step')} first_chunk_ms Nullable(UInt32) CODEC(T64, ZSTD),
      ${declareColumns(COUNT_TYPE, 'revision turn user_turn duration_ms max_tokens max_uses web_searches offset_ms step_ms pause_ms')}
      ${declareColumns(COUNT_TYPE, 'input_tokens output_tokens cache_read_tokens cache_write_5m_tokens cache_write_1h_tokens')}
      slice DateTime('UTC') DEFAULT toStartOfFiveMinutes(time) CODEC(ZSTD),
      batch UInt64 DEFAULT bitShiftLeft(toUInt64(toUnixTimestamp64Micro(now64(6))), 12) + randConstant() % 4096 CODEC(ZSTD),
      hides UInt64 CODEC(ZSTD), INDEX by_batch batch TYPE minmax GRANULARITY 1`,
    // Retention drops whole months. An insert is atomic only within one partition, and so within each bucket.
    keyClauses: 'PARTITION BY toYYYYMM(slice) PRIMARY KEY (lane, slice) ORDER BY (lane, slice, conversation, time)',
    // A deletion rewrites whole parts, so their size is limited.
    settings: 'max_bytes_to_merge_at_max_space_in_pool = 2000000000',
  },
  {
    // The call ID index. Its keys are random hashes and a lookup reads one granule per part, so granules are small.
    name: 'identities',
    columns: `key UInt64 CODEC(Delta, ZSTD), slice DateTime('UTC') CODEC(ZSTD), weight UInt8 CODEC(ZSTD),
      prompt UInt16 CODEC(ZSTD), timing UInt8 CODEC(ZSTD)`,
    keyClauses: 'ORDER BY key',
    settings: 'index_granularity = 512, min_compress_block_size = 4096',
  },
  {
    // See rollup/table.ts. A later migration adds a dimension with ADD COLUMN, and appends it with MODIFY ORDER BY.
    name: 'rollups',
    columns: `
      level UInt8 CODEC(ZSTD), bucket_seconds UInt32 CODEC(ZSTD), bucket_start DateTime('UTC') CODEC(ZSTD), slice DateTime('UTC') ALIAS bucket_start,
      ${declareColumns('UInt64 CODEC(ZSTD)', 'version write_id checksum row_count index_entry_count')}
      batch_ids Array(UInt64) CODEC(Delta, ZSTD), newest_batch_id UInt64 DEFAULT arrayMax(batch_ids) CODEC(ZSTD), superseded_keys Array(UInt64) CODEC(ZSTD),
      ${declareColumns(`${LABEL_TYPE} CODEC(ZSTD)`, 'status service environment service_version source platform advisor caching executor price_key outcome pause_source price_keys agent role')}
      ${declareColumns('UInt8 CODEC(ZSTD)', 'time_estimated simulated offer_known batched us_only resumes unitemised')} prompt_band UInt16 CODEC(ZSTD),
      ${declareColumns('UInt32 CODEC(ZSTD)', 'max_tokens max_uses')} ${declareColumns('String CODEC(ZSTD)', 'conversation subagent')} tags ${TAGS_TYPE} CODEC(ZSTD),
      ${declareColumns('UInt64 CODEC(T64, ZSTD)', 'input_tokens output_tokens cache_read_tokens cache_write_5m_tokens cache_write_1h_tokens calls consultations web_searches duration_ms')}
      ${declareColumns("Nullable(DateTime64(3, 'UTC')) CODEC(ZSTD)", 'start_time end_time')} pauses Array(UInt32) CODEC(T64, ZSTD)`,
    versionColumn: 'version',
    keyClauses: `PRIMARY KEY (level, bucket_seconds, bucket_start)
      ORDER BY (level, bucket_seconds, bucket_start, conversation, service, role, resumes, cityHash64(subagent, tags, status,
        environment, service_version, source, platform, advisor, caching, executor, price_key, outcome, pause_source, price_keys,
        agent, time_estimated, simulated, offer_known, batched, us_only, unitemised, prompt_band, max_tokens, max_uses))`,
    settings: 'index_granularity = 2048, max_bytes_to_merge_at_max_space_in_pool = 2000000000',
  },
  {
    // Pipeline events.
    name: 'notice_history',
    columns: `kind ${LABEL_TYPE}, service ${LABEL_TYPE}, id String, time DateTime64(3, 'UTC'), count UInt64, detail String`,
    versionColumn: '',
    keyClauses: 'ORDER BY (kind, service, id, count, time)',
  },
  {
    name: 'result_log',
    columns: `conversation String, time DateTime64(3, 'UTC'), service ${LABEL_TYPE}, success Nullable(UInt8), score Nullable(Float64)`,
    versionColumn: '',
    keyClauses: 'ORDER BY (conversation, time, ifNull(success, 2), ifNull(score, inf))',
  },
  {
    // Metadata entries.
    name: 'documents',
    columns: 'name String, version UInt64, body String',
    versionColumn: 'version',
    keyClauses: 'ORDER BY name',
  },
];

/** Creates the tables, and moves the data of a store with format 1, 2 or 3 into them. */
export const migrateToFormat4: Migration = async (context) => {
  await renameLegacyTables(context);
  for (const table of TABLES) await context.createTable(table);
  await importLegacyTables(context);
};
