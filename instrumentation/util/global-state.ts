/*
 * A process may load several copies of this package: ESM and CommonJS, or two versions. They share state through
 * properties of `globalThis`.
 */
import type { AsyncLocalStorage } from 'node:async_hooks';
import type { CallStep } from '../call';
import type { Tags } from '../tags';
import type { JsonObject } from './json';

/**
 * Copies of one version call each other's singletons by member name. Increment this after a release with any change to
 * the members of `Runtime`, `Recorder`, `OpenCall`, `RetryWindow`, the budget counters or the types that they take.
 * Version 1 has no version in its keys.
 */
const SINGLETON_VERSION = 2;

/** The values that copies of every version share. Released versions rely on these names: never change them. */
interface CrossVersionValues {
  /** Set by the first copy that runs `patchSdkOnLoad`. */
  'module-hook': true;
  /** The SDK requests in progress, by their options object. */
  'sdk-requests': Map<object, { attempts: number } | undefined>;
  scopes: AsyncLocalStorage<SharedScope>;
  /** The tags of `withTags`. */
  'tag-scopes': AsyncLocalStorage<Tags>;
}

/** The scope of `withConversation`. One version of the package may open it while another records its calls. */
export interface SharedScope {
  id?: string;
  subagent?: string;
  budget?: {
    /** Returns the error with which to reject `request`, if any. */
    refusal(request: JsonObject): Error | undefined;
    /** Counts the `consultation.outcome` and `tokens` of `steps`. Returns whether the budget is exceeded. */
    spend(steps: CallStep[]): boolean;
  };
}

/** The members of a version 1 runtime that later versions call. `addSpan` takes a span in `SPAN_FORMAT`. */
interface Version1Runtime {
  sink(): { addSpan(span: object): void } | undefined;
  flush(): Promise<void>;
}

const globals = globalThis as unknown as Record<symbol, unknown>;

/** Returns the value that all copies with this `SINGLETON_VERSION` share under `name`. */
export function getSingleton<T>(name: string, create: () => T): T {
  return getGlobalValue(`advisorscope.v${SINGLETON_VERSION}.${name}`, create);
}

/** Returns the value that copies of all versions share under `name`. */
export function getCrossVersionValue<Name extends keyof CrossVersionValues>(
  name: Name,
  create: () => CrossVersionValues[Name],
): CrossVersionValues[Name] {
  return getGlobalValue(`advisorscope.${name}`, create);
}

/** If a version 1 copy patched the SDK first, its runtime exports the calls, so `flush` and `recordResult` need it. */
export function findVersion1Runtime(): Version1Runtime | undefined {
  return globals[Symbol.for('advisorscope.runtime')] as Version1Runtime | undefined;
}

function getGlobalValue<T>(key: string, create: () => T): T {
  const symbol = Symbol.for(key);
  if (globals[symbol] === undefined) Object.defineProperty(globalThis, symbol, { value: create() });
  return globals[symbol] as T;
}
