import type { Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import type { PanelData } from '../protocol';
import { createElement, createSwatch, toCssPercent } from './dom';
import { getFieldStyle, type FieldStyle } from './fields';

interface BarSeries extends FieldStyle {
  name: string;
}

/**
 * Renders a bar chart over categories. The first column is the category, and each other column is a series.
 * Each bar is labeled with its value, so there is no y axis.
 */
export function renderColumnChart(panel: Panel, { columns, rows }: PanelData): HTMLElement {
  const series = columns.slice(1).map(({ name }, index) => ({ name, ...getFieldStyle(panel, name, index) }));
  const maxValue = Math.max(...rows.flatMap((row) => row.slice(1).map(Number))) || 1;
  const groups = rows.map((row) => renderBarGroup(row, series, maxValue));
  const legendItems = series.map(({ name, color }) => createElement('span', {}, createSwatch(color), name));
  const axisName = createElement('span', { className: 'axis-name' }, columns[0]!.name);
  return createElement(
    'div',
    {},
    createElement('div', { className: 'groups' }, ...groups),
    createElement('div', { className: 'legend' }, ...legendItems, axisName),
  );
}

/** Renders the bars of one category, with the category's label below them. */
function renderBarGroup([category, ...values]: unknown[], series: BarSeries[], maxValue: number): HTMLElement {
  const label = String(category);
  const bars = series.map(({ name, color, formatValue }, index) => {
    const value = values[index] as number | null;
    const style = { height: toCssPercent((value ?? 0) / maxValue), background: color };
    return createElement(
      'div',
      { className: 'column', style, title: `${label}: ${formatValue(value)} (${name})` },
      createElement('span', {}, formatValue(value)),
    );
  });
  return createElement(
    'div',
    { className: 'group' },
    createElement('div', { className: 'columns' }, ...bars),
    createElement('span', {}, label),
  );
}
