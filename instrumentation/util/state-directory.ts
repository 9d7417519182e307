/* Locates and creates the directories for state that outlives a process, such as journals and batch metadata. */
import { accessSync, chmodSync, constants, lstatSync, mkdirSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join } from 'node:path';
import { runIgnoringErrors } from './warnings';

const OWNER_ONLY_MODE = 0o700;

/**
 * Returns the candidate root directories in order of preference: only ADVISORSCOPE_STATE if it is set, and otherwise
 * the XDG state directory followed by a per-user temporary directory.
 */
export function listStateRoots(): string[] {
  const { ADVISORSCOPE_STATE, XDG_STATE_HOME } = process.env;
  if (ADVISORSCOPE_STATE) return [ADVISORSCOPE_STATE];

  // `homedir` throws if the user has no home directory.
  const xdgRoot = runIgnoringErrors(() => join(XDG_STATE_HOME || join(homedir(), '.local', 'state'), 'advisorscope'));
  const temporaryRoot = join(tmpdir(), `advisorscope-state-${process.getuid?.() ?? 'user'}`);
  return xdgRoot ? [xdgRoot, temporaryRoot] : [temporaryRoot];
}

/** Check this before trusting `path`: under a shared temporary directory, another user may have created it first. */
export function isOwnedByCurrentUser(path: string): boolean {
  return runIgnoringErrors(() => lstatSync(path).uid === (process.getuid?.() ?? 0)) ?? false;
}

/**
 * Creates `<root>/<directoryName>/<...subdirectoryNames>` under the first usable state root, accessible only to the
 * current user.
 *
 * @returns The path, or `undefined` if no state root is writable.
 */
export function ensurePrivateDirectory(directoryName: string, ...subdirectoryNames: string[]): string | undefined {
  for (const root of listStateRoots()) {
    const path = runIgnoringErrors(() => createPrivateDirectory(join(root, directoryName), subdirectoryNames));
    if (path) return path;
  }
  return undefined;
}

/** Returns `undefined` if another user owns `baseDirectory`. Throws if the directory cannot be created or written. */
function createPrivateDirectory(baseDirectory: string, subdirectoryNames: string[]): string | undefined {
  const path = join(baseDirectory, ...subdirectoryNames);
  mkdirSync(path, { recursive: true, mode: OWNER_ONLY_MODE });
  if (!isOwnedByCurrentUser(baseDirectory)) return undefined;
  chmodSync(baseDirectory, OWNER_ONLY_MODE);
  accessSync(path, constants.W_OK);
  return path;
}
