/* Traces SDK clients inside the test process, and reads their spans from an in-memory exporter. */
import Anthropic from '@anthropic-ai/sdk';
import { tracing } from '@opentelemetry/sdk-node';
import { beforeEach } from 'vitest';
import { AdvisorInstrumentation, instrument } from '../../instrumentation/index';

/** A Messages API request with the advisor tool enabled. */
export const REQUEST: any = {
  model: 'claude-sonnet-5',
  max_tokens: 1024,
  messages: [{ role: 'user', content: 'Go.' }],
  tools: [{ type: 'advisor_20260301', name: 'advisor', model: 'claude-opus-4-8' }],
};

// Read before `AdvisorInstrumentation` wraps the global `fetch`.
const originalFetch = globalThis.fetch;
const exporter = new tracing.InMemorySpanExporter();
new AdvisorInstrumentation().setTracerProvider(
  new tracing.BasicTracerProvider({ spanProcessors: [new tracing.SimpleSpanProcessor(exporter)] }),
);
beforeEach(() => exporter.reset());

export function createTracedClient(baseURL: string, clientOptions = {}) {
  return instrument(new Anthropic({ apiKey: 'dummy', baseURL, fetch: originalFetch, ...clientOptions }));
}

export function getFinishedSpans() {
  return exporter.getFinishedSpans();
}

/** Returns the attributes of each step span, with the `advisorscope.` prefix removed from their names. */
export function getStepAttributes(): any[] {
  const stepSpans = getFinishedSpans().filter((span) => 'advisorscope.step.index' in span.attributes);
  return stepSpans.map(({ attributes }) =>
    Object.fromEntries(Object.entries(attributes).map(([name, value]) => [name.replace('advisorscope.', ''), value])),
  );
}

/**
 * Returns a line for each step, with its kind, input/output tokens, consultation outcome and flags.
 * Examples: `message 1000/100 resumes` and `advisor_message 2000/400 answered`.
 */
export function getStepOutline() {
  return getStepAttributes().map((step) => {
    const parts = [step['step.kind']];
    if ('tokens.input' in step) parts.push(`${step['tokens.input']}/${step['tokens.output']}`);
    if (step['consultation.outcome']) parts.push(step['consultation.outcome']);
    if (step['step.resumes']) parts.push('resumes');
    if (step['step.unbilled']) parts.push('unbilled');
    return parts.join(' ');
  });
}

export async function consumeStream(stream: AsyncIterable<unknown>) {
  const events = [];
  for await (const event of stream) events.push(event);
  return events;
}
