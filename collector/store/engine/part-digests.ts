/*
 * Remembers which parts have passed CHECK TABLE with their present metadata files. ClickHouse loads a part's row count
 * and partition bounds without verifying their checksums, so a corrupt one hides rows and causes no error. Checking every
 * part at each start would read the whole store.
 *
 * The file is only a cache: without it, every part is checked.
 */
import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const CACHE_FILE_NAME = 'checked-parts.txt';
/** checksums.txt makes the digest unique to the part. */
const METADATA_FILE_PATTERN = /^(checksums\.txt|count\.txt|partition\.dat|minmax_.*\.idx)$/;

/** Returns undefined if the part cannot be read, for example because ClickHouse has just removed it. */
export function computePartDigest(partPath: string): string | undefined {
  try {
    const hash = createHash('sha256');
    const fileNames = readdirSync(partPath).filter((name) => METADATA_FILE_PATTERN.test(name));
    for (const name of fileNames.toSorted()) hash.update(readFileSync(join(partPath, name)));
    return hash.digest('hex');
  } catch {
    return undefined;
  }
}

export function readCheckedDigests(directory: string): Set<string> {
  try {
    return new Set(readFileSync(join(directory, CACHE_FILE_NAME), 'utf8').split('\n'));
  } catch {
    return new Set();
  }
}

export function writeCheckedDigests(directory: string, digests: Array<string | undefined>): void {
  try {
    writeFileSync(join(directory, CACHE_FILE_NAME), digests.join('\n'));
  } catch {
    // A store on a full disk must still open.
  }
}
