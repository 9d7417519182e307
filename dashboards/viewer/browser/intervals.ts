// A scatter plot with vertical error bars, for success rate against cost. The y axis is a ratio from 0 to 1.

import type { Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import type { PanelData } from '../protocol';
import { createElement, createSwatch, toCssPercent } from './dom';
import { getFieldStyle } from './fields';

/** The tick positions on both axes, as fractions of the axis length. */
const TICK_FRACTIONS = [0, 0.25, 0.5, 0.75, 1];
const TICK_INTERVAL_COUNT = TICK_FRACTIONS.length - 1;
/** The x axis extends to at least this multiple of the largest x value. */
const X_AXIS_HEADROOM = 1.1;

interface IntervalPoint {
  name: string;
  x: number | null;
  y: number;
  yLow: number;
  yHigh: number;
  /** The formatted values, for the legend and the tooltip. */
  description: string;
  color: string;
}

/** The columns are name, x and y. Each name has three rows of y: lower bound, estimate and upper bound. */
export function renderIntervalChart(panel: Panel, { columns, rows }: PanelData): HTMLElement {
  const xColumnName = columns[1]!.name;
  const formatX = getFieldStyle(panel, xColumnName).formatValue;
  const formatY = getFieldStyle(panel, columns[2]!.name).formatValue;

  const rowsByName = Map.groupBy(rows, ([name]) => String(name));
  const points = [...rowsByName].map(([name, pointRows], index): IntervalPoint => {
    const [yLow, y, yHigh] = pointRows.map((row) => row[2] as number) as [number, number, number];
    const x = pointRows[0]![1] as number | null;
    const description = `${formatY(y)} (${formatY(yLow)} to ${formatY(yHigh)}) at ${formatX(x)}`;
    return { name, x, y, yLow, yHigh, description, color: getFieldStyle(panel, name, index).color };
  });

  const xAxisMax = computeXAxisMax(points);
  const axisTicks = TICK_FRACTIONS.flatMap((fraction) => [
    createElement(
      'span',
      { className: 'gridline', style: { bottom: toCssPercent(fraction) } },
      createElement('span', {}, formatY(fraction)),
    ),
    createElement('span', { className: 'tick', style: { left: toCssPercent(fraction) } }, formatX(fraction * xAxisMax)),
  ]);
  const markers = points.flatMap((point) => renderPoint(point, xAxisMax));
  const legendItems = points.map(({ name, description, color }) =>
    createElement('span', { title: name }, createSwatch(color), createElement('b', {}, name), ` ${description}`),
  );
  const axisName = createElement('span', { className: 'axis-name' }, xColumnName);
  return createElement(
    'div',
    {},
    createElement('div', { className: 'scatter', ariaHidden: 'true' }, ...axisTicks, ...markers),
    createElement('div', { className: 'legend expanded' }, ...legendItems, axisName),
  );
}

/** Returns an axis maximum that covers all `points`, rounded up so that the tick interval has one significant digit. */
function computeXAxisMax(points: IntervalPoint[]): number {
  const minAxisLength = Math.max(...points.map(({ x }) => x ?? 0)) * X_AXIS_HEADROOM || 1;
  const minTickInterval = minAxisLength / TICK_INTERVAL_COUNT;
  const powerOfTen = 10 ** Math.floor(Math.log10(minTickInterval));
  return TICK_INTERVAL_COUNT * Math.ceil(minTickInterval / powerOfTen) * powerOfTen;
}

/** Renders the error bar and the dot of a point, or nothing if its x value is unknown. */
function renderPoint({ name, x, y, yLow, yHigh, description, color }: IntervalPoint, xAxisMax: number): HTMLElement[] {
  if (x === null) return [];
  const commonStyle = { left: toCssPercent(x / xAxisMax), background: color };
  const errorBar = createElement('i', {
    className: 'error-bar',
    style: { ...commonStyle, bottom: toCssPercent(yLow), height: toCssPercent(yHigh - yLow) },
  });
  const dot = createElement('i', {
    className: 'point',
    title: `${name}: ${description}`,
    style: { ...commonStyle, bottom: toCssPercent(y) },
  });
  return [errorBar, dot];
}
