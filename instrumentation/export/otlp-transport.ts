import { context, ROOT_CONTEXT } from '@opentelemetry/api';
import { suppressTracing } from '@opentelemetry/core';
import { asObject, parseObject } from '../util/json';
import { warnOnce } from '../util/warnings';
import type { JournalEntry } from './journal';
import { OtlpClient, type OtlpClientOptions, type HttpResponse } from './otlp-client';
import { encodeExportRequest } from './otlp-encoder';
import { DEMO_WARNING_PREFIX, type ExportResult, type ExportTransport } from './queue';
import { redactUrl, type Destination } from './settings';

/** The shutdown timeout for a collector that has never accepted a request, and so is probably not running. */
const FIRST_RESPONSE_TIMEOUT_MS = 2000;
const MAX_MESSAGE_LENGTH = 300;

/** Keeps the application's HTTP instrumentation from tracing the export requests. */
const UNTRACED_CONTEXT = suppressTracing(ROOT_CONTEXT);

/** Sends the export queue's batches to a collector as OTLP/JSON. */
export class OtlpTransport implements ExportTransport {
  readonly name: string;
  readonly clientOptions: OtlpClientOptions;
  private readonly client: OtlpClient;
  private hasCollectorAccepted = false;

  constructor(
    destination: Destination,
    private readonly isJournalDurable: () => boolean,
  ) {
    this.name = redactUrl(destination.url);
    this.clientOptions = { ...destination, headers: { ...destination.headers, 'content-type': 'application/json' } };
    this.client = new OtlpClient({ ...this.clientOptions, unrefSockets: true });
  }

  /** The short timeout applies only while the journal holds the calls, so that a timeout loses no calls. */
  getShutdownTimeoutMs(): number {
    const needsFullTimeout = this.hasCollectorAccepted || !this.isJournalDurable();
    return needsFullTimeout ? this.clientOptions.timeoutMs : FIRST_RESPONSE_TIMEOUT_MS;
  }

  async send(entries: JournalEntry[]): Promise<ExportResult> {
    try {
      const response = await context.with(UNTRACED_CONTEXT, () =>
        this.client.postRequest(encodeExportRequest(entries)),
      );
      return response.status < 300 ? this.handleSuccess(response) : toFailedResult(response);
    } catch (error) {
      // The AggregateError for a host with several addresses has a code and no message.
      const { message, code } = error as NodeJS.ErrnoException;
      return { outcome: 'failed', reason: sanitizeMessage(message || code) };
    }
  }

  private handleSuccess({ body }: HttpResponse): ExportResult {
    this.hasCollectorAccepted = true;
    const { rejectedSpans, errorMessage } = asObject(parseObject(body.toString())?.partialSuccess) ?? {};
    if (Number(rejectedSpans) > 0)
      warnOnce('rejected', `${this.name} rejected spans: ${sanitizeMessage(errorMessage)}`);
    else if (errorMessage)
      warnOnce('collector-warning', `${this.name} returned a warning: ${sanitizeMessage(errorMessage)}`);
    return { outcome: 'accepted', isDemo: String(errorMessage).startsWith(DEMO_WARNING_PREFIX) };
  }
}

function toFailedResult({ status, statusText, body, retryAfterMs }: HttpResponse): ExportResult {
  const message = sanitizeMessage(parseObject(body.toString())?.message ?? statusText).replace(/\.$/, '');
  const reason = `HTTP ${status}: ${message}`;
  if (status === 400) return { outcome: 'invalid', reason };
  if (status === 413) return { outcome: 'too-large', reason };
  return { outcome: 'failed', reason, retryAfterMs };
}

/** Makes text from the collector safe to print on the application's terminal. */
function sanitizeMessage(text: unknown): string {
  return String(text)
    .replace(/\p{Cc}/gu, ' ')
    .slice(0, MAX_MESSAGE_LENGTH);
}
