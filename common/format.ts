// Formats numbers and text for display. The viewer's browser code imports this file, so it must not use Node APIs.
import { DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS } from './time';

export const UNKNOWN_VALUE = '–';

const CENT_DIGITS = 2;
const MAX_USD_FRACTION_DIGITS = 8;
const MAX_COLUMN_FRACTION_DIGITS = 4;
/** A column with an amount of at least this size shows no fractions of a cent. */
const LARGE_AMOUNT_USD = 10;

type OptionalNumber = number | null | undefined;
type NumberFormatter = (value: OptionalNumber) => string;

/** Extends `formatNumber` to return UNKNOWN_VALUE for null, undefined and NaN. */
function createFormatter(formatNumber: (value: number) => string): NumberFormatter {
  return (value) =>
    value === null || value === undefined || Number.isNaN(value) ? UNKNOWN_VALUE : formatNumber(value);
}

/** Constructing an Intl.NumberFormat takes about 50 times as long as formatting a number with it. */
const numberFormatCache: Record<string, Intl.NumberFormat> = {};

function formatDecimal(value: number, maximumFractionDigits: number, minimumFractionDigits = 0): string {
  const cacheKey = `${minimumFractionDigits}-${maximumFractionDigits}`;
  numberFormatCache[cacheKey] ??= new Intl.NumberFormat('en-US', { minimumFractionDigits, maximumFractionDigits });
  return numberFormatCache[cacheKey].format(value);
}

/** An amount below $0.10 gets three significant digits, so that a nonzero cost is not shown as $0.00. */
function getUsdFractionDigits(absoluteAmount: number): number {
  if (absoluteAmount === 0 || absoluteAmount >= 0.1) return CENT_DIGITS;
  return Math.min(MAX_USD_FRACTION_DIGITS, 2 - Math.floor(Math.log10(absoluteAmount)));
}

export const formatUsd = createFormatter((amount) => {
  const absoluteAmount = Math.abs(amount);
  const sign = amount < 0 ? '-' : '';
  return `${sign}$${formatDecimal(absoluteAmount, getUsdFractionDigits(absoluteAmount), CENT_DIGITS)}`;
});

/**
 * Creates a formatter that gives all `amounts` of a table column the same number of fraction digits.
 * A nonzero amount that is too small for those digits is shown as, for example, "<$0.01".
 */
export function createUsdColumnFormatter(amounts: OptionalNumber[], shouldShowPlusSign: boolean): NumberFormatter {
  const fractionDigits = getColumnFractionDigits(amounts.map((amount) => Math.abs(amount ?? 0)));
  const minVisibleAmount = 10 ** -fractionDigits;
  const positiveSign = shouldShowPlusSign ? '+' : '';
  return createFormatter((amount) => {
    if (amount === 0) return `$${formatDecimal(0, fractionDigits, fractionDigits)}`;
    const sign = amount < 0 ? '-' : positiveSign;
    const absoluteAmount = Math.abs(amount);
    if (absoluteAmount < minVisibleAmount) return `${sign}<$${formatDecimal(minVisibleAmount, fractionDigits)}`;
    return `${sign}$${formatDecimal(absoluteAmount, fractionDigits, fractionDigits)}`;
  });
}

function getColumnFractionDigits(absoluteAmounts: number[]): number {
  const maxAmount = absoluteAmounts.reduce((max, amount) => Math.max(max, amount), 0);
  if (maxAmount >= LARGE_AMOUNT_USD) return absoluteAmounts.every(Number.isInteger) ? 0 : CENT_DIGITS;
  const requiredDigits = absoluteAmounts.reduce(
    (max, amount) => Math.max(max, getUsdFractionDigits(amount)),
    CENT_DIGITS,
  );
  return Math.min(MAX_COLUMN_FRACTION_DIGITS, requiredDigits);
}

/** Formats `amountUsd`, with the prefix "≥" if it is a lower bound. */
export function formatCost(amountUsd: OptionalNumber, isLowerBound: boolean | undefined): string {
  const prefix = isLowerBound && amountUsd !== null && amountUsd !== undefined ? '≥ ' : '';
  return prefix + formatUsd(amountUsd);
}

/** Rounds to two significant digits, for an estimate in which more digits would suggest false precision. */
export function roundToTwoSignificantDigits(value: number): number {
  return Number(value.toPrecision(2));
}

export const formatRoundedUsd = createFormatter((amount) =>
  formatUsd(roundToTwoSignificantDigits(amount)).replace(/\.00$/, ''),
);
export const formatSignedUsd = createFormatter((amount) => `${amount > 0 ? '+' : ''}${formatUsd(amount)}`);
export const formatPercent = createFormatter((ratio) => `${formatDecimal(ratio * 100, 1)}%`);
export const formatCount = createFormatter((count) => formatDecimal(count, Math.abs(count) < 100 ? 1 : 0));
export const formatScore = createFormatter((score) => score.toLocaleString('en-US', { maximumSignificantDigits: 3 }));
export const formatCompactCount = createFormatter((count) =>
  count.toLocaleString('en-US', { notation: 'compact', maximumFractionDigits: 1 }),
);

export const formatDuration = createFormatter((durationMs) => {
  if (durationMs < SECOND_MS) return `${formatDecimal(durationMs, 0)} ms`;
  if (durationMs < 2 * MINUTE_MS) return `${formatDecimal(durationMs / SECOND_MS, 1)} s`;
  if (durationMs < 2 * HOUR_MS) return `${formatDecimal(durationMs / MINUTE_MS, 1)} min`;
  if (durationMs < 2 * DAY_MS) return `${formatDecimal(durationMs / HOUR_MS, 1)} h`;
  return `${formatCount(durationMs / DAY_MS)} days`;
});

/** Returns, for example, "1 call" or "2 calls". */
export function formatQuantity(count: number, singularNoun: string): string {
  return `${formatCount(count)} ${singularNoun}${count === 1 ? '' : 's'}`;
}

function toUnicodeEscape(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
}

/**
 * Replaces control characters, bidirectional controls and Unicode line separators, which untrusted text could use to
 * hide, reorder or break the text around it.
 */
export function escapeControlCharacters(text: string, getReplacement = toUnicodeEscape): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, getReplacement);
}

/** Replaces control characters with U+FFFD. Names from telemetry are untrusted, and could contain escape sequences. */
export function sanitizeTerminalText(text: string): string {
  return escapeControlCharacters(text, () => '\ufffd');
}
