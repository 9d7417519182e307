/* Runs statements on chdb sessions. */
import { randomUUID } from 'node:crypto';
import { open, unlink, type FileHandle } from 'node:fs/promises';
import { join } from 'node:path';
import type { ChdbResult, Session } from 'chdb';

export function runStatement(session: Session, sql: string, format: string): Promise<ChdbResult> {
  return session.queryAsync(sql, { format }).catch(async (error: unknown) => {
    // A failed statement keeps references to its tables until the session runs another statement. Until then,
    // PartGuard cannot detach those tables to repair them.
    await session.queryAsync('SELECT 1');
    throw error;
  });
}

/**
 * Opens an unlinked file in the session's directory. Pass it to ClickHouse as /dev/fd/N, which also keeps "{" or "*" in
 * the directory's path from being a glob pattern. On macOS ClickHouse then shares the descriptor's offset, so use
 * positional reads and writes.
 */
export async function openTempFile(session: Session): Promise<FileHandle> {
  const path = join(session.path, `rows-${randomUUID()}`);
  const file = await open(path, 'w+', 0o600);
  try {
    await unlink(path);
    return file;
  } catch (error) {
    await file.close();
    throw error;
  }
}
