import { join } from 'node:path';
import { normalizeCollectorUrl } from '../../export/settings';
import { hashText } from '../../util/ids';
import { ensurePrivateDirectory } from '../../util/state-directory';

/** The command line options, for `parseArgs`. */
export const HOOK_OPTIONS = {
  url: { type: 'string' },
  token: { type: 'string' },
  service: { type: 'string' },
  tag: { type: 'string', multiple: true },
} as const;

export interface HookOptions {
  url?: string;
  token?: string;
  service?: string;
  tag?: string[];
}

/** Returns the path of the hook's state file `name` for the collector at `url`, or undefined if no directory is writable. */
export function getHookStatePath(url: string, name: string): string | undefined {
  const directory = ensurePrivateDirectory('hook', hashText(normalizeCollectorUrl(url)));
  return directory && join(directory, name);
}
