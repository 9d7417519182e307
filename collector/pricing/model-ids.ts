// Maps the model IDs of cloud platforms and gateways to the IDs of the price table.
import { BoundedCache } from '../../instrumentation/internal';

/** Everything before "claude", such as "us.anthropic." or a Bedrock ARN. */
const PLATFORM_PREFIX_PATTERN = /^.*[-_./: ](?=claude[-_ ])/;
/** One suffix that does not identify a different model: a context size, a date, a platform version or a mode. */
const SUFFIX_PATTERN =
  /(\[\w+\]|[-@]\d{8}|-\d{4}-\d\d-\d\d|-v\d+(:\d+)?|[-@]latest|(?<=^claude.*)[-@:](default|thinking|think|beta|fast))$/;
/** Captures the version before the family, the family, and the version after the family. */
const CLAUDE_MODEL_PATTERN = /^claude-(\d(?:-\d)?)?-?(opus|sonnet|haiku|fable|mythos)-?(\d(?:-\d)?)?$/;
const UNSAFE_CHARACTER_PATTERN = /[^\w.:@/-]/g;
const MAX_CACHED_MODEL_IDS = 1000;

/** Ends the price key of a model in fast mode. */
export const FAST_MODE_SUFFIX = ' (fast)';

interface ParsedModelId {
  model: string;
  /** Whether the ID had a fast mode suffix. */
  isFast: boolean;
}

const parsedModelIdCache = new BoundedCache<ParsedModelId>(MAX_CACHED_MODEL_IDS);

/** Reduces dated, platform and gateway spellings of a model ID to the ID that the price table uses. */
export function normalizeModelId(modelId: string): string {
  return getParsedModelId(modelId).model;
}

/**
 * Returns the key of a model's rates in the price matrix. Fast mode has a key of its own, so that a call without a
 * known fast mode price is reported as unpriced instead of being priced at the standard rate.
 */
export function getPriceKey(modelId: string, isFast: boolean): string {
  const parsedId = getParsedModelId(modelId);
  return isFast || parsedId.isFast ? parsedId.model + FAST_MODE_SUFFIX : parsedId.model;
}

function getParsedModelId(modelId: string): ParsedModelId {
  let parsedId = parsedModelIdCache.get(modelId);
  if (!parsedId) {
    parsedId = parseModelId(modelId);
    parsedModelIdCache.set(modelId, parsedId);
  }
  return parsedId;
}

function parseModelId(modelId: string): ParsedModelId {
  let model = modelId.toLowerCase().replace(PLATFORM_PREFIX_PATTERN, '');
  let isFast = false;
  let suffixMatch = SUFFIX_PATTERN.exec(model);
  while (suffixMatch) {
    if (suffixMatch[0].endsWith('fast')) isFast = true;
    model = model.slice(0, suffixMatch.index);
    suffixMatch = SUFFIX_PATTERN.exec(model);
  }
  return { model: normalizeClaudeName(model).replace(UNSAFE_CHARACTER_PATTERN, '_'), isFast };
}

/**
 * Puts the version before the family up to generation 3 (claude-3-5-haiku), and after it from generation 4
 * (claude-opus-4-6).
 * Gateways use both orders. Returns `model` unchanged unless it has a family and exactly one version.
 */
function normalizeClaudeName(model: string): string {
  const match = CLAUDE_MODEL_PATTERN.exec(model.replace(/[._ ]/g, '-'));
  if (!match) return model;
  const [, leadingVersion, family, trailingVersion] = match;
  if (leadingVersion && trailingVersion) return model;
  const version = (leadingVersion ?? trailingVersion)?.replace(/-0$/, '');
  if (!version) return model;
  return version < '4' ? `claude-${version}-${family}` : `claude-${family}-${version}`;
}
