/*
 * The corrupt parts in the `detached` directories of the embedded engine's tables. ClickHouse moves a part there if it
 * cannot load it, and `PartGuard` does if reading it fails. The prefix of a part's directory records whether its loss
 * has been reported.
 */
import { existsSync, mkdirSync, renameSync } from 'node:fs';
import { readFile, rename, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Engine } from './engine';

/** Both prefixes are ClickHouse's own. It also uses "broken-on-start". */
const UNREPORTED_PREFIX = 'broken';
const REPORTED_PREFIX = 'ignored';

export interface CorruptPart {
  table: string;
  path: string;
  /** The table, the part's name and its modification time, because ClickHouse reuses the name of a lost part. */
  id: string;
  /** The part's rows, less those of the parts that it was merged from, if ClickHouse has activated them again. */
  lostRowCount: number;
}

/** Moves the part at `partPath` to its table's `detached` directory. The table must be detached. */
export function setPartAside(partPath: string): void {
  const detachedDirectory = join(dirname(partPath), 'detached');
  mkdirSync(detachedDirectory, { recursive: true });
  renameSync(partPath, findUnusedPath(detachedDirectory, `${UNREPORTED_PREFIX}_${basename(partPath)}`));
}

export async function listUnreportedParts(engine: Engine): Promise<CorruptPart[]> {
  if (!engine.isEmbedded) return [];
  const fromClause = `FROM system.detached_parts AS d WHERE d.database = currentDatabase() AND startsWith(d.name, '${UNREPORTED_PREFIX}')`;
  const { data: parts } = await engine.query<{ table: string; name: string; path: string; writeTime: number }>(
    `SELECT table, name, path, toUInt32(modification_time) AS writeTime ${fromClause}`,
  );
  return Promise.all(
    parts.map(async ({ table, name, path, writeTime }) => {
      const { data } = await engine.query<{ rowCount: number }>(`
        SELECT sum(p.rows) AS rowCount FROM system.parts AS p, (SELECT * ${fromClause} AND table = '${table}' AND name = '${name}') AS d
        WHERE p.active AND p.database = d.database AND p.table = d.table AND p.partition_id = d.partition_id
          AND p.level < d.level AND p.min_block_number >= d.min_block_number AND p.max_block_number <= d.max_block_number`);
      const lostRowCount = Math.max(0, (await readRowCount(path)) - data[0]!.rowCount);
      return { table, path, id: `${table}/${name}/${writeTime}`, lostRowCount };
    }),
  );
}

/** Keeps the part's files, so that a user can still salvage rows from them. */
export async function markPartReported({ path }: CorruptPart): Promise<void> {
  const partName = basename(path).replace(/^[^_]+/, REPORTED_PREFIX);
  await rename(path, findUnusedPath(dirname(path), partName)).catch((error: NodeJS.ErrnoException) => {
    // Another process was first.
    if (error.code !== 'ENOENT') throw error;
  });
}

export function removeDetachedPart({ path }: CorruptPart): Promise<void> {
  return rm(path, { recursive: true, force: true });
}

/**
 * A part has at least one row, even if the file that holds the count is the corrupt one. If that file is empty, the disk
 * filled while the part was being written, and so its rows were never acknowledged.
 */
async function readRowCount(partPath: string): Promise<number> {
  const text = await readFile(join(partPath, 'count.txt'), 'utf8').catch(() => undefined);
  if (text === '') return 0;
  return text && /^\d+$/.test(text) ? Math.max(1, Number(text)) : 1;
}

/** Adds the suffix that ClickHouse uses to avoid a collision. */
function findUnusedPath(directory: string, name: string): string {
  let path = join(directory, name);
  for (let attempt = 1; existsSync(path); attempt++) path = join(directory, `${name}_try${attempt}`);
  return path;
}
