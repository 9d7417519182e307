// Finds the files to import.
import { readdirSync, realpathSync, statSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { getErrorMessage, UserError } from '../../common/errors';
import type { FileStatus } from '../../instrumentation/internal';

const IMPORTABLE_EXTENSION_PATTERN = /\.(jsonl?|ndjson|sse)(\.gz)?$/i;

/** Its `path` is absolute, with symbolic links resolved. */
export interface SourceFile extends FileStatus {
  /** Whether the user named this file, as opposed to a directory that contains it. */
  isExplicit: boolean;
}

/** Returns the directories in which Claude Code may store transcripts. They need not exist. */
export function listTranscriptDirectories(): string[] {
  const configuredDirectories = process.env.CLAUDE_CONFIG_DIR?.split(',').map((directory) => directory.trim());
  const xdgConfigDirectory = process.env.XDG_CONFIG_HOME || join(homedir(), '.config');
  const defaultDirectories = [join(homedir(), '.claude'), join(xdgConfigDirectory, 'claude')];
  return (configuredDirectories ?? defaultDirectories).map((directory) => join(directory, 'projects'));
}

/**
 * Returns each file in `paths`, and each file with an importable extension below a directory in `paths`.
 * @param shouldSkipInvalidPaths Whether to skip an element of `paths` that is missing or unreadable, instead
 * of throwing.
 * @param onError Called for an unreadable entry below a directory. The search continues.
 */
export async function findFiles(
  paths: string[],
  shouldSkipInvalidPaths: boolean,
  onError: (message: string) => void,
): Promise<SourceFile[]> {
  const fileByRealPath = new Map<string, SourceFile>();
  // Symbolic links can form cycles.
  const visitedDirectories = new Set<string>();

  const visitPath = async (path: string, isExplicit: boolean): Promise<void> => {
    const realPath = realpathSync.native(path);
    const stats = statSync(path);
    if (stats.isFile()) {
      if (isExplicit || IMPORTABLE_EXTENSION_PATTERN.test(path)) {
        fileByRealPath.set(realPath, { path: realPath, size: stats.size, modifiedTime: stats.mtimeMs, isExplicit });
      }
    } else if (stats.isDirectory()) {
      if (visitedDirectories.has(realPath)) return;
      visitedDirectories.add(realPath);
      for (const entryName of readdirSync(realPath).toSorted()) {
        await visitPath(join(realPath, entryName), false).catch((error: unknown) => onError(getErrorMessage(error)));
      }
    } else if (isExplicit) {
      throw new Error('the path is not a regular file or a directory');
    }
  };

  for (const path of paths) {
    await visitPath(path, true).catch((error: NodeJS.ErrnoException) => {
      if (shouldSkipInvalidPaths) return;
      const reason = error.code === 'ENOENT' ? 'there is no such file or directory' : error.message;
      throw new UserError(`Cannot import ${path}: ${reason}.`);
    });
  }
  return [...fileByRealPath.values()];
}
