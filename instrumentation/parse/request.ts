/* Extracts the endpoint, server address, advisor tool settings and speeds from an Anthropic API request. */
import type { AdvisorSettings, Call } from '../call';
import { asArray, asCount, asIdentifier, asObject, type JsonObject } from '../util/json';

export type Endpoint = 'message' | 'batch-creation' | 'batch-status' | 'batch-results';

/** Does not require /v1, because a gateway's base URL may replace it. The second alternative is Vertex AI's path. */
const MESSAGES_PATH = /\/messages\/?(\?|$)|\/anthropic\/models\/(?!count-tokens)[^/]+:(streamR|r)awPredict/;
const BATCHES_PATH = /\/v1\/messages\/batches(\?|$)/;
const BATCH_STATUS_PATH = /\/v1\/messages\/batches\/[^/?]+(\?|$)/;
const BATCH_RESULTS_PATH = /\/v1\/messages\/batches\/[^/]+\/results(\?|$)/;

const DEFAULT_CACHE_TTL = '5m';
const DEFAULT_SPEED = 'standard';
const DEFAULT_HTTP_PORT = 80;
const DEFAULT_HTTPS_PORT = 443;

/** Returns the endpoint of a request that is relevant to billing, or `undefined` for any other request. */
export function classifyEndpoint(method: string | undefined, url: string): Endpoint | undefined {
  const upperCaseMethod = method?.toUpperCase() ?? 'GET';
  if (upperCaseMethod === 'POST') {
    if (MESSAGES_PATH.test(url)) return 'message';
    if (BATCHES_PATH.test(url)) return 'batch-creation';
  } else if (upperCaseMethod === 'GET') {
    if (BATCH_RESULTS_PATH.test(url)) return 'batch-results';
    if (BATCH_STATUS_PATH.test(url)) return 'batch-status';
  }
  return undefined;
}

/**
 * The advisor tool's state at some point in a conversation. A `tool_removal` block disables the tool but keeps its
 * `settings`, because a later `tool_addition` block can enable the tool again by name.
 */
export interface AdvisorToolState {
  /** Absent if the tool was never defined. */
  settings?: AdvisorSettings;
  isEnabled: boolean;
}

/** Returns the advisor's settings if the tool is defined and enabled. */
export function getEnabledAdvisor({ settings, isEnabled }: AdvisorToolState): AdvisorSettings | undefined {
  return isEnabled ? settings : undefined;
}

/**
 * Returns the advisor tool's state after applying the tool additions and removals in `request.messages`.
 *
 * @param threadState The state after the previous request, if `request` continues a server-side thread.
 */
export function parseAdvisorToolState(request: JsonObject, threadState?: AdvisorToolState): AdvisorToolState {
  const initialSettings = parseAdvisorSettings(asArray(request.tools).find(isAdvisorTool)) ?? threadState?.settings;
  const state: AdvisorToolState = { settings: initialSettings, isEnabled: threadState?.isEnabled ?? true };

  for (const message of asArray(request.messages)) {
    const { role, content } = asObject(message) ?? {};
    if (role === 'system') {
      applyToolChanges(state, asArray(content));
    } else if (role === 'assistant') {
      const compaction = asObject(asArray(content).findLast(isCompactionBlock));
      if (!compaction) continue;
      // A compaction block replaces the messages before it, and lists their tool changes in `tool_changes`.
      state.settings = initialSettings;
      state.isEnabled = true;
      applyToolChanges(state, asArray(compaction.tool_changes));
    }
  }
  return state;
}

/** Updates `state` with each block that defines, adds or removes the advisor tool. */
function applyToolChanges(state: AdvisorToolState, blocks: unknown[]): void {
  for (const block of blocks) {
    const change = asObject(block);
    const tool = asObject(change?.tool);
    if (!change || !tool) continue;
    if (isAdvisorTool(tool.definition)) {
      state.settings = parseAdvisorSettings(tool.definition);
      state.isEnabled = true;
    } else if (tool.name === 'advisor' && tool.type === 'tool_reference') {
      state.isEnabled = change.type === 'tool_addition';
    }
  }
}

function isCompactionBlock(block: unknown): boolean {
  return asObject(block)?.type === 'compaction';
}

function isAdvisorTool(definition: unknown): boolean {
  const type = asObject(definition)?.type;
  return typeof type === 'string' && type.startsWith('advisor_');
}

function parseAdvisorSettings(definition: unknown): AdvisorSettings | undefined {
  const tool = asObject(definition);
  if (!tool) return undefined;
  const caching = asObject(tool.caching);
  return {
    model: asIdentifier(tool.model) ?? '',
    maxUses: asCount(tool.max_uses),
    maxTokens: asCount(tool.max_tokens),
    caching: caching ? (asIdentifier(caching.ttl) ?? DEFAULT_CACHE_TTL) : 'off',
  };
}

/**
 * Returns the `speed` that a request sets for its model and then for each of its fallback models, or `undefined` if the
 * request has no `fallbacks`. A fallback without a `speed` inherits the request's.
 */
export function parseAttemptSpeeds({ speed, fallbacks }: JsonObject): string[] | undefined {
  if (!fallbacks) return undefined;
  const requestSpeed = asIdentifier(speed) ?? DEFAULT_SPEED;
  const fallbackSpeeds = asArray(fallbacks).map((fallback) => {
    const fallbackSpeed = asObject(fallback)?.speed;
    if (fallbackSpeed === undefined) return requestSpeed;
    return asIdentifier(fallbackSpeed) ?? DEFAULT_SPEED;
  });
  return [requestSpeed, ...fallbackSpeeds];
}

/** Returns the hostname and port of `url`, or `undefined` if `url` is invalid. */
export function parseServerAddress(url: string | undefined): Call['server'] {
  const { hostname, port, protocol } = URL.parse(url ?? '') ?? {};
  if (!hostname) return undefined;
  const defaultPort = protocol === 'http:' ? DEFAULT_HTTP_PORT : DEFAULT_HTTPS_PORT;
  return { address: hostname, port: Number(port) || defaultPort };
}
