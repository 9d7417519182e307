import { createHash, randomBytes } from 'node:crypto';

const RANDOM_POOL_BYTES = 2048;
const HASH_HEX_LENGTH = 32;

/** Unused random hex digits, generated in bulk because a `randomBytes` call costs as much as building a span. */
let randomHexPool = '';

/** Returns `byteCount` random bytes as a hex string. */
export function generateRandomId(byteCount: number): string {
  const hexLength = byteCount * 2;
  if (randomHexPool.length < hexLength) randomHexPool = randomBytes(RANDOM_POOL_BYTES).toString('hex');
  const id = randomHexPool.slice(0, hexLength);
  randomHexPool = randomHexPool.slice(hexLength);
  return id;
}

/**
 * Returns a truncated SHA-256 hash in hex. Two sources, such as the SDK and the proxy, can derive the same id from a
 * header, a path or a user's identifier without storing that value.
 */
export function hashText(text: string): string {
  return createHash('sha256').update(text).digest('hex').slice(0, HASH_HEX_LENGTH);
}
