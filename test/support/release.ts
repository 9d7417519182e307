import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { CACHE_DIRECTORY, ROOT } from './paths';

/** The commit that released each version of the storage format. */
const RELEASE_COMMITS = { 1: '3635336', 2: '8251b0b', 3: 'a7d7b84' };

/** Builds the release that writes `formatVersion` from the Git history unless it is cached, and returns its directory. */
export function buildRelease(formatVersion: keyof typeof RELEASE_COMMITS) {
  const releaseDirectory = join(CACHE_DIRECTORY, `release-${formatVersion}`);
  if (existsSync(releaseDirectory)) return releaseDirectory;

  const buildDirectory = `${releaseDirectory}.${process.pid}`;
  mkdirSync(buildDirectory, { recursive: true });
  const archive = execFileSync('git', ['archive', RELEASE_COMMITS[formatVersion]], { cwd: ROOT, maxBuffer: 1e9 });
  execFileSync('tar', ['-x', '-C', buildDirectory], { input: archive });
  symlinkSync(join(ROOT, 'node_modules'), join(buildDirectory, 'node_modules'));
  execFileSync(process.execPath, ['scripts/build.js'], { cwd: buildDirectory });

  // Another test process may have built the same release concurrently.
  if (existsSync(releaseDirectory)) rmSync(buildDirectory, { recursive: true });
  else renameSync(buildDirectory, releaseDirectory);
  return releaseDirectory;
}
