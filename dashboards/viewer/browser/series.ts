// Converts the rows of a time series query into the per-series arrays that a chart draws.

import type { Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import type { PanelData } from '../protocol';
import { getFieldStyle, type FieldStyle } from './fields';

export interface Series extends FieldStyle {
  name: string;
  /** One value per entry of `TimeSeriesData.times`. Null is a gap. */
  values: Array<number | null>;
}

export interface TimeSeriesData {
  /** The x values, in epoch milliseconds. */
  times: number[];
  series: Series[];
}

/**
 * Pivots rows into series as Grafana does. If the result has a string column, there is one series per value of that
 * column, sorted by name. Otherwise there is one series per number column. The first column must be the time.
 */
export function pivotRows(panel: Panel, data: PanelData): TimeSeriesData {
  const { columns, rows } = data;
  const times = listTimes(data);
  const indexByTime = new Map(times.map((time, index) => [time, index]));
  const labelColumnIndex = columns.findIndex(({ type }) => type === 'string');
  const hasLabelColumn = labelColumnIndex !== -1;

  const valuesByName = new Map<string, Series['values']>();
  for (const row of rows) {
    const timeIndex = indexByTime.get(row[0] as number)!;
    for (const [columnIndex, column] of columns.entries()) {
      if (column.type !== 'number') continue;
      const seriesName = hasLabelColumn ? String(row[labelColumnIndex]) : column.name;
      const values: Series['values'] = valuesByName.get(seriesName) ?? times.map(() => null);
      values[timeIndex] = row[columnIndex] as number | null;
      valuesByName.set(seriesName, values);
    }
  }

  const names = [...valuesByName.keys()];
  if (hasLabelColumn) names.sort();
  const series = names.map((name, index) => ({
    name,
    values: valuesByName.get(name)!,
    ...getFieldStyle(panel, name, index),
  }));
  return { times, series };
}

/**
 * Lists the start of every time bucket in the range, so that a bucket without rows appears as a gap on the axis.
 * For a query without buckets, lists the distinct times of the rows.
 */
function listTimes({ rows, from, to, intervalMs }: PanelData): number[] {
  const rowTimes = [...new Set(rows.map((row) => row[0] as number))];
  if (intervalMs === 0) return rowTimes;

  // The first row gives the alignment of the buckets.
  const firstRowTime = rowTimes[0]!;
  const firstBucketStart = firstRowTime - Math.ceil((firstRowTime - from) / intervalMs) * intervalMs;
  const bucketStarts: number[] = [];
  for (let time = firstBucketStart; time < to; time += intervalMs) bucketStarts.push(time);
  return bucketStarts;
}

/** Replaces the values of each bar series by its cumulative sum with the preceding bar series. Lines are unchanged. */
export function stackSeries(allSeries: Series[]): Series[] {
  const stackHeights: number[] = [];
  return allSeries.map((series) => {
    if (series.isLine) return series;
    const values = series.values.map((value, timeIndex) => {
      if (value === null) return null;
      const stackHeight = (stackHeights[timeIndex] ?? 0) + value;
      stackHeights[timeIndex] = stackHeight;
      return stackHeight;
    });
    return { ...series, values };
  });
}
