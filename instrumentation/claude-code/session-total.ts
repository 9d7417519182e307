/*
 * A session total is Claude Code's own running count of tokens for each model. It includes requests that the transcript
 * has no line for, such as compaction. The store counts the excess over the recorded calls as unitemised usage.
 *
 * A session total is exported in the shape of a `Call`: it has one step for each model, and `lineage` is set.
 */
import { ADVISOR_KIND, type Call, type CallStep, type Tokens } from '../call';
import { STEP_FORMAT } from '../export/journal-format';
import { hashText } from '../util/ids';
import { asArray, asCount, asIdentifier, asObject, type JsonObject } from '../util/json';
import { toStored } from '../util/stored-format';

/** The `kind` of a session total's steps. The values are public and stored. */
export const SESSION_TOTAL_KIND = {
  /** The line does not show which role the model had. */
  unknown: 'tally',
  executor: 'tally_executor',
  advisor: 'tally_advisor',
  /** The model's total before the run that reports it. */
  before: 'tally_before',
};

/**
 * A forked session's total starts from its parent's, so the store has to find that parent. `Call.lineage` is a
 * space-separated list of tokens for that purpose, with these prefixes. The values are public and stored.
 */
export const LINEAGE_PREFIX = {
  /** The session's start time, which its forks share. */
  start: 'start:',
  /** The parent's session id, or nothing if it is unknown. */
  fork: 'fork:',
  /** A hash of one model's current counts. */
  at: 'at:',
  /** A hash of one model's counts before this run's calls. It equals an `at:` hash of the parent. */
  from: 'from:',
};

/** Keeps `lineage` within the collector's limit on the length of an attribute. */
const MAX_HASHED_MODELS = 12;

interface TokenCounts {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite: number;
}

/** One entry of the line's `modelUsage`. */
interface ModelTotal {
  model: string;
  entry: JsonObject;
  counts: TokenCounts;
}

/**
 * Parses a `cost-state` or `result` line. Returns undefined if it has no session id or no usage.
 * @param parentSessionId Undefined if the session is not a fork, and empty if its parent is unknown.
 */
export function parseSessionTotalLine(
  line: JsonObject,
  parentSessionId: string | undefined,
): Omit<Call, 'startTime' | 'endTime'> | undefined {
  const sessionId = asIdentifier(line.sessionId ?? line.session_id);
  const modelTotals = parseModelTotals(line);
  if (sessionId === undefined || modelTotals.length === 0) return undefined;

  // The top-level usage covers the main agent's calls in this run, so its model has a total that is at least as large.
  const runCounts = parseRunCounts(asObject(line.usage));
  const mainAgentCandidates = Object.values(runCounts).some(Boolean)
    ? modelTotals.filter(({ counts }) => Object.values(subtractCounts(counts, runCounts)).every((count) => count >= 0))
    : [];
  const mainAgentModel = mainAgentCandidates.length === 1 ? mainAgentCandidates[0]!.model : undefined;
  const steps = buildSteps(line, modelTotals, mainAgentModel);

  const lineageTokens: string[] = [];
  if (line.startTime !== undefined) lineageTokens.push(LINEAGE_PREFIX.start + Number(line.startTime));
  if (parentSessionId !== undefined) lineageTokens.push(LINEAGE_PREFIX.fork + parentSessionId);
  for (const { model, counts } of modelTotals.slice(0, MAX_HASHED_MODELS)) {
    lineageTokens.push(LINEAGE_PREFIX.at + hashCounts(model, counts));
  }
  for (const { model, counts } of mainAgentCandidates.slice(0, MAX_HASHED_MODELS)) {
    lineageTokens.push(LINEAGE_PREFIX.from + hashCounts(model, subtractCounts(counts, runCounts)));
  }

  const webSearchCount = modelTotals.reduce((sum, { entry }) => sum + getCount(entry, 'webSearchRequests'), 0);
  return {
    response: { model: '', status: 'complete', webSearchCount, steps },
    source: 'transcript',
    client: 'claude-code',
    // The store deduplicates by this id, so the hashed text must not change between versions.
    fallbackId: hashText(JSON.stringify([sessionId, line.type, steps.map((step) => toStored(step, STEP_FORMAT))])),
    conversation: { id: sessionId, inferred: false },
    lineage: lineageTokens.join(' '),
  };
}

