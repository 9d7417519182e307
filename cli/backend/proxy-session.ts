import { SpanBatch } from '../../collector/otlp/span-batch';
import { ANTHROPIC_API } from '../../collector/proxy/forward';
import { RecordingProxy } from '../../collector/proxy/proxy';
import { getErrorMessage, InputTooLargeError, InvalidInputError, UserError } from '../../common/errors';
import {
  asObject,
  DEFAULT_ENDPOINT,
  ExportQueue,
  Journal,
  readResourceAttributes,
  resolveCommandTags,
  RESOURCE_ATTR,
  warnOnce,
  type Attributes,
  type ExportResult,
  type JournalEntry,
} from '../../instrumentation/internal';
import { getStoredResourceTags } from '../../server/settings';
import { parseHttpUrl } from '../connection-flags';
import type { BackendFlags } from '../flags';
import type { Backend } from './backend';
import { getBackendJournalKey } from './journals';
import { withBackend } from './open';

const HEALTH_CHECK_TIMEOUT_MS = 500;

export interface ProxyFlags extends BackendFlags {
  upstream?: string;
  service?: string;
  tag?: string[];
  conversation?: string;
  maxConsultations?: number;
}

/**
 * If `flags` select no backend, sets `url` to the collector that agents export to: ADVISORSCOPE_ENDPOINT, or else a
 * collector that is running on the default endpoint. If there is neither, the embedded store remains the default.
 */
export async function applyDefaultCollector<Flags extends BackendFlags>(flags: Flags): Promise<Flags> {
  if (flags.url || flags.data || flags.clickhouse || flags.config) return flags;
  if (process.env.ADVISORSCOPE_ENDPOINT) return { ...flags, url: process.env.ADVISORSCOPE_ENDPOINT };
  const health = await fetch(`${DEFAULT_ENDPOINT}/healthz`, { signal: AbortSignal.timeout(HEALTH_CHECK_TIMEOUT_MS) })
    .then((response) => response.json())
    .then(asObject, () => undefined);
  // A demo collector deletes its store on exit, so it must not receive real calls.
  const isUsableCollector = health?.name === 'advisorscope' && !health.demo;
  return isUsableCollector ? { ...flags, url: DEFAULT_ENDPOINT } : flags;
}

/** Returns the URL that the proxy forwards to: --upstream, ANTHROPIC_BASE_URL or Anthropic's API, in that order. */
export function resolveUpstreamUrl(flags: ProxyFlags): URL {
  const url = parseHttpUrl(
    flags.upstream ?? (process.env.ANTHROPIC_BASE_URL || ANTHROPIC_API),
    flags.upstream ? '--upstream' : 'ANTHROPIC_BASE_URL',
  );
  if (url.username || url.search) {
    throw new UserError(
      'The upstream URL cannot have credentials or a query string. Send them as headers from the client.',
    );
  }
  return url;
}

/** A recording proxy, and the export queue that writes the calls it records to a backend. */
export class ProxySession {
  readonly proxy: RecordingProxy;
  readonly exportQueue: ExportQueue;
  /** The OpenTelemetry resource attributes of the recorded calls. */
  readonly resource: Attributes;
  /** The resource attributes that the store treats as tags. Read at the first export. */
  private resourceTags?: string[];

  /** @param programName The default service name is derived from this script or command name. */
  constructor(
    private readonly flags: ProxyFlags,
    private readonly backend: Backend,
    programName: string,
    extraResourceAttributes: Attributes = {},
  ) {
    this.resource = {
      ...readResourceAttributes(process.env, programName),
      ...(flags.service && { [RESOURCE_ATTR.service]: flags.service }),
      ...extraResourceAttributes,
    };
    this.exportQueue = new ExportQueue(
      { name: backend.name, send: (entries) => this.exportEntries(entries) },
      new Journal(getBackendJournalKey(flags)),
    );
    this.proxy = new RecordingProxy({
      ...flags,
      upstream: resolveUpstreamUrl(flags),
      tags: resolveCommandTags(flags.tag),
      resource: this.resource,
      exportQueue: this.exportQueue,
    });
    this.exportQueue.sendBacklog();
  }

  /**
   * Stops the proxy and flushes the export queue. Calls that a remote collector has not accepted by then stay in the
   * journal for that collector, and are also copied to the default embedded store.
   *
   * @param gracePeriodMs How long requests in flight may take to finish.
   */
  async close(gracePeriodMs: number): Promise<void> {
    await this.proxy.close(gracePeriodMs);
    await this.exportQueue.flush();
    if (this.flags.url && this.exportQueue.pendingCount > 0) {
      try {
        await this.copyPendingCallsToDefaultStore();
      } catch (error) {
        console.error(`advisorscope: ${getErrorMessage(error)}`);
      }
    }
    this.exportQueue.close();
  }

  private copyPendingCallsToDefaultStore(): Promise<void> {
    return withBackend({}, 'write', async (defaultStore) => {
      console.error(
        `advisorscope: the collector did not accept the pending calls, so they are copied to ${defaultStore.name}.`,
      );
      for (const { entries } of this.exportQueue.listPendingBatches()) {
        await defaultStore.write(new SpanBatch().addEntries(entries));
      }
    });
  }

  private async exportEntries(entries: JournalEntry[]): Promise<ExportResult> {
    const { backend } = this;
    try {
      this.resourceTags ??= backend.store && (await getStoredResourceTags(backend.store));
      await backend.write(new SpanBatch(this.resourceTags).addEntries(entries));
      return { outcome: 'accepted', isDemo: await backend.isDemo() };
    } catch (error) {
      const outcome = classifyExportError(error);
      if (outcome === 'failed') warnOnce('waiting', `calls are queued for a retry: ${getErrorMessage(error)}`);
      return { outcome, reason: getErrorMessage(error).replace(/\.$/, '') };
    }
  }
}

function classifyExportError(error: unknown): 'too-large' | 'invalid' | 'failed' {
  if (error instanceof InputTooLargeError) return 'too-large';
  if (error instanceof InvalidInputError) return 'invalid';
  return 'failed';
}
