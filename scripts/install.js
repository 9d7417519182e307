import { execSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/**
 * Runs `npm ci` in `directory`, unless its package-lock.json is unchanged since this function last installed there.
 * npm's output goes to stderr.
 *
 * @returns Whether `npm ci` ran.
 */
export function installIfStale(directory, npmFlags = '') {
  const lockfileText = readFileSync(join(directory, 'package-lock.json'), 'utf8');
  const installedLockfilePath = join(directory, 'node_modules', '.installed-lock');
  if (existsSync(installedLockfilePath) && readFileSync(installedLockfilePath, 'utf8') === lockfileText) return false;
  execSync(`npm ci --include=dev --no-audit --no-fund --loglevel=error ${npmFlags}`, {
    cwd: directory,
    stdio: ['ignore', 2, 2],
  });
  writeFileSync(installedLockfilePath, lockfileText);
  return true;
}
