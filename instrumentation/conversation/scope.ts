/* Propagates the conversation id, tags and budget from `withConversation` and `withTags` to the calls inside them. */
import { AsyncLocalStorage } from 'node:async_hooks';
import { mergeTags, NO_TAGS, parseKeyValueList, type Tags } from '../tags';
import { BoundedCache } from '../util/bounded-cache';
import { getCrossVersionValue, getSingleton, type SharedScope } from '../util/global-state';
import { Budget, type BudgetCounters, type BudgetOptions } from './budget';

const BUDGET_CACHE_SIZE = 10_000;
const BUDGET_LIMIT_NAMES = ['maxConsultations', 'maxAdvisorTokens'] as const;

export interface ConversationOptions extends BudgetOptions {
  id: string;
  /** The name of the subagent that makes these calls on behalf of the conversation. */
  subagent?: string;
  tags?: TagValues;
}

/** A value of `undefined` removes a tag that an outer scope has set. */
export type TagValues = Record<string, string | number | boolean | undefined>;

/** The conversation that a call belongs to. */
export interface ConversationScope {
  /** If absent, the conversation id is inferred from the request. */
  id?: string;
  subagent?: string;
  budget?: Pick<Budget, 'checkRequest' | 'recordSteps'>;
}

const scopeStorage = getCrossVersionValue('scopes', () => new AsyncLocalStorage());
const countersByConversationId = getSingleton(
  'budget-counters',
  () => new BoundedCache<BudgetCounters>(BUDGET_CACHE_SIZE),
);
const tagStorage = getCrossVersionValue('tag-scopes', () => new AsyncLocalStorage<Tags>());

/** The last value of ADVISORSCOPE_TAGS that was parsed, and the result. */
let environmentTagsCache: { source?: string; tags: Tags } = { source: undefined, tags: NO_TAGS };

/** Returns the tags of the innermost `withTags`, or else those of ADVISORSCOPE_TAGS. */
export function getCurrentTags(): Tags {
  return tagStorage.getStore() ?? getEnvironmentTags();
}

function getEnvironmentTags(): Tags {
  const source = process.env.ADVISORSCOPE_TAGS;
  if (source !== environmentTagsCache.source) {
    environmentTagsCache = { source, tags: mergeTags(NO_TAGS, parseKeyValueList(source)) };
  }
  return environmentTagsCache.tags;
}

/** Adds `tags` to every call that starts inside `fn`, at any depth. For each key, the innermost value applies. */
export function withTags<T>(tags: TagValues, fn: () => T): T {
  return tagStorage.run(mergeTags(getCurrentTags(), Object.entries(tags ?? {})), fn);
}

/** Returns the scope of the innermost `withConversation`, or else a scope with the id in ADVISORSCOPE_CONVERSATION. */
export function getCurrentScope(): ConversationScope | undefined {
  const sharedScope = scopeStorage.getStore();
  if (sharedScope) return fromSharedScope(sharedScope);
  const id = process.env.ADVISORSCOPE_CONVERSATION;
  return id ? { id } : undefined;
}

/**
 * Applies a conversation's id, tags and budget to every call that starts inside `fn`, at any depth. A nested scope with
 * the same id and no limits of its own inherits the outer budget.
 *
 * @param conversation The conversation id, or options that include it.
 * @throws TypeError if the id is not a non-empty string, or a limit is not a number of 0 or more.
 */
export function withConversation<T>(conversation: string | ConversationOptions, fn: () => T): T {
  const options = typeof conversation === 'string' ? { id: conversation } : conversation;
  const { id, subagent, tags } = options;
  if (typeof id !== 'string' || id === '') {
    const actual = id === '' ? 'an empty string' : typeof id;
    throw new TypeError(`withConversation: id must be a non-empty string, got ${actual}.`);
  }

  const outerScope = getCurrentScope();
  const inheritedBudget = outerScope?.id === id ? outerScope.budget : undefined;
  const budget = createBudget(options) ?? inheritedBudget;
  return scopeStorage.run(toSharedScope({ id, subagent, budget }), tags ? () => withTags(tags, fn) : fn);
}

/** Converts to the member names that all versions of this package share. */
function toSharedScope({ id, subagent, budget }: ConversationScope): SharedScope {
  return {
    id,
    subagent,
    budget: budget && {
      refusal: (request) => budget.checkRequest(request),
      spend: (steps) => budget.recordSteps(steps),
    },
  };
}

function fromSharedScope({ id, subagent, budget }: SharedScope): ConversationScope {
  return {
    id,
    subagent,
    budget: budget && {
      checkRequest: (request) => budget.refusal(request),
      recordSteps: (steps) => budget.spend(steps),
    },
  };
}

/**
 * Returns a budget that continues the counters of conversation `options.id`, or `undefined` if `options` sets no limit.
 *
 * @throws TypeError if a limit is not a number of 0 or more.
 */
export function createBudget(options: ConversationOptions): Budget | undefined {
  const limitNames = BUDGET_LIMIT_NAMES.filter((name) => options[name] !== undefined);
  if (limitNames.length === 0) return undefined;
  for (const name of limitNames) validateLimit(name, options[name]);

  const counters = countersByConversationId.get(options.id) ?? {
    conversationId: options.id,
    consultations: 0,
    advisorTokens: 0,
    hasNotified: false,
  };
  // Also set for existing counters, because the cache evicts the entries that were least recently written.
  countersByConversationId.set(options.id, counters);
  return new Budget(options, counters);
}

function validateLimit(name: string, limit: unknown): void {
  if (typeof limit === 'number' && limit >= 0) return;
  const actual = typeof limit === 'number' ? limit : typeof limit;
  throw new TypeError(`${name} must be a number greater than or equal to 0, got ${actual}.`);
}
