/* A key-value store for small JSON values, in the table `documents`: settings, and the state of background jobs. */
import { insertObjects, type Engine } from './engine/engine';
import type { MetadataKey } from './metadata-keys';
import { toSqlString } from './sql';

interface MetadataRow {
  version: number;
  /** The value as JSON. "null" marks a deleted entry. */
  body: string;
}

export async function getMetadata<T>(engine: Engine, key: MetadataKey): Promise<T | undefined> {
  const row = await readLatestRow(engine, key);
  return row && ((JSON.parse(row.body) as T | null) ?? undefined);
}

/**
 * Sets an entry, or deletes it if `value` is null or undefined. The new row's version is the previous version plus one,
 * so the order of writes does not depend on any clock.
 *
 * @returns Whether the stored value changed.
 */
export async function setMetadata(engine: Engine, key: MetadataKey, value: unknown): Promise<boolean> {
  const previousRow = await readLatestRow(engine, key);
  const body = JSON.stringify(value ?? null);
  if ((previousRow?.body ?? 'null') === body) return false;
  await insertObjects(engine, 'documents', [{ name: key, version: (previousRow?.version ?? 0) + 1, body }]);
  return true;
}

async function readLatestRow(engine: Engine, key: MetadataKey): Promise<MetadataRow | undefined> {
  const sql = `SELECT version, body FROM documents FINAL WHERE name = ${toSqlString(key)}`;
  const { data } = await engine.query<MetadataRow>(sql);
  return data[0];
}
