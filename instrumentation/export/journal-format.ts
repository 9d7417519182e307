/*
 * A journal file is JSON Lines. `[key, entry]` adds or replaces the entry of a key, and `[key]` removes it.
 * Files outlive an upgrade, and the agent and the collector that share them may be of different versions.
 */
import { mapCallLabels, type Attributes } from '../attributes';
import type { AdvisorSettings, Call, CallStep, Consultation, ResponseSummary, Tokens } from '../call';
import { asObject } from '../util/json';
import { fromStored, toStored, type StoredFormat } from '../util/stored-format';
import { runIgnoringErrors } from '../util/warnings';
import type { SpanData } from './span-builder';

/** A call or a span that has not been exported yet, with the resource attributes of the process that recorded it. */
export type JournalEntry = { resource: Attributes } & (
  { call: Call; span?: undefined } | { span: SpanData; call?: undefined }
);

const TOKENS_FORMAT: StoredFormat<Tokens> = {
  input: 'input',
  output: 'output',
  cacheRead: 'cacheRead',
  cacheWrite5m: 'cacheWrite5m',
  cacheWrite1h: 'cacheWrite1h',
};

const CONSULTATION_FORMAT: StoredFormat<Consultation> = {
  id: 'id',
  outcome: 'outcome',
  failed: 'failed',
  redacted: 'redacted',
  pause: ['pause', { start: 'start', end: 'end' }],
};

export const STEP_FORMAT: StoredFormat<CallStep> = {
  kind: 'kind',
  model: 'model',
  tokens: ['tokens', TOKENS_FORMAT],
  unbilled: 'unbilled',
  resumes: 'resumes',
  hasSummedPrompts: 'summed',
  speed: 'speed',
  consultation: ['consultation', CONSULTATION_FORMAT],
};

const RESPONSE_FORMAT: StoredFormat<ResponseSummary> = {
  id: 'id',
  model: 'model',
  status: 'status',
  error: 'error',
  stopReason: 'stopReason',
  serviceTier: 'serviceTier',
  speed: 'speed',
  geography: 'geography',
  webSearchCount: 'webSearches',
  steps: ['steps', STEP_FORMAT],
};

export const ADVISOR_SETTINGS_FORMAT: StoredFormat<AdvisorSettings> = {
  model: 'model',
  maxUses: 'maxUses',
  maxTokens: 'maxTokens',
  caching: 'caching',
};

export const CALL_FORMAT: StoredFormat<Call> = {
  response: ['reply', RESPONSE_FORMAT],
  source: 'source',
  startTime: 'start',
  endTime: 'end',
  timeEstimated: 'timeEstimated',
  firstChunkTime: 'firstChunk',
  fallbackId: 'standIn',
  requestModel: 'requestModel',
  server: ['server', { address: 'address', port: 'port' }],
  tags: 'tags',
  advisorEnabledUnknown: 'offerUnknown',
  isForkCopy: 'copied',
  lineage: 'lineage',
  platform: 'platform',
  ...mapCallLabels(({ journalKey }) => journalKey),
  attemptCount: 'attempts',
  advisor: ['advisor', ADVISOR_SETTINGS_FORMAT],
  conversation: ['conversation', { id: 'id', inferred: 'inferred' }],
  turn: 'turn',
  userTurn: 'userTurn',
  overBudget: 'overBudget',
  parent: ['parent', { traceId: 'traceId', spanId: 'spanId', isCallSpan: 'isCallSpan' }],
};

export const SPAN_FORMAT: StoredFormat<SpanData> = {
  name: 'name',
  start: 'start',
  end: 'end',
  failed: 'failed',
  attributes: 'attributes',
  finishReason: 'finishReason',
};

const ENTRY_FORMAT: StoredFormat<{ resource: Attributes; call?: Call; span?: SpanData }> = {
  resource: 'resource',
  call: ['call', CALL_FORMAT],
  span: ['span', SPAN_FORMAT],
};

/** A process has one resource object, so it is serialized once. */
const serializedResources = new WeakMap<Attributes, string>();

/** Returns the line that stores `entry` under `key`. `key` must need no escaping in JSON. */
export function encodeEntryLine(key: string, { resource, call, span }: JournalEntry): string {
  if (!serializedResources.has(resource)) serializedResources.set(resource, JSON.stringify(resource));
  const payload = call
    ? `"call":${JSON.stringify(toStored(call, CALL_FORMAT))}`
    : `"span":${JSON.stringify(toStored(span, SPAN_FORMAT))}`;
  return `["${key}",{"resource":${serializedResources.get(resource)},${payload}}]\n`;
}

/** Returns the line that removes the entry of `key`. */
export function encodeRemovalLine(key: string): string {
  return `${JSON.stringify([key])}\n`;
}

/** Returns the entries that a file still holds after its last line. A line that a crash truncated is skipped. */
export function decodeEntries(fileContent: string): JournalEntry[] {
  const storedByKey = new Map<unknown, unknown>();
  for (const line of fileContent.split('\n')) {
    if (line === '') continue;
    runIgnoringErrors(() => {
      const [key, stored] = JSON.parse(line) as unknown[];
      storedByKey.set(key, stored);
    });
  }
  return [...storedByKey.values()]
    .map((stored) => fromStored(asObject(stored) ?? {}, ENTRY_FORMAT))
    .filter((entry): entry is JournalEntry => Boolean(entry.call?.response ?? entry.span));
}