function parseModelTotals(line: JsonObject): ModelTotal[] {
  return Object.entries(asObject(line.modelUsage) ?? {}).flatMap(([name, value]) => {
    const model = asIdentifier(name);
    const entry = asObject(value);
    return model && entry ? { model, entry, counts: parseEntryCounts(entry) } : [];
  });
}

function buildSteps(line: JsonObject, modelTotals: ModelTotal[], mainAgentModel: string | undefined): CallStep[] {
  const advisorModels = asArray(asObject(line.usage)?.iterations)
    .map(asObject)
    .filter((iteration) => iteration?.type === ADVISOR_KIND)
    .map((iteration) => iteration?.model);
  const getKind = (model: string): string => {
    const isExecutor = model === mainAgentModel;
    if (isExecutor === advisorModels.includes(model)) return SESSION_TOTAL_KIND.unknown;
    return isExecutor ? SESSION_TOTAL_KIND.executor : SESSION_TOTAL_KIND.advisor;
  };
  const steps = modelTotals.map(({ model, entry }) => ({ kind: getKind(model), model, tokens: toTokens(entry) }));

  const runEntries = asObject(line.model_usage_since_last_result);
  if (!runEntries) return steps;
  const stepsBeforeRun = modelTotals.map(({ model, entry }) => ({
    kind: SESSION_TOTAL_KIND.before,
    model,
    tokens: toTokens(entry, asObject(runEntries[model])),
  }));
  return [...steps, ...stepsBeforeRun];
}

/** Converts an entry of `modelUsage`, minus `subtractedEntry` if that is given. */
function toTokens(entry: JsonObject, subtractedEntry?: JsonObject): Tokens {
  const getDifference = (key: string): number => Math.max(0, getCount(entry, key) - getCount(subtractedEntry, key));
  const cacheWrite = getDifference('cacheCreationInputTokens');
  const cacheWrite1h = Math.min(cacheWrite, getDifference('cacheCreationEphemeral1hInputTokens'));
  return {
    input: getDifference('inputTokens'),
    output: getDifference('outputTokens'),
    cacheRead: getDifference('cacheReadInputTokens'),
    cacheWrite5m: cacheWrite - cacheWrite1h,
    cacheWrite1h,
  };
}

function parseEntryCounts(entry: JsonObject): TokenCounts {
  const { input, output, cacheRead, cacheWrite5m, cacheWrite1h } = toTokens(entry);
  return { input, output, cacheRead, cacheWrite: cacheWrite5m + cacheWrite1h };
}

function parseRunCounts(usage: JsonObject | undefined): TokenCounts {
  return {
    input: getCount(usage, 'input_tokens'),
    output: getCount(usage, 'output_tokens'),
    cacheRead: getCount(usage, 'cache_read_input_tokens'),
    cacheWrite: getCount(usage, 'cache_creation_input_tokens'),
  };
}

function getCount(source: JsonObject | undefined, key: string): number {
  return asCount(source?.[key]) ?? 0;
}

function subtractCounts(total: TokenCounts, part: TokenCounts): TokenCounts {
  return {
    input: total.input - part.input,
    output: total.output - part.output,
    cacheRead: total.cacheRead - part.cacheRead,
    cacheWrite: total.cacheWrite - part.cacheWrite,
  };
}

/** Stored lineage tokens are compared with new ones, so the hashed text must not change between versions. */
function hashCounts(model: string, { input, output, cacheRead, cacheWrite }: TokenCounts): string {
  return hashText(`${model} ${input},${output},${cacheRead},${cacheWrite}`).slice(0, 12);
}
