import type { Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import type { PanelData } from '../protocol';
import { createElement } from './dom';
import { getFieldStyle, getSignClass, getVisibleColumns, type VisibleColumn } from './fields';

/** Renders a single-row result. The first column is the headline value, and the others are listed below it. */
export function renderStat(panel: Panel, data: PanelData): HTMLElement {
  const row = data.rows[0] ?? [];
  const [headline, ...secondaryValues] = getVisibleColumns(data).map((column) => renderValue(panel, column, row));
  return createElement(
    'div',
    { className: 'stat' },
    createElement('p', { className: 'headline' }, headline),
    createElement('p', { className: 'secondary-values' }, ...secondaryValues),
  );
}

/** Renders a value followed by its column name, as in "3 calls". */
function renderValue(panel: Panel, column: VisibleColumn, row: unknown[]): HTMLElement {
  const style = getFieldStyle(panel, column.name);
  const value = (row[column.index] ?? null) as number | null;
  const text = column.getLowerBoundPrefix(row) + style.formatValue(value);
  const label = value === 1 ? toSingularLabel(column.name) : column.name;
  return createElement('span', {}, createElement('b', { className: getSignClass(style, value) }, text), ' ', label);
}

/** Turns "dropped calls" into "dropped call". The label of a ratio, such as "per 100 calls", is unchanged. */
function toSingularLabel(label: string): string {
  return /^(per|of) /.test(label) ? label : label.replace(/(call|model|span|letter|consultation)s$/, '$1');
}
