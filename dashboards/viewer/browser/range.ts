// The time range: how it is derived from the URL parameters `from` and `to`, and the picker that sets them.

import { DAY_MS } from '../../../common/time';
import type { StoreContents } from '../protocol';
import { createElement } from './dom';
import { createDynamicLink } from './links';
import { filterUrlParameters, getUrlParameters, setUrlParameters } from './location';
import { createDropdown, createMenuOption, type Control } from './menu';
import { formatDate, formatTime } from './time-format';

/** The times in `StoreContents` are the starts of buckets of this width. */
const BUCKET_MS = 300_000;
/** The server accepts epoch milliseconds only with 13 digits. */
const MIN_EPOCH_MS = 1e12;
/** If the newest call is older than this, the default range is all history instead of DEFAULT_FROM. */
const MAX_RECENT_CALL_AGE_MS = 6 * DAY_MS;

/** The value of `from` that selects all history. The browser replaces it by a time before it sends a request. */
const ALL_HISTORY = 'all';
const DEFAULT_FROM = 'now-7d';

/** The label of each preset range, by its value of `from`. */
const PRESET_LABELS: Record<string, string> = {
  'now-1h': 'Last hour',
  'now-6h': 'Last 6 hours',
  'now-24h': 'Last 24 hours',
  'now-7d': 'Last 7 days',
  'now-30d': 'Last 30 days',
  'now-90d': 'Last 90 days',
  'now-365d': 'Last year',
  [ALL_HISTORY]: 'All',
};

interface RangeState {
  storeContents?: StoreContents;
  /** The range, in epoch milliseconds, that the server resolved from the URL parameters. */
  resolvedRange?: { from: number; to: number };
}

/** The server's latest responses. app.ts updates them on each refresh. */
export const rangeState: RangeState = {};

/** Returns `from` or its default. The default is not written to the URL, so it changes when new calls arrive. */
function getRangeFrom(): string {
  const newestCallTime = rangeState.storeContents?.newest ?? Infinity;
  const hasOnlyOldCalls = newestCallTime < Date.now() - MAX_RECENT_CALL_AGE_MS;
  return getUrlParameters().get('from') ?? (hasOnlyOldCalls ? ALL_HISTORY : DEFAULT_FROM);
}

function getRangeTo(): string {
  return getUrlParameters().get('to') ?? 'now';
}

/** Returns the URL's parameters, with the time range in a form that the server accepts. */
export function buildRequestParameters(): URLSearchParams {
  const { first: firstCallTime, last: lastCallTime } = rangeState.storeContents ?? {};
  const parameters = getUrlParameters();
  const isAllHistorySelected = parameters.get('from') === ALL_HISTORY;

  const from = getRangeFrom();
  if (from === ALL_HISTORY) {
    const startTime = Math.min(firstCallTime ?? Infinity, Date.now() - BUCKET_MS);
    parameters.set('from', String(Math.max(MIN_EPOCH_MS, startTime)));
  } else {
    parameters.set('from', from);
  }
  // When the user selects all history, calls whose time is in the future are included too.
  if (isAllHistorySelected && lastCallTime && lastCallTime > Date.now()) {
    parameters.set('to', String(lastCallTime + BUCKET_MS));
  }
  return parameters;
}

/** Renders a notice if the store has calls before or after the time range. */
export function renderOutOfRangeNotice(): HTMLElement | undefined {
  const { storeContents, resolvedRange } = rangeState;
  const { first: firstCallTime, last: lastCallTime } = storeContents ?? {};
  if (!resolvedRange || !firstCallTime || !lastCallTime) return undefined;

  const extents: string[] = [];
  if (firstCallTime + BUCKET_MS <= resolvedRange.from) extents.push(`back to ${formatDate(firstCallTime)}`);
  if (lastCallTime >= resolvedRange.to) extents.push(`up to ${formatDate(lastCallTime)}`);
  if (extents.length === 0) return undefined;
  return createElement(
    'p',
    { className: 'muted' },
    `There are calls outside this range, ${extents.join(' and ')}. `,
    createDynamicLink(buildAllHistoryUrl, 'Show all'),
  );
}

