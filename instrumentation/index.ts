/* The public API of the instrumentation package. */
import type { Tracer, TracerProvider } from '@opentelemetry/api';
import { SCOPE_NAME } from './attributes';
import { getCurrentScope } from './conversation/scope';
import { SPAN_FORMAT } from './export/journal-format';
import { isExportDisabled } from './export/settings';
import { buildResultSpan, type SpanData } from './export/span-builder';
import { version } from './package.json';
import { wrapFetch } from './patch/fetch';
import { patchSdkClient } from './patch/sdk-client';
import { patchLoadedSdkCopies, patchSdkOnLoad } from './patch/sdk-detection';
import { runtime } from './runtime';
import { findVersion1Runtime } from './util/global-state';
import { toStored } from './util/stored-format';
import { runWithErrorWarning, warnOnce } from './util/warnings';

export { BudgetExceededError, type BudgetOptions, type BudgetUse } from './conversation/budget';
export { withConversation, withTags, type ConversationOptions, type TagValues } from './conversation/scope';

/** Traces an Anthropic SDK client, and the copies that its `withOptions` method creates. Returns the same client. */
export function instrument<Client extends object>(client: Client): Client {
  runtime.isInstrumentedManually = true;
  patchSdkClient(client, runtime, 'the client passed to instrument()');

  // An own `withOptions` property means that an earlier call has already wrapped the method.
  const { withOptions } = client as { withOptions?: (...args: unknown[]) => object };
  if (withOptions && !Object.hasOwn(client, 'withOptions')) {
    const createInstrumentedCopy = (...args: unknown[]): object => instrument(withOptions.apply(client, args));
    Object.defineProperty(client, 'withOptions', { value: createInstrumentedCopy, writable: true, configurable: true });
  }
  return client;
}

/** Returns a `fetch` that traces Messages API requests and passes all other requests to `originalFetch` unchanged. */
export function instrumentFetch(originalFetch: typeof fetch = fetch): typeof fetch {
  runtime.isInstrumentedManually = true;
  return wrapFetch(originalFetch, runtime);
}

/**
 * Traces every client that is loaded from now on, and exports its calls directly rather than through the application's
 * tracer provider. `node --import @advisorscope/instrumentation/register` calls this function.
 */
export function register(): void {
  if (isExportDisabled(process.env)) return;
  runtime.isRegistered = true;
  installGlobalPatches();
  // Deferred until the application's start-up code has run, because that code may set environment variables.
  setImmediate(() => runWithErrorWarning(() => runtime.sendBacklog()));
}

/** The outcome of a conversation's task. At least one of `success` and `score` is required. */
export interface Result {
  /** The conversation id. Default: the id of the enclosing `withConversation`. */
  conversation?: string;
  success?: boolean;
  score?: number;
}

let lastResultTime = 0;

/**
 * Records the outcome of a conversation's task. A later result for the same conversation replaces an earlier result.
 *
 * @throws TypeError if there is no conversation id, or if `success` and `score` are invalid or both missing.
 */
export function recordResult({ conversation = getCurrentScope()?.id, success, score }: Result): void {
  if (typeof conversation !== 'string' || conversation === '') {
    throw new TypeError(
      'recordResult: conversation must be a non-empty string. Pass an id, or record inside withConversation.',
    );
  }
  validateOutcome(success, score);

  // Timestamps increase strictly, so that two results within the same millisecond keep their order.
  lastResultTime = Math.max(Date.now(), lastResultTime + 1);
  runWithErrorWarning(() => exportResultSpan(buildResultSpan({ conversation, success, score }, lastResultTime)));
}

function validateOutcome(success: unknown, score: unknown): void {
  if (success !== undefined && typeof success !== 'boolean') {
    throw new TypeError(`recordResult: success must be a boolean, got ${typeof success}.`);
  }
  if (score !== undefined && !Number.isFinite(score)) {
    const actual = typeof score === 'number' ? score : typeof score;
    throw new TypeError(`recordResult: score must be a finite number, got ${actual}.`);
  }
  if (success === undefined && score === undefined) {
    throw new TypeError('recordResult: at least one of success and score is required.');
  }
}

function exportResultSpan(span: SpanData): void {
  const sink = runtime.getSink();
  if (sink) {
    sink.addSpan(span);
    return;
  }

  const version1Sink = findVersion1Runtime()?.sink();
  if (version1Sink) {
    version1Sink.addSpan(toStored(span, SPAN_FORMAT));
  } else if (!isExportDisabled(process.env)) {
    warnOnce('untraced', 'a result was not recorded, because this process is not traced.');
  }
}

/** Exports the queued calls, for serverless platforms that freeze a process instead of ending it. Never rejects. */
export async function flush(): Promise<void> {
  await Promise.all([runtime.flush(), findVersion1Runtime()?.flush()]);
}

/** Patches every copy of the Anthropic SDK that loads from now on, and wraps the global `fetch`. */
function installGlobalPatches(): void {
  runWithErrorWarning(() => patchSdkOnLoad(runtime));
  runWithErrorWarning(() => {
    const isSdkPatched = true;
    globalThis.fetch = wrapFetch(globalThis.fetch, runtime, isSdkPatched);
  });
}

export interface AdvisorInstrumentationConfig {
  enabled?: boolean;
}

/** An OpenTelemetry instrumentation for the `instrumentations` option of `NodeSDK`, with SDK version 2 or 3. */
export class AdvisorInstrumentation {
  readonly instrumentationName: string = SCOPE_NAME;
  readonly instrumentationVersion: string = version;
  private tracer?: Tracer;

  constructor(private config: AdvisorInstrumentationConfig = {}) {
    this.setConfig(config);
    if (this.config.enabled) this.enable();
  }

  enable(): void {
    runtime.getInstrumentationTracer = () => this.tracer;
    installGlobalPatches();
    runWithErrorWarning(() => patchLoadedSdkCopies(runtime));
  }

  disable(): void {
    runtime.getInstrumentationTracer = undefined;
  }

  setTracerProvider(provider: TracerProvider): void {
    this.tracer = provider.getTracer(SCOPE_NAME, version);
  }

  /** Required by the `Instrumentation` interface. This instrumentation records no metrics. */
  setMeterProvider(): void {}

  setConfig(config: AdvisorInstrumentationConfig): void {
    this.config = { enabled: true, ...config };
  }

  getConfig(): AdvisorInstrumentationConfig {
    return this.config;
  }
}
