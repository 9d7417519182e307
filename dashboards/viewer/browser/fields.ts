// Decides how each result column (a field, in Grafana's terms) is displayed, from the panel's Grafana field config.

import type { Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import {
  createUsdColumnFormatter,
  formatCompactCount,
  formatCount,
  formatDuration,
  formatPercent,
  formatScore,
  formatSignedUsd,
  formatUsd,
} from '../../../common/format';
import { getLowerBoundColumnName } from '../../types';
import type { PanelColumn, PanelData } from '../protocol';

export type ValueFormatter = (value: number | null) => string;

/** Colors for the series that have no fixed color. */
const PALETTE = [
  '#4f8ff7',
  '#f5a142',
  '#3fb97f',
  '#a77bf3',
  '#ee5d6c',
  '#2fb8c9',
  '#d8b832',
  '#e36fb7',
  '#8e95a3',
  '#7f9c3b',
];

const FORMATTER_BY_UNIT: Record<string, ValueFormatter> = {
  percentunit: formatPercent,
  ms: formatDuration,
  short: formatCompactCount,
  none: formatScore,
};

export interface FieldStyle {
  formatValue: ValueFormatter;
  color: string;
  /** Whether values are colored by their sign. */
  isSigned: boolean;
  /** Whether the series is drawn as a line instead of bars. */
  isLine: boolean;
  /** Whether long text wraps in a table cell. */
  isWrapped: boolean;
  /** The URL template of the field's data link. */
  link?: string;
}

/**
 * @param seriesIndex Selects the palette color of a field that has no fixed color.
 * @param columnValues If set, USD amounts are formatted with the same number of decimals for all of these values.
 */
export function getFieldStyle(
  panel: Panel,
  fieldName: string,
  seriesIndex = 0,
  columnValues?: Array<number | null>,
): FieldStyle {
  const override = panel.fieldConfig?.overrides.find(({ matcher }) => matcher.options === fieldName);
  const getOverride = <T>(propertyId: string): T | undefined =>
    override?.properties.find((property) => property.id === propertyId)?.value as T | undefined;
  const unit = getOverride<string>('unit') ?? panel.fieldConfig?.defaults.unit ?? '';
  const isSigned = getOverride('thresholds') !== undefined;
  const customDefaults = panel.fieldConfig?.defaults.custom as { drawStyle?: string } | undefined;
  return {
    formatValue: selectFormatter(unit, isSigned, columnValues),
    color: getOverride<{ fixedColor?: string }>('color')?.fixedColor ?? PALETTE[seriesIndex % PALETTE.length]!,
    isSigned,
    isLine: (getOverride('custom.drawStyle') ?? customDefaults?.drawStyle) === 'line',
    isWrapped: getOverride('custom.wrapText') === true,
    link: getOverride<Array<{ url: string }>>('links')?.[0]?.url,
  };
}

function selectFormatter(unit: string, isSigned: boolean, columnValues?: Array<number | null>): ValueFormatter {
  if (unit !== 'currencyUSD') return FORMATTER_BY_UNIT[unit] ?? formatCount;
  if (columnValues) return createUsdColumnFormatter(columnValues, isSigned);
  return isSigned ? formatSignedUsd : formatUsd;
}

/** Returns the CSS class that colors `value` by its sign, or the empty string for the default color. */
export function getSignClass(style: FieldStyle, value: unknown): string {
  if (!style.isSigned || typeof value !== 'number' || value === 0) return '';
  return value < 0 ? 'bad' : 'good';
}

export interface VisibleColumn extends PanelColumn {
  /** The index of the column's value in a row. */
  index: number;
  /** Returns `≥ ` if the column's value in `row` is only a lower bound, and otherwise the empty string. */
  getLowerBoundPrefix(row: unknown[]): string;
}

/** Returns the columns of `data` except the lower-bound marker columns, which are shown as a prefix instead. */
export function getVisibleColumns({ columns }: PanelData): VisibleColumn[] {
  const markerSuffix = getLowerBoundColumnName('');
  return columns.flatMap((column, index) => {
    if (column.name.endsWith(markerSuffix)) return [];
    const markerIndex = index - 1;
    const hasMarker = columns[markerIndex]?.name === getLowerBoundColumnName(column.name);
    const getLowerBoundPrefix = (row: unknown[]): string =>
      hasMarker && String(row[markerIndex]).includes('≥') ? '≥ ' : '';
    return { ...column, index, getLowerBoundPrefix };
  });
}