function buildAllHistoryUrl(): string {
  const parameters = filterUrlParameters((name) => name.startsWith('var-'));
  parameters.append('from', ALL_HISTORY);
  return `${location.pathname}?${parameters}`;
}

export function createRangePicker(): Control {
  return createDropdown('Range', formatSelectedRange, (menu) => {
    const presetOptions = Object.entries(PRESET_LABELS).map(([presetFrom, label]) =>
      createMenuOption({
        type: 'radio',
        groupName: 'range',
        label,
        isChecked: presetFrom === getRangeFrom() && getRangeTo() === 'now',
        onChange: () => setUrlParameters({ from: [presetFrom], to: [] }),
      }),
    );
    menu.replaceChildren(...presetOptions, createCustomRangeForm(menu));
  });
}

function formatSelectedRange(): string {
  const from = getRangeFrom();
  const to = getRangeTo();
  const presetLabel = to === 'now' ? PRESET_LABELS[from] : undefined;
  return presetLabel ?? `${formatRangeBound(from)} – ${formatRangeBound(to)}`;
}

/** Formats a value of `from` or `to`: epoch milliseconds, an ISO date or time, or a relative time such as `now-7d`. */
function formatRangeBound(value: string): string {
  return /^\d+$/.test(value) ? formatTime(Number(value)) : value.replace(/T(.*)Z/, ' $1 UTC');
}

function createCustomRangeForm(menu: HTMLElement): HTMLElement {
  const fromInput = createRangeBoundInput('from', 'From');
  const toInput = createRangeBoundInput('to', 'To');
  const hint = createElement(
    'p',
    { className: 'muted', role: 'status' },
    'In UTC. A date without a time includes the whole day.',
  );
  const handleSubmit = (event: Event): void => {
    event.preventDefault();
    const from = fromInput.getValue();
    const to = toInput.getValue();
    // If `to` is a date without a time, the range includes that whole day.
    const endTime = Date.parse(to) + (to.includes('T') ? 0 : DAY_MS);
    if (Date.parse(from) >= endTime) {
      hint.className = 'error';
      hint.textContent = 'The start must be before the end.';
      return;
    }
    menu.hidePopover();
    setUrlParameters({ from: [from], to: [to] });
  };
  const applyButton = createElement('button', { className: 'apply' }, 'Apply');
  return createElement('form', { onsubmit: handleSubmit }, fromInput.element, toInput.element, hint, applyButton);
}

/** A date input and an optional time input for one end of the range. */
interface RangeBoundInput {
  element: HTMLElement;
  /** Returns `YYYY-MM-DD`, or `YYYY-MM-DDTHH:MMZ` if a time was entered. */
  getValue(): string;
}

function createRangeBoundInput(parameterName: 'from' | 'to', label: string): RangeBoundInput {
  const { date, time } = getInitialInputValues(parameterName);
  const dateInput = createElement('input', {
    type: 'date',
    value: date,
    required: true,
    min: '2020-01-01',
    max: '2099-12-31',
    ariaLabel: `${label} date`,
  });
  const timeInput = createElement('input', { type: 'time', value: time, ariaLabel: `${label} time` });
  return {
    element: createElement('div', { className: 'range-bound' }, createElement('span', {}, label), dateInput, timeInput),
    getValue: () => (timeInput.value ? `${dateInput.value}T${timeInput.value}Z` : dateInput.value),
  };
}

/** `time` is empty unless the URL has an explicit time, so that changing only the date selects that whole day. */
function getInitialInputValues(parameterName: 'from' | 'to'): { date: string; time: string } {
  const urlValue = getUrlParameters().get(parameterName) ?? '';
  const isDateOnly = /^[\d-]{10}$/.test(urlValue);
  if (isDateOnly) return { date: urlValue, time: '' };

  const resolvedTime = new Date(rangeState.resolvedRange?.[parameterName] ?? Date.now());
  const [date, timeOfDay] = resolvedTime.toISOString().split('T') as [string, string];
  const hasExplicitTime = /^\d{13}$|T/.test(urlValue);
  return { date, time: hasExplicitTime ? timeOfDay.slice(0, 'HH:MM'.length) : '' };
}
