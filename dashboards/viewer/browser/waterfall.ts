// The timeline of one call: a root span for the whole call, and one span per step.

import type { Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import { formatCount, formatDuration, formatUsd } from '../../../common/format';
import type { PanelData } from '../protocol';
import { createElement, toCssPercent } from './dom';

/** A row in the format of Grafana's traces panel. Times and durations are in milliseconds. */
interface SpanRow {
  traceID: string;
  /** Empty for the root span. */
  parentSpanID: string;
  /** For a step, its role: `executor`, `advisor` or `compaction`. */
  serviceName: string;
  operationName: string;
  startTime: number;
  duration: number;
  tags: Array<{ key: string; value: string }>;
}

export function renderWaterfall(_panel: Panel, { columns, rows }: PanelData): HTMLElement {
  const spans = rows.map(
    (row) => Object.fromEntries(columns.map(({ name }, index) => [name, row[index]])) as unknown as SpanRow,
  );
  const traceStartTime = Math.min(...spans.map((span) => span.startTime));
  const traceEndTime = Math.max(...spans.map((span) => span.startTime + span.duration));
  const traceDurationMs = traceEndTime - traceStartTime || 1;
  const items = spans.map((span) => renderSpan(span, traceStartTime, traceDurationMs));
  return createElement(
    'div',
    {},
    createElement('ol', { className: 'waterfall', tabIndex: 0 }, ...items),
    createElement('p', { className: 'muted' }, `Trace ${spans[0]!.traceID}`),
  );
}

function renderSpan(span: SpanRow, traceStartTime: number, traceDurationMs: number): HTMLElement {
  const role = span.parentSpanID === '' ? 'call' : span.serviceName;
  const heading = createElement(
    'p',
    {},
    createElement('span', {}, createElement('b', {}, role), ' ', span.operationName),
    createElement('span', {}, formatDuration(span.duration)),
  );
  const bar = createElement('div', {
    style: {
      'margin-left': toCssPercent((span.startTime - traceStartTime) / traceDurationMs),
      width: toCssPercent(span.duration / traceDurationMs),
    },
  });
  return createElement(
    'li',
    { className: role },
    heading,
    createElement('div', { className: 'track' }, bar),
    createElement('p', {}, formatUsage(span)),
  );
}

function formatUsage(span: SpanRow): string {
  const promptTokens = getNumericTag(span, 'prompt tokens');
  if (promptTokens === null) return 'no tokens reported';
  const outputTokens = getNumericTag(span, 'output tokens');
  const costUsd = getNumericTag(span, 'cost');
  return `${formatCount(promptTokens)} tokens in · ${formatCount(outputTokens)} out · ${formatUsd(costUsd)}`;
}

/** Returns null if the tag is missing or empty, which means that the value is unknown. */
function getNumericTag(span: SpanRow, tagKey: string): number | null {
  const value = span.tags.find(({ key }) => key === tagKey)?.value;
  return value ? Number(value) : null;
}
