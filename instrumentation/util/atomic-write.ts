// Writes a file under a temporary name and then renames it, so that a reader never sees partial content.
// The temporary file is deleted if the write fails.
import { renameSync, rmSync, writeFileSync } from 'node:fs';
import { runIgnoringErrors } from './warnings';

interface AtomicWriteOptions {
  /** By default, only the current user can read the file. */
  mode?: number;
  /** Must be in the same file system as the destination. */
  tempPath?: string;
}

export function writeFileAtomically(path: string, content: string, options: AtomicWriteOptions = {}): void {
  const { mode = 0o600, tempPath = getTempPath(path) } = options;
  try {
    writeFileSync(tempPath, content, { mode });
    renameSync(tempPath, path);
  } catch (error) {
    deleteTempFile(tempPath);
    throw error;
  }
}

/** For content that does not fit in memory. `writeContent` creates the file at `tempPath`. */
export async function createFileAtomically(
  path: string,
  writeContent: (tempPath: string) => Promise<void>,
): Promise<void> {
  const tempPath = getTempPath(path);
  try {
    await writeContent(tempPath);
    renameSync(tempPath, path);
  } catch (error) {
    deleteTempFile(tempPath);
    throw error;
  }
}

function getTempPath(path: string): string {
  return `${path}.${process.pid}.partial`;
}

function deleteTempFile(tempPath: string): void {
  runIgnoringErrors(() => rmSync(tempPath));
}
