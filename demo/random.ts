import { createHash } from 'node:crypto';

/** The Base58 alphabet. */
const ID_ALPHABET = '123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz';
const ID_RANDOM_LENGTH = 22;

/** A range of integers that includes both bounds. */
export type IntegerRange = readonly [min: number, max: number];

/** A seeded pseudorandom number generator (mulberry32), which makes simulations and tests reproducible. */
export class SeededRandom {
  private state: number;

  constructor(seed: string) {
    this.state = createHash('sha256').update(seed).digest().readInt32LE();
  }

  /** Returns a number in [0, 1). */
  nextFloat(): number {
    this.state = (this.state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(this.state ^ (this.state >>> 15), 1 | this.state);
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed;
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  }

  /** Returns an integer from `min` to `max`, inclusive. */
  nextInteger([min, max]: IntegerRange): number {
    return min + Math.floor(this.nextFloat() * (max - min + 1));
  }

  /** Returns an ID in the format of the Anthropic API: `prefix`, `_01` and random characters. */
  nextId(prefix: string): string {
    let id = `${prefix}_01`;
    for (let index = 0; index < ID_RANDOM_LENGTH; index++) {
      id += ID_ALPHABET[this.nextInteger([0, ID_ALPHABET.length - 1])];
    }
    return id;
  }
}
