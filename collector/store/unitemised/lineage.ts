/*
 * Parses the `lineage` column of a session total. A forked or resumed Claude Code session starts with the total of the
 * session that it continues, and the lineage is the space-separated list of tokens by which that session is found.
 */
import { LINEAGE_PREFIX } from '../../../instrumentation/internal';

export interface Lineage {
  /** When the original session started, as epoch milliseconds in decimal. A session shares it with all its forks. */
  startTime?: string;
  /** Set if the session is a fork: the ID of its parent session, or an empty string if that is unknown. */
  parentId?: string;
  /** A hash of each model's token counts in this total. */
  usageHashes: string[];
  /** Hashes of the token counts before this run's calls. They equal usage hashes of the total that the run continued. */
  previousUsageHashes: string[];
}

/** A SQL expression for the array of lineage tokens of a `step_log` row. */
export const LINEAGE_TOKENS_SQL = "splitByChar(' ', lineage)";

export function parseLineage(lineage: string): Lineage {
  const tokens = lineage.split(' ');
  const listValues = (prefix: string): string[] =>
    tokens.filter((token) => token.startsWith(prefix)).map((token) => token.slice(prefix.length));
  return {
    startTime: listValues(LINEAGE_PREFIX.start)[0],
    parentId: listValues(LINEAGE_PREFIX.fork)[0],
    usageHashes: listValues(LINEAGE_PREFIX.at),
    previousUsageHashes: listValues(LINEAGE_PREFIX.from),
  };
}

/** Returns the tokens of which a total has at least one if it may be a parent, a fork or a sibling of this lineage. */
export function listRelatedTokens({ startTime, usageHashes, previousUsageHashes }: Lineage): string[] {
  return [
    ...(startTime === undefined ? [] : [LINEAGE_PREFIX.start + startTime]),
    ...usageHashes.map((hash) => LINEAGE_PREFIX.from + hash),
    ...previousUsageHashes.map((hash) => LINEAGE_PREFIX.at + hash),
  ];
}
